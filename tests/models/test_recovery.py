"""Item parameters and constants from published PVs, against simulated truth and agency files."""

import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.cli import main
from proficio.models.recovery import api

LOCATION, MULTIPLIER = 500.0, 100.0


def publish_study(study, formula="theta ~ 1", seed=0, **parts):
    """Return `study` as an agency releases it: with PVs in reporting points and no parameters."""
    drawn = pf.latent_regression(formula, study).draw(5, seed=seed)
    columns = [name for names in drawn.plausible.values() for name in names]
    data = drawn.data.assign(**{name: LOCATION + MULTIPLIER * drawn.data[name] for name in columns})
    parts = {"items": study.items[["item", "scale", "model"]], "design": study.design, **parts}
    return pf.Study(data, plausible=drawn.plausible, **parts)


def convert_to_true_metric(study):
    """Return the item table on the theta of the simulation."""
    location, multiplier = study.scales[["location", "multiplier"]].iloc[0]
    items = study.items
    return items.assign(
        a=items["a"] * MULTIPLIER / multiplier,
        b=(location + multiplier * items["b"] - LOCATION) / MULTIPLIER,
    )


def compute_moments(scale, study):
    values, weights = study.values(scale), study.design.get_weights(study.data)
    has_values = ~np.isnan(values[:, 0])
    values, weights = values[has_values], weights[has_values]
    mean = np.average(values.mean(axis=1), weights=weights)
    return mean, np.average(((values - mean) ** 2).mean(axis=1), weights=weights) ** 0.5


@pytest.fixture(scope="module")
def truth():
    return pf.simulate(8000, items=12, model=["2pl", "gpcm"], effects={"x": 0.5}, seed=1)


@pytest.fixture(scope="module")
def published(truth):
    return publish_study(truth, cuts={"theta": {"High": 550}}, metrics={"theta": "agency scale"})


def test_parameters_match_the_truth(truth, published):
    items = convert_to_true_metric(pf.recover_item_parameters("theta", published))
    assert items["model"].tolist() == truth.items["model"].tolist()
    np.testing.assert_allclose(items["a"], truth.items["a"], rtol=0.12)
    np.testing.assert_allclose(items["b"], truth.items["b"], atol=0.15)
    assert "a" not in published.items


def test_a_variable_that_the_pvs_lack_is_unbiased(truth, published):
    expected = MULTIPLIER * pf.latent_regression("theta ~ x", truth).table()["estimate"][1]
    fit = pf.latent_regression("theta ~ x", published)
    assert fit.table()["estimate"][1] == pytest.approx(expected, rel=0.02)
    assert np.polyfit(published.data["x"], published.values("theta")[:, 0], 1)[0] < 0.9 * expected
    assert "Item parameters and reporting constants of theta were recovered" in str(fit)


def test_new_pvs_keep_the_metric_levels_and_moments(published, tmp_path):
    drawn = pf.latent_regression("theta ~ 1", published).draw(seed=1)
    np.testing.assert_allclose(
        compute_moments("theta", drawn), compute_moments("theta", published), atol=0.6
    )
    drawn.write(tmp_path / "drawn.parquet")
    for study in (drawn, pf.read(tmp_path / "drawn.parquet")):
        assert study.metrics == {"theta": "agency scale"}
        assert study.cuts["theta"] == {"High": 550}
        assert "recovered" in str(pf.latent_regression("theta ~ x", study))


def test_given_parameters_win_and_get_constants_from_the_pvs(truth, published):
    fit = pf.latent_regression("theta ~ x", published.replace(items=truth.items))
    pd.testing.assert_frame_equal(fit.study.items, truth.items)
    constants = fit.study.scales[["location", "multiplier"]].iloc[0]
    np.testing.assert_allclose(constants, [LOCATION, MULTIPLIER], atol=1.5)
    assert "Reporting constants of theta were recovered" in str(fit)


def test_given_constants_win(truth, published):
    constants = {"scale": ["theta"], "location": [250.0], "multiplier": [50.0]}
    study = published.replace(items=truth.items, scales=constants)
    assert pf.latent_regression("theta ~ 1", study).study is study


def test_a_free_calibration_stays_on_theta(published):
    calibrated = pf.calibrate("theta ~ 1", published).study
    fit = pf.latent_regression("theta ~ 1", calibrated)
    assert fit.study.scales is None
    assert fit.table()["estimate"][0] == pytest.approx(0, abs=0.01)


def test_scores_are_on_the_reporting_scale(truth, published):
    scores = pf.score("theta", published)
    expected = LOCATION + MULTIPLIER * pf.score("theta", truth)["estimate"]
    assert (scores["estimate"] - expected).abs().mean() < 5
    assert "recovered" in scores.attrs["notes"][0]


def test_a_subset_on_a_joined_variable_keeps_its_gap(truth, published):
    data = published.data.assign(key=np.arange(len(published)))
    study = published.replace(data=data.drop(columns="x")).join(data[["key", "x"]], on="key")
    expected = pf.latent_regression("theta ~ 1", truth.subset("x > 1")).table()["estimate"][0]
    estimate = pf.latent_regression("theta ~ 1", study.subset("x > 1")).table()["estimate"][0]
    assert estimate == pytest.approx(LOCATION + MULTIPLIER * expected, abs=3)


def test_items_without_a_family_get_guessing_where_it_fits():
    truth = pf.simulate(6000, items=20, model=["3pl", "2pl"], seed=2)
    published = publish_study(truth, items=truth.items["item"].tolist())
    has_guessing = pf.recover_item_parameters("theta", published).items["model"] == "3pl"
    assert (has_guessing == (truth.items["model"] == "3pl")).mean() >= 0.8


def test_countries_get_their_own_parameters_and_sparse_items_the_pooled_ones():
    items = pf.simulate(10, items=10, model="rasch", seed=3).items
    shifted = items.assign(b=items["b"] + np.eye(10)[0])
    parts = {
        "A": publish_study(pf.simulate(3000, items=items, seed=4)),
        "B": publish_study(pf.simulate(3000, items=shifted, sd=1.3, seed=5)),
    }
    data = pd.concat([part.data.assign(country=name) for name, part in parts.items()])
    data = data.reset_index(drop=True)
    sparse_item = items["item"][1]
    data.loc[3003:, sparse_item] = np.nan
    study = parts["A"].replace(data=data, design=pf.Design(sample="country"))
    recovered = pf.recover_item_parameters("theta", study)

    table = convert_to_true_metric(recovered)
    assert set(table["model"]) == {"rasch"}
    difficulty = table.dropna(subset="group").pivot(index="item", columns="group", values="b")
    differences = (difficulty["B"] - difficulty["A"]).loc[items["item"]]
    np.testing.assert_allclose(differences, np.eye(10)[0], atol=0.25)
    for country, part in parts.items():
        fit = pf.latent_regression("theta ~ 1", recovered.subset(f"country == '{country}'"))
        moments = fit.table()["estimate"][0], fit.residual_sd.iloc[0]
        np.testing.assert_allclose(moments, compute_moments("theta", part), atol=0.05)


def test_repeated_calls_estimate_once(published, monkeypatch):
    calls, estimate_items = [], api.estimate_items
    monkeypatch.setattr(api, "estimate_items", lambda x: calls.append(x) or estimate_items(x))
    study = published.subset("x < 1")
    first = pf.latent_regression("theta ~ 1", study)
    assert pf.latent_regression("theta ~ x", study).study is first.study
    pf.score("theta", study.assign(z="2 * x"))
    assert len(calls) == 1


def test_unanswered_and_constant_items(published):
    first, _, third = published.items["item"][:3]
    study = published.assign(**{first: np.nan, third: 1.0})
    recovered = pf.recover_item_parameters("theta", study)
    assert first not in set(recovered.items["item"])
    assert f"Left out 1 items ({first})" in " ".join(recovered.notes)
    assert pf.latent_regression("theta ~ x", recovered).converged


def test_errors_name_what_is_needed(truth, published):
    first_item = published.items["item"][0]
    shuffled = {
        name: published.data[name].to_numpy()[::-1] for name in published.plausible["theta"]
    }
    drawn = pf.latent_regression("theta ~ 1", truth).draw(2, seed=1)
    cases = {
        "STU_COG": published.replace(items=None),
        "plausible=": published.replace(plausible={}),
        "drawn by proficio": drawn,
        "subscales=True": published.replace(items=published.items.assign(scale="other")),
        "same students": published.assign(**shuffled),
        f"{first_item}.*allows": published.assign(**{first_item: 99.0}),
    }
    for message, study in cases.items():
        with pytest.raises(pf.ProficioError, match=message):
            pf.recover_item_parameters("theta", study)
    with pytest.raises(pf.ProficioError, match="STU_COG"):
        pf.latent_regression("theta ~ x", published.replace(items=None))


def assert_slopes_agree(formula, study, agency_study):
    """Intercepts are excluded: the agency's parameters do not give its PVs' mean exactly."""
    actual, expected = (pf.latent_regression(formula, s).table() for s in (study, agency_study))
    assert actual[["scale", "term"]].equals(expected[["scale", "term"]])
    distances = (actual["estimate"] - expected["estimate"]) / expected["se"]
    assert distances[expected["term"] != "Intercept"].abs().max() < 0.5


def test_naep_composite_without_parameters_or_weights(reference):
    study = pf.read(reference / "naep-primer/raw/data", columns=["dsex", "b017451"])
    withheld = study.replace(items=study.items[["item", "scale"]], scales=None)
    assert_slopes_agree("composite ~ dsex + b017451", withheld, study)


def test_timss_bridge_uses_the_agencys_families(reference):
    files = [reference / f"timss/2019_g8_tur/{kind}turb7.sav" for kind in ("bsa", "bsg")]
    workbook = reference / "timss/workbooks/T19_G8_Item Parameters_Math.xlsx"
    study, agency_study = pf.read(files), pf.read(files, parameters=workbook)
    assert_slopes_agree("math ~ ITSEX + BSBG04", study, agency_study)
    models = pf.recover_item_parameters("math", study).items.set_index("item")["model"]
    expected = agency_study.items.set_index("item")["model"]
    assert (models[expected.index] == expected).mean() > 0.95


@pytest.mark.parametrize(
    ("path", "scale", "models"),
    [
        ("timss/2011_g4_aut", "math", {"2pl", "3pl"}),
        ("further/icils/2013_deu", "cil", {"rasch", "pcm"}),
        ("pisa/2012_tur", "reading", {"rasch", "pcm"}),
    ],
)
def test_a_download_gives_the_published_moments(reference, path, scale, models):
    study = pf.read(reference / path, columns=[scale])
    drawn = pf.latent_regression(f"{scale} ~ 1", study).draw(seed=1)
    (mean, sd), expected = compute_moments(scale, drawn), compute_moments(scale, study)
    assert abs(mean - expected[0]) < 0.35 * pf.mean(scale, study).table()["se"][0]
    assert sd == pytest.approx(expected[1], rel=0.015)
    assert set(drawn.items.query("scale == @scale")["model"]) == models
    assert drawn.cuts[scale] == study.cuts[scale]


def test_the_fit_command_recovers(reference, capsys):
    main(["fit", str(reference / "timss/2019_g8_tur/bsaturb7.sav"), "science ~ ITSEX"])
    assert "recovered from the published PVs" in capsys.readouterr().out


def test_a_scale_reported_for_part_of_the_population_keeps_its_mean_there():
    truth = pf.simulate(3000, scales=["math", "reading"], items=20, effects={"x": 0.8}, seed=6)
    published = publish_study(truth, "math + reading ~ x")
    is_assessed = published.data["x"] > 0
    columns = [*published.plausible["reading"], *truth.items.query("scale == 'reading'")["item"]]
    study = published.assign(**{name: published.data[name].where(is_assessed) for name in columns})
    fit = pf.latent_regression("math + reading ~ 1", study)
    drawn = fit.draw(seed=1)
    expected = np.nanmean(study.values("reading"))
    assert drawn.values("reading")[is_assessed].mean() == pytest.approx(expected, abs=1.5)
    scores = pf.score("reading", study, "eap", prior=fit)
    assert scores["estimate"][is_assessed].mean() == pytest.approx(expected, abs=0.01)


def test_subscales_have_their_published_means(reference):
    directory = reference / "timss"
    study = pf.read(
        directory / "2019_g8_tur/bsaturm7.sav.gz",
        information=directory / "workbooks/eT19_G8_Item Information.xlsx",
        subscales=True,
        columns=["math"],
    )
    fit = pf.latent_regression("algebra + geometry ~ 1", study)
    expected = [compute_moments(scale, study)[0] for scale in fit.scales]
    np.testing.assert_allclose(fit.table()["estimate"], expected, atol=0.1)
