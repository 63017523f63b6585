"""Writing a data table that other programs read, and that proficio reads back unchanged."""

import json
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pandas as pd
lazy from isal import igzip

from proficio.errors import ProficioError, format_values
from proficio.io.atomic import PathLike, expand_user_path, write_atomically
from proficio.io.paths import get_extension
from proficio.io.stored.delimited import get_sidecar_path, hash_file
from proficio.io.stored.encode import encode_data
from proficio.io.stored.metadata import StudyMetadata, encode_metadata
from proficio.io.stored.records import encode_table_record
from proficio.io.stored.registry import FORMATS
from proficio.io.stored.values import Json, encode_json


def write_study(
    data: pd.DataFrame,
    path: PathLike,
    metadata: StudyMetadata,
    subset_description: Mapping[str, Json] = frozendict(),
    *,
    keep_missing: bool = False,
) -> None:
    """Write rows and metadata in the format that the extension names, gzipped if it is .gz.

    `subset_description` holds the parts of the description that change if rows are deleted.
    `keep_missing` writes missing codes and labels like any other value.
    """
    target = expand_user_path(path)
    check_format(target)
    file_format = FORMATS[get_extension(target)]
    codebook = {name: entry for name, entry in metadata.codebook.items() if name in data}
    metadata = replace(metadata, codebook=codebook)
    # The table is renamed first, so that a failure leaves the old table with its own sidecar.
    with ExitStack() as sidecar_stack, write_atomically(target) as temporary_path:
        is_gzipped = temporary_path.suffix.lower() == ".gz"
        plain_path = temporary_path.with_suffix("") if is_gzipped else temporary_path
        try:
            declared = _drop_missing_declarations(metadata) if keep_missing else metadata
            table, record = encode_data(data, declared, file_format)
            record = replace(record, subset_description=dict(subset_description))
            document = {"study": encode_metadata(metadata), "table": encode_table_record(record)}
            file_format.write(table, json.dumps(document, default=encode_json), plain_path)
        except ProficioError, OSError, MemoryError:
            raise
        except Exception as error:
            raise ProficioError(
                f"Cannot write {target.name}: {error}. Change that, or write another format."
            ) from error
        if is_gzipped:
            _write_gzip(plain_path, temporary_path)
        if list_sidecars(target) and metadata.description:
            sidecar = write_atomically(get_sidecar_path(target), permissions_from=target)
            text = json.dumps({"sha256": hash_file(plain_path)} | document, default=encode_json)
            sidecar_stack.enter_context(sidecar).write_text(text + "\n", encoding="utf-8")
        elif list_sidecars(target):
            get_sidecar_path(target).unlink(missing_ok=True)  # it described the replaced table


def _drop_missing_declarations(metadata: StudyMetadata) -> StudyMetadata:
    codebook = {name: replace(entry, missing=()) for name, entry in metadata.codebook.items()}
    return replace(metadata, codebook=codebook, description={**metadata.description, "missing": ()})


def list_sidecars(path: PathLike) -> list[Path]:
    """The files that writing a study to `path` creates beside it: one for CSV and TSV."""
    file_format = FORMATS.get(get_extension(path))
    return [get_sidecar_path(path)] if file_format and not file_format.read_metadata else []


def check_format(path: Path) -> None:
    """Refuse a name whose extension is not that of a data format."""
    if get_extension(path) not in FORMATS:
        raise ProficioError(
            f"Cannot tell the format of {path.name}. End its name in {format_values(FORMATS)}."
        )


def _write_gzip(source: Path, destination: Path) -> None:
    # mtime=0 makes the bytes depend on the content only.
    with source.open("rb") as plain, igzip.GzipFile(destination, "wb", 2, mtime=0) as compressed:
        shutil.copyfileobj(plain, compressed)
