import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf

LEVEL = np.repeat([0, 1, 2], 150)


def add_group_rows(items, groups, variable="g"):
    """The first item is harder by 2 in each of `groups`."""
    rows = [items[:1].assign(group_by=variable, group=g, b=items["b"][0] + 2) for g in groups]
    return pd.concat([items, *rows], ignore_index=True)


def compute_scores(study):
    return pf.score("theta", study, "eap")["estimate"].to_numpy()


@pytest.fixture(scope="module")
def study():
    return pf.simulate(len(LEVEL), items=6, seed=1)


@pytest.fixture(scope="module")
def expected(study):
    """Scores with the harder item for level 1, from two tables without group rows."""
    harder = study.items.assign(b=study.items["b"] + 2 * (np.arange(6) == 0))
    return np.where(LEVEL == 1, compute_scores(study.replace(items=harder)), compute_scores(study))


def build_study(study, levels, groups, **parts):
    data = study.data.assign(g=np.array(levels, dtype=object)[LEVEL]).infer_objects()
    return pf.Study(data, items=add_group_rows(study.items, groups), **parts)


@pytest.mark.parametrize(
    ("levels", "group", "labels"),
    [
        (["01", "02", "03"], 2, {}),
        ([1, 2, 3], "02", {}),
        ([1.0, 2.0, 3.0], "2", {}),
        (["1.1", "1.10", "2"], "1.10", {}),
        (["high", "-low", "mid"], "'-low", {}),
        (["AUS", "TUR", "USA"], "tur", {}),
        (["Boy", "Girl", "Other"], 2, {1.0: "Boy", 2.0: "Girl", 3.0: "Other"}),
        ([1, 2, 3], "Girl", {1.0: "Boy", 2.0: "Girl", 3.0: "Other"}),
    ],
)
def test_a_group_matches_its_level_in_any_spelling(study, expected, levels, group, labels):
    grouped = build_study(study, levels, [group], codebook={"g": pf.Variable(values=labels)})
    assert_allclose(compute_scores(grouped), expected, atol=1e-5)


@pytest.mark.parametrize("groups", [["Turky"], ["AUS", "Turky"]])
def test_an_unmatched_group_is_refused(study, groups):
    grouped = build_study(study, ["AUS", "TUR", "USA"], groups)
    with pytest.raises(pf.ProficioError, match="group 'Turky' of 'g'"):
        compute_scores(grouped)
    with pytest.raises(pf.ProficioError, match="group 'Turky' of 'g'"):
        pf.latent_regression("theta ~ 1", grouped)


def test_a_group_that_fits_two_levels_is_refused(study):
    with pytest.raises(pf.ProficioError, match="could be '001', '01'"):
        compute_scores(build_study(study, ["01", "001", "2"], [1]))


def test_subsets_and_files_with_fewer_groups_keep_working(study, expected):
    grouped = build_study(study, ["AUS", "TUR", "USA"], ["TUR"])
    subset = grouped.subset("g != 'TUR'")
    assert_allclose(compute_scores(subset), expected[LEVEL != 1], atol=1e-5)
    one_country = pf.Study(grouped.data[LEVEL == 0], items=grouped.items)
    assert_allclose(compute_scores(one_country), expected[LEVEL == 0], atol=1e-5)
    fit = pf.latent_regression("theta ~ 1", grouped)
    new_students = fit.posterior(grouped.data[LEVEL != 1])["theta_mean"]
    assert_allclose(new_students, fit.posterior()["theta_mean"][LEVEL != 1], atol=1e-5)


def test_answers_without_an_applicable_row_are_refused(study):
    grouped = build_study(study, ["AUS", "TUR", "USA"], ["TUR"])
    with pytest.raises(pf.ProficioError, match="300 students outside them"):
        compute_scores(grouped.replace(items=grouped.items[1:]))


def test_rows_by_two_variables_may_not_overlap(study):
    grouped = build_study(study, ["AUS", "TUR", "USA"], ["TUR"])
    with pytest.raises(pf.ProficioError, match="apply to the same students"):
        compute_scores(grouped.replace(items=add_group_rows(grouped.items, [1], "female")))


@pytest.mark.parametrize("levels", [["01", "02"], ["high", "-low"], ["1.1", "1.10"], ["NA", "EU"]])
def test_freed_parameters_survive_a_file(levels, tmp_path):
    items = pf.simulate(1, items=8, seed=2).items
    covariates = pd.DataFrame({"g": np.repeat(levels, 600)})
    study = pf.simulate(
        1200, items=add_group_rows(items, levels[1:]), covariates=covariates, seed=2
    )
    calibration = pf.calibrate("theta ~ 1", study.replace(items=items), group="g", misfit="free")
    assert len(calibration.decisions)
    calibration.write(tmp_path / "items.csv")
    before = pf.latent_regression("theta ~ g", calibration.study)
    after = pf.latent_regression("theta ~ g", study.replace(items=tmp_path / "items.csv"))
    assert_allclose(after.table()["estimate"], before.table()["estimate"], atol=1e-6)
