"""A calibration on merged students equals the calibration on all of them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf
from proficio.estimation.measurement import free_items

STUDENT_COUNT = 2400
# The items' models and scales, and the arguments of `calibrate`.
CASES = {
    "equal responses": (["2pl"] * 4, ["theta"], {"formula": "theta ~ female"}),
    "equal scores": (["rasch", "pcm"] * 4, ["theta"], {"formula": "theta ~ 1", "dif": "female"}),
    "mixed slopes": (
        ["rasch"] * 5 + ["2pl"],
        ["theta"],
        {"formula": "theta ~ 1", "group": "female"},
    ),
    "two scales": (["rasch"] * 4, ["u", "v"], {"formula": "u + v ~ 1"}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_merging_changes_no_result(case, is_weighted, monkeypatch):
    models, scales, options = CASES[case]
    simulated = pf.simulate(STUDENT_COUNT, scales=scales, items=len(models), model=models, seed=3)
    generator, data = np.random.default_rng(0), simulated.data
    items = simulated.items[["item", "scale", "model"]]
    data.loc[::3, items["item"].iloc[0]] = np.nan
    data["w"] = generator.choice([0, 0.5, 1, 3], STUDENT_COUNT)
    study = pf.Study(data, items=items, design=pf.Design(weight="w" if is_weighted else None))
    merge_persons, results = free_items.merge_equivalent_persons, []

    def record_merging(*arguments):
        results.append(merge_persons(*arguments))
        return results[-1]

    monkeypatch.setattr(free_items, "merge_equivalent_persons", record_merging)
    merged = pf.calibrate(study=study, **options)
    assert results[-1].sample.student_count < STUDENT_COUNT / 4
    monkeypatch.setattr(free_items, "merge_equivalent_persons", lambda *arguments: None)
    expected = pf.calibrate(study=study, **options)

    assert_allclose(merged.loglik, expected.loglik, atol=1e-3)
    pd.testing.assert_frame_equal(merged.items, expected.items, atol=5e-4, rtol=0)
    pd.testing.assert_frame_equal(merged.groups, expected.groups, atol=5e-4, rtol=0)
