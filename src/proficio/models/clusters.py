"""Students in clusters: each student's cluster, and the weights at both levels."""

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.estimation.sample import Clusters
from proficio.models.specification import ModelSpecification
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.options.models import PopulationOptions, WeightScaling
from proficio.survey.variance import build_sampling_units
lazy from proficio.survey.clusters import (
    compute_mean_weights,
    compute_within_weights,
    extract_cluster_weights,
    format_cluster_ids,
    number_clusters,
)
lazy from proficio.survey.columns import read_weight_column

_NO_CLUSTER_IDS = pd.DataFrame()


def index_clusters(
    specification: ModelSpecification, study: Study, row_mask: Mask
) -> tuple[Ints | None, pd.DataFrame]:
    """Return each student's cluster, or None for a model without clusters, and the clusters' ids.

    An id that recurs in another of the design's samples is another cluster. So is one that recurs
    in another group, unless the design has samples or shows that each id lies in one PSU.
    """
    if not specification.cluster:
        return None, _NO_CLUSTER_IDS
    keys = _select_keys(study, row_mask, *specification.cluster)
    index, ids = index_clusters_by_sample(study, row_mask, keys)
    if not specification.group or _has_samples(study):
        return index, ids
    if study.design.psu:
        psu = build_sampling_units(study.design, study.data).psu[row_mask]
        if pd.Series(psu[psu >= 0]).groupby(index[psu >= 0]).nunique().max() == 1:
            return index, ids
    return number_clusters(_select_keys(study, row_mask, specification.group, *keys))


def index_clusters_by_sample(
    study: Study, row_mask: Mask, keys: pd.DataFrame
) -> tuple[Ints, pd.DataFrame]:
    """Number the clusters of `keys`, separating equal ids in different samples of the design."""
    if study.design.sample and _has_samples(study):
        samples = _select_keys(study, row_mask, study.design.sample).set_axis(keys.index)
        keys = pd.concat([samples, keys.drop(columns=samples.columns, errors="ignore")], axis=1)
    return number_clusters(keys)


def split_cluster_weights(
    specification: ModelSpecification,
    study: Study,
    row_mask: Mask,
    *,
    index: Ints,
    ids: pd.DataFrame,
    weights: Floats,
) -> tuple[Clusters, Floats]:
    """Validate the cluster-level variables of `specification`, and call `build_clusters`."""
    is_fitted, name = weights > 0, " + ".join(specification.cluster)
    for predictor in specification.cluster_predictors:
        values = study.column(predictor)[row_mask][is_fitted]
        level_counts = values.groupby(index[is_fitted]).nunique()
        is_varying = level_counts.reindex(range(len(ids)), fill_value=1).to_numpy() > 1
        if is_varying.any():
            raise ProficioError(
                f"Cluster predictor {predictor!r} varies within cluster "
                f"{format_cluster_ids(ids, is_varying)}. It needs one value for each cluster. If "
                "ids repeat across countries, give both: cluster=['country', 'school']."
            )
    scaling = specification.scaling
    if not specification.cluster_weight:
        return build_clusters(index, weights, name=name, scaling=scaling)

    column = study.variables.find(specification.cluster_weight)
    values = read_weight_column(study.select_columns([column]), column)[row_mask]
    cluster_weights = extract_cluster_weights(values[is_fitted], index[is_fitted], ids, column)
    if scaling == "none":
        if study.design.weight:
            # The ratio of the two weights is used as it is, so it needs the original unit.
            weights = np.where(is_fitted, study.design.get_weights(study.data)[row_mask], 0)
        else:
            scaling = "size"  # without student weights, each student counts once in the cluster
    return build_clusters(
        index, weights, name=name, scaling=scaling, cluster_weights=cluster_weights
    )


def build_clusters(
    index: Ints,
    weights: Floats,
    *,
    name: str,
    scaling: WeightScaling = PopulationOptions.scaling,
    cluster_weights: Floats | None = None,
) -> tuple[Clusters, Floats]:
    """Split each student's weight between the two levels.

    Args:
        index: Each student's cluster.
        weights: The students' overall weights, with 0 for those who are not fitted.
        name: The cluster variable, for error messages.
        scaling: What the weights within a cluster sum to.
        cluster_weights: By default, the mean of each cluster's positive `weights`.

    Returns:
        The clusters, and the products of the two levels' weights, which sum to the fitted count.
    """
    is_fitted = weights > 0
    sizes = np.bincount(index, is_fitted)
    if np.count_nonzero(sizes) < 2 or sizes.max() < 2:
        problem = "has one value only" if sizes.max() > 1 else "differs for every student"
        raise ProficioError(
            f"{name} {problem}. A cluster model needs two clusters or more, and some with several "
            "students."
        )
    if cluster_weights is None:
        cluster_weights = compute_mean_weights(weights, index, len(sizes))
    within_weights = compute_within_weights(weights, index, cluster_weights, scaling=scaling)
    cluster_weights = cluster_weights * is_fitted.sum() / (cluster_weights[index] @ within_weights)
    return Clusters(index, cluster_weights, within_weights), cluster_weights[index] * within_weights


def _has_samples(study: Study) -> bool:
    return bool(study.design.sample and study.design.sample in study.variables)


def _select_keys(study: Study, row_mask: Mask, *names: str) -> pd.DataFrame:
    return study.select_columns(dict.fromkeys(map(study.variables.find, names)))[row_mask]
