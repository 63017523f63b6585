"""Formula terms, missing values and variance groups in the conditioning model."""

import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.conditioning.config import build_arguments
from proficio.options.conditioning import ConditioningOptions


@pytest.fixture(scope="module")
def study():
    generator = np.random.default_rng(1)
    covariates = pd.DataFrame(
        {"x": generator.normal(size=6000), "arm": generator.integers(2, size=6000)}
    )
    effects = {"x * arm": 0.5, "x ** 2": 0.2}
    return pf.simulate(items=8, covariates=covariates, effects=effects, sd=0.7, seed=1)


def fit_least_squares(study, outcome):
    x, arm = study.data["x"], study.data["arm"]
    return np.linalg.lstsq(np.c_[x * arm, x**2, x, arm, np.ones(len(x))], outcome)[0][:2]


@pytest.mark.parametrize("interaction", ["x*arm", "x + x:C(arm)"])
def test_terms_keep_an_interaction_and_a_square(study, interaction):
    result = pf.condition("theta", study, variables=[], direct=[interaction, "I(x ** 2)"], seed=1)
    estimates = fit_least_squares(study, result.study.values("theta")).mean(axis=1)
    assert estimates == pytest.approx(fit_least_squares(study, study.data["true_theta"]), abs=0.04)
    assert result.study.conditioning["theta"].variables == {"x", "arm"}


@pytest.mark.parametrize("direct", ["x", "x:arm"])
def test_students_with_a_missing_covariate_keep_values_and_their_mean(study, direct):
    data = study.data
    is_missing = (data["x"] > 1).to_numpy()
    incomplete = study.replace(data=data.assign(x=data["x"].mask(is_missing)))
    values = pf.condition("theta", incomplete, variables=[], direct=direct, seed=1).study.values(
        "theta"
    )
    assert np.isfinite(values).all()
    assert values[is_missing].mean() == pytest.approx(
        data["true_theta"][is_missing].mean(), abs=0.08
    )


def test_a_covariate_missing_only_in_unfitted_students_loses_none(study):
    data = study.data
    data.loc[:4, ["x", *study.items["item"]]] = np.nan
    result = pf.condition("theta", study.replace(data=data), direct="x", n=1, seed=1)
    assert np.isfinite(result.study.values("theta")).all()


def test_group_keeps_unequal_variances():
    wide, narrow = (pf.simulate(3000, items=8, effects={}, sd=sd, seed=2) for sd in (1.3, 0.6))
    data = pd.concat([wide.data.assign(arm=0), narrow.data.assign(arm=1)], ignore_index=True)
    pd.testing.assert_frame_equal(wide.items, narrow.items)
    study = pf.Study(data, items=wide.items)
    values = pf.condition("theta", study, group="arm > 0", seed=1).study.values("theta")
    for rows in (data["arm"] == 0, data["arm"] == 1):
        assert values[rows].std() == pytest.approx(data["true_theta"][rows].std(), rel=0.06)


@pytest.mark.parametrize(
    ("term", "message"), [("x:item1", "item1 is an item"), ("log(xx)", "Unknown variable 'xx'")]
)
def test_an_invalid_term_is_named(study, term, message):
    with pytest.raises(pf.ProficioError, match=message):
        pf.condition("theta", study, direct=term)


def test_command_lists_split_outside_brackets_only():
    options = ConditioningOptions(direct=("a,poly(x, 2)",), by=("none",))
    arguments = build_arguments(options)
    assert (arguments["direct"], arguments["by"]) == (("a", "poly(x, 2)"), ())
    assert "cluster" not in arguments
