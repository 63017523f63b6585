"""The automatic treatment of misfit allows for the RMSD's sampling error."""

import numpy as np
import pandas as pd
import pytest

import proficio as pf


def simulate_groups(model, group_count, group_size, shift=0.0, weighted=False):
    """The first item is harder by `shift` in group 1."""
    common = pf.simulate(2, items=15, model=model, seed=2).items
    steps = common.columns.intersection(["b", "b1", "b2"])
    common.loc[0, steps] -= common.loc[0, steps].mean() + shift / 2
    shifted = common[:1].assign(
        group_by="g", group=1, **{name: common[name] + shift for name in steps}
    )
    students = pd.DataFrame({"g": np.arange(group_count).repeat(group_size)})
    items = pd.concat([common, shifted])
    study = pf.simulate(items=items, covariates=students, weighted=weighted, seed=2)
    return study.replace(items=common)


@pytest.mark.parametrize(
    ("model", "action", "weighted"),
    [("2pl", "free", False), ("2pl", "exclude", True), ("gpcm", "free", True)],
)
def test_few_clean_cells_are_treated_in_small_groups(model, action, weighted):
    study = simulate_groups(model, 20, 60, weighted=weighted)
    calibration = pf.calibrate("theta ~ 1", study, group="g", misfit=action)
    assert (calibration.item_fit()["rmsd"] > 0.1).mean() > 0.08
    assert calibration.common_share > 0.98


@pytest.mark.parametrize(("group_size", "shift"), [(60, 2.0), (300, 1.0)])
def test_misfit_beyond_sampling_error_is_freed(group_size, shift):
    study = simulate_groups("rasch", 10, group_size, shift)
    decisions = pf.calibrate("theta ~ 1", study, group="g", misfit="free").decisions
    assert ["item01", 1] in decisions[["item", "group"]].to_numpy().tolist()
