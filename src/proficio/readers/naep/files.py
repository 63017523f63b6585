"""Locating NAEP's student file, school files and layouts."""

from functools import partial
from pathlib import Path

from proficio.errors import ProficioError, format_values
from proficio.io.atomic import PathLike
from proficio.io.options import validate_encoding
from proficio.io.paths import get_extension, get_stem
from proficio.readers.discovery import find_data_files, list_files_recursively
from proficio.readers.filenames import NAEP_FILENAME, match_filename
from proficio.readers.naep.record_layout import RecordLayout, read_fr2_layout
from proficio.readers.recognition import reject_other_studies
lazy from proficio.readers.naep.xml_layout import read_xml_layout

# In order of preference.
_LAYOUT_EXTENSIONS = (".fr2", ".xml")


def find_naep_files(sources: list[PathLike]) -> tuple[Path, list[Path]]:
    """Return the one student file in `sources`, and the school files to join to it."""
    explicit, discovered = find_data_files(sources, "NAEP", partial(match_filename, NAEP_FILENAME))
    reject_other_studies(explicit, "naep")
    for path in explicit:
        if get_extension(path) in _LAYOUT_EXTENSIONS:
            raise ProficioError(f"{path.name} is a layout. Pass the .dat file that it describes.")
    paths = explicit + discovered
    student_files = [path for path in paths if not _is_school_file(path)]
    if len(student_files) != 1:
        names = format_values(path.name for path in paths)
        raise ProficioError(f"Pass one NAEP student file, such as M36NT2PM.dat; found {names}.")
    # A student file's school file differs only in the fifth letter: M36NT2PM and M36NC2PM.
    student_stem = get_stem(student_files[0])
    school_stem = f"{student_stem[:4]}c{student_stem[5:]}"
    school_files = [
        path
        for path in filter(_is_school_file, paths)
        if path in explicit or get_stem(path) == school_stem
    ]
    return student_files[0], school_files


def _is_school_file(path: Path) -> bool:
    match = match_filename(NAEP_FILENAME, path)
    return match is not None and match["kind"] == "c"


def read_layout(path: Path, encoding: str | None) -> RecordLayout:
    """Read a layout in either of NCES's formats."""
    validate_encoding(encoding)
    return (read_xml_layout if get_extension(path) == ".xml" else read_fr2_layout)(path, encoding)


def find_layout_file(data_file: Path) -> Path:
    """Find the layout with the name of `data_file`, beside it or in NCES's `select` directory."""
    directory = data_file.resolve().parent
    candidates = [*data_file.parent.iterdir(), *directory.iterdir()]
    for root in dict.fromkeys([data_file.absolute().parent.parent, directory.parent, directory]):
        for select_directory in root.glob("[Ss][Ee][Ll][Ee][Cc][Tt]"):
            candidates += list_files_recursively(select_directory)
    for extension in _LAYOUT_EXTENSIONS:
        for path in candidates:
            if get_extension(path) == extension and get_stem(path) == get_stem(data_file):
                return path
    raise ProficioError(
        f"Cannot find the layout {get_stem(data_file).upper()}.fr2 or .xml beside {data_file.name} "
        "or in ../select/parms. Put it there, or pass it as layout=."
    )
