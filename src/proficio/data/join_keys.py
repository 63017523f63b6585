"""Reading a table to join, and inferring its key columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

import pandas as pd

from proficio.codebook import Variable, format_code
from proficio.errors import ProficioError, format_values
from proficio.io.read import TableSource, read_table
from proficio.names import CaseInsensitiveIndex, as_tuple

# Such as IDSCHOOL, CNTSCHID or school_id; in capitals only, because of words such as "valid".
_ID_NAME = re.compile(r"ID[A-Z]*|[A-Z]+ID|(?i:(.*_)?id)")
_MIN_KEY_OVERLAP = 0.25


def read_joined_table(
    source: TableSource,
    on: str | Sequence[str] | Mapping[str, str] | None,
    data: pd.DataFrame,
    id_names: Sequence[str],
    sample: str | None,
) -> tuple[pd.DataFrame, dict[str, Variable], dict[str, str]]:
    """Return the table, its codebook, and its name for each key column of `data`."""
    if not on:
        table, codebook = read_table(source, "joined table", id_names, identifiers=id_names)
        table_names = [*filter(None, table.index.names), *table]
        _suggest_renamed_key(data, id_names, table)
        on = infer_join_keys(data, id_names, sample, table_names)
        if set(on) <= set(id_names):
            return table, codebook, {key: key for key in on}
    keys = _parse_keys(on, CaseInsensitiveIndex(data.columns, "variable"))
    table_keys = list(keys.values())
    return *read_table(source, "joined table", table_keys, identifiers=table_keys), keys


def _parse_keys(
    on: str | Sequence[str] | Mapping[str, str], variables: CaseInsensitiveIndex
) -> dict[str, str]:
    """Return the table's name for each key. A pair, also as `"a=b"`, may be in either order."""
    pairs = list(on.items()) if isinstance(on, Mapping) else []
    for text in () if isinstance(on, Mapping) else as_tuple(on):
        first, separator, second = str(text).partition("=")
        is_pair = separator and text not in variables
        pairs.append((first.strip(), second.strip()) if is_pair else (text, text))
    return dict((b, a) if a not in variables and b in variables else (a, b) for a, b in pairs)


def _suggest_renamed_key(data: pd.DataFrame, id_names: Sequence[str], table: pd.DataFrame) -> None:
    """Raise an error with the value of `on` if the table has an id only under another name."""
    id_columns = [name for name in data if name in id_names or _ID_NAME.fullmatch(str(name))]
    table_names = CaseInsensitiveIndex(map(str, table.columns), "joined variable")
    if any(table.index.names) or any(name in table_names for name in id_columns):
        return
    ids = {name: _collect_keys(data[name]) for name in id_columns}
    keys = {name: _collect_keys(column) for name, column in table.items() if column.is_unique}
    # School ids can be student ids too, so the overlap is relative to both sets.
    overlaps = {
        (id_name, name): len(ids[id_name] & keys[name]) / max(len(ids[id_name] | keys[name]), 1)
        for id_name, name in product(ids, keys)
    }
    if overlaps and max(overlaps.values()) > _MIN_KEY_OVERLAP:
        id_name, name = max(overlaps, key=overlaps.__getitem__)
        raise ProficioError(
            f"The joined table has no id of the study, but the values of {name!r} look like those "
            f"of {id_name}. If they are, pass on={f'{id_name}={name}'!r} (--on)."
        )


def _collect_keys(column: pd.Series) -> set[str]:
    return set(map(format_code, column.dropna().unique().tolist()))


def infer_join_keys(
    data: pd.DataFrame, id_names: Sequence[str], sample: str | None, table_names: Iterable[object]
) -> list[str]:
    """Return the id columns that `data` shares with a table whose columns are `table_names`.

    They are the columns of the study's id, its `sample` column, and others named like an id.

    Raises:
        ProficioError: If there is none, or a key repeats across an id column that the table
            lacks, such as a student number across countries.
    """
    if not id_names:
        raise ProficioError("The study has no id. Name the shared column with on= (--on).")
    column_names = list(map(str, table_names))
    table_index = CaseInsensitiveIndex(column_names, "joined variable")
    hierarchy = list(dict.fromkeys([*filter(None, [sample]), *id_names]))
    other_ids = [name for name in data if _ID_NAME.fullmatch(str(name)) and name not in hierarchy]
    keys = [name for name in (*hierarchy, *other_ids) if name in table_index]
    if not keys:
        raise ProficioError(
            f"The joined table has the columns {format_values(column_names)}, and none is in the "
            f"study's id, {format_values(id_names)}. Add the id, or name the keys with on= (--on)."
        )
    if all(name in keys for name in id_names):
        return keys
    # An id lists its columns from the outermost, and a key must determine those before it.
    depth = max((index for index, name in enumerate(hierarchy) if name in keys), default=0)
    for parent in hierarchy[: max(depth, sample is not None)]:
        if parent in keys:
            continue
        if data[[parent, *keys]].dropna().drop_duplicates().duplicated(keys).any():
            raise ProficioError(
                f"Values of {' + '.join(keys)} repeat across {parent}, which the joined table "
                f"lacks. Add that column, read one {parent}, or name the keys with on= (--on)."
            )
    return keys
