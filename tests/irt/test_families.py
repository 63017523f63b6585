"""Every registered family meets the `ItemFamily` contract, and one class adds a family."""

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import proficio as pf
from proficio.irt import families
from proficio.irt.families import FamilyArray, base, builtin, get_family, list_family_names
from proficio.irt.probabilities import (
    ConditionalItems,
    ItemParameters,
    compute_parameter_derivatives,
    compute_probabilities,
    compute_theta_derivatives,
)

THETA = np.linspace(-5, 5, 11)
STEP = 1e-5


def simulate_item_table(seed, models=None):
    models = models or list_family_names()
    return pf.simulate(1, items=len(models), model=models, D=1.7, seed=seed).items


def assert_derivatives_match_differences(items):
    def compute_log_probabilities(value_shift=0.0, theta_shift=0.0):
        shifted = ItemParameters(items.values + value_shift, items.step_counts, items.families)
        return np.log(compute_probabilities(shifted, THETA + theta_shift))

    probabilities, derivatives = compute_parameter_derivatives(items, THETA)
    assert_array_equal(probabilities, compute_probabilities(items, THETA))
    for column, shift in enumerate(STEP * np.eye(items.values.shape[1])):
        difference = compute_log_probabilities(shift) - compute_log_probabilities(-shift)
        assert_allclose(derivatives[:, column], difference / (2 * STEP), atol=1e-7)
    difference = compute_log_probabilities(0, STEP) - compute_log_probabilities(0, -STEP)
    assert_allclose(compute_theta_derivatives(items, THETA)[1], difference / (2 * STEP), atol=1e-7)


@given(st.integers(0, 10_000))
def test_probabilities_match_the_textbook_formulas(seed):
    table = simulate_item_table(seed)
    expected = [
        oracles.compute_category_probabilities(row, THETA) for row in table.to_dict("records")
    ]
    actual = compute_probabilities(ItemParameters.from_table(table), THETA)
    assert_allclose(actual, np.vstack(expected), atol=1e-14)


@given(st.integers(0, 10_000))
def test_derivatives_match_finite_differences(seed):
    assert_derivatives_match_differences(ItemParameters.from_table(simulate_item_table(seed)))


@pytest.mark.parametrize("seed", range(3))
def test_derivative_sums_match_the_summed_derivatives(seed):
    items = ItemParameters.from_table(simulate_item_table(seed))
    probabilities, derivatives = compute_parameter_derivatives(items, THETA)
    counts = np.random.default_rng(seed).random(probabilities.shape)
    sums = ConditionalItems.from_items(items).sum_derivatives(THETA, probabilities, counts)
    expected = items.sum_by_item(np.einsum("rvq,rq->rv", derivatives, counts))
    assert_allclose(sums, expected, rtol=0, atol=1e-11)


def test_extreme_theta_gives_finite_log_probabilities_and_derivatives():
    items = ItemParameters.from_table(simulate_item_table(1))
    probabilities, derivatives = compute_parameter_derivatives(items, np.array([-1e4, 1e4]))
    assert np.isfinite(np.log(probabilities)).all()
    assert np.isfinite(derivatives).all()


@pytest.mark.parametrize("name", list_family_names())
def test_initial_logits_reproduce_the_category_proportions(name):
    family = get_family(name)
    counts = np.array([20.0, 50.0, 30.0] if family.is_polytomous else [40.0, 60.0])
    guessing = family.initial_guessing
    guessing_logit = np.log(guessing / (1 - guessing)) if family.has_guessing else -np.inf
    values = np.r_[1.0, guessing_logit, family.compute_initial_logits(counts)]
    values = np.r_[values, np.ones((len(counts) - 1) * family.has_step_slopes)]
    probabilities = family.compute_probabilities(values[None], np.zeros(1))
    assert_allclose(probabilities.ravel(), builtin.compute_smoothed_proportions(counts))


def test_names_adapt_to_the_number_of_steps():
    array = FamilyArray(["rasch", "2pl", "3pl", "pcm", "gpcm", "grm", ""])
    with_one_step = array.adapt_to_step_counts(np.full(len(array), 1))
    with_two_steps = array.adapt_to_step_counts(np.full(len(array), 2))
    assert with_one_step.names.tolist() == ["rasch", "2pl", "3pl", "rasch", "2pl", "grm", ""]
    assert with_two_steps.names.tolist() == ["pcm", "gpcm", "gpcm", "pcm", "gpcm", "grm", ""]


class SequentialFamily(families.ItemFamily):
    """`P(score >= k | score >= k - 1) = logistic(z_k)`, which proficio does not include."""

    name = "sequential"
    step_definition = "continuation-ratio logit"

    def compute_probabilities(self, values, theta):
        logits = builtin.compute_step_logits(values, theta)
        one = np.ones_like(logits[:, :1])
        reaches_score = np.hstack([one, expit(logits).cumprod(axis=1)])
        return np.maximum(reaches_score * np.hstack([expit(-logits), one]), 1e-300)

    def compute_derivatives(self, values, theta):
        passes = expit(builtin.compute_step_logits(values, theta))[:, None]
        shape = passes.shape[2] + 1, passes.shape[2]
        is_passed, is_attempted = np.tri(*shape, -1)[..., None], np.tri(*shape)[..., None]
        derivatives = builtin.expand_logit_derivatives(is_passed - is_attempted * passes, theta)
        return self.compute_probabilities(values, theta), derivatives

    def compute_initial_logits(self, category_counts):
        proportions = builtin.compute_smoothed_proportions(category_counts)
        return np.log((1 - proportions.cumsum()[:-1]) / proportions[:-1])


def test_one_class_adds_a_family_to_every_function(monkeypatch):
    monkeypatch.setattr(base, "_registry", dict(base._registry))
    families.register_family(SequentialFamily)
    item_table = simulate_item_table(1, ["sequential", "3pl"])
    assert_derivatives_match_differences(ItemParameters.from_table(item_table))

    study = pf.simulate(5000, items=6, model="sequential", effects={}, seed=1)
    uncalibrated = study.replace(items=study.items["item"])
    calibration = pf.calibrate("theta ~ 1", uncalibrated, model="sequential")
    for name in ("a", "b1", "b2"):
        errors = calibration.items[name] - study.items[name]
        assert (errors.abs() < 4 * calibration.items[f"se_{name}"]).all()
    scores = pf.score("theta", calibration.study)
    assert scores["estimate"].corr(study.data["true_theta"]) > 0.8
    assert pf.link(calibration, study).slope == pytest.approx(1, abs=0.05)
    with pytest.raises(pf.ProficioError, match="another kind of steps"):
        pf.link(calibration, study.items.assign(model="gpcm"))
