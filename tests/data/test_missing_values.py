"""One rule decides what is missing, for covariates, items and weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf


def test_missing_codes_in_items_are_not_scores():
    simulated = pf.simulate(800, items=6, model="grm", seed=1)
    names = list(simulated.items["item"])
    data = simulated.data[names]
    data = data.mask(np.random.default_rng(1).random(data.shape) < 0.15)
    expected = pf.calibrate("theta ~ 1", pf.Study(data, items=names), model="grm").items["a"]
    codebook = dict.fromkeys(names, pf.Variable(missing=(3.0,)))
    for declaration in ({"missing": [3]}, {"codebook": codebook}):
        study = pf.Study(data.fillna(3), items=names, **declaration)
        assert_allclose(pf.calibrate("theta ~ 1", study, model="grm").items["a"], expected)
        assert study.column(names[0], keep_missing=True).max() == 3
    assert study.replace(codebook={}).data[names[0]].max() == 3


def test_a_missing_code_in_the_weight_drops_the_row():
    data = pd.DataFrame({"y": [1.0, 2.0, 50.0], "w": [1.0, 3.0, 9999.0]})
    result = pf.mean("y", pf.Study(data, design=pf.Design(weight="w"), missing=[9999]))
    assert result.table()["estimate"][0] == pytest.approx(1.75)
    assert result.dropped == {"missing w": 1}


@pytest.mark.parametrize("missing", [9, "Not sure"])
@pytest.mark.parametrize("as_labels", [True, False])
def test_a_missing_value_is_named_by_code_or_label(missing, as_labels):
    labels = {1.0: "Yes", 2.0: "No", 9.0: "Not sure"}
    codes = pd.Series([1.0, 2.0, 9.0, 1.0])
    column = pd.Categorical(codes.map(labels), list(labels.values())) if as_labels else codes
    study = pf.Study({"q": column}, codebook={"q": pf.Variable(values=labels)}, missing=[missing])
    assert study.column("q").isna().tolist() == [False, False, True, False]
