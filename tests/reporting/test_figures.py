from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import proficio as pf

MATH_MARKUP = r"$\nosuch{x}$"


@pytest.fixture(scope="module")
def fit():
    scales = pd.DataFrame({"scale": ["math"], "location": 500, "multiplier": 100})
    study = pf.simulate(600, scales=scales, items=8, schools=20, icc=0.3, seed=1)
    study = study.assign(
        z=np.random.default_rng(1).normal(size=600),
        kind=np.where(study.data["female"], MATH_MARKUP, "_b"),
        school=study.data["school"].astype(str) + MATH_MARKUP,
    )
    return pf.latent_regression("math ~ x + z + kind", study, cluster="school")


@pytest.fixture(scope="module")
def calibration():
    study = pf.simulate(800, items=4, model=["2pl", "gpcm"], seed=2)
    data = study.data.rename(columns={"item1": MATH_MARKUP})
    data["country"] = np.where(data["x"] > 0, MATH_MARKUP, "_b")
    data.loc[data["x"] > 0, "item3"] = np.nan
    study = pf.Study(data, items=[MATH_MARKUP, "item2", "item3", "item4"])
    return pf.calibrate("theta ~ 1", study, group="country", dif="female", dif_items=["item2"])


def render_text(figure):
    figure.savefig(BytesIO(), format="png", dpi=30)
    return " ".join(text.get_text() for text in figure.findobj(Text)).replace(r"\$", "$")


def test_coefficients_are_the_tables(fit):
    points = fit.plot().axes[0].collections[1].get_offsets()[:, 0]
    np.testing.assert_allclose(points, fit.table()["estimate"][1:])


def test_a_students_posterior_is_the_fits(fit):
    likelihood, prior, posterior = fit.plot("student", id=7).axes[0].lines
    score, height = posterior.get_data()
    product = likelihood.get_ydata() * prior.get_ydata()
    np.testing.assert_allclose(height, product / product.max(), atol=1e-12)
    expected = fit.posterior().set_index("id")["math_mean"][7]
    assert np.average(score, weights=height) == pytest.approx(expected, abs=0.1)


def test_predicted_lines_have_the_fitted_slope(fit):
    figure = fit.plot("predictions", x="kind", y="x")
    slope = fit.table().set_index("term")["estimate"]["x"]
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in figure.axes[0].lines]
    assert slopes == pytest.approx([slope] * 2)
    assert MATH_MARKUP in render_text(figure) and "_b" in render_text(figure)
    assert "Predicted math by x and z" in render_text(fit.plot("predictions"))


def test_cluster_effects_are_in_rank_order(fit):
    figure = fit.plot("clusters")
    np.testing.assert_allclose(
        figure.axes[0].lines[0].get_ydata(), np.sort(fit.clusters["estimate"])
    )
    assert MATH_MARKUP in render_text(figure)


@pytest.mark.parametrize("kind", ["curves", "wright", "rmsd"])
def test_labels_are_not_parsed_as_math(calibration, kind):
    assert MATH_MARKUP in render_text(calibration.plot(kind))


def test_each_curve_runs_once_along_theta(calibration):
    lines = [line for axes in calibration.plot(items="item2").axes for line in axes.lines]
    assert len(lines) == 2 * 2 * 2  # groups x DIF levels x scores
    assert all((np.diff(line.get_xdata()) > 0).all() for line in lines)


def test_a_dichotomous_item_is_located_at_its_difficulty(calibration):
    item = calibration.items.set_index("item").loc["item3"]
    location = calibration.plot("wright", items="item3").axes[1].lines[0].get_ydata()
    assert location == pytest.approx([item["b"]], abs=1e-3)
    theta, information = calibration.plot("information", items="item3").axes[0].lines[0].get_data()
    probability = 1 / (1 + np.exp(-item["a"] * (theta - item["b"])))
    np.testing.assert_allclose(information, item["a"] ** 2 * probability * (1 - probability))


def test_the_heat_map_leaves_an_absent_item_empty(calibration):
    cells = calibration.plot("rmsd").axes[0].images[0].get_array()
    assert cells.mask.sum() == 1
    np.testing.assert_allclose(cells.filled(np.nan).ravel(), calibration.item_fit()["rmsd"])


def test_the_dif_figure_shows_the_shifts(calibration):
    points = calibration.plot("dif").axes[0].collections[1].get_offsets()[:, 0]
    np.testing.assert_allclose(points, calibration.dif["estimate"])


def test_invalid_options_are_named(fit, calibration):
    for model, kind, options, message in [
        (fit, "pie", {}, "must be one of coefficients"),
        (fit, "student", {"id": 9999}, "No student has the id 9999"),
        (fit, "predictions", {"colour": 1}, "no option colour"),
        (fit, "predictions", {"x": "age"}, "Unknown covariate 'age'"),
        (calibration, "curves", {"items": "item9"}, "Unknown item 'item9'"),
        (calibration, "clusters", {}, "no clusters"),
    ]:
        with pytest.raises(pf.ProficioError, match=message):
            model.plot(kind, **options)
