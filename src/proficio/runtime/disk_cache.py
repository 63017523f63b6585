"""The files of compiled code that are kept between processes. They are safe to delete."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
lazy from tempfile import TemporaryDirectory

lazy from platformdirs import user_cache_path

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def read_cache_file(name: str) -> bytes | None:
    """Return the content of the file `name`, or None if it is absent or damaged."""
    for directory in _iter_cache_directories():
        with suppress(OSError):
            stored = (directory / name).read_bytes()
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(content).digest():
                return content
    return None


def write_cache_file(name: str, content: bytes) -> None:
    """Write atomically to the first writable cache directory, if there is one."""
    for directory in _iter_cache_directories():
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=directory) as temporary_directory:
                path = Path(temporary_directory) / name
                path.write_bytes(hashlib.sha256(content).digest() + content)
                path.replace(directory / name)
            return


def _iter_cache_directories() -> Iterator[Path]:
    if directory := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(directory) / "proficio"
    else:
        yield Path(__file__).with_name("__pycache__")
        yield user_cache_path("proficio")
