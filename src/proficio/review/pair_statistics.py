"""Residual statistics of every pair of items: Yen's Q3, and a score test of independence.

Q3 is biased by the estimate of theta, by another amount for each pair. The test therefore uses the
posterior mean of the product of two residuals, whose expectation is 0 under local independence.
Its variance and skewness come from the model: a variance from the data would grow with the
dependence, and hide that of two items that few students solve.
"""

from dataclasses import dataclass

import numpy as np

from proficio.irt.item_columns import NO_TESTLET
from proficio.irt.probabilities import compute_probabilities
from proficio.numerics.arrays import Floats, Floats32, Ints
from proficio.review.distributions import compute_skewed_tail
from proficio.review.interpolation import interpolate_responses
from proficio.review.model import ReviewModel
from proficio.review.sample import divide
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_kernel

# A pair with fewer joint responses has no test.
MIN_PAIR_COUNT = 20
_MAX_SUBSAMPLE_COUNT = 32
_MIN_VARIANCE = 1e-12
_RIDGE = 1.0  # the information of a few responses, which bounds the step of a constant item
# An entry's terms: the residual at the EAP, three coefficients of the residual as a function of
# theta, and the residual's second and third moments under the model.
_RESIDUAL, _COEFFICIENTS, _SECOND_MOMENT, _THIRD_MOMENT, _TERM_COUNT = 0, 1, 4, 5, 6
# A pair's sums over its persons. x and y are the residuals at the EAP, and u is the posterior mean
# of the residuals' product. All but the first are weighted by w.
_COUNT, _W, _X, _Y, _XX, _YY, _XY, _U, _NULL_VARIANCE, _NULL_THIRD_MOMENT = range(10)
# The sums of the products of w * u and w, first over the persons and then over the PSUs' totals.
_PERSON_PRODUCTS, _UNIT_PRODUCTS, _UNIT_COUNT, _UNIT_U, _UNIT_W, _SUM_COUNT = 10, 13, 16, 17, 18, 19


@dataclass(frozen=True)
class PairStatistics:
    """The pairs of items that some person answered both of. Each array has one value for each.

    Attributes:
        first: The index of the earlier item.
        second: The index of the later item.
        counts: The number of persons.
        q3: The correlation of the residuals at the EAP.
        z: The test statistic, which is positive for dependence.
        p: Its one-sided p-value.
        studentized_terms: The statistic over its observed SD, split into the parts from disjoint
            sets of PSUs. Shape (set_count, pair_count).
    """

    first: Ints
    second: Ints
    counts: Ints
    q3: Floats
    z: Floats
    p: Floats
    studentized_terms: Floats


def compute_pair_statistics(model: ReviewModel) -> PairStatistics:
    """Compute Q3 and the test of each pair, with the weights and PSUs of the model's sample."""
    sample, by_person = model.sample, model.sample.by_person
    terms = _compute_entry_terms(model)
    second, first = np.tril_indices(sample.item_count, -1)
    sums = np.zeros((len(first), _SUM_COUNT))
    subtotals = np.zeros((min(sample.unit_count, _MAX_SUBSAMPLE_COUNT), len(first)))
    order = np.argsort(sample.units, kind="stable")
    _accumulate_pairs(
        np.searchsorted(sample.units[order], np.arange(sample.unit_count + 1)),
        order,
        sample.weights,
        by_person.indptr,
        by_person.indices,
        terms,
        sample.is_clustered,
        sums,
        subtotals,
    )
    rows = np.flatnonzero(sums[:, _COUNT])
    rows = rows[np.lexsort((second[rows], first[rows]))]
    sums = sums[rows].T
    x, y, xx, yy, xy, mean_product = divide(sums[_X : _U + 1], sums[_W])
    variances = [np.where(each > _MIN_VARIANCE, each, np.nan) for each in (xx - x**2, yy - y**2)]
    q3 = (xy - x * y) / np.sqrt(variances[0] * variances[1])

    def estimate_variance(column: int, counts: Floats) -> Floats:
        uu, uw, ww = sums[column : column + 3]
        return divide((uu - 2 * mean_product * uw + mean_product**2 * ww) * counts, counts - 1)

    counts = sums[_COUNT]
    variance, design_effects = estimate_variance(_PERSON_PRODUCTS, counts), np.ones(len(counts))
    if sample.is_clustered:
        unit_variance = estimate_variance(_UNIT_PRODUCTS, sums[_UNIT_COUNT])
        design_effects = np.fmax(divide(unit_variance, variance), 1)
    is_tested = (counts >= MIN_PAIR_COUNT) & (variance > 0) & (sums[_NULL_VARIANCE] > 0)
    testlets = model.testlets[first[rows]]
    is_tested &= (testlets == NO_TESTLET) | (testlets != model.testlets[second[rows]])
    null_variance = np.where(is_tested, sums[_NULL_VARIANCE], np.nan)
    # A response moves its own posterior, so its residual is smaller than at a known theta.
    shrinkage = divide(
        np.bincount(by_person.indices, terms[:, _COEFFICIENTS] ** 2, sample.item_count),
        np.bincount(by_person.indices, terms[:, _SECOND_MOMENT], sample.item_count),
    )
    factors = design_effects * shrinkage[first[rows]] * shrinkage[second[rows]]
    z = divide(sums[_U], np.sqrt(null_variance * factors))
    return PairStatistics(
        first=first[rows],
        second=second[rows],
        counts=counts.astype(np.intp),
        q3=q3,
        z=z,
        p=compute_skewed_tail(z, sums[_NULL_THIRD_MOMENT] / null_variance**1.5),
        studentized_terms=divide(subtotals[:, rows], np.sqrt(variance.clip(0) * design_effects)),
    )


def _compute_entry_terms(model: ReviewModel) -> Floats:
    """Return shape (entry_count, _TERM_COUNT), in the order of `sample.by_person`."""
    parameters, responses = model.parameters, model.responses
    scores, versions = parameters.score_of_category[:, None], parameters.item_of_category

    def tabulate_moments(theta: Floats) -> Floats:
        probabilities = compute_probabilities(parameters, theta)
        residuals = scores - parameters.sum_by_item(probabilities * scores)[versions]
        table = np.zeros((*residuals.shape, _TERM_COUNT))
        table[..., _RESIDUAL], squares = residuals, probabilities * residuals**2
        table[..., _SECOND_MOMENT] = parameters.sum_by_item(squares)[versions]
        table[..., _THIRD_MOMENT] = parameters.sum_by_item(squares * residuals)[versions]
        return table

    terms = interpolate_responses(tabulate_moments, responses, model.eap, by_person=False)
    _expand_residuals(
        responses.indptr,
        responses.category_rows,
        (model.theta - model.mean) / model.sd,
        model.posteriors,
        _compute_residual_curves(model),
        terms,
    )
    return terms


def _compute_residual_curves(model: ReviewModel) -> Floats:
    """Return each category's residual at each node, after a Newton step in its item's logit.

    Two items that both misfit their slope or location would otherwise seem dependent. The step is 0
    for a 2PL or GPCM item that was calibrated on these students.
    """
    parameters, versions = model.parameters, model.parameters.item_of_category
    residuals = parameters.score_of_category[:, None] - model.expected_scores[versions]
    variances = parameters.sum_by_item(model.probabilities * residuals**2)
    basis = np.vander((model.theta - model.mean) / model.sd, 2)
    gradients = parameters.sum_by_item(model.expected_counts * residuals) @ basis
    weights = parameters.sum_by_item(model.expected_counts) * variances
    information = np.einsum("vq,qa,qb->vab", weights, basis, basis) + _RIDGE * np.eye(2)
    steps = np.linalg.solve(information, gradients[..., None])[..., 0]
    return np.asarray(residuals - (variances * (steps @ basis.T))[versions])


@compile_kernel
def _expand_residuals(
    indptr: Ints, categories: Ints, z: Floats, posteriors: Floats32, curves: Floats, terms: Floats
) -> None:
    """Expand each entry's residual, which is a row of `curves`, in polynomials up to degree 2.

    They are orthonormal under the person's posterior on the nodes `z`, so the posterior mean of the
    product of two residuals is the dot product of their coefficients.
    """
    basis = allocate(np.float64, 3, len(z))
    for person in range(len(posteriors)):
        mean = m2 = m3 = m4 = 0.0
        for node in range(len(z)):
            mean += posteriors[person, node] * z[node]
        for node in range(len(z)):
            t, square = z[node] - mean, posteriors[person, node] * (z[node] - mean) ** 2
            m2, m3, m4 = m2 + square, m3 + square * t, m4 + square * t * t
        m2 = max(m2, _MIN_VARIANCE)
        # The quadratic is the residual of the regression of t**2 on t.
        linear_sd, quadratic_sd = np.sqrt(m2), np.sqrt(max(m4 - m2**2 - m3**2 / m2, _MIN_VARIANCE))
        for node in range(len(z)):
            t, basis[0, node] = z[node] - mean, posteriors[person, node]
            basis[1, node] = basis[0, node] * t / linear_sd
            basis[2, node] = basis[0, node] * (t * t - m2 - m3 / m2 * t) / quadratic_sd
        for entry in range(indptr[person], indptr[person + 1]):
            curve, constant, linear, quadratic = curves[categories[entry]], 0.0, 0.0, 0.0
            for node in range(len(z)):
                constant += curve[node] * basis[0, node]
                linear += curve[node] * basis[1, node]
                quadratic += curve[node] * basis[2, node]
            terms[entry, _COEFFICIENTS] = constant
            terms[entry, _COEFFICIENTS + 1] = linear
            terms[entry, _COEFFICIENTS + 2] = quadratic


@compile_kernel
def _accumulate_pairs(
    unit_indptr: Ints,
    persons_by_unit: Ints,
    weights: Floats,
    indptr: Ints,
    items: Ints,
    terms: Floats,
    is_clustered: bool,
    sums: Floats,
    subtotals: Floats,
) -> None:
    """Add each person's pairs to `sums`, which has a row for each cell of the lower triangle.

    The PSUs add their sums of `w * u` to the rows of `subtotals` in turn.
    """
    unit_rows = allocate(np.uint64, len(sums))
    for unit in range(len(unit_indptr) - 1):
        row_count, subtotal = 0, subtotals[unit % len(subtotals)]
        for person in persons_by_unit[unit_indptr[unit] : unit_indptr[unit + 1]]:
            w = weights[person]
            for later in range(indptr[person], indptr[person + 1]):
                offset, y = items[later] * (items[later] - 1) // 2, terms[later, _RESIDUAL]
                y0, y1 = w * terms[later, _COEFFICIENTS], w * terms[later, _COEFFICIENTS + 1]
                y2 = w * terms[later, _COEFFICIENTS + 2]
                y_second = w**2 * terms[later, _SECOND_MOMENT]
                y_third = w**3 * terms[later, _THIRD_MOMENT]
                # Unsigned indices spare the checks for negative ones.
                for earlier in range(np.uint64(indptr[person]), np.uint64(later)):
                    row, x = np.uint64(offset + items[earlier]), terms[earlier, _RESIDUAL]
                    u = y0 * terms[earlier, _COEFFICIENTS] + y1 * terms[earlier, _COEFFICIENTS + 1]
                    u += y2 * terms[earlier, _COEFFICIENTS + 2]
                    second_moment = y_second * terms[earlier, _SECOND_MOMENT]
                    third_moment = y_third * terms[earlier, _THIRD_MOMENT]
                    sums[row, _COUNT] += 1
                    sums[row, _W] += w
                    sums[row, _X] += w * x
                    sums[row, _Y] += w * y
                    sums[row, _XX] += w * x * x
                    sums[row, _YY] += w * y * y
                    sums[row, _XY] += w * x * y
                    sums[row, _U] += u
                    sums[row, _NULL_VARIANCE] += second_moment
                    sums[row, _NULL_THIRD_MOMENT] += third_moment
                    sums[row, _PERSON_PRODUCTS] += u * u
                    sums[row, _PERSON_PRODUCTS + 1] += u * w
                    sums[row, _PERSON_PRODUCTS + 2] += w * w
                    subtotal[row] += u
                    if is_clustered:
                        if sums[row, _UNIT_W] == 0:
                            unit_rows[row_count] = row
                            row_count += 1
                        sums[row, _UNIT_U] += u
                        sums[row, _UNIT_W] += w
        for row in unit_rows[:row_count]:
            u, w = sums[row, _UNIT_U], sums[row, _UNIT_W]
            sums[row, _UNIT_PRODUCTS] += u * u
            sums[row, _UNIT_PRODUCTS + 1] += u * w
            sums[row, _UNIT_PRODUCTS + 2] += w * w
            sums[row, _UNIT_COUNT] += 1
            sums[row, _UNIT_U] = sums[row, _UNIT_W] = 0
