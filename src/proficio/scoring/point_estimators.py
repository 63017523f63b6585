"""The theta that maximizes each person's likelihood, posterior or weighted likelihood.

All three are roots of the estimating equation

    l'(theta) - precision * (theta - mean) + J(theta) / (2 I(theta)) = 0,

where l is the log-likelihood, I the expected information and J = sum of P' P'' / P. The last term
is Warm's (1989) correction, and is used only for weighted likelihood.

With guessing, the equation can have several roots. It is therefore scanned on a coarse grid. In
each cell where it falls through zero, the root is located on a fine grid by cubic interpolation,
and the root with the highest objective is returned.
"""

import numpy as np

from proficio.estimation.measurement.responses import ResponsesByPerson, get_entry_weight
from proficio.irt.families import MIN_PROBABILITY
from proficio.irt.item_metric import estimate_item_metric
from proficio.irt.probabilities import ConditionalItems, ItemParameters, compute_probabilities
from proficio.numerics.arrays import Floats, Floats32, Ints
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_helper, compile_inline, compile_kernel
from proficio.runtime.parallel import map_chunks
from proficio.runtime.simd import LANE_COUNT, broadcast, load, store
lazy from proficio.estimation.measurement.testlet_patterns import index_patterns
lazy from proficio.scoring.testlet_terms import tabulate_pattern_terms

# The terms that are summed over a person's responses: l', I, J and l.
_GRADIENT, _INFORMATION, _WARM_NUMERATOR, _LOG_LIKELIHOOD = range(4)
_TERM_COUNT = 4
# Nodes are summed in windows of two SIMD vectors. One window holds the fine nodes of a coarse
# cell, with both end points and one more node on each side for cubic interpolation.
_WINDOW_SIZE = 2 * LANE_COUNT
_STEPS_PER_CELL = _WINDOW_SIZE - 3
# In units of the item metric: nodes are nearly equidistant within the first distance from the
# items' center, and end at the second.
_DENSE_RADIUS, _MAX_DISTANCE = 3.0, 60.0
_MIN_CELL_WIDTH, _MAX_CELL_WIDTH = 0.1, 0.4
# A maximum is finite if it exceeds the log-likelihood at both ends of the grid by this much.
_FINITE_MAXIMUM_MARGIN = 1e-9
# Smaller terms are set to 0, because subnormal numbers make the sums about 100 times slower.
_MIN_TERM = 1e-290
_MIN_INFORMATION = 1e-280
_ROOT_ITERATIONS = 4
_PERSONS_PER_CHUNK = 4096
_MAX_PATTERN_COUNT = 4096
_PATTERN_DIFFERENCE_STEP = 1e-4


def find_modes(
    responses: ResponsesByPerson, items: ItemParameters, mean: Floats, precision: Floats, warm: bool
) -> tuple[Floats, Floats]:
    """Maximize each person's objective.

    Args:
        responses: The responses, on one site.
        items: The parameters that `responses` refers to.
        mean: The mean of each person's normal prior, shape (person_count,).
        precision: Its precision, shape (person_count,); 0 for no prior.
        warm: Add Warm's correction.

    Returns:
        The estimates of theta and the expected information there, each with shape
        (person_count,). Both are NaN where there is no finite maximum.
    """
    nodes = _build_nodes(items)
    if items.testlets is None:
        return _find_tabulated_modes(
            responses, nodes, _tabulate_terms(items, nodes), mean, precision, warm
        )

    patterns, conditional = index_patterns(responses, items), ConditionalItems.from_items(items)
    # Large testlets have nearly one pattern for each person, so persons are processed in chunks.
    is_small = patterns.pattern_count <= _MAX_PATTERN_COUNT
    chunk_count = 1 if is_small else 1 + len(patterns.responses.category_rows) // _MAX_PATTERN_COUNT
    results = np.full((2, responses.person_count), np.nan)
    step = _PATTERN_DIFFERENCE_STEP * estimate_item_metric(items)[1]
    for persons in np.array_split(np.arange(responses.person_count), chunk_count):
        chunk = patterns.select_persons(persons)
        if chunk.pattern_count:
            terms = np.stack(tabulate_pattern_terms(chunk, conditional, nodes, step), axis=1)
            results[:, persons] = _find_tabulated_modes(
                chunk.responses, nodes, terms, mean[persons], precision[persons], warm
            )
    return results[0], results[1]


def _find_tabulated_modes(
    responses: ResponsesByPerson,
    nodes: Floats,
    fine_terms: Floats,
    mean: Floats,
    precision: Floats,
    warm: bool,
) -> tuple[Floats, Floats]:
    """As `find_modes`, given the terms of each row, shape (row_count, _TERM_COUNT, node_count)."""
    coarse_terms = fine_terms[:, :, 1::_STEPS_PER_CELL].copy()
    indptr = responses.indptr[:: responses.site_count].copy()
    estimates, information = np.full((2, responses.person_count), np.nan)

    def search_chunk(start: int, stop: int) -> None:
        _search_modes(
            indptr=indptr[start : stop + 1],
            category_rows=responses.category_rows,
            entry_weights=responses.entry_weights,
            nodes=nodes,
            fine_terms=fine_terms,
            coarse_terms=coarse_terms,
            prior_means=mean[start:stop],
            prior_precisions=precision[start:stop],
            warm=warm,
            estimates=estimates[start:stop],
            information=information[start:stop],
        )

    map_chunks(search_chunk, responses.person_count, _PERSONS_PER_CHUNK)
    return estimates, information


def _build_nodes(items: ItemParameters) -> Floats:
    """Return sinh-spaced fine nodes. Those at `1::_STEPS_PER_CELL` are the coarse nodes."""
    center, unit = estimate_item_metric(items)
    # The steepest item sets the width of the central cells.
    max_slope = np.abs(items.slope).max() * unit
    cell_width = 1 / np.clip(max_slope, 1 / _MAX_CELL_WIDTH, 1 / _MIN_CELL_WIDTH)
    limit = np.arcsinh(_MAX_DISTANCE / _DENSE_RADIUS)
    # The number of coarse nodes is a multiple of the window size.
    cell_count = _WINDOW_SIZE * int(np.ceil(limit * _DENSE_RADIUS / cell_width / LANE_COUNT)) - 1
    step_count = cell_count * _STEPS_PER_CELL
    equidistant = limit * (2 * np.arange(-1, step_count + 2) / step_count - 1)
    return center + unit * _DENSE_RADIUS * np.sinh(equidistant)


def _tabulate_terms(items: ItemParameters, nodes: Floats) -> Floats:
    """Return what a response adds to each sum, shape (category_count, _TERM_COUNT, node_count)."""
    probabilities, steps = compute_probabilities(items, nodes), _compute_differences(nodes)
    logarithms = np.log(np.maximum(probabilities, MIN_PROBABILITY))
    gradient = _compute_differences(logarithms) / steps
    information_terms = probabilities * gradient**2
    information = np.maximum(items.sum_by_item(information_terms), _MIN_TERM / 2)
    # The derivative of I is 2 J - sum of P'^3 / P^2. Its logarithm is linear in the tails.
    log_slope = _compute_differences(np.log(information)) / steps
    warm_numerator = (information * log_slope + items.sum_by_item(information_terms * gradient)) / 2
    for values in (gradient, information, warm_numerator):
        values[np.abs(values) < _MIN_TERM] = 0
    terms = np.empty((len(probabilities), _TERM_COUNT, len(nodes)))
    terms[:, _GRADIENT] = gradient
    terms[:, _INFORMATION] = information[items.item_of_category]
    terms[:, _WARM_NUMERATOR] = warm_numerator[items.item_of_category]
    terms[:, _LOG_LIKELIHOOD] = logarithms
    return terms


def _compute_differences(values: Floats) -> Floats:
    """Return the derivative by the index on the last axis, by central differences of order 4."""
    slopes = np.gradient(values, axis=-1)
    slopes[..., 2:-2] += (2 * slopes[..., 2:-2] - slopes[..., 1:-3] - slopes[..., 3:-1]) / 6
    return np.asarray(slopes)


@compile_helper
def _sum_term(
    rows: Ints, weights: Floats32, terms: Floats, term: int, first_node: int, sums: Floats
) -> None:
    """Fill `sums[term]` with one term's sum over a person's responses, from `first_node` on."""
    for offset in range(0, sums.shape[1], _WINDOW_SIZE):
        node = first_node + offset
        lower, upper = broadcast(0.0), broadcast(0.0)
        for entry in range(len(rows)):
            weight = get_entry_weight(weights, entry)
            lower += load(terms, rows[entry], term, node) * weight
            upper += load(terms, rows[entry], term, node + LANE_COUNT) * weight
        store(lower, sums, term, offset)
        store(upper, sums, term, offset + LANE_COUNT)


@compile_inline
def _compute_warm_correction(sums: Floats, node: int) -> float:
    return sums[_WARM_NUMERATOR, node] / (2 * sums[_INFORMATION, node] + _MIN_INFORMATION)


@compile_inline
def _interpolate_cubic(values: Floats, node: int, t: float) -> float:
    """Return the Lagrange cubic through the four nearest values, at `node + t` for t in [0, 1]."""
    a, b, c, d = values[node - 1], values[node], values[node + 1], values[node + 2]
    inner = 3 * ((t + 1) * (t - 2) * ((t - 1) * b - t * c))
    return (inner + t * (t - 1) * ((t + 1) * d - (t - 2) * a)) / 6


@compile_inline
def _find_root(equation: Floats) -> tuple[int, float]:
    """Return `node` and `t` such that the equation falls through zero at `node + t` in a window."""
    node = 1
    while node < _STEPS_PER_CELL and equation[node + 1] > 0:
        node += 1
    # Chord method. The added constant avoids dividing by 0 where the equation is flat.
    decrease, t = equation[node] - equation[node + 1] + 1e-300, 0.0
    for _ in range(_ROOT_ITERATIONS):
        t = min(max(t + _interpolate_cubic(equation, node, t) / decrease, 0.0), 1.0)
    return node, t


@compile_inline
def _compute_boundary_loglik(rows: Ints, weights: Floats32, terms: Floats) -> float:
    """Return the larger of the log-likelihoods at the first and the last node."""
    first, last = 0.0, 0.0
    for entry in range(len(rows)):
        weight = get_entry_weight(weights, entry)
        first += terms[rows[entry], _LOG_LIKELIHOOD, 0] * weight
        last += terms[rows[entry], _LOG_LIKELIHOOD, terms.shape[2] - 1] * weight
    return max(first, last)


@compile_kernel
def _search_modes(
    indptr: Ints,
    category_rows: Ints,
    entry_weights: Floats32,
    nodes: Floats,
    fine_terms: Floats,
    coarse_terms: Floats,
    prior_means: Floats,
    prior_precisions: Floats,
    warm: bool,
    estimates: Floats,
    information: Floats,
) -> None:
    """Write `estimates` and `information` for each person of a chunk who has a finite maximum."""
    coarse_count = coarse_terms.shape[2]
    coarse_sums, coarse_equation = (
        allocate(np.float64, _TERM_COUNT, coarse_count),
        allocate(np.float64, coarse_count),
    )
    sums = allocate(np.float64, _TERM_COUNT, _WINDOW_SIZE)
    equation = allocate(np.float64, _WINDOW_SIZE)
    for person in range(len(estimates)):
        rows = category_rows[indptr[person] : indptr[person + 1]]
        weights = entry_weights[indptr[person] : indptr[person + 1]]
        mean, precision = prior_means[person], prior_precisions[person]

        # Scan the coarse grid, and find the last cell that has a peak.
        for term in range((_WARM_NUMERATOR if warm else _GRADIENT) + 1):
            _sum_term(rows, weights, coarse_terms, term, 0, coarse_sums)
        for node in range(coarse_count):
            theta = nodes[1 + node * _STEPS_PER_CELL]
            coarse_equation[node] = coarse_sums[_GRADIENT, node] - precision * (theta - mean)
            if warm:
                coarse_equation[node] += _compute_warm_correction(coarse_sums, node)
        last_peak_cell = -1
        for cell in range(coarse_count - 1):
            if coarse_equation[cell] > 0 and coarse_equation[cell + 1] <= 0:
                last_peak_cell = cell

        best_objective = -np.inf
        if not warm and precision == 0:
            boundary_loglik = _compute_boundary_loglik(rows, weights, coarse_terms)
            best_objective = boundary_loglik + _FINITE_MAXIMUM_MARGIN
        # Warm's log weight has no closed form. Peaks are compared by integrating its derivative,
        # the correction, over every cell from the first peak on.
        log_weight, has_seen_peak = 0.0, False
        for cell in range(last_peak_cell + 1):
            has_peak = coarse_equation[cell] > 0 and coarse_equation[cell + 1] <= 0
            has_seen_peak |= has_peak
            if not (has_peak or (warm and has_seen_peak)):
                continue
            first_node = cell * _STEPS_PER_CELL
            for term in range(_TERM_COUNT):
                if warm or term != _WARM_NUMERATOR:
                    _sum_term(rows, weights, fine_terms, term, first_node, sums)
            for node in range(_WINDOW_SIZE):
                theta = nodes[first_node + node]
                equation[node] = sums[_GRADIENT, node] - precision * (theta - mean)
                if warm:
                    equation[node] += _compute_warm_correction(sums, node)
            root_node, t = _find_root(equation)
            for node in range(1, _STEPS_PER_CELL + 1):
                # Trapezoid rule. Without `warm`, the numerator and so the increment are 0.
                width = nodes[first_node + node + 1] - nodes[first_node + node]
                left = _compute_warm_correction(sums, node)
                increment = width * (left + _compute_warm_correction(sums, node + 1)) / 2
                if has_peak and node == root_node:
                    theta = _interpolate_cubic(nodes, first_node + node, t)
                    objective = _interpolate_cubic(sums[_LOG_LIKELIHOOD], node, t)
                    objective -= precision * (theta - mean) ** 2 / 2
                    objective += log_weight + t * increment
                    if objective > best_objective:
                        best_objective, estimates[person] = objective, theta
                        information[person] = _interpolate_cubic(sums[_INFORMATION], node, t)
                log_weight += increment
