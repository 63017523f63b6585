"""`compute_item_fit`: S-X2, RMSD, and infit and outfit with their z statistics."""

import numpy as np
import pandas as pd
from scipy import special

from proficio.irt.mean_squares import compute_mean_squares, sum_residual_terms
from proficio.numerics.arrays import Floats
from proficio.options.models import ItemModelName
from proficio.options.review import DiagnosticOptions
from proficio.review.inputs import read_sample
from proficio.review.model import ReviewModel, fit_review_model
from proficio.review.result import SIGNIFICANCE_LEVEL, DiagnosticResult, build_result
from proficio.review.sample import divide
from proficio.review.summed_score_fit import compute_summed_score_fit
from proficio.runtime.parallel import limit_blas_threads
from proficio.scoring.scale_responses import StudySource
from proficio.survey.inference import adjust_p_values

# In a large sample every item differs significantly from its model, so a flag needs this RMSD too.
# Parameters from other students are expected to fit less closely.
MIN_RMSD, MIN_RMSD_IF_FIXED = 0.025, 0.05


def compute_item_fit(
    scale: str, study: StudySource, *, model: ItemModelName = DiagnosticOptions.model
) -> DiagnosticResult:
    """Test whether each item's responses follow its model.

    Args:
        scale: One scale.
        study: The students and items, or a calibration.
        model: The model of items that lack parameters, which are calibrated first.

    Returns:
        A table with a row for each `item`: its responses `n`; `s_x2` with `df`, `p` and the false
        discovery rate `p_adjusted`; `rmsd`; `infit` and `outfit` with `infit_z` and `outfit_z`; and
        `flagged`, if `p_adjusted` is under 0.05 and `rmsd` is at least 0.025, or 0.05 with
        parameters from other students.

    Raises:
        ProficioError: `scale` is unknown or a composite, a response is out of range, or the items
            cannot be calibrated.

    Examples:
        >>> import proficio as pf
        >>> table = pf.compute_item_fit("theta", pf.simulate(1000, items=10, seed=1)).table()
        >>> len(table), int(table["flagged"].sum())
        (10, 0)
    """
    with limit_blas_threads():
        fitted = fit_review_model(read_sample(scale, study), model)
        table = tabulate_item_fit(fitted)
    notes = [
        f"Flagged: p_adjusted < {SIGNIFICANCE_LEVEL} and rmsd >= {MIN_RMSD}, or "
        f"{MIN_RMSD_IF_FIXED} with parameters from other students."
    ]
    return build_result("Item fit", fitted.sample, table, notes)


def tabulate_item_fit(model: ReviewModel) -> pd.DataFrame:
    """Return the table of `compute_item_fit`, in the order of the sample's items."""
    sample, fit = model.sample, compute_summed_score_fit(model)
    df = fit.cell_counts - model.estimated_parameter_counts
    df = np.where(df > 0, df, np.nan)
    p = special.chdtrc(df, fit.chi2)
    p_adjusted, rmsd, counts = (
        adjust_p_values(p, "fdr"),
        _compute_rmsd(model),
        model.expected_counts,
    )
    squared_counts = model.sum_posteriors(sample.weights**2) if np.ptp(sample.weights) else counts
    terms = sum_residual_terms(model.parameters, model.probabilities, counts, squared_counts)
    min_rmsd = np.where(model.estimated_parameter_counts > 0, MIN_RMSD, MIN_RMSD_IF_FIXED)
    return pd.DataFrame(
        {
            "item": sample.item_names,
            "n": sample.response_counts,
            "s_x2": fit.chi2,
            "df": df,
            "p": p,
            "p_adjusted": p_adjusted,
            "rmsd": rmsd,
            **compute_mean_squares(terms, model.item_of_version, sample.item_count),
            "flagged": (p_adjusted < SIGNIFICANCE_LEVEL) & (rmsd >= min_rmsd),
        }
    )


def _compute_rmsd(model: ReviewModel) -> Floats:
    """Return the distance between each item's observed and model curves, over its respondents."""
    parameters, counts = model.parameters, model.expected_counts
    node_weights = parameters.sum_by_item(counts)
    category_weights = node_weights[parameters.item_of_category]
    differences = np.nan_to_num(divide(counts, category_weights) - model.probabilities)
    squares = parameters.sum_by_item((category_weights * differences**2).sum(axis=1))
    squares /= parameters.step_counts + 1
    totals, weights = (
        np.bincount(model.item_of_version, values, model.sample.item_count)
        for values in (squares, node_weights.sum(axis=1))
    )
    return np.sqrt(divide(totals, weights))
