"""From a design and its data to the replicate scheme of each independent sample."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.numerics.arrays import Floats, Ints
from proficio.survey.base_weight import align_replicates
from proficio.survey.columns import factorize_column, read_weight_column, split_indices
from proficio.survey.design import Design
from proficio.survey.replicates import (
    ReplicateScheme,
    StoredReplicates,
    ZoneReplicates,
    build_sparse_differences,
)

MAX_STACKED_CELLS = 50_000_000  # replicates x rows; 400 MB


def build_replicates(design: Design, data: pd.DataFrame) -> tuple[Ints, list[ReplicateScheme]]:
    """Return the index of each row's sample (-1 if empty), and the result of `build_schemes`."""
    sample_index, sample_names = design.factorize_samples(data)
    return sample_index, build_schemes(design, data, sample_index, sample_names)


def build_schemes(
    design: Design, data: pd.DataFrame, sample_index: Ints, sample_names: Sequence[str]
) -> list[ReplicateScheme]:
    """Return the replicate scheme of each sample that `Design.factorize_samples` found.

    Raises:
        ProficioError: If the design has no replicates, or its columns do not fit its scheme.
    """
    if not design.has_replicates:
        raise ProficioError("The design has no replicate weights. Pass Design(replicates=...).")
    sample_rows = split_indices(sample_index + 1, len(sample_names) + 1)[1:]
    full_weights = design.get_weights(data)

    # The samples usually share their columns, so each column is converted once.
    get_weights = cache(lambda name: read_weight_column(data, name))
    get_zones = cache(lambda name: _read_zone_column(data, name))
    get_units = cache(lambda name: _read_unit_column(data, name))
    get_differences = cache(
        lambda names: build_sparse_differences(full_weights, list(map(get_weights, names)))
    )

    schemes: list[ReplicateScheme] = []
    for name, rows in zip(sample_names, sample_rows, strict=True):
        sample_design = _get_sample_design(design, name)
        factor = sample_design.factor * (design.factor if design.groups else 1.0)
        if replicate_names := sample_design.replicates:
            count = len(replicate_names)
            stored = StoredReplicates(
                full_weights=full_weights,
                factor=factor,
                columns=list(map(get_weights, replicate_names)),
                names=replicate_names,
                design_dof=count - 1 if sample_design.scheme == "jk1" else count,
                sparse_differences=get_differences(replicate_names),
            )
            schemes.append(align_replicates(stored, rows, data, str(design.weight)))
            continue
        zone = get_zones(sample_design.strata)
        is_doubled = get_units(sample_design.psu)
        observed_zones = np.unique(zone[rows])
        observed_zones = observed_zones[~np.isnan(observed_zones)]
        zone_count = max(len(observed_zones), len((design.sampled_psus or {}).get(name, ())))
        if sample_design.zones is not None and zone_count > sample_design.zones:
            raise ProficioError(
                f"{sample_design.strata} has {zone_count} zones, but the design allows "
                f"{sample_design.zones}. Correct zones=, or name the column of countries with "
                "sample=."
            )
        schemes.append(
            ZoneReplicates(
                full_weights=full_weights,
                factor=factor,
                zone=zone,
                is_doubled=is_doubled,
                observed_zones=observed_zones,
                zone_count=zone_count,
                is_full=sample_design.scheme == "full",
            )
        )
    return schemes


def stack_replicates(
    sample_index: Ints, schemes: Sequence[ReplicateScheme]
) -> tuple[Floats, Floats, Ints]:
    """Return the replicates of all samples as one matrix.

    Each sample has its own replicates, in which the other samples keep their full weights. If that
    exceeds `MAX_STACKED_CELLS`, samples with equal factors share replicates, as in the agencies'
    files. Their deviations are independent, so the variance stays unbiased.

    Returns:
        The weights, shape (replicate_count, row_count), and each replicate's variance factor and
        variance stratum.
    """
    if not schemes:
        raise ProficioError("No row has a value in the design's sample column.")
    blocks = _assign_blocks(schemes, len(sample_index))
    sizes = [max(schemes[k].replicate_count for k in samples) for samples in blocks]
    full_weights = np.where(sample_index < 0, np.nan, schemes[0].full_weights)
    weights = np.tile(full_weights, (sum(sizes), 1))
    strata = []
    for start, size, samples in zip(np.cumsum(sizes) - sizes, sizes, blocks, strict=True):
        first_strata = schemes[samples[0]].strata
        are_aligned = all(np.array_equal(schemes[k].strata, first_strata) for k in samples)
        strata.append(start + (first_strata if are_aligned else np.arange(size)))
        for k in samples:
            rows = np.flatnonzero(sample_index == k)
            weights[start : start + schemes[k].replicate_count, rows] = schemes[k].get_weights(rows)
    factors = np.repeat([float(schemes[samples[0]].factor) for samples in blocks], sizes)
    return weights, factors, np.concatenate(strata)


def _assign_blocks(schemes: Sequence[ReplicateScheme], row_count: int) -> list[list[int]]:
    """Return the samples that share each block of replicates, assigned round-robin."""
    block_cells = row_count * max(scheme.replicate_count for scheme in schemes)
    max_block_count = MAX_STACKED_CELLS // max(block_cells, 1)
    if len(schemes) <= max_block_count:
        return [[k] for k in range(len(schemes))]
    blocks_per_factor = max(max_block_count // len({scheme.factor for scheme in schemes}), 1)
    blocks: dict[tuple[float, int], list[int]] = {}
    for k, scheme in enumerate(schemes):
        blocks.setdefault((scheme.factor, k % blocks_per_factor), []).append(k)
    return list(blocks.values())


def _get_sample_design(design: Design, sample_name: str) -> Design:
    if not design.groups:
        return design
    if sample_name not in design.groups:
        raise ProficioError(
            f"The design has no scheme for {design.sample} {sample_name}, only for "
            f"{format_values(design.groups)}. Add it to Design.by_group."
        )
    return design.groups[sample_name]


def _read_zone_column(data: pd.DataFrame, name: str) -> Floats:
    """Return each row's zone, numbered from 0, or NaN if it is empty."""
    index = factorize_column(data, name)[0]
    return np.where(index < 0, np.nan, index)


def _read_unit_column(data: pd.DataFrame, name: str) -> Floats:
    """Return 1 for the unit that a replicate doubles, 0 for the other, and NaN if it is empty."""
    index, values = factorize_column(data, name)
    if not (set(values) <= {"0", "1"} or set(values) <= {"1", "2"}):
        raise ProficioError(
            f"The jackknife unit {name!r} must be 0 or 1 (or 1 or 2), but has "
            f"{format_values(values)}. Check that zone= and unit= are not swapped."
        )
    return np.array([*(value == "1" for value in values), np.nan])[index]
