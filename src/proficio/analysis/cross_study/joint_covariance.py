"""The joint covariance of separately computed results, which may come from the same sample."""

from collections.abc import Sequence
from itertools import combinations, compress
from math import lcm

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csc_array
from scipy.sparse.csgraph import connected_components

from proficio.analysis.cross_study.shared_rows import identify_shared_rows
from proficio.analysis.engine.computation import DeviationSource, compute_estimates
from proficio.analysis.engine.estimates import Estimates
from proficio.errors import ProficioError, format_values
from proficio.numerics.arrays import Floats, Ints
from proficio.survey.pooling import PooledEstimates, concatenate_independent
from proficio.survey.support import Support

_RANK_TOLERANCE = 1e-7  # the square root of the rounding error in a covariance matrix


def pool_jointly(results: Sequence[Estimates]) -> tuple[PooledEstimates, bool]:
    """Return the estimates of all `results` in order, and whether any share a sample."""
    sources = [source for result in results for source in result.sources]
    source_results = np.repeat(np.arange(len(results)), [len(each.sources) for each in results])
    row_ids, is_related = identify_shared_rows([source.request.study for source in sources])
    for first, second in combinations(range(len(sources)), 2):
        is_related[first, second] |= _has_common_origin(sources[first], sources[second])
    edges = source_results[np.argwhere(is_related)]
    graph = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(len(results),) * 2)
    component_count, result_components = connected_components(graph, directed=False)
    if component_count == len(results):
        return concatenate_independent([result.pooled for result in results]), False

    parts = []
    for component in range(component_count):
        members = list(compress(results, result_components == component))
        if len(members) == 1:
            parts.append(members[0].pooled)
        else:
            member_row_ids = compress(row_ids, result_components[source_results] == component)
            parts.append(_merge_results(members, list(member_row_ids)))
    if component_count == 1:
        return parts[0], True
    estimate_components = np.repeat(result_components, [len(each.pooled) for each in results])
    original_order = np.argsort(np.argsort(estimate_components, kind="stable"))
    return concatenate_independent(parts).select_estimates(original_order), True


def _has_common_origin(first: DeviationSource, second: DeviationSource) -> bool:
    """Return whether the studies can share PSUs, even if they share no rows."""
    origin = first.request.study.design.origin
    return (
        origin is not None
        and origin == second.request.study.design.origin
        and not set(first.estimator.sample_names).isdisjoint(second.estimator.sample_names)
    )


def _merge_results(results: Sequence[Estimates], row_ids: Sequence[Ints]) -> PooledEstimates:
    """Return the estimates of results from one sample, with their deviations aligned."""
    if any(len(result.sources) > 1 for result in results):
        raise ProficioError(
            "Results that were combined already share rows with another result, so their "
            "covariance is unknown. Give the original results to one call of pf.combine."
        )
    sources = [result.sources[0] for result in results]
    parts = [result.pooled for result in results]
    if len(methods := dict.fromkeys(source.estimator.method for source in sources)) > 1:
        raise ProficioError(
            f"The results share rows, but their variances come from {format_values(methods)}, so "
            "their covariance is unknown. Compute them with one design and one variance=."
        )
    indices, deviation_count = _index_deviations(
        [each.estimator.label_deviations(ids) for each, ids in zip(sources, row_ids, strict=True)]
    )
    pv_count = lcm(*(source.sampling_pv_count for source in sources))
    sampling = []
    for source, part, index in zip(sources, parts, indices, strict=True):
        deviations = _expand_deviations(source, part.expand_sampling())
        sampling.append(_map_deviation_rows(deviations, source, index, deviation_count, pv_count))

    first = parts[0]
    have_same_units = all(
        np.array_equal(ids, row_ids[0])
        and part.support.dispersion.shape[0] == first.support.dispersion.shape[0]
        for ids, part in zip(row_ids, parts, strict=True)
    )
    have_same_dof_rule = all(
        np.array_equal(index, np.arange(deviation_count))
        and source.sampling_pv_count == pv_count
        and (part.pv_count, part.uses_rubin_dof) == (first.pv_count, first.uses_rubin_dof)
        for source, part, index in zip(sources, parts, indices, strict=True)
    )
    dofs = [part.counted_dof if have_same_dof_rule else part.nominal_dof for part in parts]
    return PooledEstimates(
        estimate=np.concatenate([part.estimate for part in parts]),
        sampling=sparse.hstack(sampling, format="csc"),
        imputation=_align_imputation(sources, parts),
        linking=sparse.block_diag([part.linking for part in parts], format="csc"),
        counted_dof=np.concatenate(dofs),
        max_dof=max(part.max_dof for part in parts),
        pv_count=first.pv_count if have_same_dof_rule else 1,
        stratum_index=first.stratum_index if have_same_dof_rule else None,
        uses_rubin_dof=first.uses_rubin_dof and have_same_dof_rule,
        support=Support.concatenate([each.support for each in parts], shared_units=have_same_units),
    )


def _index_deviations(labels: Sequence[pd.DataFrame]) -> tuple[list[Ints], int]:
    """Return each result's deviations in one numbering, and the size of that numbering.

    A subset has no labels for the PSUs that it lacks. Those of one stratum have equal deviations,
    so they take the stratum's remaining numbers in any order.
    """
    table = pd.concat(labels, keys=range(len(labels)), names=["result"]).reset_index("result")
    result, has_label = table["result"].to_numpy(), table["unit"].notna().to_numpy()
    stratum = table.groupby(["sample", "stratum"], sort=False).ngroup().to_numpy()
    unit = pd.factorize(table["unit"])[0]
    stride = len(table) + 1  # packs a stratum and a number within it into one integer
    # Number each stratum's labelled units from 0, in order of appearance.
    unit_index, unit_keys = pd.factorize((stratum * stride + unit)[has_label])
    unit_strata = pd.Series(unit_keys // stride)
    position = np.full(len(table), -1)
    position[has_label] = unit_strata.groupby(unit_strata).cumcount().to_numpy()[unit_index]
    for rows in pd.Series(result).groupby([result, stratum]).indices.values():
        if len(unlabelled := rows[~has_label[rows]]):
            unused_positions = np.setdiff1d(np.arange(len(rows)), position[rows])
            position[unlabelled] = unused_positions[: len(unlabelled)]
    numbers, distinct = pd.factorize(stratum * stride + position)
    return [numbers[result == index] for index in range(len(labels))], len(distinct)


def _expand_deviations(source: DeviationSource, sampling: csc_array) -> csc_array:
    """Return `sampling` by unit, if `source` kept only a root of its covariance."""
    if source.covariance_root is None:
        return sampling
    rows = np.unique(source.covariance_root.indices)
    root = np.nan_to_num(source.covariance_root[rows].toarray())
    derived = np.nan_to_num(sampling[rows].toarray())
    # The result's estimates are linear combinations of those that the request gave.
    norms = np.linalg.norm(root, axis=0)
    norms[norms == 0] = 1
    loadings: Floats = np.linalg.lstsq(root / norms, derived, rcond=_RANK_TOLERANCE)[0]
    by_unit = compute_estimates(source.request, keep_units=True).pooled.sampling
    by_unit.data = np.nan_to_num(by_unit.data)
    expanded = by_unit @ (loadings / norms[:, None])
    expanded[0, np.isnan(sampling.sum(axis=0))] = np.nan
    return csc_array(expanded)


def _map_deviation_rows(
    sampling: csc_array, source: DeviationSource, index: Ints, deviation_count: int, pv_count: int
) -> csc_array:
    """Move each PV's rows to `index`, and repeat the PVs to give `pv_count` of them."""
    pv_index, row = np.divmod(sampling.indices, max(source.estimator.deviation_count, 1))
    repeat_count = pv_count // source.sampling_pv_count
    values, new_rows = (
        sampling.data / np.sqrt(repeat_count),
        pv_index * deviation_count + index[row],
    )
    shape = source.sampling_pv_count * deviation_count, sampling.shape[1]
    renumbered = csc_array((values, new_rows, sampling.indptr), shape=shape)
    return sparse.vstack([renumbered] * repeat_count, format="csc")


def _align_imputation(
    sources: Sequence[DeviationSource], parts: Sequence[PooledEstimates]
) -> csc_array:
    """Join the imputation deviations, pairing the PVs of each independent sample by number."""
    # See `pool_plausible_values`: an estimate over several samples puts them all in one block.
    spans_samples = any(
        len(source.estimator.sample_names) > 1 and part.imputation.shape[0] == part.pv_count
        for source, part in zip(sources, parts, strict=True)
    )
    joint_rows: dict[tuple[int, str, int], int] = {}  # by PV count, sample and PV
    entries = []
    for source, part in zip(sources, parts, strict=True):
        imputation, pv_count = part.imputation, part.pv_count
        samples = source.estimator.sample_names[: imputation.shape[0] // pv_count]
        keys = [
            (pv_count, "" if spans_samples else sample, pv_index)
            for sample in samples
            for pv_index in range(pv_count)
        ]
        rows = np.array([joint_rows.setdefault(key, len(joint_rows)) for key in keys])
        entries.append((imputation.data, rows[imputation.indices], imputation.indptr))
    blocks = [
        csc_array(each, shape=(len(joint_rows), len(part)), copy=True)
        for each, part in zip(entries, parts, strict=True)
    ]
    joined = sparse.hstack(blocks, format="csc")
    joined.sum_duplicates()
    return joined
