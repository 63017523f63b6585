"""The questionnaire, reporting groups, school and country that `condition` takes from a study."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from proficio.codebook import Variable
from proficio.conditioning.column_roles import (
    COUNTRY_NAME,
    NON_BACKGROUND_LABEL,
    NON_BACKGROUND_NAME,
    REPORTING_GROUP_NAME,
    SCHOOL_NAME,
    SCORE_SUFFIX,
    find_agency_pattern,
)
from proficio.data.study import Study
from proficio.names import as_names
from proficio.numerics.arrays import Floats

# A country column that the design does not name is `by` only if every level has this many rows.
_MIN_COUNTRY_SIZE = 100
# Fewer PSUs than this are variance units, not schools.
_MIN_PSU_COUNT = 20
_MAX_DIRECT_LEVELS = 30
_MAX_DIRECT_JOINED_COUNT = 10
# Text with more distinct values than both of these is an identifier or free text.
_MAX_TEXT_LEVELS, _MAX_TEXT_LEVEL_SHARE = 50, 0.2
# No background variable correlates this highly with a test score.
_MAX_SCORE_CORRELATION = 0.9
_MIN_CORRELATION_ROWS, _MAX_CORRELATION_ROWS = 50, 5_000
_NAME_SEPARATOR = re.compile(r"[_.\s-]")


class ConditioningDefaults:
    """The default of each option, as column names. Values are examined only where needed."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._rows = slice(None, None, max(len(study) // _MAX_CORRELATION_ROWS, 1))

    @cached_property
    def by(self) -> tuple[str, ...]:
        """The country, if the study has one."""
        return _find_country(self._study)

    @cached_property
    def cluster(self) -> tuple[str, ...]:
        """The school, if the study has one."""
        return _find_school(self._study)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """Every background variable, including those in `direct`."""
        return tuple(name for name, each in self._all_columns.items() if not each.problem)

    @cached_property
    def rejected(self) -> dict[str, str]:
        """The reason for each variable that its values, not its name, excluded."""
        return {name: each.problem for name, each in self._all_columns.items() if each.problem}

    @cached_property
    def direct(self) -> tuple[str, ...]:
        """The main reporting groups, and the joined or assigned variables if they are few."""
        study = self._study

        def list_narrow(names: Iterable[str]) -> list[str]:
            columns = self._classify_columns(names)
            return [name for name, each in columns.items() if each.is_narrow and not each.problem]

        all_names, added_names = study.data.columns.tolist(), study.joined | study.assigned
        direct = list_narrow(filter(REPORTING_GROUP_NAME.fullmatch, all_names))
        joined = list_narrow(name for name in all_names if name in added_names)
        if len(joined) <= _MAX_DIRECT_JOINED_COUNT:
            direct += joined
        return tuple(dict.fromkeys(direct))

    @cached_property
    def _all_columns(self) -> dict[str, _ColumnClass]:
        return self._classify_columns(self._study.data.columns.tolist())

    @cached_property
    def _scores(self) -> list[Floats]:
        return list(_iter_scores(self._study, self._rows))

    def _classify_columns(self, names: Iterable[str]) -> dict[str, _ColumnClass]:
        """Classify those of `names` that vary, and that their name or label does not exclude."""
        classes = {}
        for name in _list_background_names(self._study, names):
            column = self._study.column(name)
            level_count = column.nunique()
            is_constant = level_count < 2 and level_count + column.hasnans < 2
            if is_constant or name in self.by or name in self.cluster:
                continue
            is_numeric = pd.api.types.is_numeric_dtype(column.dtype)
            scores = self._scores if is_numeric and level_count > 2 else []
            classes[name] = _ColumnClass(
                _diagnose_values(column, level_count, scores, self._rows),
                is_narrow=is_numeric or level_count <= _MAX_DIRECT_LEVELS,
            )
        return classes


class _ColumnClass(NamedTuple):
    problem: str  # why it cannot be a background variable, or empty
    is_narrow: bool  # whether it has few enough contrasts to be direct


def find_defaults(study: Study) -> ConditioningDefaults:
    """Classify the columns of `study` by its design and by their names, labels and values."""
    return ConditioningDefaults(study)


def _find_country(study: Study) -> tuple[str, ...]:
    if study.design.sample and study.design.sample in study.variables:
        return (study.design.sample,)
    for name in filter(COUNTRY_NAME.fullmatch, study.data):
        column = study.column(name)
        sizes = column.value_counts().loc[lambda counts: counts > 0]
        if not column.hasnans and len(sizes) > 1 and sizes.min() >= _MIN_COUNTRY_SIZE:
            return (name,)
    return ()


def _find_school(study: Study) -> tuple[str, ...]:
    """Return the school id or else, in a plain table, the PSU within its stratum."""
    names = [name for name in study.data if SCHOOL_NAME.fullmatch(name)]
    for name in names:
        # A column `school` with a few levels is a school type.
        if _MIN_PSU_COUNT // 2 <= study.column(name).nunique() < len(study):
            return (name,)
    design = study.design
    if not design.psu or find_agency_pattern(study.variables):
        return ()
    if not _MIN_PSU_COUNT <= study.column(design.psu).nunique() < len(study):
        return ()
    return tuple(dict.fromkeys(filter(None, (design.strata, design.psu))))


def _list_background_names(study: Study, names: Iterable[str]) -> list[str]:
    """Return the `names` that are not, and do not derive from, ids, design columns or outcomes."""
    items = set() if study.items is None else set(map(str.casefold, study.items["item"]))
    scales = [*study.plausible, *(() if study.items is None else study.items["scale"].unique())]
    score_name = re.compile(f"({'|'.join(map(re.escape, scales))}){SCORE_SUFFIX}", re.IGNORECASE)
    declared_names = chain(study.design.columns, as_names(study.id), *study.plausible.values())
    declared_names = chain(declared_names, study.unconditioned, *study.imputed.values())
    declared = items | set(map(str.casefold, declared_names))
    agency_pattern = find_agency_pattern(study.variables)

    def is_excluded(name: str) -> bool:
        key = name.casefold()
        if key in declared or NON_BACKGROUND_NAME.fullmatch(name) or score_name.fullmatch(name):
            return True
        # Times, action counts and raw answers are named as `item_suffix` or `prefix_item`.
        for separator in _NAME_SEPARATOR.finditer(key):
            if key[: separator.start()] in items or key[separator.end() :] in items:
                return True
        if name in study.joined or name in study.assigned or name in study.derived:
            return False
        if agency_pattern and agency_pattern.fullmatch(name):
            return True
        return bool(NON_BACKGROUND_LABEL.search(study.codebook.get(name, Variable()).label or ""))

    return [
        name
        for name in names
        if not is_excluded(name) and not any(map(is_excluded, study.derived.get(name, ())))
    ]


def _iter_scores(study: Study, rows: slice) -> Iterator[Floats]:
    """Yield, for `rows`, each scale's first PV and mean centered item score, and the total's."""
    data = study.data.iloc[rows]
    for columns in study.plausible.values():
        yield _convert_to_floats(data[columns[0]])
    if study.items is None:
        return
    items = study.items[[name in study.variables for name in study.items["item"]]]
    names = items["item"].unique()
    responses = pd.DataFrame(
        {name: _convert_to_floats(data[study.variables.find(name)]) for name in names}
    )
    responses -= responses.mean()
    if len(names):
        yield responses.mean(axis=1).to_numpy()
    for _, scale_items in items.groupby("scale")["item"]:
        yield responses[scale_items.unique()].mean(axis=1).to_numpy()


def _diagnose_values(column: pd.Series, level_count: int, scores: list[Floats], rows: slice) -> str:
    """Return why `column` cannot be a background variable, or an empty string."""
    if column.dtype.kind in "mM":
        return "a date or time"
    has_many_levels = level_count > max(_MAX_TEXT_LEVELS, _MAX_TEXT_LEVEL_SHARE * column.count())
    if not pd.api.types.is_numeric_dtype(column.dtype):
        return "an identifier or free text" if has_many_levels else ""
    values = _convert_to_floats(column)
    if np.isinf(values).any():
        return "has an infinite value"
    if has_many_levels and (np.diff(values) == 1).all():
        return "a row number"
    values = values[rows]
    for score in scores:
        is_complete = np.isfinite(values + score)
        if is_complete.sum() >= _MIN_CORRELATION_ROWS:
            x, y = (each[is_complete] - each[is_complete].mean() for each in (values, score))
            if (x @ y) ** 2 > _MAX_SCORE_CORRELATION**2 * (x @ x) * (y @ y):
                return f"correlates over {_MAX_SCORE_CORRELATION} with a test score"
    return ""


def _convert_to_floats(column: pd.Series) -> Floats:
    return np.asarray(pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan))
