"""The schema of record.json, which describes a run and lists the files that it owns.

The JSON keys are a released format. To rename a field, keep its key with `msgspec.field(name=)`.
"""

import hashlib
import json
import platform
from importlib.metadata import version
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from proficio import __version__
from proficio.errors import ProficioError

RECORD_NAME = "record.json"
_RECORDED_PACKAGES = ("numpy", "scipy", "pandas", "numba", "formulaic", "pyarrow")


class FileEntry(msgspec.Struct, frozen=True):
    """An input or output file."""

    path: str
    byte_count: int = msgspec.field(name="bytes")
    sha256: str = msgspec.field()

    @property
    def name(self) -> str:
        """The file's name, also if the record was written on another operating system."""
        return PureWindowsPath(self.path).name

    def matches_file(self, path: Path) -> bool:
        return path.is_file() and describe_file(path).sha256 == self.sha256


class OutputManifest(msgspec.Struct, kw_only=True):
    """The part of a record that a later run reads, to decide which files it may replace."""

    versions: dict[str, str]
    outputs: list[FileEntry] = []
    earlier_outputs: list[FileEntry] = []  # a database that an earlier run wrote under another name


class ResumedSteps(msgspec.Struct):
    """The steps that were loaded from checkpoints."""

    scales: list[str]
    groups: list[str]


class FlaggedItem(msgspec.Struct):
    """A row of `RunResult.flagged_items`."""

    scale: str
    item: str
    group: str
    flag: str
    a: float
    b: float


class RunRecord(OutputManifest, kw_only=True):
    """The whole of record.json."""

    finished: str  # ISO 8601, in UTC
    seed: int
    inputs: list[FileEntry]
    study_file: str  # its text
    settings: dict[str, dict[str, Any]]  # the tables of `options.run`, with their defaults
    resumed: ResumedSteps
    failed: dict[str, str]  # the error message by group
    flagged_items: list[FlaggedItem]
    notes: list[str]


def write_record(record: OutputManifest, directory: Path) -> None:
    text = json.dumps(serialize_record(record), indent=2, ensure_ascii=False)
    (directory / RECORD_NAME).write_text(text + "\n", encoding="utf-8")


def serialize_record(record: OutputManifest) -> dict[str, Any]:
    """Return the record as `json.load` would read it."""
    return json.loads(json.dumps(msgspec.to_builtins(record, enc_hook=str)))


def read_manifest(directory: Path) -> OutputManifest:
    """Read the record in `directory`. An absent or foreign record.json lists no outputs."""
    try:
        manifest = msgspec.convert(
            json.loads((directory / RECORD_NAME).read_bytes()), OutputManifest
        )
    except OSError, ValueError, msgspec.ValidationError:
        return OutputManifest(versions={})
    return manifest if "proficio" in manifest.versions else OutputManifest(versions={})


def describe_file(path: Path) -> FileEntry:
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ProficioError(f"Cannot read {path}: {error.strerror}.") from error
    return FileEntry(str(path), path.stat().st_size, digest)


def get_versions() -> dict[str, str]:
    """Return the versions of the software that can affect the results."""
    return {
        "proficio": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in _RECORDED_PACKAGES},
        "platform": f"{platform.system()} {platform.machine()}",
    }
