"""Results of finished steps on disk, keyed by a fingerprint of their inputs.

A checkpoint is an `.npz` archive. Its member `about` is a UTF-8 JSON `_Header`, and its members
`arr_0`, `arr_1`, ... are the arrays that the header names. Loading one never executes code.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import msgspec
import numpy as np
import pandas as pd

from proficio import __version__
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.io.atomic import PathLike, expand_user_path, write_atomically
from proficio.numerics.arrays import Floats

# Increment this when equal inputs give different results, or when a payload's schema changes.
_STEP_VERSION = 5
_FINGERPRINT_LENGTH = 32
_FINGERPRINT_PATTERN = re.compile(f"[0-9a-f]{{{_FINGERPRINT_LENGTH}}}")


class _Header(msgspec.Struct):
    payload: dict[str, Any] = msgspec.field(name="facts")
    array_names: list[str] = msgspec.field(name="arrays")


@dataclass(frozen=True)
class Checkpoint[Payload]:
    """One step's result: a msgspec struct, and arrays by name."""

    payload: Payload
    arrays: dict[str, Floats]


def compute_fingerprint(study: Study, settings: object) -> str:
    """Hash a study's values, independently of its files, together with JSON-like `settings`."""
    codebook = {
        name: [list(entry.values.items()), entry.missing] for name, entry in study.codebook.items()
    }
    versions = [__version__, _STEP_VERSION]
    metadata = [versions, settings, study.design.to_dict(), study.missing, codebook]
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True, default=repr).encode())
    for table in (study.items, study.scales):
        if table is not None:
            # An empty column comes from another group's item parameters, which must not matter.
            digest.update(table.dropna(axis=1, how="all").to_csv(index=False).encode())
    for name, column in study.data.items():
        digest.update(f"{name} {column.dtype}".encode())
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            digest.update(column.to_numpy().tobytes())
        else:
            codes, levels = pd.factorize(column.array)
            digest.update(repr(list(levels)).encode())
            digest.update(codes.tobytes())
    return digest.hexdigest()[:_FINGERPRINT_LENGTH]


@dataclass(frozen=True)
class CheckpointStore:
    """A directory of checkpoints. It records the keys that a run requests."""

    directory: Path
    requested_keys: set[str] = field(default_factory=set)

    @classmethod
    def from_directory(cls, directory: PathLike) -> CheckpointStore:
        """Open a store, and create its directory if necessary."""
        path = expand_user_path(directory)
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ProficioError(
                f"Cannot create the checkpoints directory {path}: {error.strerror}."
            ) from error
        return cls(path)

    def get_path(self, key: str) -> Path:
        return self.directory / f"{key}.npz"

    def load_checkpoint[Payload](
        self, key: str, schema: type[Payload]
    ) -> Checkpoint[Payload] | None:
        """Return a checkpoint, or None if it is absent, corrupt or does not match `schema`."""
        self.requested_keys.add(key)
        return _read_checkpoint(self.get_path(key), schema)

    def save_checkpoint(
        self, key: str, payload: msgspec.Struct, arrays: Mapping[str, Floats] = frozendict()
    ) -> None:
        """Write a checkpoint atomically."""
        header = _Header(msgspec.to_builtins(payload), list(arrays))
        # The json module round-trips NaN, which msgspec's encoder would write as null.
        header_bytes = json.dumps(msgspec.to_builtins(header)).encode()
        with write_atomically(self.get_path(key)) as temporary_path:
            np.savez(temporary_path, *arrays.values(), about=np.frombuffer(header_bytes, np.uint8))

    def delete_unrequested(self) -> None:
        """Delete the checkpoints that were not requested, and no other file."""
        for path in self.directory.glob("*.npz"):
            if path.stem in self.requested_keys or not _FINGERPRINT_PATTERN.fullmatch(path.stem):
                continue
            if _read_checkpoint(path, dict) is not None:
                path.unlink(missing_ok=True)


def _read_checkpoint[Payload](path: Path, schema: type[Payload]) -> Checkpoint[Payload] | None:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            header = msgspec.convert(json.loads(archive["about"].tobytes()), _Header)
            arrays = {
                name: archive[f"arr_{index}"] for index, name in enumerate(header.array_names)
            }
        return Checkpoint(msgspec.convert(header.payload, schema), arrays)
    except OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile, msgspec.ValidationError:
        return None
