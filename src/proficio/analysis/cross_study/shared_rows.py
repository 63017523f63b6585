"""Identifying the rows of several studies that are the same students."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.names import as_names
from proficio.numerics.arrays import Ints, Mask

_MAX_COLUMNS = 16  # enough to tell students apart
_MIN_CONTINUOUS_COLUMNS = 2  # for rows not to agree by chance
_MAX_INSPECTED_ROWS = 1_000


def identify_shared_rows(studies: Sequence[Study]) -> tuple[list[Ints], Mask]:
    """Return an id for each row of each study, and which pairs of studies share rows.

    Rows are the same student if they agree in the stored columns that all `studies` have. Unless
    two of those are continuous, rows could agree by chance: then the id or index must agree too,
    and two studies share rows only if all rows with the same id or index agree.
    """
    distinct = list(dict.fromkeys(studies))
    if len(distinct) == 1:
        return [np.arange(len(distinct[0]))] * len(studies), np.ones((len(studies),) * 2, bool)
    columns = _select_stable_columns(distinct)
    hashes = _hash_studies(distinct, columns)
    row_ids = pd.factorize(np.concatenate([each.index for each in hashes]))[0]
    study_row_ids = np.split(row_ids, np.cumsum([len(each) for each in hashes])[:-1])
    shares_rows = np.eye(len(distinct), dtype=bool)
    has_repeated_ids = row_ids.max() + 1 < len(row_ids)
    if columns and has_repeated_ids:
        for i, j in combinations(range(len(distinct)), 2):
            first, second = hashes[i].align(hashes[j], join="inner")
            shares_rows[i, j] = shares_rows[j, i] = len(first) > 0 and first.equals(second)
    indices = [distinct.index(study) for study in studies]
    return [study_row_ids[index] for index in indices], shares_rows[np.ix_(indices, indices)]


def _select_stable_columns(studies: Sequence[Study]) -> list[str]:
    """Return columns that all studies have, and that reweighting, `assign` and `draw` keep."""
    mutable_columns: set[str | None] = set()
    for study in studies:
        drawn = {name for scale in study.conditioning for name in study.plausible.get(scale, ())}
        published = {name for names in study.plausible.values() for name in names} - drawn
        mutable_columns |= drawn | study.joined | (study.derived.keys() - published)
        mutable_columns |= set(study.design.columns) - {study.design.sample}
    first = studies[0]
    common_columns = first.data.columns
    for study in studies[1:]:
        common_columns = common_columns.intersection(study.data.columns, sort=False)
    stable = [name for name in common_columns if name not in mutable_columns]
    preferred = [*as_names(first.id), *(columns[0] for columns in first.plausible.values())]
    # Narrow frames keep all their columns, since any one may be all that differs.
    sampled = stable[:: max(len(stable) // _MAX_COLUMNS, 1)]
    return list(dict.fromkeys([*(name for name in preferred if name in stable), *sampled]))


def _hash_studies(studies: Sequence[Study], columns: list[str]) -> list[pd.Series]:
    """Return the hashes of each study's rows in `columns`, indexed by a unique key for each row."""
    frames = [study.data[columns] for study in studies]
    values_identify_rows = all(
        sum(_is_continuous(frame[name]) for name in columns) >= _MIN_CONTINUOUS_COLUMNS
        for frame in frames
    )
    have_ids = all(study.id for study in studies)
    results = []
    for study, frame in zip(studies, frames, strict=True):
        hashes = _hash_rows(frame)
        if values_identify_rows:
            keys = hashes
        elif have_ids:
            keys = _hash_rows(study.data[list(as_names(study.id))])
        else:
            keys = _hash_rows(frame.index.to_frame())
        occurrence = pd.Series(keys).groupby(keys).cumcount().to_numpy(np.uint64)
        results.append(pd.Series(hashes, index=keys + occurrence))
    return results


def _is_continuous(column: pd.Series) -> bool:
    values = column.iloc[:_MAX_INSPECTED_ROWS].dropna()
    has_fractions = values.dtype.kind == "f" and (values % 1 != 0).any()
    return has_fractions and values.nunique() > len(values) / 2


def _hash_rows(frame: pd.DataFrame) -> Ints:
    if not frame.shape[1]:
        return np.zeros(len(frame), dtype=np.uint64)
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()
