"""Cluster numbering and two-level weights, shared by every model with clusters."""

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.options.models import WeightScaling
from proficio.survey.design import Design

# Relative difference up to which the rows of a cluster have the same cluster weight.
_CLUSTER_WEIGHT_TOLERANCE = 1e-6


def number_clusters(keys: pd.DataFrame) -> tuple[Ints, pd.DataFrame]:
    """Number the distinct rows of `keys` from 0, in sorted order. A missing value is a key too.

    Returns:
        The cluster index of each row, shape (row_count,), and the keys of each cluster.
    """
    groups = keys.groupby(list(keys.columns), observed=True, dropna=False)
    cluster_index = groups.ngroup().to_numpy(np.intp)
    first_rows = np.unique(cluster_index, return_index=True)[1]
    return cluster_index, keys.iloc[first_rows].reset_index(drop=True)


def select_cluster_keys(design: Design, data: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the columns that identify a cluster, since ids in `name` may repeat across samples."""
    return data[[name] if design.sample in (None, name) else [design.sample, name]]


def format_cluster_ids(cluster_ids: pd.DataFrame, is_selected: Mask) -> str:
    """List the selected clusters for a message, as in `TUR/12, TUR/13`."""
    rows = cluster_ids[is_selected].itertuples(index=False)
    return format_values("/".join(map(str, row)) for row in rows)


def extract_cluster_weights(
    row_values: Floats, cluster_index: Ints, cluster_ids: pd.DataFrame, name: str
) -> Floats:
    """Return each cluster's weight from a column that repeats it in the cluster's rows.

    Args:
        row_values: The column in the rows that are analysed, shape (row_count,). NaN is skipped.
        cluster_index: The cluster of each of those rows, shape (row_count,).
        cluster_ids: The keys of each cluster, as from `number_clusters`.
        name: The column's name, for errors.

    Returns:
        The weights, shape (cluster_count,); 0 for a cluster without rows.

    Raises:
        ProficioError: If the weight varies within a cluster, or a cluster with rows has none.
    """
    cluster_count = len(cluster_ids)
    is_known = ~np.isnan(row_values)
    values, index = row_values[is_known], cluster_index[is_known]
    weights = np.zeros(cluster_count)
    weights[index] = values
    differs = np.abs(values - weights[index]) > _CLUSTER_WEIGHT_TOLERANCE * values
    if differs.any():
        varies = np.bincount(index[differs], minlength=cluster_count) > 0
        raise ProficioError(
            f"Cluster weight {name!r} varies within cluster "
            f"{format_cluster_ids(cluster_ids, varies)}. It needs one value for each cluster. If "
            "ids repeat across countries, name the country column with Design(sample=...)."
        )
    lacks_weight = (np.bincount(cluster_index, minlength=cluster_count) > 0) & (weights == 0)
    if lacks_weight.any():
        raise ProficioError(
            f"Cluster weight {name!r} is empty or 0 in cluster "
            f"{format_cluster_ids(cluster_ids, lacks_weight)}."
        )
    return weights


def compute_mean_weights(weights: Floats, cluster_index: Ints, cluster_count: int) -> Floats:
    """Return the mean of each cluster's positive row weights, or 0 if it has none."""
    row_counts = np.bincount(cluster_index, weights > 0, cluster_count)
    return np.bincount(cluster_index, weights, cluster_count) / np.maximum(row_counts, 1)


def compute_within_weights(
    weights: Floats,
    cluster_index: Ints,
    cluster_weights: Floats,
    *,
    scaling: WeightScaling,
    conditional: bool = False,
) -> Floats:
    """Return each row's weight within its cluster, shape (row_count,).

    Args:
        weights: The row weights, shape (row_count,). Rows with weight 0 do not count toward a
            cluster's size.
        cluster_index: The cluster of each row, shape (row_count,).
        cluster_weights: The weight of each cluster, shape (cluster_count,).
        scaling: Whether a cluster's weights sum to its `size` or its `effective` size, or are
            left unscaled (`none`).
        conditional: Whether `weights` are already conditional on the cluster. Otherwise they are
            divided by the cluster's weight.
    """
    if not conditional:
        weights = weights / np.where(cluster_weights > 0, cluster_weights, 1)[cluster_index]
    if scaling == "none":
        return weights
    cluster_count = len(cluster_weights)
    totals = np.bincount(cluster_index, weights, cluster_count)
    if scaling == "size":
        numerator, denominator = np.bincount(cluster_index, weights > 0, cluster_count), totals
    else:
        numerator, denominator = totals, np.bincount(cluster_index, weights**2, cluster_count)
    return weights * (numerator / np.where(totals > 0, denominator, 1))[cluster_index]
