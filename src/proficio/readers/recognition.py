"""Identifying the study that a file or directory belongs to, by the reader registry."""

import re
from collections.abc import Container, Iterable
from pathlib import Path

from proficio.errors import ProficioError, format_values
from proficio.io.atomic import PathLike
from proficio.io.options import get_options
from proficio.io.paths import get_extension, resolve_input_path
from proficio.io.read import R_EXTENSIONS, READSTAT_EXTENSIONS, read_column_names
from proficio.readers.discovery import is_directory, list_data_files
from proficio.readers.filenames import find_iea_year
from proficio.readers.registry import READERS

# A student table has one column of each of these sets.
_IEA_DESIGN_COLUMNS = (
    ("TOTWGT", "TOTWGTS"),
    ("JKZONE", "JKCZONE", "JKZONES"),
    ("JKREP", "JKCREP", "JKREPS"),
)
_IEA_PV_COLUMNS = frozendict(
    timss=("ASMMAT01", "ASSSCI01", "BSMMAT01", "BSSSCI01"),
    pirls=("ASRREA01",),
    timss_advanced=("MSMMAT01", "PSPPHY01"),
    icils=("PV1CIL",),
    iccs=("PV1CIV",),
)
# What `identify_study_by_columns` and `identify_iea_extract` look for.
IDENTIFYING_COLUMNS = frozenset[str]().union(
    *_IEA_DESIGN_COLUMNS,
    *_IEA_PV_COLUMNS.values(),
    *(reader.marker_columns for reader in READERS.values()),
)


def identify_study(source: PathLike, *, inspect_variables: bool) -> str | None:
    """Return the study of a file or directory, or None for a file that is not an agency's.

    Args:
        source: The file or directory.
        inspect_variables: Whether to read the variable names of a statistical package's file
            whose name is not recognized.

    Raises:
        ProficioError: If a directory holds the files of no study, or of several.
    """
    if is_directory(source):
        return _identify_study_in_directory(source)
    path = resolve_input_path(source, "data")
    study = identify_study_by_filename(path)
    has_variable_list = get_extension(path) in READSTAT_EXTENSIONS + R_EXTENSIONS
    if study is None and inspect_variables and has_variable_list:
        return identify_study_by_variables(read_column_names(path, get_options(source).encoding))
    return study


def _identify_study_in_directory(directory: PathLike) -> str:
    studies = set(filter(None, map(identify_study_by_filename, list_data_files(directory))))
    if not studies:
        raise ProficioError(f"The directory {directory} holds no agency's files. Pass one file.")
    if len(studies) > 1:
        raise ProficioError(
            f"The directory {directory} holds files of {format_values(sorted(studies))}. "
            "Choose with study=."
        )
    return studies.pop()


def identify_study_by_filename(path: Path) -> str | None:
    """Return the study whose naming scheme `path` follows, if any."""
    return next((study for study, reader in READERS.items() if reader.matches_filename(path)), None)


def identify_study_by_variables(names: Iterable[str]) -> str | None:
    """Return the study whose `marker_variable` is among `names`, if any."""
    text = " ".join(names).upper()
    for study, reader in READERS.items():
        if reader.marker_variable and re.search(rf"\b{reader.marker_variable}\b", text):
            return study
    return None


def identify_study_by_columns(names: Container[str]) -> str | None:
    """Return the study whose `marker_columns` are all among `names`, if any."""
    for study, reader in READERS.items():
        if reader.marker_columns and all(column in names for column in reader.marker_columns):
            return study
    return None


def identify_iea_extract(path: Path, names: Container[str]) -> str | None:
    """Return the study of a table with IEA's student variables and a cycle's year in its name."""
    has_design = all(any(name in names for name in choices) for choices in _IEA_DESIGN_COLUMNS)
    for study, pv_columns in _IEA_PV_COLUMNS.items():
        if has_design and any(name in names for name in pv_columns) and find_iea_year(study, path):
            return study
    return None


def find_only_table(source: PathLike) -> Path | None:
    """Return the data file of a directory that has only one, unless it has an agency's name."""
    paths = list_data_files(source) if is_directory(source) else []
    return paths[0] if len(paths) == 1 and not identify_study_by_filename(paths[0]) else None


def reject_other_studies(paths: Iterable[Path], expected_study: str) -> None:
    """Raise a `ProficioError` if a path is named as a file of another study."""
    for path in paths:
        study = identify_study_by_filename(path)
        if study is not None and study != expected_study:
            raise build_wrong_study_error(path, study, expected_study)


def build_wrong_study_error(path: Path, study: str, expected_study: str) -> ProficioError:
    """Return the error for a file of `study` that was passed to the reader of `expected_study`."""
    return ProficioError(
        f"{path.name} is a {study.upper()} file, not a {expected_study.upper()} one. "
        f"Open it with {READERS[study].function_name}."
    )
