"""The options that students chose, which scoring would otherwise discard."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from proficio.codebook import Variable, format_code
from proficio.data.scoring_rules import NOT_REACHED, OMITTED
from proficio.io.stored.values import Json, build_text_dtype, decode_table, encode_table
from proficio.numerics.arrays import Floats, Ints
lazy from proficio.data.answer_keys import normalize_answer

NONRESPONSE_OPTIONS = frozendict({"(omitted)": OMITTED, "(not reached)": NOT_REACHED})
_CODE_DTYPE = np.dtype("<i2")


@dataclass(frozen=True, eq=False)
class RawAnswers:
    """The answers to a study's keyed items, for distractor analysis. Only Parquet files store them.

    Attributes:
        columns: Each item's options, from `encode_answers`.
        index: The index of the study's rows when they were scored. Subsets keep its labels.
        key_table: The table that scored the answers, or None for an agency's keys.
    """

    columns: Mapping[str, pd.Categorical] = frozendict()
    index: pd.Index | None = None
    key_table: pd.DataFrame | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # A worker process gets one group's rows, and would otherwise get every row's answers.
        return RawAnswers, ()

    def merge(self, later: RawAnswers) -> RawAnswers:
        """Return `later` with the items that only these answers have, if their rows are equal."""
        if self.index is None or later.index is None or not self.index.equals(later.index):
            return later
        key_table = pd.concat([self.key_table, later.key_table], ignore_index=True)
        return RawAnswers(
            frozendict({**self.columns, **later.columns}),
            later.index,
            key_table.drop_duplicates("item", keep="last"),
        )


def pack_answers(answers: RawAnswers, data: pd.DataFrame) -> dict[str, Json] | None:
    """Return the answers of the rows and items of `data` as JSON values, if there are any."""
    if answers.index is None or not answers.columns:
        return None
    rows = answers.index.get_indexer(data.index)
    if (rows < 0).any():
        return None
    columns = {
        item: {
            "options": column.categories.tolist(),
            "codes": b64encode(zlib.compress(column.codes[rows].astype(_CODE_DTYPE), 1)).decode(),
        }
        for item, column in answers.columns.items()
        if item in data and len(column.categories) <= np.iinfo(_CODE_DTYPE).max
    }
    return {"row_count": len(rows), "columns": columns, "keys": encode_table(answers.key_table)}


def unpack_answers(packed: Mapping[str, Json], data: pd.DataFrame, rows: Ints | None) -> RawAnswers:
    """Invert `pack_answers` for the items of `data`, which has the packed `rows` or all."""
    if rows is None and packed["row_count"] != len(data):
        return RawAnswers()
    max_bytes = (len(data) if rows is None else int(rows[-1]) + 1) * _CODE_DTYPE.itemsize
    columns = {}
    for item in filter(data.__contains__, packed["columns"]):
        entry = packed["columns"][item]
        content = zlib.decompressobj().decompress(b64decode(entry["codes"]), max_bytes)
        codes = np.frombuffer(content, _CODE_DTYPE)[slice(None) if rows is None else rows]
        dtype = build_text_dtype(tuple(entry["options"]), False)
        columns[item] = pd.Categorical.from_codes(codes, dtype=dtype)
    return RawAnswers(frozendict(columns), data.index, decode_table(packed["keys"]))


def encode_answers(
    answers: np.ndarray | pd.Series, outcomes: Floats, format_answer: Callable[[Any], str]
) -> pd.Categorical:
    """Return one item's options, then `NONRESPONSE_OPTIONS`; missing where it was not presented.

    Args:
        answers: The stored answers, shape (student_count,).
        outcomes: Their outcomes, which mark nonresponse, shape (student_count,).
        format_answer: Returns the option's name. Names that `normalize_answer` equates are merged.
    """
    rows = np.flatnonzero(outcomes >= 0)
    indices, values = pd.factorize(
        answers.take(rows), sort=answers.dtype.kind in "iuf", use_na_sentinel=False
    )
    dtype, option_indices = _build_options(tuple(map(format_answer, values.tolist())))
    category_count = len(dtype.categories)
    codes = np.full(len(outcomes), -1, np.min_scalar_type(-category_count))
    codes[rows] = option_indices[indices]
    first_code = category_count - len(NONRESPONSE_OPTIONS)
    for code, outcome in enumerate(NONRESPONSE_OPTIONS.values(), first_code):
        codes[outcomes == outcome] = code
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


@lru_cache(maxsize=256)
def _build_options(names: tuple[str, ...]) -> tuple[pd.CategoricalDtype, Ints]:
    """Return the categories, and the index of each of `names`. Most items share their options."""
    # In sorted order, upper case comes first and so names the option.
    spellings = {normalize_answer(name): name for name in sorted(names, reverse=True)}
    options = sorted({*spellings.values()} - {*NONRESPONSE_OPTIONS}, key=_get_sort_key)
    indices = {option: k for k, option in enumerate([*options, *NONRESPONSE_OPTIONS])}
    name_indices = [indices[spellings[normalize_answer(name)]] for name in names]
    return pd.CategoricalDtype(list(indices)), np.array(name_indices, int)


def format_option(answer: Any) -> str:
    """Return an answer as a key table would spell it."""
    return "" if pd.isna(answer) else format_code(answer).strip()


def format_labeled_option(variable: Variable, code: Any) -> str:
    """Return the label of an agency's answer code, without the star that marks the key."""
    return variable.values.get(code, "").strip(" *") or format_option(code)


def _get_sort_key(option: str) -> tuple[int, str]:
    """Sort whole numbers by value, and before text."""
    return (len(option), option) if option.isdigit() else (1 << 30, option.casefold())
