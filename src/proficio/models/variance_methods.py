"""Which variance estimator a model's design allows, and its independent units."""

import numpy as np

from proficio.errors import ProficioError
from proficio.models.model_arrays import ModelArrays
from proficio.options.choices import parse_choice
from proficio.options.models import ModelVariance
from proficio.survey.variance import SamplingUnits, build_independent_units, compute_taylor_factor
lazy from proficio.models.model_data import ModelData
lazy from proficio.survey.estimators import create_variance_estimator, diagnose_degenerate_domain
lazy from proficio.survey.replication import build_replicates, stack_replicates


def resolve_variance_method(
    model_data: ModelArrays, requested: str | None, fallback: ModelVariance | None = None
) -> ModelVariance:
    """Return the `requested` method, or else the best that the design allows, after validation.

    `fallback` applies to a design without strata, PSUs or replicates. By default it is `robust`
    with sampling weights, and `model` without.
    """
    design, has_clusters = model_data.study.design, model_data.sample.clusters is not None
    method: ModelVariance
    if requested is not None:
        method = parse_choice("variance", requested, ModelVariance)
    elif design.strata and _has_enclosing_psus(model_data):
        method = "taylor"
    elif design.has_replicates and find_splitting_replicate(model_data) is None:
        method = "replicate"
    elif _has_enclosing_psus(model_data):
        method = "cluster"
    elif design.strata and not has_clusters:
        method = "taylor"
    else:
        method = fallback or ("robust" if model_data.has_sampling_weights else "model")
    _validate_method(model_data, method)
    return method


def describe_variance(model_data: ModelData, method: ModelVariance) -> str:
    """Return the footnote that says how the standard errors were computed."""
    design = model_data.study.design
    if method in ("taylor", "replicate"):
        description = f"Design: {design.describe(method)}."
        if reason := diagnose_degenerate_design(model_data, method):
            return f"{description} No standard errors: {reason}."
        return description
    prefix = f"Weight {design.weight}. " if design.weight else ""
    if method == "model":
        return prefix + "Model-based standard errors, from the observed information."
    if method == "cluster" and _has_enclosing_psus(model_data):
        return prefix + f"Standard errors are robust to clustering in {design.psu}."
    units = " + ".join(model_data.specification.cluster) or "students"
    return prefix + f"Robust standard errors, with {units} as independent units."


def diagnose_degenerate_design(model_data: ModelArrays, method: ModelVariance) -> str | None:
    """Return why the design gives the fitted students no sampling variance, or None if it does."""
    study, is_fitted = model_data.study, model_data.sample.weights > 0
    if method == "replicate":
        estimator = create_variance_estimator(study.design, study.data, method)
        row_indices = np.flatnonzero(model_data.row_mask)[is_fitted]
        return estimator.build_domain_weights(row_indices).degenerate_reason
    if method == "taylor":
        units = model_data.sampling_units
        return diagnose_degenerate_domain(units.psu[is_fitted], units.stratum)
    return None


def find_splitting_replicate(model_data: ModelArrays) -> int | None:
    """Return the index of a replicate that drops only some students of a cluster, if any does."""
    study, sample = model_data.study, model_data.sample
    if sample.clusters is None:
        return None
    is_fitted = sample.weights > 0
    rows, cluster_index = (
        np.flatnonzero(model_data.row_mask)[is_fitted],
        sample.clusters.index[is_fitted],
    )
    sizes = np.bincount(cluster_index)
    for index, weights in enumerate(
        stack_replicates(*build_replicates(study.design, study.data))[0]
    ):
        dropped_counts = np.bincount(cluster_index, weights[rows] == 0)
        if ((dropped_counts > 0) & (dropped_counts < sizes)).any():
            return index
    return None


def build_linearization_units(model_data: ModelArrays, method: ModelVariance) -> SamplingUnits:
    """Return the units whose score totals give the `taylor`, `cluster` or `robust` variance."""
    if method == "taylor":
        return model_data.sampling_units
    sample = model_data.sample
    if method == "cluster" and _has_enclosing_psus(model_data):
        labels = model_data.sampling_units.psu
    elif sample.clusters is not None:
        labels = sample.clusters.index
    else:
        labels = np.arange(sample.student_count)
    # Number the units that have a fitted student.
    is_fitted = sample.weights > 0
    is_present = np.bincount(labels[is_fitted], minlength=labels.max() + 1) > 0
    return build_independent_units(np.where(is_fitted, is_present.cumsum()[labels] - 1, -1))


def _validate_method(model_data: ModelArrays, method: ModelVariance) -> None:
    design = model_data.study.design
    if method == "replicate" and not design.has_replicates:
        raise ProficioError("variance='replicate' needs replicate weights: Design(replicates=...).")
    if method == "cluster" and not design.psu and model_data.sample.clusters is None:
        raise ProficioError("variance='cluster' needs PSUs: Design(psu=...).")
    if method != "taylor":
        return
    if not design.strata and not design.psu:
        raise ProficioError("variance='taylor' needs strata or PSUs: Design(strata=..., psu=...).")
    if _has_cluster_across_units(model_data):
        raise ProficioError(
            "Taylor variance needs every cluster of the model to lie in one PSU. Use "
            "variance='cluster' or 'replicate'."
        )
    # This raises for a stratum with one PSU before the fit, and not at the first standard error.
    units = model_data.sampling_units
    compute_taylor_factor(np.zeros((units.psu_count, 1)), units)


def _has_enclosing_psus(model_data: ModelArrays) -> bool:
    """Return whether the design has PSUs, and each cluster of the model lies within one."""
    return bool(model_data.study.design.psu) and not _has_cluster_across_units(model_data)


def _has_cluster_across_units(model_data: ModelArrays) -> bool:
    clusters = model_data.sample.clusters
    if clusters is None:
        return False
    is_fitted = model_data.sample.weights > 0
    cluster_index, psu = clusters.index[is_fitted], model_data.sampling_units.psu[is_fitted]
    psu_of_cluster = np.zeros(clusters.count, dtype=np.intp)
    psu_of_cluster[cluster_index] = psu
    return bool((psu_of_cluster[cluster_index] != psu).any())
