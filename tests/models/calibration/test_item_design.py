"""A design gives the same results in the sparse matrices that large tests use."""

import pandas as pd
import pytest

import proficio as pf
from proficio.estimation.measurement import item_parameterization
from proficio.numerics import sparse_matrices


@pytest.mark.parametrize(
    "options",
    [
        {"fixed": {"item1": {"b": 0.5}}, "tie": {"a": ["item2", "item3"]}},
        {"dif": "female"},
        {"model": "rasch", "difficulty": "task"},
    ],
    ids=["constraints", "dif", "predictors"],
)
def test_sparse_and_dense_designs_agree(options, monkeypatch):
    study = pf.simulate(800, items=6, seed=1)
    study = study.replace(items=study.items[["item"]].assign(task=list("aabbcc")))
    expected = pf.calibrate("theta ~ 1", study, **options).items
    for module in (sparse_matrices, item_parameterization):
        monkeypatch.setattr(module, "MAX_DENSE_SIZE", 0)
    actual = pf.calibrate("theta ~ 1", study, **options).items
    pd.testing.assert_frame_equal(actual, expected, atol=1e-6)
