"""Latent regression: invariance, hard cases and invalid input."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import proficio as pf


def tabulate_estimates(fit):
    return pd.concat([fit.table(), fit.components().query("parameter == 'sd'")])


@given(st.floats(1e-6, 1e6))
def test_the_unit_of_the_weights_changes_nothing(study, unit):
    scaled = study.assign(weight=study.data["weight"] * unit)
    first, second = (
        pf.latent_regression("theta ~ x", s, variance="model") for s in (study, scaled)
    )
    pd.testing.assert_frame_equal(first.table(), second.table(), rtol=1e-6)
    assert_allclose(
        first.draw(2, seed=1).values("theta"), second.draw(2, seed=1).values("theta"), atol=1e-6
    )


@given(st.floats(-1e7, 1e7), st.floats(1e-2, 1e4))
def test_a_covariate_may_have_any_origin_and_unit(study, origin, unit):
    transformed = pf.latent_regression(
        "theta ~ x", study.assign(x=origin + unit * study.data["x"])
    ).table()
    original = pf.latent_regression("theta ~ x", study).table()
    assert_allclose(
        transformed.loc[1, ["estimate", "se"]].astype(float) * unit,
        original.loc[1, ["estimate", "se"]].astype(float),
        rtol=1e-4,
    )


@pytest.mark.parametrize(
    ("options", "mean", "sd"),
    [
        ({"items": 1500, "n": 150}, 0, 1),
        ({"items": 40, "model": "rasch"}, 0, 4),
        ({"items": 40}, 3, 1.5),
        ({"items": 60}, 0, 0.2),
    ],
)
def test_the_grid_adapts(options, mean, sd):
    study = pf.simulate(
        **{"n": 800} | options, effects={"Intercept": mean, "x": 0.3}, sd=sd, seed=3
    )
    fit = pf.latent_regression("theta ~ x", study)
    fine = pf.latent_regression("theta ~ x", study, grid=(-30, 30, 2400))
    assert_allclose(
        tabulate_estimates(fit)["estimate"], tabulate_estimates(fine)["estimate"], atol=1e-4
    )
    assert fit.loglik == pytest.approx(fine.loglik, abs=0.002)
    assert fit.grid.nodes < 600


def test_items_in_another_metric(study):
    items = study.items.assign(model=lambda t: t["model"].replace({"rasch": "2pl", "pcm": "gpcm"}))
    items = items.assign(a=items["a"] / 100, **{b: 500 + 100 * items[b] for b in ("b", "b1", "b2")})
    transformed = pf.latent_regression("theta ~ x", study.replace(items=items)).table()
    original = pf.latent_regression("theta ~ x", study).table()
    assert_allclose(transformed["estimate"], 100 * original["estimate"] + [500, 0], atol=0.01)


def test_no_residual_variance():
    study = pf.simulate(1000, sd=0, effects={"x": 1}, seed=5)
    fit = pf.latent_regression("theta ~ x", study)
    assert fit.converged and fit.residual_sd["theta"] < 0.12
    assert (
        np.abs(fit.draw(3, seed=1).values("theta").mean(axis=1) - study.data["true_theta"]).max()
        < 0.4
    )


def test_singular_residual_covariance():
    study = pf.simulate(2000, scales=4, items=10, correlation=1, seed=4)
    fit = pf.latent_regression("scale1 + scale2 + scale3 + scale4 ~ x", study)
    assert fit.converged and "singular" in repr(fit)
    assert fit.table()["se"].between(0.01, 0.05).all()
    drawn = fit.draw(5, seed=1)
    assert np.corrcoef(drawn.values("scale1")[:, 0], drawn.values("scale4")[:, 0])[0, 1] > 0.95


def test_ten_scales():
    study = pf.simulate(2000, scales=10, items=8, correlation=0.7, seed=6)
    fit = pf.latent_regression(" + ".join(f"scale{k + 1}" for k in range(10)) + " ~ x", study)
    slopes = fit.table().query("term == 'x'")
    assert ((slopes["estimate"] - 0.3).abs() < 3.5 * slopes["se"]).all()
    pairs = fit.components().query("parameter == 'correlation'")
    assert len(pairs) == 45 and 0.6 < ((pairs["estimate"] - 0.7) / pairs["se"]).std() < 1.4


def test_a_thousand_columns():
    generator = np.random.default_rng(7)
    covariates = pd.DataFrame(generator.normal(size=(4000, 1000))).add_prefix("v")
    study = pf.simulate(covariates=covariates, items=30, effects={"v0": 0.5}, seed=7)
    table = pf.latent_regression("theta ~ " + " + ".join(covariates), study).table()
    assert len(table) == 1001 and abs(table["estimate"][1] - 0.5) < 0.06
    assert abs(table["estimate"][2:]).max() < 0.08


def test_pairwise_recovers_a_high_correlation_from_a_coarse_grid():
    study = pf.simulate(12_000, scales=["a", "b"], items=25, D=1.7, correlation=0.96, seed=8)
    fit = pf.latent_regression("a + b ~ x + female", study, method="pairwise", grid=(-4, 4, 34))
    row = fit.components().query("parameter == 'correlation'").iloc[0]
    assert row["estimate"] == pytest.approx(0.96, abs=0.005)
    joint = pf.latent_regression("a + b ~ x + female", study, variance="robust")
    assert row["se"] == pytest.approx(
        joint.components().query("parameter == 'correlation'")["se"].item(), rel=0.1
    )


def test_collinear_columns_and_empty_levels_are_reported(study):
    data = study.data
    level = pd.Categorical(np.where(data["female"], "girl", "boy"), ["none", "boy", "girl"])
    nearly_x = data["x"] + 1e-7 * np.random.default_rng(1).normal(size=len(data))
    fit = pf.latent_regression(
        "theta ~ x + sex + female + near", study.assign(sex=level, near=nearly_x)
    )
    assert fit.dropped.columns == {
        "sex[none]": "no rows have this level",
        "female": "collinear with sex[T.girl]",
        "near": "collinear with x",
    }
    assert_allclose(
        fit.table()["estimate"],
        pf.latent_regression("theta ~ x + female", study).table()["estimate"],
        atol=1e-6,
    )


def test_a_level_with_only_wrong_responses_does_not_stop_the_fit(study):
    data = study.data.assign(rare=lambda frame: frame.index < 3)
    items = list(study.items["item"])
    data.loc[data["rare"], items] *= 0
    fit = pf.latent_regression("theta ~ x + rare", study.replace(data=data))
    assert fit.converged and "no finite coefficient" in repr(fit)
    reference_fit = pf.latent_regression("theta ~ x", study.subset("id > 3"))
    assert_allclose(fit.table()["estimate"][:2], reference_fit.table()["estimate"], atol=1e-3)
    assert fit.draw(5, seed=1).values("theta").min() > -12


def test_groups_equal_separate_fits(study):
    study = study.replace(design=pf.Design())
    groups = pf.latent_regression("theta ~ 1", study, group="female").groups
    for row in groups.itertuples():
        separate = tabulate_estimates(
            pf.latent_regression("theta ~ 1", study.subset(f"female == {row.group}"))
        )
        assert_allclose([row.mean, row.sd], separate["estimate"], atol=1e-5)
        assert_allclose([row.se_mean, row.se_sd], separate["se"], rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.assign(item05=7.0), "'item05' allows the whole scores 0 to 2, but has 7"),
        (lambda s: s.assign(item05=0.5), "'item05' allows the whole scores"),
        (lambda s: s.assign(item01=s.data["item01"] + 1), "'item01' allows 0 to 1, but has 1, 2"),
        (lambda s: s.assign(item01=["A"] * 600), "'item01' must hold numbers, but has 'A'"),
        (lambda s: s.assign(weight=-1.0), "'weight' is negative"),
        (lambda s: s.assign(id=1), "Duplicate id in id: 1"),
        (lambda s: s.assign(x=np.inf), "x is infinite"),
        (lambda s: s.assign(x=np.nan), "No row has all the variables"),
        (lambda s: s.replace(data=s.data.drop(columns="x")), "Unknown variable 'x'"),
        (lambda s: s.replace(items=s.items.assign(b=np.nan)), "item01, item02, item03.* lacks"),
        (lambda s: s.replace(items=s.items.assign(scale="math")), "Unknown scale 'theta'"),
        (lambda s: s.replace(items=None), "has no items"),
        (lambda s: s.assign(stratum=s.data["school"].clip(upper=2)), "Stratum 1 has only one PSU"),
        (lambda s: s.data, "needs a Study"),
    ],
)
def test_bad_input_is_named(study, change, message):
    with pytest.raises(pf.ProficioError, match=message):
        pf.latent_regression("theta ~ x", change(study))


def test_inputs_are_not_modified(study):
    data, items = study.data.copy(deep=True), study.items.copy(deep=True)
    before = data.copy(deep=True), items.copy(deep=True)
    pf.latent_regression("theta ~ x", pf.Study(data, items=items)).draw(2, seed=1)
    pd.testing.assert_frame_equal(data, before[0])
    pd.testing.assert_frame_equal(items, before[1])
