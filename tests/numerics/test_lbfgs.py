import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from proficio.numerics.lbfgs import ObjectiveEvaluation, maximize_lbfgs

OPTIONS = {"tolerance": 1e-16, "noise": 1e-13}


def evaluate_rosenbrock(parameters):
    return ObjectiveEvaluation(
        -rosen(parameters), -rosen_der(parameters), lambda vector: vector / 500
    )


def test_finds_the_maximum():
    result = maximize_lbfgs(evaluate_rosenbrock, np.zeros(4), **OPTIONS)
    assert result.converged
    assert_allclose(result.parameters, 1, atol=1e-6)


def test_last_step_without_an_evaluation_is_nearer_to_the_maximum():
    points = []

    def evaluate_objective(parameters):
        points.append(parameters)
        return ObjectiveEvaluation(-np.cosh(parameters).sum(), -np.sinh(parameters), np.copy)

    options = {"start": np.array([1.0, -0.5]), "tolerance": 1e-6, "noise": 1e-13}
    result = maximize_lbfgs(evaluate_objective, skips_last_evaluation=True, **options)
    assert result.converged
    assert np.linalg.norm(result.parameters) < min(1e-3, np.linalg.norm(points[-1]) / 2)
    assert maximize_lbfgs(evaluate_objective, **options).parameters is points[-1]


def test_reports_the_iteration_limit():
    result = maximize_lbfgs(evaluate_rosenbrock, np.zeros(4), iterations=3, **OPTIONS)
    assert (result.converged, result.iterations) == (False, 3)


def test_backtracks_from_a_nonfinite_value():
    def evaluate_objective(parameters):
        value = np.log(parameters[0]) - 10 * parameters[0] if parameters[0] > 0 else -np.inf
        return ObjectiveEvaluation(value, 1 / parameters - 10, lambda vector: vector)

    result = maximize_lbfgs(evaluate_objective, np.array([1.0]), **OPTIONS)
    assert result.converged
    assert_allclose(result.parameters, 0.1, atol=1e-8)


def test_continues_after_the_objective_is_adapted():
    centers = [1.0, 2.0]

    def evaluate_objective(parameters):
        residual = centers[0] - parameters
        return ObjectiveEvaluation(-float(residual @ residual) / 2, residual, lambda vector: vector)

    def adapt_objective(parameters):
        return len(centers) > 1 and bool(centers.pop(0))

    result = maximize_lbfgs(evaluate_objective, np.ones(2), adapt=adapt_objective, **OPTIONS)
    assert_allclose(result.parameters, 2)
