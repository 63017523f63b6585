"""Intervals and Wald tests from estimates and their covariance."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
lazy from formulaic.utils.constraints import LinearConstraints

from proficio.errors import ProficioError, format_values
from proficio.numerics.arrays import Floats
from proficio.options.analysis import AdjustmentMethod, InferenceOptions
from proficio.options.choices import parse_choice

# Text, several texts, a matrix R, or a pair (R, r); see `parse_hypothesis`.
type Hypothesis = str | Sequence[str] | ArrayLike | tuple[ArrayLike, ArrayLike]

MAX_FINITE_DOF = 1e12  # stands in for infinity in SciPy's t and F distributions
RANK_TOLERANCE = 1e-10  # for the eigenvalues of a correlation matrix, relative to the largest
_PERCENT_TOLERANCE = 1e-9


def compute_t_statistics(
    estimate: Floats, se: Floats, dof: Floats, level: float = InferenceOptions.level
) -> dict[str, Floats]:
    """Return the table columns `estimate, se, t, dof, p, ci_low, ci_high`."""
    if not 0 < level < 1:
        raise ProficioError(f"The level of an interval is a share such as 0.95; got {level!r}.")
    with np.errstate(invalid="ignore", divide="ignore"):
        t = estimate / se
    finite_dof = np.minimum(dof, MAX_FINITE_DOF)
    half_width = special.stdtrit(finite_dof, 0.5 + level / 2) * se
    return {
        "estimate": estimate,
        "se": se,
        "t": t,
        "dof": dof,
        "p": 2 * special.stdtr(finite_dof, -np.abs(t)),
        "ci_low": estimate - half_width,
        "ci_high": estimate + half_width,
    }


def compute_wilson_interval(percent: Floats, half_width: Floats) -> tuple[Floats, Floats]:
    """Return Wilson's interval, at the effective sample size that a symmetric one implies.

    At 0 or 100 percent the standard error is 0 and implies no size, so the interval is missing.
    """
    is_interior = (percent > _PERCENT_TOLERANCE) & (percent < 100 - _PERCENT_TOLERANCE)
    share = np.where(is_interior, percent / 100, np.nan)
    variance = share * (1 - share)
    ratio = (half_width / 100) ** 2 / variance  # the squared critical value over the sample size
    center, radius = share + ratio / 2, np.sqrt(ratio * variance + ratio**2 / 4)
    return 100 * (center - radius) / (1 + ratio), 100 * (center + radius) / (1 + ratio)


def compute_wald_test(
    difference: Floats, covariance: Floats, design_dof: float
) -> dict[str, float]:
    """Test that `difference` is zero, counting only its linearly independent elements.

    Returns:
        `chi2`, `df` and `p_chi2` of the chi-square test, and `F`, `df2` and `p` of the adjusted
        test F = chi2 / df * df2 / design_dof, where df2 = design_dof - df + 1.

    Raises:
        ProficioError: If an element has no variance estimate, or `design_dof` is too small.
    """
    if not np.isfinite(covariance).all() or not np.isfinite(difference).all():
        raise ProficioError(
            "The hypothesis involves an estimate that has no standard error. If too few students "
            "or PSUs support a level, merge it with another or leave it out of the hypothesis."
        )
    if not covariance.any():
        raise ProficioError("The hypothesis restricts no estimate that varies.")
    scale = np.sqrt(np.diag(covariance))
    scale[scale == 0] = 1
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    is_positive = eigenvalues > RANK_TOLERANCE * eigenvalues[-1]
    rank = int(is_positive.sum())
    # A covariance from few PSUs is singular because of the design, not of redundant restrictions.
    is_limited_by_design = design_dof <= rank < len(difference)
    if rank == 0 or is_limited_by_design or rank >= design_dof + 1:
        raise ProficioError(
            f"The design has {design_dof:.3g} degrees of freedom and cannot test these "
            f"{len(difference)} restrictions. Test fewer at once."
        )
    projections = eigenvectors[:, is_positive].T @ (difference / scale)
    chi2 = float((projections**2 / eigenvalues[is_positive]).sum())
    p_chi2 = float(special.chdtrc(rank, chi2))
    df2 = design_dof - rank + 1
    f, p = chi2 / rank, p_chi2
    if np.isfinite(df2):
        f *= df2 / design_dof
        p = float(special.fdtrc(rank, df2, f))
    return {"chi2": chi2, "df": rank, "p_chi2": p_chi2, "F": f, "df2": df2, "p": p}


def adjust_p_values(p_values: Floats, method: str) -> Floats:
    """Correct p-values for multiple comparisons. Missing ones are not part of the family.

    `method` is an `AdjustmentMethod`; `fdr` is Benjamini and Hochberg's, which NAEP uses.
    """
    method = parse_choice("The adjustment", method, AdjustmentMethod)
    count = np.count_nonzero(~np.isnan(p_values))
    order, rank = np.argsort(p_values)[:count], np.arange(count)
    if method == "holm":
        adjusted = np.maximum.accumulate(p_values[order] * (count - rank))
    elif method == "fdr":
        adjusted = np.minimum.accumulate((p_values[order] * count / (rank + 1))[::-1])[::-1]
    else:
        adjusted = p_values[order] * count
    result = np.full(len(p_values), np.nan)
    result[order] = np.minimum(adjusted, 1)
    return result


def parse_hypothesis(hypothesis: Hypothesis, names: Sequence[str]) -> tuple[Floats, Floats]:
    """Return the matrix R and vector r of a hypothesis R b = r about the estimates in `names`.

    A hypothesis is a variable (all its terms are zero), linear equations in the names
    (`"x = 2 * z, w = 1"`), a list of these, a matrix R, or a pair (R, r).
    """
    parts: Any = hypothesis
    if isinstance(hypothesis, str) or not np.iterable(hypothesis):
        parts = [hypothesis]
    if len(parts) and all(isinstance(part, str) for part in parts):
        matrices, targets = zip(*(_parse_text(part, names) for part in parts), strict=True)
        return np.vstack(matrices), np.concatenate(targets)
    rows, target = parts, 0
    if isinstance(parts, tuple) and len(parts) == 2 and np.ndim(parts[0]) > np.ndim(parts[1]):
        rows, target = parts
    matrix = np.atleast_2d(np.asarray(rows, dtype=float))
    if matrix.shape[1] != len(names):
        raise ProficioError(
            f"A hypothesis matrix needs {len(names)} columns: {format_values(names)}; "
            f"got {matrix.shape[1]}."
        )
    return matrix, np.zeros(len(matrix)) + np.asarray(target, dtype=float)


def _parse_text(text: str, names: Sequence[str]) -> tuple[Floats, Floats]:
    key = text.strip().casefold()
    matches = [k for k, name in enumerate(names) if key in _list_aliases(name.casefold())]
    if matches:
        return np.eye(len(names))[matches], np.zeros(len(matches))

    # Names contain brackets, spaces and signs, so replace them by identifiers before parsing.
    identifiers = [f"b{k}_" for k in range(len(names))]
    identifier_by_name = dict(zip(map(str.casefold, names), identifiers, strict=True))
    any_name = "|".join(map(re.escape, sorted(identifier_by_name, key=len, reverse=True)))
    equations = re.sub(
        rf"`?(?<![\w.])({any_name})(?![\w.])`?",
        lambda match: identifier_by_name[match[1]],
        text.casefold(),
    )
    try:
        constraints = LinearConstraints.from_spec(
            equations.replace("==", "="), variable_names=identifiers
        )
    except Exception as error:
        raise ProficioError(
            f"Cannot read the hypothesis {text!r}. Give a variable, or linear equations in "
            f"these names: {format_values(names, 12)}."
        ) from error
    matrix, target = constraints.constraint_matrix, constraints.constraint_values
    return np.asarray(matrix, dtype=float), np.asarray(target, dtype=float)


def _list_aliases(name: str) -> tuple[str, ...]:
    """Return a term's name, its name without levels, and that without `c()`."""
    without_levels = re.sub(r"\[.*?\](?=:|$)", "", name)
    return name, without_levels, re.sub(r"\bc\((\w+)[^:]*\)", r"\1", without_levels)
