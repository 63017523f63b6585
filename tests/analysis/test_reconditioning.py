"""Analyses redraw PVs exactly when their model lacks the analysis, and are then unbiased."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.analysis.reconditioning import scale_set
from proficio.analysis.reconditioning.api import RECONDITIONED_NOTE, STORED_VALUES_NOTE
from proficio.data.provenance import PlausibleValueProvenance
from proficio.notes import get_note_kind

ROW_COUNT = 3000


def is_reconditioned(result):
    return RECONDITIONED_NOTE in map(get_note_kind, result.notes)


def get_estimate(result, row=-1):
    return result.table()["estimate"].iloc[row]


@pytest.fixture(scope="module")
def simulated():
    generator = np.random.default_rng(1)
    covariates = pd.DataFrame(
        {
            "x": generator.normal(size=ROW_COUNT),
            "z": generator.normal(size=ROW_COUNT),
            "female": generator.integers(0, 2, ROW_COUNT),
            "books": generator.choice(["few", "some", "many"], ROW_COUNT),
        }
    )
    effects = {"x": 0.3, "z": 0.5, "female": -0.2}
    constants = pd.DataFrame({"scale": ["theta"], "location": [500], "multiplier": [100]})
    study = pf.simulate(
        scales=constants, items=8, covariates=covariates, effects=effects, sd=0.8, seed=1
    )
    return study.assign(school=np.arange(ROW_COUNT) // 30).replace(cuts={"theta": {"High": 600}})


@pytest.fixture(scope="module")
def drawn(simulated):
    return pf.latent_regression("theta ~ x + female + books", simulated).draw(5, seed=1)


@pytest.fixture(scope="module")
def published(drawn):
    """The PVs of `drawn` as an agency's download, without `z` and without item parameters."""
    return pf.Study(
        drawn.data.drop(columns=["z", "true_theta"]),
        items=drawn.items[["item", "scale"]],
        plausible=drawn.plausible,
        id="id",
    )


@pytest.mark.parametrize(
    "analyze",
    [
        lambda s: pf.mean("theta", s),
        lambda s: pf.sd("theta", s),
        lambda s: pf.mean("theta / 100", s, by="books == 'few'"),
        lambda s: pf.mean("theta", s.assign(boy=1 - s.data["female"].to_numpy()), by="boy"),
        lambda s: pf.mean("theta", s.subset("female == 1")),
        lambda s: pf.mean(["theta", "z"], s, by="female"),
        lambda s: pf.mean("theta", s, by="item1"),
        lambda s: pf.regress("theta ~ scale(x) + C(female)", s),
        lambda s: pf.regress("x ~ theta + female", s),
        lambda s: pf.regress("z ~ x", s),
        lambda s: pf.correlate(["theta", "x"], s),
    ],
)
def test_spanned_analyses_use_the_stored_values(drawn, analyze):
    assert not is_reconditioned(analyze(drawn))


@pytest.mark.parametrize(
    "analyze",
    [
        lambda s, **k: pf.mean("theta", s, by="x > 0", **k),
        lambda s, **k: pf.mean("theta", s, by=["female", "books"], **k),
        lambda s, **k: pf.mean("theta", s.subset("x > 0"), **k),
        lambda s, **k: pf.mean("theta", s.subset(s.data["z"].to_numpy() > 0), **k),
        lambda s, **k: pf.mean("theta", s.subset("item1 == 1"), by="z > 0", **k),
        lambda s, **k: pf.mean("theta > 600", s, by="female", **k),
        lambda s, **k: pf.mean("z", s, by="theta > 500", **k),
        lambda s, **k: pf.mean("theta", s, by="school", **k),
        lambda s, **k: pf.sd("theta", s, by="female", **k),
        lambda s, **k: pf.percentiles("theta", s, by="female", **k),
        lambda s, **k: pf.levels("theta", s, by="female", **k),
        lambda s, **k: pf.shares("theta > 500", s, by="z > 0", **k),
        lambda s, **k: pf.correlate(["theta", "z"], s, **k),
        lambda s, **k: pf.regress("theta ~ x * female", s, **k),
        lambda s, **k: pf.regress("theta ~ x + I(x ** 2)", s, **k),
        lambda s, **k: pf.regress("theta ~ x", s, by="female", **k),
        lambda s, **k: pf.regress("theta ~ x", s.subset("female == 1"), **k),
        lambda s, **k: pf.regress("theta ~ x", s.assign(x="z"), **k),
        lambda s, **k: pf.regress("z ~ theta * female", s, **k),
        lambda s, **k: pf.multilevel("theta ~ x + (1 | school)", s, **k),
        lambda s, **k: pf.multilevel("theta ~ x + (1 + x | school)", s, **k),
        lambda s, **k: pf.estimate(
            lambda data, weights: np.average(data["theta"] * data["z"], weights=weights),
            s.replace(design=pf.Design(psu="books")),
            **k,
        ),
    ],
)
def test_other_analyses_redraw_unless_disabled(drawn, analyze):
    redrawn, stored = analyze(drawn), analyze(drawn, recondition=False)
    assert is_reconditioned(redrawn)
    assert not is_reconditioned(stored)
    assert get_estimate(redrawn, 0) != get_estimate(stored, 0)


def test_a_new_variable_matches_direct_estimation(drawn):
    before = drawn.values("theta")
    direct = pf.latent_regression("theta ~ z", drawn).table().iloc[-1]
    assert get_estimate(pf.regress("theta ~ z", drawn, recondition=False)) < 0.8 * direct.estimate
    estimate = get_estimate(pf.regress("theta ~ z", drawn))
    assert estimate == pytest.approx(direct.estimate, abs=0.5 * direct.se)
    assert np.array_equal(drawn.values("theta"), before)


def test_scales_that_were_drawn_apart_are_redrawn_together():
    study = pf.simulate(2000, scales=["math", "reading"], items=6, correlation=0.7, seed=2)
    expected = study.data["true_math"].corr(study.data["true_reading"])
    for seed, scale in enumerate(["math", "reading"]):
        study = pf.latent_regression(f"{scale} ~ 1", study).draw(5, seed)
    assert not is_reconditioned(pf.mean(["math", "reading"], study))
    row = pf.correlate(["math", "reading"], study).table().iloc[0]
    assert row.estimate == pytest.approx(expected, abs=0.06)
    assert get_estimate(pf.correlate(["math", "reading"], study, recondition=False)) < 0.5


def test_the_error_of_an_sd_includes_that_of_the_model_variance(drawn):
    study = pf.latent_regression("theta ~ 1", drawn).draw(100, seed=1)
    direct = pf.latent_regression("theta ~ 1", study, group="female").components()
    expected = direct.loc[direct["parameter"] == "sd", "se"].to_numpy()
    errors = pf.sd("theta", study, by="female").table()["se"].to_numpy()
    assert errors == pytest.approx(expected, rel=0.15)


def test_students_with_a_missing_covariate_keep_their_values(drawn):
    study = drawn.assign(high=np.where(drawn.data["x"] > 0, np.nan, drawn.data["z"] > 0))
    redrawn = pf.mean("theta", study, by="high").request.study
    assert not np.isnan(redrawn.values("theta")).any()
    assert redrawn.values("theta").mean() == pytest.approx(drawn.values("theta").mean(), abs=2)
    assert (redrawn.metrics, redrawn.cuts) == (drawn.metrics, drawn.cuts)


def test_a_redraw_is_cached_and_reproducible(drawn, monkeypatch):
    study = drawn.replace(name="copy")
    expected = pf.mean("theta", study.subset("z > 1")).table()
    restored = pickle.loads(pickle.dumps(study))
    pd.testing.assert_frame_equal(pf.mean("theta", restored.subset("z > 1")).table(), expected)
    monkeypatch.delattr(scale_set.ScaleSet, "find_uncovered_groups")
    pd.testing.assert_frame_equal(pf.mean("theta", study.subset("z > 1")).table(), expected)


def test_a_written_study_reconditions_in_the_same_way(simulated, tmp_path):
    study = pf.latent_regression("theta ~ x", simulated, group="female").draw(5, seed=1)
    study.write(tmp_path / "study.parquet")
    opened = pf.read(tmp_path / "study.parquet")
    assert opened.conditioning == study.conditioning
    assert not is_reconditioned(pf.sd("theta", opened, by="female"))
    expected = get_estimate(pf.regress("theta ~ z", study))
    assert get_estimate(pf.regress("theta ~ z", opened)) == pytest.approx(expected)

    subset = study.subset("z > 0")
    subset.write(tmp_path / "subset.parquet")
    row = pf.mean("theta", pf.read(tmp_path / "subset.parquet")).table().iloc[0]
    assert row.estimate == pytest.approx(get_estimate(pf.mean("theta", subset)), abs=row.se)


def test_provenance_without_options_is_extended(drawn):
    model = drawn.conditioning["theta"]
    study = drawn.replace(conditioning={"theta": replace(model, options={})})
    assert not is_reconditioned(pf.mean("theta", study, by="books"))
    assert is_reconditioned(pf.regress("theta ~ z", study))
    model = PlausibleValueProvenance("theta ~ female + principal components", model.variables)
    study = drawn.replace(conditioning={"theta": model})
    assert not is_reconditioned(pf.mean("theta", study, by="female"))
    assert is_reconditioned(pf.mean("theta", study, by="books"))


def test_the_model_of_condition_is_extended(simulated):
    options = {"variables": ["x", "books"], "direct": "female", "cluster": "school"}
    study = pf.condition("theta", simulated, n=5, seed=1, **options).study
    assert not is_reconditioned(pf.mean("theta", study, by="female"))
    assert not is_reconditioned(pf.multilevel("theta ~ female + (1 | school)", study))
    row = pf.regress("theta ~ z", study).table().iloc[-1]
    assert row.estimate == pytest.approx(50, abs=2 * row.se)


def test_redraws_stay_on_the_metric_of_the_stored_values(drawn):
    result = pf.mean("theta", drawn.replace(scales=None), by="z > 0")
    assert result.table()["estimate"].mean() == pytest.approx(drawn.values("theta").mean(), abs=2)


def test_a_trend_keeps_the_link_error_of_reconditioned_results(drawn):
    earlier = pf.mean("theta", drawn.subset("female == 0"), by="z > 0")
    later = pf.mean("theta", study=drawn.subset("female == 1"), by="z > 0")
    assert pf.trend(earlier, later, link_error=3).table()["linking_var"].tolist() == pytest.approx(
        [9, 9]
    )


def test_published_values_are_redrawn_for_external_variables_only(published, simulated):
    z = simulated.data["z"]
    study = published.join(simulated.data[["id", "z"]]).assign(
        array=z.to_numpy(),
        recode="x > 0",
        function=lambda data: data["x"] > 0,
        series=published.data["x"] > 0,
        school_level=published.data["school"].to_numpy() % 2,
    )
    for name in ("x", "x * female", "recode", "function", "series", "school_level"):
        assert not is_reconditioned(pf.regress(f"theta ~ {name}", study))
    for name in ("z", "array"):
        row = pf.regress(f"theta ~ {name}", study).table().iloc[-1]
        assert row.estimate == pytest.approx(50, abs=2 * row.se)
    expected = simulated.data["true_theta"][z > 0].mean()
    row = pf.mean("theta", study.subset("z > 0")).table().iloc[0]
    assert row.estimate == pytest.approx(expected, abs=2 * row.se)


def test_without_responses_only_assigned_arrays_use_the_stored_values(drawn, published, simulated):
    bare = published.replace(items=None)
    for study in (drawn.replace(items=None), bare.join(simulated.data[["id", "z"]])):
        with pytest.raises(pf.ProficioError, match=r"item responses.*recondition=False"):
            pf.regress("theta ~ z", study)
    study = bare.assign(z=simulated.data["z"].to_numpy())
    result = pf.regress("theta ~ z", study)
    assert STORED_VALUES_NOTE in map(get_note_kind, result.notes)
    assert get_estimate(result) == get_estimate(pf.regress("theta ~ z", study, recondition=False))


def test_process_data_of_timss_is_reconditioned(reference):
    study = pf.read(reference / "timss" / "2019_g8_tur")
    assert not is_reconditioned(pf.mean("math", study, by="ITSEX"))
    formula = "math ~ scale(math_seconds)"
    stored = get_estimate(pf.regress(formula, study, recondition=False))
    assert get_estimate(pf.regress(formula, study)) > 1.1 * stored
