"""Tables of answer keys, and the comparison of answers with keys."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from proficio.codebook import Code, format_code
from proficio.errors import ProficioError, format_values
from proficio.io.numeric_columns import convert_to_floats
from proficio.io.read import TableSource, read_frame
from proficio.names import as_tuple

type Key = Code | Sequence[Code] | Mapping[Code, float]
type KeySource = Mapping[str, Key] | Sequence[str] | TableSource

_KEY_TABLE_COLUMNS = ("item", "key", "options", "block", "position", "time", "actions")
_DECIMAL_NUMBER = re.compile(
    r"(?P<sign>[-+]?)0*(?P<integer>\d+?)(?:(?P<fraction>\.\d*?[1-9])0*|\.0*)?"
)
_BOOLEAN_CODES = frozendict(true="1", false="0")


def build_key_table(source: KeySource) -> pd.DataFrame:
    """Return one row for each item, with every column that `score_responses` documents."""
    if isinstance(source, Mapping):
        table = pd.DataFrame({"item": list(source), "key": list(source.values())})
    elif isinstance(source, list | tuple):
        table = pd.DataFrame({"item": source})
    else:
        table = read_frame(source, "keys", text=["item"])
    table = table.rename(columns=lambda name: str(name).strip().lower())
    table = table.loc[:, table.columns.isin(_KEY_TABLE_COLUMNS)]
    if "item" not in table or table.columns.has_duplicates:
        raise ProficioError("The table of keys needs one column 'item', and no column twice.")
    table = table.reindex(columns=list(_KEY_TABLE_COLUMNS))
    orphan_keys = table["key"][table["item"].isna()].dropna()
    if not orphan_keys.empty:
        raise ProficioError(
            f"The table of keys has no item for the key {format_values(orphan_keys)}."
        )
    table = _merge_repeated_items(table.dropna(subset="item"))
    if table.empty:
        raise ProficioError("The table of keys lists no item.")
    for name in ("options", "position"):
        table[name] = convert_to_floats(table[name], f"Column {name!r} of the item table")
    return table


def _merge_repeated_items(table: pd.DataFrame) -> pd.DataFrame:
    """Keep one row for each item. An item table may repeat an item, but not with another key."""
    table = table.assign(item=[format_code(item).strip() for item in table["item"]])
    repeated = table[table["item"].duplicated(keep=False)]
    if repeated.empty:
        return table
    for item, rows in repeated.groupby("item"):
        for name in rows.columns.drop("item"):
            values = set(map(normalize_answer, rows[name].dropna()))
            if len(values) > 1:
                raise ProficioError(
                    f"Item {item} has more than one {name}: {format_values(sorted(values))}. Keep "
                    "one row for it; write A|C for a key with two correct answers."
                )
    return table.groupby("item", sort=False).first().reset_index()


def parse_key(item: str, key: Key) -> dict[str, float]:
    """Return the score of each normalized answer that `key` names; empty if there is no key."""
    pairs: list[tuple[object, object]]
    if isinstance(key, Mapping):
        pairs = list(key.items())
    elif isinstance(key, str):
        parts = [part.partition("=") for part in key.split("|") if part.strip()]
        pairs = [(answer, score if separator else 1) for answer, separator, score in parts]
    else:
        pairs = [(answer, 1) for answer in as_tuple(key) if not pd.isna(answer)]
    scores = {}
    for answer, user_input in pairs:
        if (score := parse_score(normalize_answer(user_input))) is None:
            raise ProficioError(f"Cannot read the key {key!r} of item {item}. Write it as A=2|B=1.")
        scores[normalize_answer(answer)] = score
    return scores


def parse_score(text: str) -> float | None:
    """Return the finite, non-negative number that `text` spells, or None."""
    try:
        score = float(text)
    except ValueError:
        return None
    return score if 0 <= score < np.inf else None


def normalize_answer(answer: object) -> str:
    """Return one spelling for `b` and `B`, for `07` and `7.0`, and for `TRUE` and `1`."""
    text = format_code(answer).strip().casefold()
    if number := _DECIMAL_NUMBER.fullmatch(text):
        return number["sign"].strip("+") + number["integer"] + (number["fraction"] or "")
    return _BOOLEAN_CODES.get(text, text)
