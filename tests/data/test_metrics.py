"""Parameters, constants, cut scores and plausible values on different metrics never combine."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf

CONSTANTS = pd.DataFrame({"scale": ["math"], "location": [250.0], "multiplier": [50.0]})


def get_estimate(result):
    return result.table()["estimate"].iloc[0]


def fit_mean(study, scale="math"):
    return pf.latent_regression(f"{scale} ~ 1", study).table()["estimate"].iloc[-1]


@pytest.fixture(scope="module")
def able_sample():
    """A sample whose mean is 0.8 on the items' theta, which is 290 points."""
    study = pf.simulate(3000, scales=CONSTANTS, effects={"Intercept": 0.8}, seed=1)
    return study.replace(cuts={"math": {"Basic": 262, "Proficient": 299}})


@pytest.fixture(scope="module")
def free_calibration(able_sample):
    return pf.calibrate("math ~ 1", able_sample)


def test_a_free_calibration_sets_the_constants_aside(able_sample, free_calibration):
    assert fit_mean(able_sample) == pytest.approx(290, abs=3)
    assert free_calibration.study.scales is None
    for study in (free_calibration.study, able_sample.replace(items=free_calibration.items)):
        assert fit_mean(study) == pytest.approx(0, abs=1e-3)
    assert abs(pf.score("math", free_calibration.study, "eap")["estimate"].mean()) < 0.01


def test_anchors_and_links_restore_the_constants(able_sample, free_calibration, tmp_path):
    anchored = pf.calibrate("math ~ 1", able_sample, fixed=able_sample.items.head(8))
    assert fit_mean(anchored.study) == pytest.approx(290, abs=3)
    free_calibration.save(tmp_path / "calibration.zip")
    linked_items = pf.link(free_calibration, able_sample).items
    for calibration in (free_calibration, pf.load(tmp_path / "calibration.zip")):
        linked = calibration.study.replace(items=linked_items)
        assert fit_mean(linked) == pytest.approx(290, abs=3)
        assert list(linked.cuts["math"]) == ["Basic", "Proficient"]


def test_the_metric_survives_an_item_file(able_sample, free_calibration, tmp_path):
    free_calibration.write(tmp_path / "items.csv")
    assert fit_mean(able_sample.replace(items=tmp_path / "items.csv")) == pytest.approx(0, abs=1e-3)


def test_constants_of_another_calibration_are_refused(able_sample, free_calibration):
    other = pf.calibrate("math ~ 1", able_sample.subset("id <= 1500"))
    with pytest.raises(pf.ProficioError, match="constants of math are for the metric"):
        other.study.replace(scales=pf.reporting_scale(free_calibration))
    with pytest.raises(pf.ProficioError, match="on different metrics"):
        able_sample.replace(items=pd.concat([other.items[:10], free_calibration.items[10:]]))
    with pytest.raises(pf.ProficioError, match="prior is on the metric"):
        pf.score("math", other.study, "eap", prior=free_calibration)


def test_cuts_apply_only_on_their_metric(free_calibration):
    rescaled = free_calibration.study.replace(scales=pf.reporting_scale(free_calibration))
    for study in (free_calibration.study, rescaled):
        drawn = pf.latent_regression("math ~ 1", study).draw(2, seed=1)
        with pytest.raises(pf.ProficioError, match="do not apply"):
            pf.levels("math", drawn)
    restated = drawn.replace(cuts={"math": {"Pass": 500}})
    assert get_estimate(pf.levels("math", restated)) == pytest.approx(50, abs=3)


def test_cuts_and_constants_of_an_uncalibrated_test_apply(able_sample):
    study = pf.Study(
        able_sample.data,
        items=able_sample.items[["item", "scale"]],
        scales=CONSTANTS,
        cuts={"math": {"Pass": 250}},
    )
    calibrated = pf.calibrate("math ~ 1", study).study
    drawn = pf.latent_regression("math ~ 1", calibrated).draw(2, seed=1)
    assert get_estimate(pf.levels("math", drawn)) == pytest.approx(50, abs=3)


def test_a_composite_never_mixes_theta_and_points():
    constants = pd.concat([CONSTANTS, CONSTANTS.assign(scale="geometry")]).assign(weight=[60, 40])
    study = pf.simulate(1000, scales=constants, items=10, effects={"Intercept": 0.8}, seed=2)
    assert_allclose(study.scales["weight"], [0.6, 0.4])
    assert fit_mean(study, "composite") == pytest.approx(290, abs=5)
    both = pf.calibrate("composite ~ 1", study).study
    assert fit_mean(both, "composite") == pytest.approx(0, abs=1e-3)
    with pytest.raises(pf.ProficioError, match="no composite"):
        fit_mean(pf.calibrate("math ~ 1", study).study, "composite")


@pytest.mark.parametrize("method", ["stocking-lord", "haebara"])
@pytest.mark.parametrize(("location", "multiplier"), [(500, 100), (250, 35)])
def test_a_link_follows_the_metric_of_its_target(method, location, multiplier):
    target = pf.simulate(10, items=30, seed=3).items
    noise = np.random.default_rng(3).normal(0, 0.05, (2, len(target)))
    source = target.assign(a=target["a"] * 1.06 + noise[0], b=target["b"] / 1.06 + 0.13 + noise[1])
    rescaled = target.assign(a=target["a"] / multiplier, b=location + multiplier * target["b"])
    expected, actual = pf.link(source, target, method), pf.link(source, rescaled, method)
    assert actual.slope / multiplier == pytest.approx(expected.slope, abs=0.002)
    assert (actual.intercept - location) / multiplier == pytest.approx(
        expected.intercept, abs=0.002
    )


def test_agency_cuts_do_not_apply_to_a_new_scale(reference):
    study = pf.read_pisa(reference / "pisa/2015_tur", scoring="calibration")
    with pytest.raises(pf.ProficioError, match="not on the metric"):
        pf.reporting_scale(study)
    calibration = pf.calibrate("reading ~ 1", study)
    rescaled = calibration.study.replace(scales=pf.reporting_scale(calibration))
    pd.testing.assert_frame_equal(
        pf.levels("reading", rescaled).table(), pf.levels("reading", study).table()
    )
    drawn = pf.latent_regression("reading ~ 1", rescaled).draw(2, seed=1)
    with pytest.raises(pf.ProficioError, match="'PISA reading' and do not apply"):
        pf.levels("reading", drawn)
    with pytest.raises(pf.ProficioError, match="one metric"):
        pf.trend(pf.mean("reading", study), pf.mean("reading", drawn))


def test_a_free_calibration_of_naep_is_on_theta(reference):
    study = pf.read_naep(reference / "naep-primer/raw").subset("pared == 'Graduated college'")
    published = pf.latent_regression("algebra ~ 1", study)
    calibration = pf.calibrate("algebra ~ 1", study)
    assert abs(fit_mean(calibration.study, "algebra")) < 1e-3
    items = study.items
    linked = pf.link(calibration, items[items["scale"] == "algebra"]).items
    actual = fit_mean(study.replace(items=linked), "algebra")
    assert actual == pytest.approx(get_estimate(published), abs=1)
    drawn = pf.latent_regression("composite ~ 1", study).draw(2, seed=1)
    assert drawn.metrics == study.metrics
    assert drawn.cuts == study.cuts
