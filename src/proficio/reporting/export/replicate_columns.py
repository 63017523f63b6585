"""Any replication scheme as columns of weights with variance factors, as other programs need."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from proficio.codebook import Variable
from proficio.data.study import Study
from proficio.numerics.arrays import Ints
from proficio.survey.replicates import ReplicateScheme, StoredReplicates
lazy from proficio.survey.replication import build_replicates

_ADDED_VARIABLE = Variable("Replicate weight for the script")


@dataclass(frozen=True)
class ReplicateColumns:
    """The replicate weights that a script declares.

    Attributes:
        study: The study, with any columns that had to be built.
        blocks: Each variance factor, with the columns that it applies to.
        is_shared: Whether independent samples share the replicates, as in the agencies' files.
    """

    study: Study
    blocks: dict[float, list[str]]
    is_shared: bool = False


def build_replicate_columns(study: Study) -> ReplicateColumns:
    """Return the stored replicate weights if they serve as they are, and else add columns.

    Columns are added for jackknife zones, for samples whose schemes differ, and for replicates that
    must be rescaled to the main weight. In a block, the samples of other factors keep their weight.
    """
    study = drop_replicate_columns(study)
    if not study.design.has_replicates:
        return ReplicateColumns(study, {})
    data = study.data
    sample_index, schemes = build_replicates(study.design, data)
    samples_by_factor: dict[float, list[int]] = {}
    for index, scheme in enumerate(schemes):
        samples_by_factor.setdefault(float(scheme.factor), []).append(index)
    is_shared = len(samples_by_factor) < len(schemes)
    stored_names = set(map(_get_usable_names, schemes))
    if len(samples_by_factor) == len(stored_names) == 1 and (names := stored_names.pop()):
        return ReplicateColumns(study, {float(schemes[0].factor): list(names)}, is_shared)

    frames = []
    blocks: dict[float, list[str]] = {}
    stem = _choose_stem(list(map(str, data.columns)))
    for factor, samples in samples_by_factor.items():
        frame = _build_block(schemes, samples, sample_index).set_axis(data.index)
        start = sum(map(len, blocks.values())) + 1
        blocks[factor] = [f"{stem}{start + index}" for index in range(frame.shape[1])]
        frames.append(frame.set_axis(blocks[factor], axis=1))
    codebook = {name: _ADDED_VARIABLE for names in blocks.values() for name in names}
    extended = study.replace(
        data=pd.concat([_get_stored_data(study), *frames], axis=1),
        codebook={**study.codebook, **codebook},
    )
    return ReplicateColumns(extended, blocks, is_shared)


def drop_replicate_columns(study: Study) -> Study:
    """Remove the columns that `build_replicate_columns` added, unless the design now uses them."""
    added = {name for name, entry in study.codebook.items() if entry == _ADDED_VARIABLE}
    added -= set(study.design.columns)
    if not added:
        return study
    return study.replace(
        data=_get_stored_data(study).drop(columns=list(added), errors="ignore"),
        codebook={name: entry for name, entry in study.codebook.items() if name not in added},
    )


def _get_stored_data(study: Study) -> pd.DataFrame:
    """`Study.data` empties the missing codes of the items, which the file must keep."""
    columns = {name: study.column(name, keep_missing=True) for name in study.data}
    return pd.DataFrame(columns, copy=False)


def _get_usable_names(scheme: ReplicateScheme) -> tuple[str, ...]:
    if isinstance(scheme, StoredReplicates) and scheme.ratio is None:
        return tuple(scheme.names)
    return ()


def _choose_stem(names: Sequence[str]) -> str:
    stem = "repwt"
    while any(name.casefold().startswith(stem) for name in names):
        stem += "_"
    return stem


def _build_block(
    schemes: Sequence[ReplicateScheme], samples: Sequence[int], sample_index: Ints
) -> pd.DataFrame:
    full_weights = np.where(sample_index < 0, np.nan, schemes[0].full_weights)
    weights = np.tile(full_weights, (max(schemes[k].replicate_count for k in samples), 1))
    for sample in samples:
        rows = np.flatnonzero(sample_index == sample)
        weights[: schemes[sample].replicate_count, rows] = schemes[sample].get_weights(rows)
    return pd.DataFrame(weights.T, copy=False)
