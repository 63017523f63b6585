"""Atomic writes: a reader of the path finds either the old file or the complete new one."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from proficio.errors import ProficioError

PathLike = str | os.PathLike[str]


def expand_user_path(path: PathLike) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, this accepts an unknown user name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def write_atomically(path: PathLike, *, permissions_from: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and rename it to `path` on success.

    A symbolic link is written through. An existing file keeps its mode and ownership. A new file
    takes those of `permissions_from` if that exists, and otherwise follows the umask.
    """
    requested = expand_user_path(path)
    try:
        target = requested.resolve()
        if target.exists() and not target.is_file():
            raise ProficioError(f"Cannot write {requested}: it is not a regular file.")
        with TemporaryDirectory(dir=target.parent, prefix=".proficio-") as directory:
            temporary_path = Path(directory) / requested.name
            yield temporary_path
            template = target if target.exists() else permissions_from
            if template is not None and template.exists():
                _copy_permissions(template, temporary_path)
            temporary_path.replace(target)
    except OSError as error:
        raise ProficioError(f"Cannot write {requested}: {error.strerror or error}.") from error


def _copy_permissions(source: Path, destination: Path) -> None:
    status = source.stat()
    if hasattr(os, "chown"):
        # Only root may change the owner, and only a member may assign the group.
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(destination, owner, group)
    destination.chmod(stat.S_IMODE(status.st_mode))
