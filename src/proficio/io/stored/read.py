"""Reading a data file that proficio wrote, as it was written or after another program's edits."""

import json
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
lazy from isal import igzip, isal_zlib

from proficio.codebook import Variable, decode_codes
from proficio.errors import ProficioError, warn_user
from proficio.io.atomic import PathLike
from proficio.io.options import ColumnRoles, get_options
from proficio.io.paths import (
    decompress_file,
    get_extension,
    resolve_input_path,
    split_sheet_name,
    wrap_read_errors,
)
from proficio.io.raw_table import RawTable, TableSelection
from proficio.io.stored.delimited import SIDECAR_SUFFIX, get_sidecar_path, hash_file
from proficio.io.stored.edits import FileEdits, adapt_metadata
from proficio.io.stored.formats import FileFormat, FileTable
from proficio.io.stored.metadata import StudyMetadata, decode_metadata
from proficio.io.stored.records import ColumnRecord, TableRecord, decode_table_record
from proficio.io.stored.registry import FORMATS
from proficio.io.stored.values import Json
from proficio.numerics.arrays import Ints
lazy from proficio.io.delimited import read_delimited
lazy from proficio.io.escaping import escape_formula, unescape_formula
lazy from proficio.io.stored.decode import decode_column, find_blanked_cells
lazy from proficio.io.stored.encode import hash_declaration

_PROBE_BYTES = 1 << 22


@dataclass(frozen=True)
class StoredTable:
    """A file's rows, the metadata that was written with them, and what has changed since."""

    data: pd.DataFrame
    metadata: StudyMetadata
    edits: FileEdits

    def build_codebook(self) -> dict[str, Variable]:
        """The codebook for using the columns without their study, whose `missing` it includes."""
        codebook = dict(self.metadata.codebook)
        if declared := self.metadata.get_missing_values():
            for name in set(self.data.columns) - self.metadata.get_structural_columns():
                entry = codebook.get(name, Variable())
                codebook[name] = replace(entry, missing=(*entry.missing, *declared))
        return codebook

    def build_study_metadata(self, *, has_design: bool = False) -> StudyMetadata:
        """The metadata that suits the rows as they are. See `adapt_metadata`."""
        with wrap_read_errors(Path(self.edits.file_name), "a study that proficio wrote"):
            columns = set(self.data.columns)
            return adapt_metadata(self.metadata, columns, self.edits, has_design=has_design)


@dataclass(frozen=True)
class StoredFile:
    """A file that has metadata. `sha256` is its sidecar's digest of the table, if it has one."""

    source: PathLike
    path: Path
    file_format: FileFormat
    metadata: StudyMetadata
    record: TableRecord
    sha256: str | None

    def read_table(
        self, select: Callable[[list[str]], Collection[str]] | None = None, rows: Ints | None = None
    ) -> StoredTable | None:
        """Read the columns that `select` picks from the study's, and any that were added since.

        `rows` are increasing indices of the rows to read.
        Returns None, with a warning, if the file is another table than its sidecar describes.
        """
        columns = self.record.columns
        names = [column.name for column in columns]
        selected = set(names if select is None else select(names))
        skipped = {column.stored_name for column in columns if column.name not in selected}
        with (
            decompress_file(self.path) as file,
            wrap_read_errors(self.path, self.file_format.description),
        ):
            is_modified = self.sha256 is not None and self.sha256 != hash_file(file)
            if is_modified:
                table = self._read_modified_text(file)
            elif rows is not None and (read_rows := self._get_row_reader(selected)):
                table, rows = read_rows(file, skipped, rows), None
            else:
                table = self.file_format.read_table(file, self.record, skipped)
            records = _match_columns(list(table.data.columns), columns)
            if is_modified and 2 * len(records) < table.data.shape[1]:
                warn_user(
                    f"Ignored {get_sidecar_path(self.path).name}: it describes another table than "
                    f"{self.path.name} holds. Delete it."
                )
                return None
            data, codebook, unrestored_columns = self._decode_table(table, records)
        edits = FileEdits(
            file_name=self.path.name,
            record=self.record,
            row_count=len(data),
            deleted_columns=[name for name in names if name in selected and name not in data],
            unrestored_columns=unrestored_columns,
            is_modified=is_modified,
        )
        if rows is not None:
            data = data.iloc[rows].reset_index(drop=True)
        return StoredTable(data, replace(self.metadata, codebook=codebook), edits)

    def _get_row_reader(
        self, selected: Collection[str]
    ) -> Callable[[Path, Collection[str], Ints], FileTable] | None:
        """The record of a column's blanked cells applies only to all its rows."""
        has_blanked = any(each.blanked for each in self.record.columns if each.name in selected)
        return None if has_blanked else self.file_format.read_rows

    def _read_modified_text(self, file: Path) -> FileTable:
        """Another program may have saved it with its own separator, decimal mark and quotes."""
        text = [unescape_formula(c.stored_name) for c in self.record.columns if c.storage == "text"]
        selection = TableSelection(options=get_options(self.source), roles=ColumnRoles(text=text))
        data = read_delimited(file, selection)
        # That reader removes the escapes, and `decode_column` expects the cells as written.
        for name in data.columns.intersection(text):
            data[name] = data[name].map(escape_formula, na_action="ignore")
        return FileTable(data)

    def _decode_table(
        self, table: FileTable, records: Mapping[str, ColumnRecord]
    ) -> tuple[pd.DataFrame, dict[str, Variable], list[str]]:
        """The data, its codebook, and the columns whose blanked missing codes are lost."""
        columns, codebook, unrestored_columns = {}, dict(self.metadata.codebook), []
        for stored_name, cells in table.data.items():
            record, declaration = records.get(stored_name), table.declarations.get(stored_name)
            name = stored_name if record is None else record.name
            checksum = hash_declaration(declaration or Variable(), self.file_format.labelling)
            if record is not None and checksum == record.declarations:
                value_numbers = find_blanked_cells(cells, record)
                columns[name] = decode_column(cells, record, value_numbers)
                if record.blanked and value_numbers is None and cells.hasnans:
                    unrestored_columns.append(name)
            elif declaration is None:
                columns[name] = cells
            else:
                # The user has added the variable, or changed its labels or missing codes.
                is_plain = record is not None and record.levels is None
                codes = RawTable.from_frame(cells.to_frame()).columns[stored_name]
                values, codebook[name] = decode_codes(
                    codes, declaration, labels=not is_plain, agency_labels=False
                )
                columns[name] = pd.Series(values)
        codebook = {name: entry for name, entry in codebook.items() if name in columns}
        return pd.DataFrame(columns, copy=False), codebook, unrestored_columns


def open_stored_file(source: PathLike) -> StoredFile | None:
    """Read a file's metadata. None if proficio did not write it, or `source` names a sheet."""
    file_format = FORMATS.get(
        ".parquet" if get_extension(source) == ".pq" else get_extension(source)
    )
    if file_format is None or split_sheet_name(source)[1]:
        return None
    try:
        path = resolve_input_path(source, "data")
        if file_format.marker and file_format.marker not in _read_start(path):
            return None
    except ProficioError, OSError, EOFError, isal_zlib.error:  # type: ignore[misc]
        return None  # the ordinary reader names the cause
    text: str | None
    if file_format.read_metadata is None:
        # Tools such as git-annex replace both files by links, each to its own target.
        candidates = (get_sidecar_path(path), Path(f"{path}{SIDECAR_SUFFIX}"))
        origin = next(filter(os.path.isfile, candidates), None)
        if origin is None:
            return None
        with wrap_read_errors(origin, "a sidecar that proficio wrote"):
            text = origin.read_text(encoding="utf-8")
    else:
        origin = path
        with decompress_file(path) as file, wrap_read_errors(path, file_format.description):
            text = file_format.read_metadata(file)
    if text is None:
        return None
    try:
        document: Json = json.loads(text)
        metadata = decode_metadata(document["study"], origin.name)
        # Version 1 has no table record.
        record = decode_table_record(document["table"]) if "table" in document else None
    except ProficioError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ProficioError(
            f"The study metadata in {origin.name} is damaged ({error!r}). Write the study again, "
            "or delete the metadata to read a plain table."
        ) from error
    if record is None:
        metadata, record = replace(metadata, name=path.name), TableRecord([], 0)
    return StoredFile(source, path, file_format, metadata, record, document.get("sha256"))


def read_stored_table(source: PathLike) -> StoredTable | None:
    """Read a whole file that proficio wrote. None for any other file."""
    stored_file = open_stored_file(source)
    return None if stored_file is None else stored_file.read_table()


def _read_start(path: Path) -> bytes:
    """Parsing an agency's thousands of labels, or unzipping its file, would take much longer."""
    with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        return file.read(_PROBE_BYTES)


def _match_columns(file_names: list[str], records: list[ColumnRecord]) -> dict[str, ColumnRecord]:
    """The record of each of the file's columns. A change of letter case does not rename one."""
    by_name = {record.stored_name: record for record in records}
    matches = {name: by_name.pop(name) for name in file_names if name in by_name}
    by_key = {unescape_formula(name).casefold(): record for name, record in by_name.items()}
    for name in file_names:
        if name not in matches and name.casefold() in by_key:
            matches[name] = by_key.pop(name.casefold())
    return matches
