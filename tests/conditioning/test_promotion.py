"""The score test that moves a contrast from the components to the direct columns."""

import numpy as np
import pandas as pd
import pytest

import proficio as pf


def compute_gap(values, is_member):
    return float(np.mean(values[is_member]) - np.mean(values[~is_member]))


def test_a_gap_with_opposite_signs_in_two_scales_survives():
    generator, row_count = np.random.default_rng(1), 4000
    home = generator.normal(size=row_count)
    answers = np.digitize(home[:, None] + generator.normal(size=(row_count, 120)), [-0.5, 0.5])
    is_member = generator.random(row_count) < 0.5
    covariates = pd.DataFrame(answers).add_prefix("q").assign(home=home, q_group=1 * is_member)
    study = pf.simulate(
        scales=["reading", "math"],
        items=8,
        covariates=covariates,
        effects={"home": 0.5, "q_group": [0.2, -0.2]},
        sd=0.8,
        seed=1,
    )
    fit = pf.latent_regression("reading + math ~ q_group + home", study).draw(10, seed=1)
    promoted, shrunken = (
        pf.condition(None, study, variables="q*", direct=[], promote=promote, seed=1)
        for promote in (True, False)
    )
    assert "q_group" in promoted.promoted["all"]
    assert "Also direct where the components missed them: " in str(promoted)
    expected, actual, erased = (
        compute_gap(each.values("reading") - each.values("math"), is_member)
        for each in (fit, promoted.study, shrunken.study)
    )
    assert actual == pytest.approx(expected, abs=0.03)
    assert erased < expected - 0.03


def test_the_pisa_sex_gaps_match_direct_estimation_under_another_name(reference):
    study = pf.read(reference / "pisa/2015_tur")
    study = study.replace(data=study.data.rename(columns={"ST004D01T": "v17"}))
    scales = "science + math + reading"
    result = pf.condition(scales, study, direct=[], seed=1)
    fit = pf.latent_regression(f"{scales} ~ v17", study).table()
    weights, is_male = study.data["W_FSTUWT"], study.data["v17"] == "Male"
    model_sds = result.checks.set_index("scale")["sd"]  # before they are rescaled
    for row in fit[fit["term"] != "Intercept"].itertuples():
        values = result.study.values(row.scale).mean(axis=1)
        male, female = (np.average(values[m], weights=weights[m]) for m in (is_male, ~is_male))
        assert abs(male - female - row.estimate) < 0.6 * row.se
        published_sd = np.sqrt(np.cov(study.values(row.scale).T, aweights=weights).diagonal())
        assert model_sds[row.scale] == pytest.approx(published_sd.mean(), rel=0.02)
