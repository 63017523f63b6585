"""Results from several studies or analyses: side by side, and averaged."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from proficio.analysis.cross_study.joint_covariance import pool_jointly
from proficio.analysis.engine.contrasts import find_key
from proficio.analysis.engine.estimates import Estimates
from proficio.analysis.engine.replay import record_call
from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values
from proficio.reporting.results import Dropped

type ResultCollection = Mapping[str, Estimates] | Mapping[int, Estimates] | Sequence[Estimates]


@record_call
def combine(results: ResultCollection, name: str = "study") -> Estimates:
    """Stack the same statistic from several analyses into one result.

    Results on the same or overlapping rows get their covariance. Others are independent.

    Args:
        results: The results by name, or as a list, which numbers them from 1.
        name: The name of the new first key, which tells the results apart.

    Returns:
        All estimates, which can be compared or averaged over `name`.

    Raises:
        ProficioError: If the results differ in their statistic or keys, or share rows but not a
            variance estimator.

    Examples:
        >>> import proficio as pf
        >>> north, south = pf.Study({"score": [1, 2, 6]}), pf.Study({"score": [4, 5, 9]})
        >>> results = {"north": pf.mean("score", north), "south": pf.mean("score", south)}
        >>> pf.combine(results, "region").compare().table()[["region", "estimate"]].round(1)
                  region  estimate
        0  south - north       3.0
    """
    results_by_name = index_results(results)
    parts = list(results_by_name.values())
    first = parts[0]
    if find_key(first.keys, name):
        raise ProficioError(f"The results have a key {name!r} already. Give another name=.")
    rows = _concatenate_rows(parts)
    names = np.repeat(np.array(list(results_by_name)), [len(part.rows) for part in parts])
    rows.insert(0, name, pd.Categorical(names, list(results_by_name)))
    pooled, is_dependent = pool_jointly(parts)
    notes = _merge_notes(results_by_name)
    if is_dependent:
        notes.append("Results from the same sample are combined with their covariance.")
    return Estimates(
        title=first.title,
        statistic=first.statistic,
        by=(name, *first.by),
        statistic_keys=first.statistic_keys,
        rows=rows,
        pooled=pooled,
        sources=tuple(source for part in parts for source in part.sources),
        notes=tuple(dict.fromkeys(notes)),
        dropped=_merge_dropped(results_by_name),
        kind=first.kind,
        has_tests=first.has_tests,
        compared_keys=first.compared_keys,
        metrics=frozendict(item for part in parts for item in part.metrics.items()),
        incomparable_keys=first.incomparable_keys | _find_metric_conflict(name, parts),
    )


def average(results: Estimates | ResultCollection, over: str | None = None) -> Estimates:
    """Take the unweighted mean over countries, as in an international average.

    Args:
        results: One result, or several as for `combine`.
        over: The key to average over; by default the first `by` column, or the several results.

    Returns:
        The averages. Countries without an estimate are left out, and the column `averaged` counts
        the others.

    Raises:
        ProficioError: If `over` is unknown, or its values are on different metrics.

    Examples:
        >>> import proficio as pf
        >>> study = pf.Study({"score": [1, 3, 7, 8, 9], "country": ["A", "A", "B", "B", "B"]})
        >>> means = pf.mean("score", study, by="country")
        >>> pf.average(means).table()[["estimate", "averaged"]].round(1)
           estimate  averaged
        0       5.0         2
    """
    if not isinstance(results, Estimates):
        results = combine(results)
    return results.compute_average(over)


def index_results(results: ResultCollection) -> dict[Hashable, Estimates]:
    if not isinstance(results, Mapping | Sequence) or not results:
        raise ProficioError(
            "Give results as a list, or as a dict by name, with at least one result; got "
            f"{type(results).__name__}."
        )
    items = results.items() if isinstance(results, Mapping) else enumerate(results, 1)
    results_by_name: dict[Hashable, Estimates] = dict(items)
    for result in results_by_name.values():
        if not isinstance(result, Estimates):
            raise ProficioError(
                f"Give results, such as pf.mean('math', study), not a {type(result).__name__}."
            )
    return results_by_name


def _concatenate_rows(results: Sequence[Estimates]) -> pd.DataFrame:
    """Stack the results' rows, with the keys and their values in the first spelling that occurs."""
    first, tables = results[0], []
    for result in results:
        key_names = {key: find_key(first.keys, key) for key in result.keys}
        if set(key_names.values()) != set(first.keys) or result.statistic != first.statistic:
            raise ProficioError(
                f"The results must be the same statistic with the same keys, but one is "
                f"{first.title!r} and another {result.title!r}. See result.relabel."
            )
        tables.append(result.rows.rename(columns=key_names))
    rows = pd.concat(tables, ignore_index=True)
    # Agencies change the letter case of their labels from one cycle to the next.
    for key in first.keys:
        if not any(_has_case_variants(table[key]) for table in tables):
            spellings: dict[str, Hashable] = {}
            values = rows[key].tolist()
            rows[key] = [spellings.setdefault(_normalize_key(each), each) for each in values]
    return rows


def _normalize_key(value: Hashable) -> str:
    """A column with missing values holds floats, so its level 2 gives the term `C(x)[T.2.0]`."""
    return re.sub(r"(?<=\d)\.0(?=\])", "", format_code(value).casefold())


def _has_case_variants(column: pd.Series) -> bool:
    return column.dropna().astype(str).str.casefold().nunique() < column.nunique()


def _merge_notes(results: Mapping[Hashable, Estimates]) -> list[str]:
    """Return each note once, after the names of its results unless all have it."""
    names_by_note = defaultdict(list)
    for name, result in results.items():
        for note in result.notes:
            names_by_note[note].append(format_code(name))
    return [
        note if len(names) == len(results) else f"{format_values(names)}: {note}"
        for note, names in sorted(names_by_note.items(), key=lambda x: len(x[1]) == len(results))
    ]


def _merge_dropped(results: Mapping[Hashable, Estimates]) -> Dropped:
    rows: dict[str, int] = {}
    columns: dict[str, str] = {}
    for name, result in results.items():
        rows |= {f"{reason} in {name}": count for reason, count in result.dropped.items()}
        columns |= {f"{term} in {name}": reason for term, reason in result.dropped.columns.items()}
    return Dropped(rows, columns)


def _find_metric_conflict(key: str, results: Iterable[Estimates]) -> dict[str, str]:
    """Return `{key: reason}` if a scale is on different metrics in `results`, else no entry."""
    metrics: dict[str, str] = {}
    for result in results:
        for scale, metric in result.metrics.items():
            if metric and (other := metrics.setdefault(scale.casefold(), metric)) != metric:
                return {key: f"{scale} is on the metrics {other!r} and {metric!r}"}
    return {}
