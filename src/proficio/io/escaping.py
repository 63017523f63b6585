"""A reversible escape for CSV text that a spreadsheet would evaluate as a formula."""

import re

FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@]")
DECIMAL_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if `text` starts like a formula, or like an escaped formula."""
    return f"'{text}" if _needs_escape(text) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`. Any other leading apostrophe is kept."""
    return text[1:] if text.startswith("'") and _needs_escape(text) else text


def _needs_escape(text: str) -> bool:
    body = text.lstrip("'")
    return bool(FORMULA_START.match(body)) and not DECIMAL_NUMBER.fullmatch(body)
