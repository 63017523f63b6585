"""The parameter vector of a normal population, and what it means."""

import math
from itertools import chain

import numpy as np

from proficio.estimation.parameters import Identification
from proficio.estimation.population.covariance_levels import build_levels
from proficio.estimation.population.covariance_parameterization import compute_initial_roots
from proficio.estimation.sample import ModelSample
from proficio.numerics.arrays import Floats


class NormalLayout:
    """Parameters are the free basis coefficients, then each covariance's symmetric root.

    Attributes:
        is_free: Shape (basis_count, scale_count). Where a mean is fixed, column 0 is the intercept.
        coefficient_count: The number of free coefficients.
        levels: The groups' residual covariances, and then the clusters' if there are clusters.
        parameter_count: The length of the vector.
        effective_count: That less the lengths of normalised rows, which have no effect.
    """

    def __init__(self, sample: ModelSample, identification: Identification) -> None:
        self._basis_transform = sample.basis_transform
        self.is_free = np.ones((sample.basis_count, sample.scale_count), bool)
        self.is_free[:1] = ~identification.is_mean_fixed
        self.coefficient_count = int(np.count_nonzero(self.is_free))
        self.levels = build_levels(sample, identification, self.coefficient_count)
        self.parameter_count = self.levels[-1].stop
        fixed_variance_count = int(np.count_nonzero(identification.is_variance_fixed))
        self.effective_count = self.parameter_count - fixed_variance_count

    def pack_start(self, free_coefficients: Floats, covariances: list[Floats]) -> Floats:
        """Return parameters with roots near each level's `covariances`, but off the boundary."""
        largest = max(float(np.abs(matrices).max()) for matrices in covariances)
        roots = [compute_initial_roots(each, largest).ravel() for each in covariances]
        return np.concatenate([free_coefficients, *roots])

    def unpack_coefficients(self, parameters: Floats) -> Floats:
        """Return the basis coefficients, shape (basis_count, scale_count), with 0 where fixed."""
        coefficients = np.zeros(self.is_free.shape)
        coefficients[self.is_free] = parameters[: self.coefficient_count]
        return coefficients

    def select_free_coefficients(self, information: Floats) -> Floats:
        """Return the rows and columns of the free coefficients."""
        is_free = self.is_free.ravel()
        return information if is_free.all() else information[is_free][:, is_free]

    def map_perturbations(self, parameters: Floats, perturbations: Floats) -> Floats:
        """See `PopulationModel.map_perturbations`."""
        row_count = len(perturbations)
        if not self.effective_count:  # so there is one variance
            return np.zeros((row_count, len(self._basis_transform) + 1))
        basis_changes = np.zeros((row_count, *self.is_free.shape))
        basis_changes[:, self.is_free] = perturbations[:, : self.coefficient_count]
        changes = np.tensordot(basis_changes, self._basis_transform, ([1], [1]))
        changes = changes.swapaxes(1, 2).reshape(row_count, math.prod(changes.shape[1:]))
        covariance_changes = [
            level.get_roots(perturbations).swapaxes(0, 1) @ level.compute_jacobian(parameters)
            for level in self.levels
        ]
        return np.hstack([changes, *chain(*covariance_changes)])

    def compute_unit_direction(self, parameters: Floats, scale: int) -> Floats:
        """Return the rate of change of `parameters` when theta is rescaled on `scale`."""
        if not self.effective_count:
            return np.zeros(self.parameter_count)
        is_scale = np.eye(self.is_free.shape[1])[scale]
        coefficient_change = self.unpack_coefficients(parameters) * is_scale
        changes = [level.compute_unit_direction(parameters, is_scale) for level in self.levels]
        return np.concatenate([coefficient_change[self.is_free], *changes])
