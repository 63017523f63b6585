"""Wald tests of a latent regression's coefficients."""

from dataclasses import replace

import numpy as np
import pandas as pd

from proficio.errors import ProficioError
from proficio.irt.scales import COMPOSITE
from proficio.models.fitted_model import FittedModel
from proficio.models.variance_methods import describe_variance
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Floats
from proficio.reporting.results import TestResult
from proficio.survey.inference import Hypothesis, compute_wald_test, parse_hypothesis


def run_wald_test(model: FittedModel, hypothesis: Hypothesis, scale: str | None) -> TestResult:
    """Test `hypothesis`, as `Fit.test` defines."""
    matrix, values, tested_scales = _build_restrictions(model, hypothesis, scale)
    # A restriction over several scales has the support of its largest one-scale contrast.
    by_scale = matrix.reshape(len(matrix), -1, len(model.term_indices))
    largest_scale = np.abs(by_scale).sum(axis=2).argmax(axis=1)
    contrasts = np.zeros((len(matrix), len(model.population.coefficients)))
    contrasts[:, model.term_indices] = by_scale[np.arange(len(matrix)), largest_scale]
    uncertainty = replace(
        model.coefficients.uncertainty.apply_linear_map(lambda rows: rows @ matrix.T),
        support=model.compute_support(contrasts),
    )
    statistics = compute_wald_test(
        matrix @ model.coefficients.estimates - values,
        uncertainty.compute_covariance(),
        uncertainty.compute_joint_dof(),
    )
    subject = hypothesis if isinstance(hypothesis, str) else f"{len(matrix)} restrictions"
    title = f"Wald test of {subject}"
    if tested_scales:
        title += f" on {' + '.join(tested_scales)}"
    notes = [describe_variance(model.model_data, model.summary.variance_method)]
    return TestResult(title, pd.DataFrame([statistics]), notes)


def _build_restrictions(
    model: FittedModel, hypothesis: Hypothesis, scale: str | None
) -> tuple[Floats, Floats, list[str]]:
    """Return R and r of R @ coefficients = r, and the scales that unqualified terms refer to."""
    scale_names, terms = model.reporting_transform.names, model.term_names
    if scale is not None:
        tested_scales = [CaseInsensitiveIndex(scale_names, "scale").find(scale)]
    elif len(scale_names) > len(model.model_data.scales):
        tested_scales = [COMPOSITE]
    else:
        tested_scales = list(scale_names)
    try:
        matrix, values = parse_hypothesis(hypothesis, terms)
    except ProficioError as unqualified_error:
        qualified_terms = [f"{name}:{term}" for name in scale_names for term in terms]
        try:
            matrix, values = parse_hypothesis(hypothesis, qualified_terms)
        except ProficioError:
            raise unqualified_error from None
        return matrix, values, []
    selector = np.eye(len(scale_names))[[scale_names.index(name) for name in tested_scales]]
    return np.kron(selector, matrix), np.tile(values, len(tested_scales)), tested_scales
