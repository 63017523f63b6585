"""Information criteria and likelihood-ratio tests across models."""

import numpy as np
import pytest
from model_helpers import (
    replace_design,
    select_sd_rows,
    simulate_explained_items,
)
from numpy.testing import assert_allclose
from scipy import stats

import proficio as pf


def test_comparisons_without_a_test():
    study = simulate_explained_items(weighted=True)
    fit = pf.latent_regression
    halves = [fit("theta ~ x", study.subset(rows)) for rows in ("id <= 300", "id > 300")]
    with pytest.raises(pf.ProficioError, match="same answers"):
        pf.compare(*halves)
    weighted = replace_design(study, weight="weight")
    with pytest.raises(pf.ProficioError, match="same weights"):
        pf.compare(fit("theta ~ 1", study), fit("theta ~ x", weighted))
    assert (
        pf.compare(fit("theta ~ 1", weighted), fit("theta ~ x", weighted)).table()["p"].isna().all()
    )
    assert (
        pf.compare(fit("theta ~ x", study), fit("theta ~ id + female", study))
        .table()["p"]
        .isna()
        .all()
    )
    with pytest.raises(pf.ProficioError, match="two or more"):
        pf.compare(halves[0])


def test_nested_calibrations_are_ordered_and_tested():
    study = simulate_explained_items()
    small, large = (
        pf.calibrate("theta ~ x", study, difficulty="length"),
        pf.calibrate("theta ~ x", study),
    )
    table = pf.compare(free=large, lltm=small).table()
    chi2 = 2 * (large.loglik - small.loglik)
    assert list(table["model"]) == ["lltm", "free"]
    assert list(table["parameters"]) == [4, 14]
    assert_allclose(
        table.loc[1, ["chi2", "df", "p"]].to_numpy(float), [chi2, 10, stats.chi2.sf(chi2, 10)]
    )
    assert table["bic"][0] == pytest.approx(4 * np.log(600) - 2 * small.loglik)
    assert select_sd_rows(large.population)["estimate"].item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("formula", ["theta ~ 1", "theta ~ x"])
def test_a_cluster_variance_is_tested_by_the_chi_square_mixture(formula):
    simulated = pf.simulate(600, items=8, schools=30, icc=0.05, effects={}, seed=1)
    study = pf.Study(simulated.data, items=simulated.items)
    clustered = pf.latent_regression(formula, study, cluster="school")
    row = pf.compare(clustered, pf.latent_regression("theta ~ 1", study)).table().iloc[1]
    if formula == "theta ~ 1":
        expected = stats.norm.sf(row["chi2"] ** 0.5)
    else:
        expected = stats.chi2.sf(row["chi2"], [1, 2]).mean()
    assert row["p"] == pytest.approx(expected)
