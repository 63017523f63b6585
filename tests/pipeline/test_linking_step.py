import numpy as np
import pytest
from conditioning_fixtures import write_study_file

import proficio as pf


@pytest.mark.parametrize(
    "tables",
    ['[link]\nto = "old.csv"', '[calibrate]\nfixed = "old.csv"', "[calibrate]\nfixed = false"],
)
def test_a_new_calibration_is_linked_to_the_old_scale(survey, tmp_path, tables):
    old = survey.items.assign(a=survey.items["a"] / 2, b=2 * survey.items["b"] + 1)
    old[old.index % 10 < 7].to_csv(tmp_path / "old.csv", index=False)
    items = old if "false" in tables else old[["item", "scale"]]
    values = pf.run(write_study_file(tmp_path, survey, tables, items), seed=1).study.values("math")
    truth = 2 * survey.data["true_math"] + 1
    assert np.nanmean(values) == pytest.approx(truth.mean(), abs=0.12)
    assert np.nanstd(values) == pytest.approx(truth.std(), rel=0.06)


def test_link_options_without_a_target_are_rejected(survey, tmp_path):
    with pytest.raises(pf.ProficioError, match="nothing to link to"):
        pf.run(write_study_file(tmp_path, survey, '[link]\nmethod = "Mean_Sigma"'), seed=1)
