"""Logit and probit models of two or three levels, by weighted pseudo maximum likelihood.

A level's effects are L v, with v standard normal and L a Cholesky factor, so the linear predictor
is linear in b and L at each quadrature node. A variance of 0 is then a regular point. The score is
the posterior mean of the nodes' scores, and the Hessian is the posterior mean of their Hessians
plus the posterior covariance of their scores (Louis's identity). The errors are a sandwich of all
parameters, as in WeMix.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from proficio.analysis.regression.adaptive_quadrature import (
    INNER_NODE_COUNTS,
    LikelihoodTerms,
    build_blocks,
)
from proficio.analysis.regression.binary import BinaryEstimator
from proficio.analysis.regression.nested_models import (
    BOUNDARY_EIGENVALUE,
    MixedModelFit,
    NestedWeights,
    RandomEffectsFit,
    find_free_parameters,
    solve_influence,
    split_triangles,
    unpack_factors,
)
from proficio.numerics.arrays import Floats
from proficio.numerics.matrices import make_positive_definite, vech
from proficio.survey.weighting import InestimableError

# Steps and SDs are in root mean squares of the linear predictor.
_INITIAL_SD = 0.6
_MAX_SD = 20
_MAX_STEP = 1.0
_MAX_UNCHECKED_STEP = 0.02  # below this, a change in the log-likelihood may be quadrature error
_STEP_TOLERANCE = 1e-6
_COARSE_STEP_TOLERANCE = 1e-3  # leaves an error of about its square, which a finer rule removes
_GAIN_TOLERANCE = 1e-14  # for a singular covariance, whose factor is not unique
_MAX_ITERATIONS = 60
# A quadrature rule is fine enough if the next one changes the fit by less than these.
_MAX_RULE_CHANGES = (2e-5, 5e-4)  # for one term, and for several, whose nodes cost much more
_MAX_RULE_VARIANCE_CHANGE = 4e-3  # relative


class BinaryMixedModel:
    """A model's columns, weights and link.

    Args:
        x: The fixed columns, shape (row_count, fixed_count), with mean squares near 1.
        z: Each level's random columns, shape (row_count, random_count), likewise.
        weights: The clusters and the weights at every level.
        link: The family whose probabilities the rows have.
    """

    def __init__(
        self, x: Floats, z: Sequence[Floats], weights: NestedWeights, link: type[BinaryEstimator]
    ) -> None:
        self._fixed_count, self._sizes = x.shape[1], [columns.shape[1] for columns in z]
        self._total_weight = float(weights.overall[0].sum())
        self._link = link
        self._node_count = INNER_NODE_COUNTS[self._sizes[0]][0]
        self._blocks = build_blocks(x, z, weights, link)

    def fit(self, y: Floats, start: Floats, previous: MixedModelFit | None) -> MixedModelFit:
        """Maximise the pseudo-likelihood for the outcome `y`, which is 0 or 1.

        Args:
            y: Shape (row_count,).
            start: The coefficients of the model without random effects.
            previous: The fit of another PV, whose covariances and nodes are the starting values.

        Raises:
            InestimableError: If the likelihood has no maximum.
        """
        if previous is not None:
            self._node_count = previous.node_count
        parameters, terms = self._search_rules(y, self._choose_start(start, previous))
        fixed_count, sizes = self._fixed_count, self._sizes
        factors = unpack_factors(parameters[fixed_count:], sizes)
        are_on_boundary = [
            bool(np.linalg.eigvalsh(factor @ factor.T)[0] < BOUNDARY_EIGENVALUE)
            for factor in factors
        ]
        free = find_free_parameters(fixed_count, sizes, are_on_boundary)
        influence = solve_influence(terms.information, terms.scores, free)
        levels = []
        for factor, changes, is_on_boundary in zip(
            factors, unpack_factors(influence[:, fixed_count:], sizes), are_on_boundary, strict=True
        ):
            half = changes @ factor.T
            levels.append(
                RandomEffectsFit(
                    covariance=factor @ factor.T,
                    influence=half + half.mT,
                    is_on_boundary=is_on_boundary,
                )
            )
        return MixedModelFit(
            coefficients=parameters[:fixed_count],
            coefficient_influence=influence[:, :fixed_count],
            levels=levels,
            residual_variance=self._link.latent_variance,
            variance_influence=np.zeros(len(influence)),
            loglik=terms.loglik,
            node_count=self._node_count,
        )

    def _choose_start(self, coefficients: Floats, previous: MixedModelFit | None) -> Floats:
        covariances: list[Floats] = [_INITIAL_SD**2 * np.eye(size) for size in self._sizes]
        for index, level in enumerate(previous.levels if previous else ()):
            if not level.is_on_boundary:  # a factor of 0 is a stationary point for any outcome
                covariances[index] = level.covariance
        # Random effects attenuate the coefficients of the model without them.
        variance = sum(np.trace(covariance) for covariance in covariances)
        inflation = np.sqrt(1 + variance / self._link.latent_variance)
        factors = [vech(np.linalg.cholesky(covariance)) for covariance in covariances]
        return np.concatenate([coefficients * inflation, *factors])

    def _search_rules(self, y: Floats, parameters: Floats) -> tuple[Floats, LikelihoodTerms]:
        """Add nodes until more would not change the fit. Large variances skew the posteriors.

        The finer rule that confirms a fit also takes its last step.
        """
        counts = [each for each in INNER_NODE_COUNTS[self._sizes[0]] if each >= self._node_count]
        max_change = _MAX_RULE_CHANGES[self._sizes[0] > 1]
        terms = self._evaluate_loglik(y, parameters)
        for count, finer_count in pairwise(counts):
            parameters, coarse = self._maximize_loglik(y, parameters, terms, _COARSE_STEP_TOLERANCE)
            self._node_count = finer_count
            terms = self._evaluate_loglik(y, parameters)
            coarse_inverse, inverse = (
                np.linalg.inv(make_positive_definite(each.information / self._total_weight))
                for each in (coarse, terms)
            )
            step = inverse @ terms.scores.sum(axis=0) / self._total_weight
            ratios = (coarse_inverse.diagonal() / inverse.diagonal())[: self._fixed_count]
            change = self._list_estimates(parameters + step) - self._list_estimates(parameters)
            is_close = np.abs(change).max() < max_change
            if is_close and np.abs(ratios - 1).max() < _MAX_RULE_VARIANCE_CHANGE:
                result = self._maximize_loglik(y, parameters, terms, _COARSE_STEP_TOLERANCE)
                self._node_count = count
                return result
        return self._maximize_loglik(y, parameters, terms, _STEP_TOLERANCE)

    def _list_estimates(self, parameters: Floats) -> Floats:
        """Return the coefficients and covariances. A singular covariance has many factors."""
        factors = unpack_factors(parameters[self._fixed_count :], self._sizes)
        covariances = [vech(factor @ factor.T) for factor in factors]
        return np.concatenate([parameters[: self._fixed_count], *covariances])

    def _evaluate_loglik(self, y: Floats, parameters: Floats) -> LikelihoodTerms:
        terms = [
            block.integrate_likelihood(y, parameters, self._node_count) for block in self._blocks
        ]
        return LikelihoodTerms(
            loglik=sum(each.loglik for each in terms),
            scores=np.vstack([each.scores for each in terms]),
            information=np.sum([each.information for each in terms], axis=0),
        )

    def _maximize_loglik(
        self, y: Floats, parameters: Floats, terms: LikelihoodTerms, tolerance: float
    ) -> tuple[Floats, LikelihoodTerms]:
        """Run Newton's method with step halving from `parameters`, which have the `terms`.

        Every evaluation adapts the nodes again. The result has the terms before its last step,
        which is below `tolerance` times the smallest SD of a level.
        """
        for _ in range(_MAX_ITERATIONS):
            is_bounded = np.abs(parameters[self._fixed_count :]).max() < _MAX_SD
            if not (is_bounded and np.isfinite(terms.information).all()):
                break
            gradient = terms.scores.sum(axis=0) / self._total_weight
            information = make_positive_definite(terms.information / self._total_weight)
            step = np.linalg.solve(information, gradient)
            size = np.abs(step).max()
            triangles = split_triangles(parameters[self._fixed_count :], self._sizes)
            smallest_sd = min(1.0, *(float(np.linalg.norm(each)) for each in triangles))
            is_small = size < max(tolerance * smallest_sd, _STEP_TOLERANCE)
            if is_small or step @ gradient < _GAIN_TOLERANCE:
                return parameters + step, terms
            step *= min(_MAX_STEP / size, 1)
            previous_loglik, terms = terms.loglik, self._evaluate_loglik(y, parameters + step)
            # The negated comparison also rejects a log-likelihood of NaN.
            while np.abs(step).max() > _MAX_UNCHECKED_STEP and not terms.loglik >= previous_loglik:
                step /= 2
                terms = self._evaluate_loglik(y, parameters + step)
            parameters = parameters + step
        raise InestimableError(
            "the variances did not converge; does the outcome vary within clusters?"
        )
