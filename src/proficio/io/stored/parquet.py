"""Parquet, with the metadata under a key of the file's footer."""

import json
from collections.abc import Callable, Collection
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
lazy import pyarrow as pa
lazy from pyarrow import parquet

from proficio.io.stored.formats import FileFormat, FileTable
from proficio.io.stored.records import TableRecord
from proficio.numerics.arrays import Ints

_METADATA_KEY = b"proficio.metadata"
_VERSION_1_KEY = b"proficio"
_BATCH_CELLS = 2_000_000  # Each batch of columns reuses Arrow's memory of the one before.
_ROW_GROUP_SIZE = 1 << 15  # a country of an international file lies in one or two groups


def _write_table(table: FileTable, metadata_text: str, path: Path) -> None:
    arrow_table = _build_arrow_table(table.data)
    with parquet.ParquetWriter(path, arrow_table.schema) as writer:
        writer.write_table(arrow_table, row_group_size=_ROW_GROUP_SIZE)
        # Outside the schema and pandas' attrs, which libraries copy to files with other rows.
        writer.add_key_value_metadata({_METADATA_KEY: metadata_text})


def _build_arrow_table(data: pd.DataFrame) -> pa.Table:
    """Convert `data`. Arrow's own types restore floats and categories, which are most columns.

    Only the others get pandas' metadata, which takes longer to build than a column takes to write.
    """
    is_described = [
        dtype != np.float64 and not isinstance(dtype, pd.CategoricalDtype) for dtype in data.dtypes
    ]
    described = pa.Table.from_pandas(data.loc[:, is_described], preserve_index=False)
    columns = {
        name: described[name] if has_metadata else pa.array(cells.values, from_pandas=True)
        for (name, cells), has_metadata in zip(data.items(), is_described, strict=True)
    }
    return pa.table(columns, metadata=described.schema.metadata if any(is_described) else None)


def _read_footer(path: Path) -> parquet.FileMetaData:
    status = path.stat()
    return _parse_footer(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=1)
def _parse_footer(path: Path, version: tuple[int, ...]) -> parquet.FileMetaData:
    """A wide file's footer takes longer to parse than a few of its columns take to read."""
    return parquet.read_metadata(path)


def _read_metadata(path: Path) -> str | None:
    entries = _read_footer(path).metadata or {}
    if _METADATA_KEY in entries:
        return entries[_METADATA_KEY].decode()
    # Version 1 has the codebook in pandas' attrs, and stores every column unchanged.
    description = json.loads(entries.get(_VERSION_1_KEY, "null")) or {}
    attributes = json.loads(entries.get(b"PANDAS_ATTRS", "{}"))
    codebook = {
        name: {"label": label, "values": values, "missing": missing}
        for name, (label, values, missing) in attributes.get("codebook", {}).items()
    }
    if not description and not codebook:
        return None
    return json.dumps({"study": description | {"codebook": codebook}})


def _read_table(path: Path, record: TableRecord, skipped: Collection[str]) -> FileTable:
    return _read_rows(path, skipped, None)


def _read_rows(path: Path, skipped: Collection[str], rows: Ints | None) -> FileTable:
    return FileTable(read_parquet(path, lambda names: [n for n in names if n not in skipped], rows))


def read_parquet(
    path: Path, select_columns: Callable[[list[str]], list[str]], rows: Ints | None = None
) -> pd.DataFrame:
    """Read the columns that `select_columns` picks from the file's, and any named pandas index.

    With `rows`, which increase, only the row groups that hold them are read.
    """
    footer = _read_footer(path)
    sizes = [footer.row_group(k).num_rows for k in range(footer.num_row_groups)]
    groups, indices = list(range(len(sizes))), None
    if rows is not None:
        group_by_row = np.repeat(groups, sizes)
        groups = np.unique(group_by_row[rows]).tolist()
        indices = np.searchsorted(np.flatnonzero(np.isin(group_by_row, groups)), rows)
    batch_width = _BATCH_CELLS // max(sum(sizes[k] for k in groups), 1) + 1
    frames = []
    with parquet.ParquetFile(path, metadata=footer) as file:
        names = select_columns(file.schema_arrow.names)
        for start in range(0, len(names) or 1, batch_width):
            batch_names = names[start : start + batch_width]
            table = file.read_row_groups(groups, batch_names, use_pandas_metadata=True)
            frames.append((table if indices is None else table.take(indices)).to_pandas())
    data = pd.concat(frames, axis=1) if len(frames) > 1 else frames[0]
    data.attrs = {}
    return data.reset_index() if any(data.index.names) else data


PARQUET = FileFormat(
    description="a Parquet file",
    write=_write_table,
    read_metadata=_read_metadata,
    read_table=_read_table,
    read_rows=_read_rows,
    max_integer=2**64,
    has_dtypes=True,
)
