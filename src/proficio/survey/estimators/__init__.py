"""The variance estimators of a study, and the choice between them."""

import pandas as pd

from proficio.options.analysis import DesignVariance
from proficio.options.choices import parse_choice
from proficio.survey.design import Design
from proficio.survey.estimators.base import VarianceEstimator, diagnose_degenerate_domain
from proficio.survey.estimators.independent import IndependentVariance
from proficio.survey.estimators.replicate import ReplicateVariance, SharedReplicateVariance
from proficio.survey.estimators.taylor import TaylorVariance

__all__ = [
    "IndependentVariance",
    "ReplicateVariance",
    "SharedReplicateVariance",
    "TaylorVariance",
    "VarianceEstimator",
    "create_variance_estimator",
    "diagnose_degenerate_domain",
]


def create_variance_estimator(
    design: Design, data: pd.DataFrame, variance: str | None, max_psu_count: int | None = None
) -> VarianceEstimator:
    """Return the estimator that `variance` names; by default replicates if the design has them.

    `max_psu_count` merges PSUs at random within strata, for statistics that are refitted for each.
    """
    default = "replicate" if design.has_replicates else "taylor"
    if parse_choice("variance", variance or default, DesignVariance) == "replicate":
        return ReplicateVariance(design, data)
    if design.strata or design.psu or (max_psu_count and len(data) > max_psu_count):
        return TaylorVariance(design, data, max_psu_count)
    return IndependentVariance(design, data)
