"""Recognizing PVs that proficio drew in an agency's file that has lost its study metadata."""

import re
from collections.abc import Iterable

# The names that `Study.with_plausible_values` gives. No agency's file has such a column.
DRAWN_PV_PATTERN = r"(?P<scale>.+)_PV(?P<repeats>(?:_NEW)*)(?P<draw>\d+)"


def find_drawn_columns(names: Iterable[str], scales: Iterable[str]) -> dict[str, list[str]]:
    """Return the PV columns of the latest draw, for each of `scales` that has one in `names`."""
    spellings = {scale.upper(): scale for scale in scales}
    draws: dict[tuple[int, str], dict[int, str]] = {}
    for name in names:
        match = re.fullmatch(DRAWN_PV_PATTERN, name.upper())
        if match and match["scale"] in spellings:
            key = (len(match["repeats"]), spellings[match["scale"]])
            draws.setdefault(key, {})[int(match["draw"])] = name
    return {
        scale: [columns[draw] for draw in sorted(columns)]
        for (_, scale), columns in sorted(draws.items())
    }
