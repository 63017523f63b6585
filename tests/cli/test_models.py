import numpy as np
import pandas as pd
import pytest

import proficio as pf

FIT = "fit students.csv 'theta ~ x + female' --items items.csv"
CALIBRATE = "calibrate students.csv --item-columns 'item*'"


def remove_design(study):
    return study.replace(design=pf.Design())


def test_fit_gives_the_librarys_table_and_draws(read_records, study, tmp_path):
    design = "--weight weight --strata stratum --psu school"
    files = "--pvs 3 --seed 4 --out pvs.parquet --save m.fit --table t.csv --plot student=s.svg"
    table = read_records(f"{FIT} {design} {files} --test female")
    fit = pf.latent_regression("theta ~ x + female", study)
    for actual in (table, pd.read_csv("t.csv"), pf.load("m.fit").table()):
        pd.testing.assert_frame_equal(actual, fit.table(), check_dtype=False)
    drawn = pd.read_parquet("pvs.parquet").filter(like="theta_pv")
    np.testing.assert_allclose(drawn, fit.draw(3, seed=4).values("theta"), atol=1e-6)
    assert "<svg" in (tmp_path / "s.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("--grid -4 4 21 --information-matrix gradient", {"grid": (-4, 4, 21)}),
        ("--cluster school --variance robust", {"cluster": "school", "variance": "robust"}),
        ("--group female --min-responses 2", {"group": "female", "min_responses": 2}),
    ],
)
def test_fit_passes_its_options_on(read_records, study, arguments, options):
    information = "gradient" if "gradient" in arguments else "observed"
    fit = pf.latent_regression(
        "theta ~ x + female", remove_design(study), information=information, **options
    )
    pd.testing.assert_frame_equal(
        read_records(f"{FIT} {arguments}"), fit.table(), check_dtype=False
    )


@pytest.mark.parametrize("line", [FIT, CALIBRATE])
def test_an_unconverged_model_fails_and_writes_nothing(run_command, tmp_path, line):
    status, stdout, stderr = run_command(f"{line} --max-iterations 1 --out o.csv --save m.fit")
    assert status == 1 and "NOT CONVERGED" in stdout and "not converged" in stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["items.csv", "students.csv"]


def test_a_calibration_feeds_fit_score_and_link(read_records, study):
    files = "--out new.csv --scales-out scales.csv --reporting 250 50 --plot wright=w.png"
    table = read_records(f"{CALIBRATE} -D 1.7 --priors a=lognormal,0,0.5 {files}")
    uncalibrated = remove_design(study).replace(items=list(study.items["item"]))
    calibration = pf.calibrate(
        "theta ~ 1", uncalibrated, D=1.7, priors={"a": ("lognormal", 0, 0.5)}
    )
    np.testing.assert_allclose(table[["a", "b", "se_a"]], calibration.items[["a", "b", "se_a"]])
    fitted = read_records("fit students.csv 'theta ~ 1' --items new.csv --scales scales.csv")
    on_theta = pf.latent_regression("theta ~ 1", calibration.study).table()["estimate"].item()
    assert fitted["estimate"].item() == pytest.approx(250 + 50 * on_theta)
    scores = read_records("score students.csv --items new.csv --id id --out scores.csv")
    np.testing.assert_allclose(
        scores[["estimate", "se"]], pf.score("theta", calibration.study), atol=1e-6
    )
    pd.testing.assert_frame_equal(pd.read_csv("scores.csv"), scores)
    constants = read_records("link new.csv items.csv --method haebara --out linked.csv")
    expected = pf.link(calibration, study, "haebara")
    assert constants["slope"].item() == pytest.approx(expected.slope)
    np.testing.assert_allclose(pd.read_csv("linked.csv")["b"], expected.items["b"], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "rows", "column"),
    [
        ("--dif female --dif-items item1,item2 --show dif", 2, "p_adjusted"),
        ("--dif female --dif-items item1 --show dif-tests", 1, "chi2"),
        ("--group female --senate --show fit", 16, "rmsd"),
        ("--group female --distribution histogram --show groups", 2, "sd"),
        ("--cluster school --model rasch --show clusters", 30, "se"),
        ("--compare rasch", 2, "aic"),
    ],
)
def test_calibrate_reaches_each_table(read_records, arguments, rows, column):
    table = read_records(f"{CALIBRATE} {arguments}")
    assert len(table) == rows and table[column].notna().all()


def test_anchors_and_item_predictors(read_records, study):
    anchored = read_records("calibrate students.csv --items items.csv --fixed item1 item2")
    np.testing.assert_allclose(anchored["b"][:2], study.items["b"][:2])
    anchored = read_records("calibrate students.csv --items items.csv --fixed all")
    np.testing.assert_allclose(anchored["b"], study.items["b"])
    study.items[:3].to_csv("anchors.csv", index=False)
    anchored = read_records(f"{CALIBRATE} --fixed anchors.csv")
    np.testing.assert_allclose(anchored["b"][:3], study.items["b"][:3])
    pd.DataFrame({"item": ["p", "q"], "late": [0, 1]}).to_csv("new.csv", index=False)
    line = "calibrate students.csv --items items.csv --difficulty late"
    effects = read_records(f"{line} --show predictors")["estimate"]
    np.testing.assert_allclose(
        read_records(f"{line} --predict new.csv")["estimate"], effects.cumsum()
    )
