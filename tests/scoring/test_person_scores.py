import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit, softmax

import proficio as pf

METHODS = ["wle", "mle", "eap", "map"]
BAYESIAN_METHODS = ["eap", "map"]
GRID_STEP = 1e-3
THETA = np.linspace(-14, 14, 28_001)


def compute_category_probabilities(item, theta):
    """Return an item's textbook probabilities, in forms that are accurate in the far tails."""
    slope = item.D * item.a
    if item.model in ("2pl", "3pl", "rasch"):
        c = np.nan_to_num(item.c)
        z = slope * (theta - item.b)
        return np.array([(1 - c) * expit(-z), c + (1 - c) * expit(z)])
    z = slope * (theta - np.array([[item.b1], [item.b2]]))
    if item.model == "grm":
        middle = expit(z[0]) * expit(-z[1]) * -np.expm1(z[1] - z[0])
        return np.array([expit(-z[0]), middle, expit(z[1])])
    return softmax(np.vstack([np.zeros_like(theta), z.cumsum(axis=0)]), axis=0)


def search_scores(study, method, mean=0.0, sd=1.0):
    """Return the estimates and their errors, by evaluating every point of `THETA`."""
    objective, information, warm_numerator = np.zeros((3, len(study), len(THETA)))
    for item in study.items.itertuples():
        scores = study.data[item.item].to_numpy()
        has_response = ~np.isnan(scores)
        probabilities = compute_category_probabilities(item, THETA)
        upper = np.log(compute_category_probabilities(item, THETA + GRID_STEP))
        lower = np.log(compute_category_probabilities(item, THETA - GRID_STEP))
        gradient = (upper - lower) / (2 * GRID_STEP)
        curvature = (upper - 2 * np.log(probabilities) + lower) / GRID_STEP**2
        # A fractional score is split between the two adjacent categories.
        distances = abs(scores[has_response, None] - np.arange(len(probabilities)))
        objective[has_response] += np.maximum(1 - distances, 0) @ np.log(probabilities)
        information[has_response] += (probabilities * gradient**2).sum(axis=0)
        warm_terms = probabilities * gradient * (gradient**2 + curvature)
        warm_numerator[has_response] += warm_terms.sum(axis=0)
    if method in BAYESIAN_METHODS:
        objective -= ((THETA - np.reshape(mean, (-1, 1))) / sd) ** 2 / 2
        information += sd**-2
    if method == "eap":
        posterior = softmax(objective, axis=1)
        posterior_mean = posterior @ THETA
        return posterior_mean, np.sqrt(posterior @ THETA**2 - posterior_mean**2)
    if method == "wle":
        increments = warm_numerator / (2 * information + 1e-300) * GRID_STEP
        objective += np.where(abs(THETA) < 8, increments.cumsum(axis=1) - increments / 2, -np.inf)
    best_index = objective.argmax(axis=1)
    is_finite = objective.max(axis=1) > objective[:, [0, -1]].max(axis=1) + 1e-9
    se = information[np.arange(len(study)), best_index] ** -0.5
    return np.where(is_finite, THETA[best_index], np.nan), np.where(is_finite, se, np.nan)


@pytest.fixture(scope="module")
def study():
    models = ["3pl", "gpcm", "2pl", "grm", "3pl"]
    return pf.simulate(120, items=10, model=models, D=1.7, omitted=0.1, blocks=3, seed=3)


@pytest.mark.parametrize("method", METHODS)
def test_every_family_and_fractional_credit_match_a_grid_search(study, method):
    actual = pf.score("theta", study, method)
    estimate, se = search_scores(study, method)
    assert_allclose(actual["estimate"], estimate, atol=GRID_STEP)
    assert_allclose(actual["se"], se, rtol=3e-3)


@pytest.mark.parametrize("method", ["wle", "mle", "map"])
def test_the_highest_of_several_peaks_is_returned(method):
    items = pd.DataFrame({"item": list("abcdefg"), "model": "3pl", "D": 1.7, "c": 0.2})
    items = items.assign(a=[1.1, 1.9, 0.9, 2.2, 1.6, 2.4, 1.3], b=[-2, -1.5, -1, 0.9, 1, 1.4, 2])
    all_patterns = (np.arange(128)[:, None] >> np.arange(7) & 1).astype(float)
    study = pf.Study(pd.DataFrame(all_patterns, columns=items["item"]), items=items)
    actual = pf.score("theta", study, method)["estimate"]
    assert_allclose(actual, search_scores(study, method)[0], atol=GRID_STEP)


@pytest.mark.parametrize("method", METHODS)
def test_a_score_does_not_depend_on_the_other_rows(study, method):
    batch = pf.score("theta", study, method)
    for row in (0, 7, 50):
        single = pf.score("theta", study.subset(np.arange(len(study)) == row), method)
        assert_frame_equal(single, batch.iloc[[row]], atol=1e-5)


def test_scores_do_not_depend_on_the_chunk_of_their_row():
    study = pf.simulate(5000, items=8, model="3pl", omitted=0.1, seed=1)
    last_rows = pf.score("theta", study.subset("id > 4000"))
    assert_frame_equal(pf.score("theta", study).tail(1000), last_rows, check_exact=True)


@pytest.mark.parametrize("method", METHODS)
def test_empty_rows_are_kept_and_empty_items_change_nothing(study, method):
    data, items = study.data.assign(extra=np.nan), study.items
    data.loc[4, items["item"]] = np.nan
    original_data = data.copy()
    extended_items = pd.concat([items, items.head(1).assign(item="extra")])
    actual = pf.score("theta", pf.Study(data, items=extended_items), method)
    assert_frame_equal(actual.drop(4), pf.score("theta", study, method).drop(4), atol=1e-5)
    assert_allclose(actual.loc[4], [0, 1] if method in BAYESIAN_METHODS else np.nan)
    assert_frame_equal(data, original_data)


def test_1500_items_do_not_underflow():
    study = pf.simulate(1, items=1500, model=["3pl", "2pl"], seed=2)
    scores = pd.concat([pf.score("theta", study, method) for method in METHODS])
    assert scores["se"].between(0.02, 0.12).all()
    assert np.ptp(scores["estimate"]) < 0.02
    assert abs(scores["estimate"].iloc[0] - study.data["true_theta"][0]) < 3 * scores["se"].iloc[0]


@given(shift=st.floats(-600, 600), unit=st.floats(0.01, 150), method=st.sampled_from(METHODS))
def test_scores_follow_a_change_of_metric(study, shift, unit, method):
    items = study.items
    transformed = items.assign(a=items["a"] / unit, **(shift + unit * items[["b", "b1", "b2"]]))
    prior = (shift, unit) if method in BAYESIAN_METHODS else None
    actual = pf.score("theta", study.replace(items=transformed), method, prior=prior)
    expected = pf.score("theta", study, method)
    assert_allclose((actual - [shift, 0]) / unit, expected, atol=1e-3, rtol=1e-3)


def test_group_specific_parameters_apply(study):
    items = study.items
    group_rows = items.iloc[[0, 2]].assign(
        b=1.5, group_by="female", group=1, excluded=[False, True]
    )
    actual = pf.score("theta", study.replace(items=pd.concat([items, group_rows])))
    female_items = items.drop(2).assign(b=lambda table: table["b"].mask(table.index == 0, 1.5))
    for level, table in enumerate([items, female_items]):
        expected = pf.score("theta", study.subset(f"female == {level}").replace(items=table))
        assert_frame_equal(actual.loc[expected.index], expected, atol=1e-4)


@pytest.mark.parametrize("method", BAYESIAN_METHODS)
def test_a_fit_gives_each_person_a_prior(study, method):
    fit = pf.latent_regression("theta ~ x", study)
    prior_means = fit.predict()["theta"].to_numpy()
    expected = search_scores(study, method, prior_means, fit.residual_sd.item())
    assert_allclose(pf.score("theta", study, method, prior=fit), np.transpose(expected), atol=1e-3)
    incomplete = study.assign(x=study.data["x"].mask(study.data.index == 3))
    with pytest.warns(pf.ProficioWarning, match="1 rows have no score.*x") as records:
        scores = pf.score("theta", incomplete, method, prior=fit)
    assert scores["estimate"].isna().sum() == 1
    assert records[0].filename == __file__


def test_the_prior_of_a_study_follows_a_subset_but_not_other_items():
    study = pf.calibrate("theta ~ x", pf.simulate(500, items=8, seed=1)).study
    expected, actual = (pf.score("theta", rows, "eap") for rows in (study, study.subset("x > 1")))
    assert_frame_equal(actual, expected.loc[actual.index], atol=1e-5)
    for other in (study.replace(items=study.items.assign(b=0.0)), study.replace(prior=None)):
        standard_normal = pf.score("theta", other, "eap", prior=(0, 1))
        assert_frame_equal(pf.score("theta", other, "eap"), standard_normal)


def test_reporting_scales_and_the_composite():
    scales = pd.DataFrame({"scale": ["a", "b"], "location": [250, 300], "multiplier": [40, 30]})
    study = pf.simulate(300, scales=scales.assign(weight=[0.25, 0.75]), items=8, seed=4)
    a, b, composite = (pf.score(name, study) for name in ("A", "b", "composite"))
    assert_allclose(a, pf.score("a", study.replace(scales=None)) * 40 + [250, 0])
    assert_allclose(composite["estimate"], 0.25 * a["estimate"] + 0.75 * b["estimate"])
    assert_allclose(composite["se"], np.hypot(0.25 * a["se"], 0.75 * b["se"]))
    with pytest.raises(pf.ProficioError, match="needs the scales' correlations"):
        pf.score("composite", study, "eap")
    fit = pf.latent_regression("composite ~ x", study)
    expected = fit.posterior()[["composite_mean", "composite_sd"]]
    assert_allclose(pf.score("composite", study, "eap", prior=fit), expected, atol=1e-3)
    modes = pf.score("composite", study, "map", prior=fit)
    assert (modes["estimate"] - expected["composite_mean"]).abs().mean() < 1
    assert_allclose(modes["se"], expected["composite_sd"], atol=1e-3)


def test_invalid_input_is_named(study):
    with pytest.raises(pf.ProficioError, match=r"'item02' allows the whole scores 0 to 2.*7"):
        pf.score("theta", study.assign(item02=study.data["item02"].replace(2, 7)))
    with pytest.raises(pf.ProficioError, match="item01 lacks parameters"):
        pf.score("theta", study.replace(items=["item01"]))
    with pytest.raises(pf.ProficioError, match="mean 500 and SD 100 does not suit"):
        pf.score("theta", study, "eap", prior=(500, 100))
    items_in_points = study.items[:1].assign(a=0.01, b=500)
    with pytest.raises(pf.ProficioError, match=r"mean 0 and SD 1 does not suit .* around 500"):
        pf.score("theta", study.replace(items=items_in_points), "eap")
    with pytest.raises(pf.ProficioError, match="wle uses no prior"):
        pf.score("theta", study, prior=(0, 1))
    with pytest.raises(pf.ProficioError, match="got 'flat'"):
        pf.score("theta", study, "eap", prior="flat")
    with pytest.raises(pf.ProficioError, match="Unknown scale 'thta'"):
        pf.score("thta", study)
    two_scales = pd.concat([study.items, study.items.head(1).assign(scale="other")])
    with pytest.raises(pf.ProficioError, match="item01 measures theta and another scale"):
        pf.score("theta", study.replace(items=two_scales))


def test_a_sum_of_scales_gives_each_scales_columns():
    study = pf.simulate(20, scales=["a", "b"], items=4, seed=1)
    scores = pf.score("a + b", study)
    assert list(scores) == ["a_estimate", "a_se", "b_estimate", "b_se"]
    assert scores["b_se"].equals(pf.score("b", study)["se"])
