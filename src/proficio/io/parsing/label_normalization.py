"""Labels that were typed in more than one letter case."""

import re
from unicodedata import normalize

import pandas as pd

from proficio.errors import format_values, warn_user
from proficio.io.options import ColumnRoles

_LETTER_BESIDE_DIGIT = re.compile(r"\d[^\W\d]|[^\W\d]\d")


def merge_label_variants(table: pd.DataFrame, roles: ColumnRoles) -> pd.DataFrame:
    """Give MALE, male and Male. the most frequent spelling in their column, with a warning.

    Identifiers keep their spelling: columns with that role, columns whose values seldom repeat,
    and codes such as 7a or aB.
    """
    changes = []
    for k, (name, dtype) in enumerate(table.dtypes.items()):
        if not isinstance(dtype, pd.StringDtype) or roles.is_identifier(name):
            continue
        counts = table.iloc[:, k].value_counts()
        canonical: dict[str, str] = {}
        labels = counts.index.tolist()
        spellings = {text: canonical.setdefault(_normalize_label(text), text) for text in labels}
        if len(canonical) < len(labels) and 2 * len(canonical) <= counts.sum():
            table.isetitem(k, table.iloc[:, k].map(spellings).astype(dtype))
            changes += [f"{a!r} as {b!r} in {name}" for a, b in spellings.items() if a != b]
    if changes:
        warn_user(f"Read {format_values(changes, 4)}.")
    return table


def _normalize_label(label: str) -> str:
    text = " ".join(normalize("NFKC", label).removesuffix(".").split())
    is_word = text in (text.lower(), text.upper(), text.title(), text.capitalize())
    if not is_word or _LETTER_BESIDE_DIGIT.search(text) or not any(map(str.isalpha, text)):
        return f"\0{label}"
    return text.casefold()
