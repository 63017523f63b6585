"""Weights at both levels, and every variance method."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_helpers import replace_design, select_sd_rows, stack_estimates
from numpy.testing import assert_allclose
from oracles import (
    compute_newton_step,
    compute_tuple_log_likelihoods,
    differentiate_numerically,
    integrate_nested,
    list_item_tuples,
)

import proficio as pf

THETA = np.linspace(-8, 8, 49)
SCALINGS = ["size", "effective", "none"]
CLUSTER_OPTIONS = {"cluster": "school", "cluster_weight": "school_weight"}


def simulate_weighted_schools(scales=1, count=30):
    """Return a study whose `weight` is the product of two levels' integer weights."""
    study = pf.simulate(
        8 * count, scales=scales, items=8, model=["2pl", "gpcm"], schools=count, icc=0.3, seed=4
    )
    data = study.data.assign(
        school_weight=lambda d: 1 + d["school"] % 3, within_weight=lambda d: 1 + d["id"] % 3
    )
    return replace_design(
        study, data.assign(weight=data["school_weight"] * data["within_weight"]), weight="weight"
    )


def get_estimates(result):
    fit = result if isinstance(result, pf.Fit) else result.population
    return stack_estimates(fit.table(), select_sd_rows(fit))


@pytest.mark.parametrize("scaling", SCALINGS)
def test_pseudo_likelihood_and_its_sandwich(scaling):
    study = simulate_weighted_schools()
    data, fit = (
        study.data,
        pf.latent_regression("theta ~ x", study, scaling=scaling, **CLUSTER_OPTIONS),
    )
    within_weight, school = data["within_weight"].to_numpy(), data["school"].to_numpy() - 1
    total, squares = np.bincount(school, within_weight), np.bincount(school, within_weight**2)
    factor = {"size": 8 / total, "effective": total / squares, "none": np.ones(30)}[scaling]
    log_likelihoods = compute_tuple_log_likelihoods(data, list_item_tuples(study.items), THETA)
    school_weight = data["school_weight"].to_numpy()[::8]

    def compute_school_logliks(parameters):
        mean = parameters[0] + parameters[1] * data["x"].to_numpy()
        return (
            school_weight
            * integrate_nested(
                log_likelihoods,
                THETA,
                mean,
                *parameters[2:],
                school,
                within_weight * factor[school],
                61,
            )[0]
        )

    estimate, se = get_estimates(fit)
    step, covariance = compute_newton_step(
        lambda parameters: compute_school_logliks(parameters).sum(), estimate, covariance=True
    )
    influence = differentiate_numerically(compute_school_logliks, estimate) @ covariance
    assert_allclose(step, 0, atol=1e-3)
    assert_allclose(se, np.sqrt((influence**2).sum(axis=0) * 30 / 29), rtol=0.01)


@pytest.mark.parametrize("scales", [1, 2])
@pytest.mark.parametrize("fit_model", [pf.latent_regression, pf.calibrate])
def test_integer_weights_equal_repeated_rows(fit_model, scales):
    study = simulate_weighted_schools(scales)
    formula = " + ".join(study.items["scale"].unique()) + " ~ x"
    rows = study.data.loc[study.data.index.repeat(study.data["within_weight"])]
    copies = [rows[rows["school_weight"] > k].assign(copy=k) for k in range(3)]
    repeated = replace_design(study, pd.concat(copies, ignore_index=True))
    assert_allclose(
        get_estimates(fit_model(formula, study, scaling="none", **CLUSTER_OPTIONS))[0],
        get_estimates(fit_model(formula, repeated, cluster=["school", "copy"]))[0],
        atol=1e-3,
    )


@settings(max_examples=6)
@given(st.sampled_from(SCALINGS), st.floats(1e-4, 1e6), st.floats(1e-3, 1e3))
def test_the_unit_of_weights_changes_nothing(scaling, unit, within):
    study = simulate_weighted_schools()
    data, within = study.data, 1 if scaling == "none" else within
    data = data.assign(
        school_weight=unit * data["school_weight"], weight=unit * within * data["weight"]
    )
    first, second = (
        pf.latent_regression("theta ~ x", variant, scaling=scaling, **CLUSTER_OPTIONS)
        for variant in (study, replace_design(study, data, weight="weight"))
    )
    assert_allclose(get_estimates(first), get_estimates(second), atol=1e-6)
    assert_allclose(*(fit.draw(2, seed=1).values("theta") for fit in (first, second)), atol=1e-4)


def test_a_school_weighs_the_mean_of_its_students_by_default():
    study = simulate_weighted_schools()
    mean = study.data.groupby("school")["weight"].transform("mean")
    assert_allclose(
        get_estimates(pf.latent_regression("theta ~ x", study, cluster="school")),
        get_estimates(
            pf.latent_regression("theta ~ x", study.assign(school_weight=mean), **CLUSTER_OPTIONS)
        ),
        atol=1e-6,
    )


@pytest.mark.parametrize("fit_model", [pf.latent_regression, pf.calibrate])
def test_variance_methods(fit_model):
    study = simulate_weighted_schools(count=40).assign(unit="school % 2")
    designs = {
        "robust": pf.Design(weight="weight"),
        "cluster": pf.Design(weight="weight", psu="school"),
        "taylor": pf.Design(weight="weight", psu="school", strata="stratum"),
        "replicate": pf.Design.jackknife(zone="stratum", unit="unit", weight="weight"),
    }
    se = {
        method: get_estimates(
            fit_model("theta ~ x", study.replace(design=design), variance=method, **CLUSTER_OPTIONS)
        )[1]
        for method, design in designs.items()
    }
    assert_allclose(se["cluster"], se["robust"])
    assert_allclose(se["taylor"], se["replicate"], rtol=0.15)
    assert_allclose(se["taylor"], se["robust"], rtol=0.4)
    assert_allclose(
        get_estimates(fit_model("theta ~ x", study, **CLUSTER_OPTIONS))[1], se["robust"]
    )


def test_replicates_that_split_schools_are_rejected():
    study = simulate_weighted_schools().assign(unit="id % 2")
    design = pf.Design.jackknife(zone="stratum", unit="unit", weight="weight")
    with pytest.raises(pf.ProficioError, match="within a cluster"):
        pf.latent_regression(
            "theta ~ x", study.replace(design=design), variance="replicate", **CLUSTER_OPTIONS
        ).table()
