"""A run's output directory: its lock, which files a run may replace, and replacing them together.

A run owns a file only if record.json lists it with its current SHA-256. New outputs are written to
a staging directory and then committed; an interrupted commit is rolled back from a backup.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
lazy import filelock

from proficio.errors import ProficioError
from proficio.io.atomic import write_atomically
from proficio.pipeline.record import RECORD_NAME, FileEntry, describe_file, read_manifest

_LOCK_NAME = ".proficio.lock"
_TRANSACTION_NAME = ".proficio.transaction"


@dataclass(frozen=True)
class RunDirectory:
    """`output_names` are the files that a run replaces, or removes if it does not write them."""

    path: Path
    output_names: tuple[str, ...]

    @property
    def checkpoint_directory(self) -> Path:
        return self.path / "steps"

    @property
    def _transaction(self) -> Path:
        return self.path / _TRANSACTION_NAME

    @property
    def _staging(self) -> Path:
        return self._transaction / "new"

    @property
    def _backup(self) -> Path:
        """Copies of the files that are being replaced. It exists only once they are complete."""
        return self._transaction / "old"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the directory for one run, after undoing what a killed run left in it."""
        lock_path = self.path / _LOCK_NAME
        with ExitStack() as stack:
            with self._wrap_os_errors():
                if not lock_path.exists():
                    # Refuse a directory of the user's before creating anything in it.
                    self._check_ownership(self.output_names)
                self.path.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o666)
                stack.callback(os.close, descriptor)
                # The operating system releases this lock when its process dies. filelock.FileLock
                # takes the same lock, but also installs a permanent audit hook.
                if not filelock.lock_descriptor(descriptor, blocking=False):
                    raise ProficioError(
                        f"Another run is using the output directory {self.path}. Wait for it to "
                        "finish, or choose another directory with out= (--out)."
                    )
                stack.callback(filelock.unlock_descriptor, descriptor)
                self._close_transaction()
                self._check_ownership(self.output_names)
                self.checkpoint_directory.mkdir(exist_ok=True)
                self._remove_temporary_directories()
                # Fails now, and not after the estimation, if the directory is read-only.
                self._transaction.mkdir(mode=0o700)
                stack.callback(self._close_transaction)
            yield

    @contextmanager
    def open_staging_directory(self) -> Iterator[Path]:
        """Yield an empty directory, whose files replace the earlier run's when the block ends."""
        with self._wrap_os_errors():
            self._staging.mkdir()
            yield self._staging
            self._replace_outputs()

    def describe_outputs(self) -> tuple[list[FileEntry], list[FileEntry]]:
        """Return the record's `outputs` (the staged files) and `earlier_outputs`.

        A database under another name remains, and stays listed so that a later run may replace it.
        """
        staged = [
            msgspec.structs.replace(describe_file(file), path=str(self.path / file.name))
            for file in sorted(self._staging.iterdir())
        ]
        replaced_names = {*self.output_names, *(entry.name for entry in staged)}
        remaining = [
            entry
            for name, entry in _read_owned_files(self.path).items()
            if name not in replaced_names and (self.path / name).is_file()
        ]
        return staged, remaining

    def list_owned_files(self) -> list[Path]:
        """The files that runs wrote here or will write, which are never a run's inputs."""
        names = {*self.output_names, *_read_owned_files(self.path)}
        return [*(self.path / name for name in names), *self.checkpoint_directory.iterdir()]

    def _check_ownership(self, names: Iterable[str]) -> None:
        outputs = _read_owned_files(self.path)
        for name in names:
            file = self.path / name
            if not file.exists() or (name == RECORD_NAME and outputs):
                continue
            if name not in outputs or not outputs[name].matches_file(file):
                cause = "was changed after the last run" if name in outputs else "is not from a run"
                raise ProficioError(
                    f"{file} {cause}, and would be overwritten. Move or delete it, or choose "
                    "another output directory with out= (--out)."
                )

    def _replace_outputs(self) -> None:
        """Remove the record first and write it last, so a directory with a record is complete."""
        staged_names = [file.name for file in self._staging.iterdir()]
        names = sorted({*self.output_names, *staged_names})
        self._check_ownership(names)  # Files may have appeared or changed during the run.
        partial_backup = self._transaction / "partial"
        partial_backup.mkdir()
        for name in names:
            if (self.path / name).exists():
                shutil.copy2(self.path / name, partial_backup / name)
        partial_backup.rename(self._backup)

        record = self.path / RECORD_NAME
        record.resolve().unlink(missing_ok=True)
        for name in names:
            if name not in staged_names:
                (self.path / name).unlink(missing_ok=True)
            elif name != RECORD_NAME:
                with write_atomically(self.path / name) as temporary_path:
                    shutil.move(self._staging / name, temporary_path)
        # Copied, not moved: a rollback reads the staged record.
        with write_atomically(
            record, permissions_from=self._backup / RECORD_NAME
        ) as temporary_path:
            shutil.copyfile(self._staging / RECORD_NAME, temporary_path)

    def _close_transaction(self) -> None:
        """Roll back a commit that did not finish, and delete the staged files and the backup."""
        with self._wrap_os_errors():
            if self._backup.is_dir() and not (self.path / RECORD_NAME).exists():
                self._restore_backup()
            if self._transaction.exists():
                shutil.rmtree(self._transaction)

    def _restore_backup(self) -> None:
        """Restore the earlier run. It can be repeated if it is interrupted itself."""
        old_outputs = _read_owned_files(self._backup)
        for entry in read_manifest(self._staging).outputs:
            file, old_entry = self.path / entry.name, old_outputs.get(entry.name)
            is_unchanged = old_entry is not None and old_entry.sha256 == entry.sha256
            if not is_unchanged and entry.matches_file(file):
                file.resolve().unlink()
        for backup in sorted(self._backup.iterdir(), key=lambda file: file.name == RECORD_NAME):
            if not (self.path / backup.name).exists():
                shutil.move(backup, (self.path / backup.name).resolve())

    def _remove_temporary_directories(self) -> None:
        """Delete the temporary directories of a killed run, but not those of another writer."""
        patterns = {self.path: self.output_names, self.checkpoint_directory: ("*.npz",)}
        for parent, file_patterns in patterns.items():
            for directory in parent.glob(".proficio-*/"):
                if all(any(map(file.match, file_patterns)) for file in directory.glob("*")):
                    shutil.rmtree(directory, ignore_errors=True)

    @contextmanager
    def _wrap_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ProficioError(
                f"Cannot write in the output directory {self.path}: {error}."
            ) from error


def _read_owned_files(directory: Path) -> dict[str, FileEntry]:
    """Return the files that the record in `directory` lists, by name."""
    manifest = read_manifest(directory)
    return {entry.name: entry for entry in manifest.outputs + manifest.earlier_outputs}
