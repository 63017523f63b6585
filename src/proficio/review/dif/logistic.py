"""DIF by logistic regression on the matching score, the group and their product.

It is Swaminathan and Rogers's (1990) method, with cumulative logits for polytomous items. The
model of non-uniform DIF also has the square of the matching score. Without it, the product takes
up the curvature of the logit whenever the groups' means differ, and rejects too often.
"""

import numpy as np
import pandas as pd
from scipy import special

from proficio.numerics.arrays import Floats, Mask
from proficio.review.dif.comparison import Comparison
from proficio.review.dif.cumulative_logit import OrdinalResponses, fit_cumulative_logits
from proficio.review.dif.effect_sizes import DELTA_PER_LOGIT, MODERATE_DELTA, tabulate_effects
from proficio.review.result import SIGNIFICANCE_LEVEL
from proficio.review.sample import divide

# The predictors' columns, after the matching score.
_GROUP, _SQUARE, _PRODUCT = 1, 2, 3
_MATCHING_DECIMALS = 10


def tabulate_logistic(comparison: Comparison, is_anchor: Mask) -> pd.DataFrame:
    """Return each item's effect sizes, tests, `flagged`, and `size` on the delta scale."""
    sample, matching = comparison.sample, comparison.compute_matching_variable(is_anchor)
    # Rounding gives the students with one form and one summed score the same value.
    patterns = 2 * pd.factorize(matching.round(_MATCHING_DECIMALS))[0] + comparison.is_focal
    responses = OrdinalResponses.from_sample(sample, patterns)
    matching, is_focal = matching[responses.entries], comparison.is_focal[responses.entries]
    matching -= responses.average_by_item(matching)
    matching = np.nan_to_num(divide(matching, np.sqrt(responses.average_by_item(matching**2))))
    predictors = np.column_stack([matching, is_focal, matching**2 - 1, matching * is_focal])
    uniform = fit_cumulative_logits(responses, predictors[:, :_SQUARE])
    full = fit_cumulative_logits(responses, predictors, uniform)
    shifts = np.where(uniform.is_finite, uniform.parameters[:, _GROUP], np.nan)
    effects = np.where(full.is_finite[:, None], full.parameters[:, [_GROUP, _PRODUCT]], np.nan)

    if sample.is_simple_random:
        shift_variances = uniform.covariances[:, _GROUP, _GROUP]
        covariances = full.covariances[:, [_GROUP, _PRODUCT]][:, :, [_GROUP, _PRODUCT]]
        null = fit_cumulative_logits(responses, predictors[:, :_GROUP])
        curved = fit_cumulative_logits(responses, predictors[:, :_PRODUCT], uniform)
        gains = np.array([uniform.logliks, full.logliks]) - [null.logliks, curved.logliks]
        uniform_chi2, product_chi2 = np.where(uniform.is_finite, np.maximum(2 * gains, 0), np.nan)
        joint_chi2 = uniform_chi2 + product_chi2
    else:
        influence = [uniform.compute_influence(responses, predictors[:, :_SQUARE], _GROUP)]
        influence += [full.compute_influence(responses, predictors, k) for k in (_GROUP, _PRODUCT)]
        covariances = sample.estimate_covariances(np.column_stack(influence))
        shift_variances, covariances = covariances[:, 0, 0], covariances[:, 1:, 1:]
        uniform_chi2 = divide(shifts**2, shift_variances)
        product_chi2 = divide(effects[:, 1] ** 2, covariances[:, 1, 1])
        joint_chi2 = _compute_wald_chi2(effects, covariances)
    dof = comparison.dof
    p_uniform, p = _compute_p(uniform_chi2, 1, dof), _compute_p(joint_chi2, 2, dof)
    se = np.sqrt(np.where(uniform.is_finite, shift_variances, np.nan))
    # The matching variable is standardised, so this is the root mean square of the log odds ratio.
    sizes = DELTA_PER_LOGIT * np.fmax(np.hypot(*effects.T), np.abs(shifts))
    return pd.DataFrame(tabulate_effects(-shifts, se, p_uniform, dof)).assign(
        p_uniform=p_uniform,
        nonuniform=effects[:, 1],
        se_nonuniform=np.sqrt(np.where(full.is_finite, covariances[:, 1, 1], np.nan)),
        p_nonuniform=_compute_p(product_chi2, 1, dof),
        chi2=joint_chi2,
        p=p,
        flagged=(p < SIGNIFICANCE_LEVEL) & (sizes >= MODERATE_DELTA),
        size=sizes,
    )


def _compute_wald_chi2(effects: Floats, covariances: Floats) -> Floats:
    """Test pairs of `effects` (items x 2) with their `covariances` (items x 2 x 2)."""
    (x, y), ((xx, xy), (_, yy)) = effects.T, covariances.transpose(1, 2, 0)
    return divide(x**2 * yy - 2 * x * y * xy + y**2 * xx, xx * yy - xy**2)


def _compute_p(chi2: Floats, df: int, dof: float) -> Floats:
    """Return the p-value of a chi-square or, for finite `dof`, of the adjusted Wald F."""
    if np.isinf(dof):
        return np.asarray(special.chdtrc(df, chi2))
    df2 = dof - df + 1
    return np.asarray(special.fdtrc(df, df2, chi2 / df * df2 / max(dof, 1)))
