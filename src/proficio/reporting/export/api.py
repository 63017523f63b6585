"""`export_study`: a data file for SPSS, Stata or R, with its script."""

import zlib
from itertools import count
from pathlib import Path

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.io.atomic import PathLike, expand_user_path, write_atomically
from proficio.io.paths import get_extension
from proficio.reporting.export.replicate_columns import build_replicate_columns
from proficio.reporting.export.scripts import SCRIPT_EXTENSIONS, check_data_filename, render_script

_COMMENT_MARKERS = frozendict({".sps": "*", ".do": "*", ".R": "#"})


def export_study(study: Study, path: PathLike) -> Path:
    """Write a study for SPSS, Stata or R, with a script that declares its design and PVs.

    Replicate weights that the study does not store, such as those of jackknife zones, are added as
    the columns `repwt1`, `repwt2` and so on.

    Args:
        study: The study to write.
        path: The data file, which ends in `.sav`, `.dta` or `.rds`.

    Returns:
        The script's path: that of the data, ending in `.sps`, `.do` or `.R`. An existing file there
        is replaced only if it is such a script and unedited; otherwise the name gets a number.

    Raises:
        ProficioError: If `path` has another extension, or a file cannot be written.

    Examples:
        >>> import proficio as pf
        >>> from pathlib import Path
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as directory:
        ...     pf.export_study(pf.simulate(50, seed=1), Path(directory) / "pvs.rds").name
        'pvs.R'
    """
    data_path = expand_user_path(path)
    if get_extension(data_path) not in SCRIPT_EXTENSIONS:
        raise ProficioError(
            f"path must end in one of {format_values(SCRIPT_EXTENSIONS)}; got {data_path.name}. "
            "Use study.write for other formats."
        )
    check_data_filename(data_path)
    replicates = build_replicate_columns(study)
    script = render_script(replicates, data_path).encode()
    replicates.study.write(data_path)
    script_path = _choose_script_path(data_path)
    with write_atomically(script_path, permissions_from=data_path) as temporary_path:
        temporary_path.write_bytes(script + _format_checksum(script, script_path))
    return script_path


def _choose_script_path(data_path: Path) -> Path:
    stem = Path(data_path.stem).stem if data_path.suffix.lower() == ".gz" else data_path.stem
    extension = SCRIPT_EXTENSIONS[get_extension(data_path)]
    names = (f"{stem}{f'_{number}' if number > 1 else ''}{extension}" for number in count(1))
    return next(filter(_is_replaceable, map(data_path.with_name, names)))


def _is_replaceable(path: Path) -> bool:
    """Whether `path` is unused, or holds a script whose last line is still its checksum."""
    if not path.exists(follow_symlinks=False):
        return True
    try:
        *lines, last_line = (path.read_bytes() if path.is_file() else b"").splitlines(keepends=True)
    except OSError, ValueError:
        return False
    return last_line == _format_checksum(b"".join(lines), path)


def _format_checksum(script: bytes, path: Path) -> bytes:
    marker = _COMMENT_MARKERS[path.suffix]
    return f"{marker} Written by proficio; checksum {zlib.crc32(script):08x}.\n".encode()
