"""CSV and TSV. The table stays plain, and its metadata goes in a sidecar file."""

import hashlib
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

lazy import pyarrow as pa
lazy from pyarrow import csv

from proficio.io.atomic import PathLike, expand_user_path
from proficio.io.stored.formats import FileFormat, FileTable
from proficio.io.stored.records import TableRecord
lazy from proficio.io.escaping import escape_formula

SIDECAR_SUFFIX = ".proficio.json"
_BLOCK_BYTES = 1 << 24  # a row must fit in one block
# Arrow has a fixed cost for each column of a batch, which dominates at its default of 1,024 rows.
_BATCH_CELLS = 3_000_000


def get_sidecar_path(path: PathLike) -> Path:
    """The sidecar that belongs to `path`. That of a symbolic link is beside the link's target."""
    return Path(f"{expand_user_path(path).resolve()}{SIDECAR_SUFFIX}")


def hash_file(path: Path) -> str:
    """The SHA-256 digest of a file, which ties a sidecar to its table."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_table(delimiter: str, table: FileTable, metadata_text: str, path: Path) -> None:
    columns = {name: pa.array(column, from_pandas=True) for name, column in table.data.items()}
    batch_rows = max(_BATCH_CELLS // max(len(columns), 1), 1)
    options = csv.WriteOptions(delimiter=delimiter, batch_size=batch_rows)
    csv.write_csv(pa.table(columns), str(path), options)


def _read_table(
    delimiter: str, path: Path, record: TableRecord, skipped: Collection[str]
) -> FileTable:
    """Read a file that is byte for byte as it was written, so that nothing needs inferring."""
    types = {"number": pa.float64(), "text": pa.string()}
    columns = [column for column in record.columns if column.stored_name not in skipped]
    table = csv.read_csv(
        str(path),
        csv.ReadOptions(block_size=_BLOCK_BYTES),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types={c.stored_name: types[c.storage] for c in columns if c.storage in types},
            include_columns=[column.stored_name for column in columns],
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    return FileTable(table.to_pandas())


def _convert_text(text: str, suffix: str) -> str:
    return escape_formula(text.replace("\0", " ") + suffix)  # R cannot read NUL


CSV = FileFormat(
    description="a CSV file",
    write=partial(_write_table, ","),
    read_metadata=None,
    read_table=partial(_read_table, ","),
    convert_name=_convert_text,
    convert_text=_convert_text,
)
TSV = replace(CSV, write=partial(_write_table, "\t"), read_table=partial(_read_table, "\t"))
