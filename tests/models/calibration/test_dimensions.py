"""Calibration on several dimensions."""

import numpy as np
import pandas as pd
import pytest
from model_helpers import (
    count_parameters,
    replace_design,
    stack_estimates,
)
from numpy.testing import assert_allclose
from oracles import (
    compute_newton_step,
    compute_tuple_log_likelihoods,
    list_item_tuples,
)
from scipy import stats

import proficio as pf
from proficio.estimation.measurement import free_items


def simulate_two_scales(has_shared_items):
    """Simulate three items on each scale and, optionally, two more on the sum of both."""
    models = ["2pl", "2pl", "gpcm"]
    items = pf.simulate(2, scales=["u", "v", "both"], items=3, model=models, seed=6).items
    tables = [items[:6]]
    if has_shared_items:
        tables += [items[6:8].assign(a=items["a"] / 2, scale=scale) for scale in "uv"]
    study = pf.simulate(
        800, items=pd.concat(tables), correlation=0.5, effects={}, weighted=True, seed=1
    )
    return replace_design(study)


@pytest.mark.parametrize(
    ("has_shared_items", "estimate_tolerance", "se_tolerance"),
    [(False, 0.0002, 0.001), (True, 0.006, 0.012)],
)
def test_free_slopes_match_a_square_grid(has_shared_items, estimate_tolerance, se_tolerance):
    study = simulate_two_scales(has_shared_items)
    calibration = pf.calibrate("u + v ~ 1", study)
    table = calibration.items.drop_duplicates("item")
    items = list_item_tuples(table)
    patterns = study.data[list(table["item"])].value_counts().reset_index()
    item_ends = np.cumsum([1 + len(steps) for *_, steps in items])
    nodes, sum_nodes = np.linspace(-6, 6, 25), np.linspace(-12, 12, 49)
    sum_index = np.add.outer(np.arange(25), np.arange(25))
    theta = np.stack(np.meshgrid(nodes, nodes, indexing="ij"), axis=-1)
    cell_area = (nodes[1] - nodes[0]) ** 2

    def compute_loglik(parameters):
        *item_values, population = np.split(parameters, item_ends)
        perturbed = [
            (name, model, values[0], values[1:])
            for (name, model, _, _), values in zip(items, item_values, strict=True)
        ]
        u_likelihood = np.exp(compute_tuple_log_likelihoods(patterns, perturbed[:3], nodes))
        v_likelihood = np.exp(compute_tuple_log_likelihoods(patterns, perturbed[3:6], nodes))
        sum_likelihood = np.exp(compute_tuple_log_likelihoods(patterns, perturbed[6:], sum_nodes))
        # Shared items determine the second scale's SD.
        sd = population[0] if has_shared_items else 1
        covariance = population[-1] * sd
        prior = stats.multivariate_normal(cov=[[1, covariance], [covariance, sd**2]]).pdf(theta)
        marginal = np.einsum(
            "nab,na,nb->n", sum_likelihood[:, sum_index] * prior, u_likelihood, v_likelihood
        )
        return patterns["count"].to_numpy() @ np.log(marginal * cell_area)

    columns = ["a", "b", "b1", "b2"]
    item_estimates = table[columns].stack().dropna()
    item_errors = table[[f"se_{name}" for name in columns]].stack().dropna()
    components = calibration.population.components().query("parameter in ['sd', 'correlation']")
    estimate, se = np.hstack(
        [[item_estimates, item_errors], stack_estimates(components.dropna(subset="se"))]
    )
    step, expected_se = compute_newton_step(compute_loglik, estimate)
    assert count_parameters(calibration) == len(estimate)
    assert_allclose(step, 0, atol=estimate_tolerance)
    assert_allclose(se, expected_se, rtol=se_tolerance)


def test_item_information_across_scales_matches_finite_differences(monkeypatch):
    study = pf.simulate(
        600, scales=3, items=6, model=["2pl", "gpcm"], blocks=3, weighted=True, seed=2
    )
    formula, model = "scale1 + scale2 + scale3 ~ x", free_items.FreeItemModel
    monkeypatch.setattr(free_items, "_MAX_SCORE_CELLS", 10_000)  # several chunks of students
    errors = pf.calibrate(formula, study).items.filter(like="se_")
    monkeypatch.setattr(model, "compute_information_block", lambda *arguments, **keywords: None)
    assert_allclose(errors, pf.calibrate(formula, study).items.filter(like="se_"), rtol=0.002)


def test_six_dimensions_with_predictors_booklets_and_weights():
    slopes = np.linspace(0.1, 0.6, 6)
    study = pf.simulate(
        2000,
        scales=6,
        items=6,
        model=["rasch", "pcm"],
        effects={"x": slopes},
        correlation=0.6,
        blocks=3,
        weighted=True,
        seed=1,
    )
    calibration = pf.calibrate(" + ".join(study.items["scale"].unique()) + " ~ x", study)
    fit = calibration.population
    correlations = fit.components().query("parameter == 'correlation'")
    estimate, se = stack_estimates(fit.table().query("term == 'x'"), correlations)
    z = (estimate - np.r_[slopes, np.full(15, 0.6)]) / se
    z = np.r_[z, ((calibration.items["b"] - study.items["b"]) / calibration.items["se_b"]).dropna()]
    assert calibration.converged and np.abs(z).max() < 3.5
    assert 0.6 < np.sqrt(np.mean(z**2)) < 1.4


def test_a_correlation_of_one_is_a_valid_result():
    study = replace_design(
        pf.simulate(400, scales=2, items=5, model="rasch", correlation=1, seed=4)
    )
    calibration = pf.calibrate("scale1 + scale2 ~ 1", study)
    assert calibration.converged and calibration.population.residual_correlation.iloc[0, 1] > 0.999
    assert calibration.items["se_b"].notna().all()
