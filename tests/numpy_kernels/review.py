"""The kernels of the item review, on dense arrays. NaN marks an item without a response."""

import numpy as np
from scipy.special import expit


def compute_pearson(weights, squared_weights, observed, expected):
    """Return one item's S-X2 and its number of free cells. The counts are (group, score)."""
    rows = [
        row for row in np.column_stack([weights, squared_weights, observed, expected]) if row[0]
    ]

    def scale_counts(row):
        return np.split(row[2:] * row[0] / row[1], 2)

    def has_two_cells(row):
        lower = scale_counts(row)[1].cumsum()
        return (np.minimum(lower, lower[-1] - lower) >= 1).any()

    while sparse_indices := [index for index, row in enumerate(rows) if not has_two_cells(row)]:
        row = rows.pop(index := sparse_indices[0])
        if neighbors := rows[max(index - 1, 0) : index + 1]:
            min(neighbors, key=lambda each: each[0])[:] += row
    chi2, cell_count = 0.0, 0
    for observed_counts, expected_counts in map(scale_counts, rows):
        starts = [0]
        for stop in range(1, len(expected_counts)):
            if min(expected_counts[starts[-1] : stop].sum(), expected_counts[stop:].sum()) >= 1:
                starts.append(stop)
        cells = np.add.reduceat([observed_counts, expected_counts], starts, axis=1)
        chi2 += ((cells[0] - cells[1]) ** 2 / cells[1]).sum()
        cell_count += len(starts) - 1
    return chi2, cell_count


def expand_residuals(z, posterior, curves):
    """Return the coefficients of `curves` in the posterior's first 3 orthonormal polynomials."""
    basis, triangle = np.linalg.qr(np.sqrt(posterior)[:, None] * np.vander(z, 3, increasing=True))
    return curves * np.sqrt(posterior) @ (basis * np.sign(np.diag(triangle)))


def sum_pair_terms(terms, weights, units):
    """Return the 17 sums of each pair in the lower triangle. `terms` is (person, item, term)."""
    second, first = np.tril_indices(terms.shape[1], -1)
    is_joint = ~np.isnan(terms[:, first, 0] + terms[:, second, 0])
    x, y = (np.nan_to_num(terms[:, items]).transpose(2, 0, 1) for items in (first, second))
    w = weights[:, None] * is_joint
    u = w * (x[1:4] * y[1:4]).sum(axis=0)
    unit_u, unit_w = (np.unique(units)[:, None] == units) @ np.array([u, w])
    by_person = [is_joint, w, w * x[0], w * y[0], w * x[0] ** 2, w * y[0] ** 2, w * x[0] * y[0], u]
    by_person += [w**2 * x[4] * y[4], w**3 * x[5] * y[5], u * u, u * w, w * w]
    by_unit = [unit_u**2, unit_u * unit_w, unit_w**2, unit_w > 0]
    return np.column_stack([each.sum(axis=0) for each in by_person + by_unit])


def compute_cumulative_loglik(parameters, predictors, ranks, weights):
    """Return one item's log-likelihood. `parameters` has the coefficients, then the intercepts."""
    coefficients, intercepts = np.split(parameters, [predictors.shape[1]])
    logits, bounds = predictors @ coefficients, np.r_[np.inf, intercepts, -np.inf]
    return weights @ np.log(expit(logits + bounds[ranks]) - expit(logits + bounds[ranks + 1]))
