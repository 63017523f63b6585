"""`widen`: conversion of responses from long format to one row per student."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values
from proficio.io.options import attach_options
from proficio.io.read import TableSource, read_table
from proficio.limits import check_limit
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Ints
from proficio.options.study import LongFormatSettings

_MAX_REPORTED_DUPLICATES = 100


def widen(
    data: TableSource,
    *,
    id: str | Sequence[str] = LongFormatSettings.id,
    item: str = LongFormatSettings.item,
    response: str = LongFormatSettings.response,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Convert one row per student and item to one row per student and one column per item.

    Args:
        data: A frame or path.
        id: The column, or columns, that identify a student.
        item: The column with the item's name.
        response: The column with the answer or score.
        encoding: The character encoding of a file.

    Returns:
        Students and items in their order of first appearance. A further column is kept if it is
        constant within each student. Otherwise, as with a response time, it becomes a column
        `<item>_<name>` for each item.

    Raises:
        ProficioError: If a row has no id or item, or a student has two rows for one item.

    Examples:
        >>> import pandas as pd
        >>> import proficio as pf
        >>> long = pd.DataFrame({"id": [1, 1, 2], "item": ["a", "b", "a"], "response": [0, 1, 1]})
        >>> pf.widen(long)
           id  a    b
        0   1  0  1.0
        1   2  1  NaN
    """
    keys = [id] if isinstance(id, str) else list(id)
    source = attach_options(data, encoding=encoding)
    frame, _ = read_table(source, "responses", raw=[response], identifiers=keys, text=[item])
    frame = frame.rename(columns=str).reset_index(drop=True)
    names = CaseInsensitiveIndex(frame.columns, "column")
    keys, item, response = [names.find(key) for key in keys], names.find(item), names.find(response)
    if not keys or frame.empty or frame.columns.has_duplicates:
        raise ProficioError("Long responses need an id, rows, and a different name on each column.")
    incomplete_rows = np.flatnonzero(frame[[*keys, item]].isna().any(axis=1))
    if len(incomplete_rows):
        raise ProficioError(
            f"Row {format_values(incomplete_rows + 1, 5)} of the responses has no id or no item."
        )

    student_indices = frame.groupby(keys, sort=False, observed=True).ngroup().to_numpy()
    item_indices, item_names = pd.factorize(frame[item])
    _, first_rows = np.unique(student_indices, return_index=True)
    source_rows = _index_source_rows(frame[[*keys, item]], item_indices, student_indices)

    constant_names, item_columns = [], {}
    for name in dict.fromkeys([response, *frame.columns.drop(item)]):
        codes, _ = pd.factorize(frame[name])
        if name != response and (codes == codes[first_rows][student_indices]).all():
            constant_names.append(name)
            continue
        suffix = "" if name == response else f"_{name}"
        values = frame[name].array
        for item_name, rows in zip(item_names.tolist(), source_rows, strict=True):
            item_columns[format_code(item_name) + suffix] = values.take(rows, allow_fill=True)
    student_columns = dict(frame[constant_names].iloc[first_rows].reset_index(drop=True).items())
    if conflicts := [name for name in item_columns if name in student_columns]:
        raise ProficioError(
            f"Item {format_values(conflicts)} has the name of another column. Rename it."
        )
    return pd.DataFrame(student_columns | item_columns)


def _index_source_rows(labels: pd.DataFrame, item_indices: Ints, student_indices: Ints) -> Ints:
    """Return the row of each response, or -1 for none, shape (item_count, student_count).

    `labels` has the id and item of each row, for the error message.
    """
    item_count, student_count = int(item_indices.max()) + 1, int(student_indices.max()) + 1
    remedy = f"That is {student_count:,} students x {item_count:,} items. Are id= and item= right?"
    check_limit("cells of widened answers", student_count * item_count, remedy)
    row_numbers = np.arange(len(labels))
    source_rows = np.full((item_count, student_count), -1, dtype=np.int32)
    source_rows[item_indices, student_indices] = row_numbers
    overwritten_rows = np.flatnonzero(source_rows[item_indices, student_indices] != row_numbers)
    if len(overwritten_rows):
        rows = labels.iloc[overwritten_rows[:_MAX_REPORTED_DUPLICATES]].itertuples(index=False)
        duplicates = ["/".join(map(format_code, row)) for row in rows]
        raise ProficioError(
            f"A student has more than one response to an item: {format_values(duplicates, 5)}. "
            "Keep one of each."
        )
    return source_rows
