"""Resolving input paths, decompressing files, and translating the errors of file libraries."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

lazy from isal import igzip, isal_zlib

from proficio.errors import ProficioError
from proficio.io.atomic import PathLike, expand_user_path

WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xls", ".ods")
# Assessment files compress by a factor of 5 to 50. Below MIN_GZIP_LIMIT bytes, any ratio passes.
MAX_GZIP_RATIO = 200
MIN_GZIP_LIMIT = 1 << 25
_BLOCK_BYTES = 1 << 20  # A block stays in the CPU cache while it is parsed.
_SHEET = re.compile(
    rf"(.*(?:{'|'.join(map(re.escape, WORKBOOK_EXTENSIONS))}))#([^/\\]+)", re.IGNORECASE
)


def split_sheet_name(source: PathLike) -> tuple[Path, str | None]:
    """Return the file, and the sheet if the path names one, as in `exam.xlsx#Key`."""
    match = _SHEET.fullmatch(str(source))
    return (Path(match[1]), match[2]) if match else (Path(source), None)


def iterate_paths(settings: object) -> Iterator[Path]:
    """Yield the paths in nested lists and mappings, and `<path>.gz` for each absent one."""
    if isinstance(settings, Mapping | list | tuple):
        for part in settings.values() if isinstance(settings, Mapping) else settings:
            yield from iterate_paths(part)
    elif isinstance(settings, Path) or (isinstance(settings, str) and settings.startswith("~/")):
        path = expand_user_path(split_sheet_name(settings)[0])
        yield from [path] if path.exists() else [path, Path(f"{path}.gz")]


def get_extension(path: PathLike) -> str:
    """Return the format's extension in lower case, without `.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def get_stem(path: PathLike) -> str:
    """Return the file's name in lower case, without its extensions."""
    return Path(Path(path).name.lower().removesuffix(".gz")).stem


def resolve_input_path(source: PathLike, kind: str) -> Path:
    """Return the path of an existing file, or else that with `.gz`. `kind` names it in errors."""
    try:
        path = expand_user_path(split_sheet_name(source)[0])
        if path.is_dir():
            raise ProficioError(f"The {kind} must be a file, but {path} is a folder.")
        for candidate in (path, Path(f"{path}.gz")):
            if candidate.is_file():
                return candidate
    except (OSError, TypeError) as error:
        raise ProficioError(f"The {kind} file cannot be {str(source)[:100]!r}: {error}") from error
    raise ProficioError(f"Cannot find the {kind} file {path}.")


@contextmanager
def decompress_file(path: Path) -> Iterator[Path]:
    """Yield the file itself, or a temporary decompressed copy if its name ends in `.gz`."""
    if path.suffix.lower() != ".gz":
        yield path
        return
    with TemporaryDirectory(prefix="proficio-") as directory:
        copy = Path(directory) / path.stem
        try:
            with copy.open("wb") as plain:
                plain.writelines(iterate_blocks(path))
        except OSError as error:
            raise ProficioError(f"Cannot unzip {path.name}: {error}.") from error
        yield copy


def iterate_blocks(path: Path) -> Iterator[bytes]:
    """Yield a file's content in blocks, decompressed if its name ends in `.gz`."""
    size, size_limit = 0, max(MAX_GZIP_RATIO * path.stat().st_size, MIN_GZIP_LIMIT)
    try:
        with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                if (size := size + len(block)) > size_limit:
                    raise ProficioError(
                        f"{path.name} expands to more than {MAX_GZIP_RATIO} times its size, "
                        "which is over the limit. If that is intended, unzip it first."
                    )
                yield block
    except (EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise ProficioError(
            f"{path.name} is truncated or damaged. Download or copy it again."
        ) from error


def decode_text(content: bytes, encoding: str, name: str) -> str:
    """Decode the content of the file `name`, without its byte-order mark."""
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        cause = f"line {line} has the byte 0x{content[error.start]:02X}"
        raise build_encoding_error(name, encoding, cause) from error


def build_encoding_error(name: str, encoding: str, cause: str) -> ProficioError:
    return ProficioError(
        f"{name} is not {encoding.upper()} text: {cause}. Pass its encoding as encoding= "
        "(--encoding), such as 'cp1252', 'latin-1' or 'utf-16'."
    )


@contextmanager
def wrap_read_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert a library's exceptions to `ProficioError`. `format_name` is like "an SPSS file"."""
    try:
        yield
    except ProficioError, MemoryError:
        raise
    except UnicodeDecodeError as error:
        cause = f"it has the byte 0x{error.object[error.start]:02X}"
        raise build_encoding_error(path.name, error.encoding, cause) from error
    except PermissionError as error:
        raise ProficioError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        reason = str(error).strip()[:200]
        raise ProficioError(
            f"{path.name} is truncated, damaged or not {format_name} ({reason}). "
            "Download or save it again."
        ) from error
