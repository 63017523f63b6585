"""Collinear terms, rare levels and reference levels."""

import pytest
from numpy.testing import assert_allclose

import proficio as pf


def test_nearly_identical_predictors_are_reported(country_study):
    fit = pf.regress("math ~ age + copy", country_study.assign(copy="age * (1 + 1e-13)"))
    assert fit.table()["term"].tolist() == ["Intercept", "age"]
    assert "collinear with age" in fit.dropped.columns["copy"]


@pytest.mark.parametrize("family", ["gaussian", "logit", "quantile"])
def test_a_level_in_one_school_is_the_only_term_without_an_error(country_study, family):
    left = "sex" if family == "logit" else "math"
    table = pf.regress(
        f"{left} ~ age + rare", country_study.assign(rare="school == 4"), family
    ).table()
    assert table["estimate"].notna().all()
    assert table["se"].isna().tolist() == [False, False, True]


def test_a_group_without_the_reference_level_says_so(study):
    data = study.data.query("country != 'B' or books != 'few'")
    fit = pf.regress("math ~ books", study.replace(data=data), by="country")
    assert "The reference level of books is many in country B." in fit.format_footnotes()
    # Its terms mean something else, so they are not lined up with the other countries'.
    assert set(fit.compare().table()["country"]) == {"C - A"}
    assert fit.table()["term"][4] == "books[T.some] (books from many)"


def test_a_numeric_factor_without_its_first_level_is_marked(study):
    incomplete = study.subset("country != 'B' or zone > 1")
    fit = pf.regress("math ~ C(zone)", incomplete, by="country")
    assert "The reference level of zone is 2 in country B." in fit.notes


def test_a_variable_may_be_missing_where_its_expression_is_defined(country_study):
    study = country_study.assign(age=lambda data: data["age"].mask(data["zone"] == 1))
    fit = pf.regress("math ~ where(zone == 1, 14, age)", study)
    expected = pf.regress("math ~ age", study.assign(age=study.data["age"].fillna(14)))
    assert fit.n == len(study)
    assert_allclose(fit.covariance(), expected.covariance())


def test_r_squared_by_group_equals_that_of_each_subset(study):
    r_squared = pf.regress("math ~ age", study, by="country").r_squared
    expected = pf.regress("math ~ age", study.subset("country == 'B'")).r_squared
    assert_allclose(r_squared["B"], expected)
