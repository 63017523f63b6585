"""Tables that have several ratings in one row, stacked to one row for each rating."""

import re
from collections.abc import Sequence

import pandas as pd

from proficio.codebook import format_code
from proficio.data.column_patterns import expand_column_patterns
from proficio.data.rater_design import RATER
from proficio.errors import ProficioError, format_values
from proficio.names import CaseInsensitiveIndex

# `*` stands for the number of a rating, and `{task}` for the level of that facet.
_PLACEHOLDER = re.compile(r"\*|\{(\w+)\}")
_NUMBER, _SCORE = "_number", "score"

# The values of the placeholders in a column's name, as sorted (placeholder, text) pairs.
type _Key = frozenset[tuple[str, str]]


def is_wide_layout(raters: Sequence[str], scores: Sequence[str]) -> bool:
    """Whether the arguments of `read_ratings` describe several ratings in one row."""
    has_facet = any(match[1] for text in scores for match in _PLACEHOLDER.finditer(text))
    return len(raters) != 1 or has_facet or bool(_PLACEHOLDER.search(raters[0]))


def stack_ratings(
    frame: pd.DataFrame, raters: Sequence[str], scores: Sequence[str]
) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Stack the ratings of each row. Those without a rater and a score are omitted.

    Returns:
        The table, which has a column `rater`; its columns of scores; and its new facets.
    """
    if not raters:
        scores = expand_column_patterns(scores, frame.columns)
    if any(map(_PLACEHOLDER.search, scores)):
        score_columns = {_strip_pattern(text): _match_columns(text, frame) for text in scores}
    else:
        # Without patterns, each column is one rating: by the rater that it names, or by the rater
        # in the column of `raters` at the same index.
        if raters and len(raters) != len(scores):
            raise ProficioError(
                f"rater has {len(raters)} columns and scores has {len(scores)}. Give one of each "
                "for each rating, or patterns such as rater='Rater*', scores=['Style*', 'Logic*']."
            )
        score_columns = {_SCORE: _index_columns(scores, frame, _NUMBER if raters else RATER)}
    keys = list(dict.fromkeys(key for columns in score_columns.values() for key in columns))
    placeholders = sorted({name for key in keys for name, _ in key})
    rater_columns: dict[_Key, str] = {}
    if RATER not in placeholders:
        rater_columns = (
            _match_columns(raters[0], frame)
            if len(raters) == 1
            else _index_columns(raters, frame, _NUMBER)
        )
    used = {name for each in (rater_columns, *score_columns.values()) for name in each.values()}
    shared, blocks = frame.drop(columns=list(used)), []
    facets = [name for name in placeholders if name != _NUMBER]
    if clashes := shared.columns.intersection([RATER, *facets, *score_columns]).tolist():
        raise ProficioError(f"The column {clashes[0]!r} is named like a facet or score. Rename it.")
    for key in keys:
        block = pd.DataFrame(
            {name: frame[each[key]] for name, each in score_columns.items() if key in each}
        )
        if RATER not in placeholders:
            column = frame[_find_rater_column(key, rater_columns, score_columns)]
            block[RATER] = column.astype(object).map(format_code, na_action="ignore")
        block = block.dropna(how="all").assign(**{k: v for k, v in key if k != _NUMBER})
        blocks.append(shared.loc[block.index].join(block))
    stacked = pd.concat(blocks).sort_index(kind="stable")
    return stacked, list(score_columns), [name for name in facets if name != RATER]


def _strip_pattern(pattern: str) -> str:
    return _PLACEHOLDER.sub("", pattern).strip(" _.-:") or _SCORE


def _index_columns(columns: Sequence[str], frame: pd.DataFrame, name: str) -> dict[_Key, str]:
    """Key `columns` by their index or, if `name` is the rater, by their own names."""
    spellings = map(CaseInsensitiveIndex(frame.columns, "column").find, columns)
    return {
        frozenset({(name, column if name == RATER else str(index))}): column
        for index, column in enumerate(spellings, 1)
    }


def _match_columns(pattern: str, frame: pd.DataFrame) -> dict[_Key, str]:
    """Return the columns that match `pattern`, by the values of its placeholders."""
    literals = _PLACEHOLDER.split(pattern)[::2]
    names = [(name or _NUMBER).lower() for name in _PLACEHOLDER.findall(pattern)]
    expression = re.compile("(.+)".join(map(re.escape, literals)), re.IGNORECASE)
    matches = filter(None, map(expression.fullmatch, frame.columns))
    columns = {frozenset(zip(names, each.groups(), strict=True)): each.string for each in matches}
    if not columns:
        raise ProficioError(
            f"No column matches {pattern!r}. Known: {format_values(frame.columns, 12)}."
        )
    return columns


def _find_rater_column(
    key: _Key, rater_columns: dict[_Key, str], score_columns: dict[str, dict[_Key, str]]
) -> str:
    """Return the column of raters whose placeholders have the same values as in `key`."""
    for rater_key, column in rater_columns.items():
        if rater_key <= key:
            return column
    columns = [each[key] for each in score_columns.values() if key in each]
    raise ProficioError(
        f"None of the raters' columns ({format_values(rater_columns.values())}) belongs to the "
        f"scores in {format_values(columns)}. A placeholder must match the same text in both."
    )
