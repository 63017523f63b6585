"""How numbers and missing values are spelled in text files and workbooks."""

import re

# What R, pandas, databases and spreadsheets write for a missing value, besides NA.
MISSING_MARKERS = ("", "NaN", "nan", "#N/A", "NULL", "<NA>")
# Missing among numbers, in lower case. Among words they may be answers.
MISSING_NUMBERS = frozenset(
    {".", "-", "\u2013", "\u2014", "#null!", "#n/a", "n/a", "na", "<na>", "null", "nan"}
)
_GROUPED = "[1-9][0-9]{0,2}(?:[%s '\u2019\u00a0\u202f][0-9]{3})+"
_NUMBER = "^[-+\u2212]?(?:(?:[0-9]+|%s)(?:[%s][0-9]*)?|[%s][0-9]+)(?:[eE][-+]?[0-9]+)?$"
# By decimal mark. The patterns are valid for both `re` and Arrow.
NUMBER_PATTERNS = {mark: _NUMBER % (_GROUPED % other, mark, mark) for mark, other in (".,", ",.")}
_ANY_NUMBER = re.compile("|".join(NUMBER_PATTERNS.values()))


def is_number(cell: str) -> bool:
    """Whether `cell` is a number under either decimal mark."""
    return bool(_ANY_NUMBER.match(cell.strip()))
