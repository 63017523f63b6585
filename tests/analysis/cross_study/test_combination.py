"""Results from several studies: side by side, and averaged."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import proficio as pf
from proficio.analysis import combine


def test_an_average_leaves_out_a_missing_country(study):
    incomplete = study.assign(age=study.data["age"].mask(study.data["country"] == "B"))
    with pytest.warns(pf.ProficioWarning):
        means = pf.mean("age", incomplete, by=["country", "sex"])
    parts = means.table().query("country != 'B' and sex == 'boy'")
    actual = pf.average(means)
    row = actual.table().iloc[1]
    assert_allclose([row.estimate, row.se], [parts.estimate.mean(), np.hypot(*parts.se) / 2])
    assert row.averaged == 2
    assert "leave out country B" in repr(actual)


def test_separate_studies_combine_like_countries(study):
    results = {c: pf.mean("math", study.subset(f"country == '{c}'")) for c in "ABC"}
    together = pf.mean("math", study, by="country")
    assert_allclose(combine(results).covariance(), together.covariance())
    assert_allclose(pf.average(results).table()["se"], pf.average(together).table()["se"])
