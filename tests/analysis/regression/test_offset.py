"""The offset of a Poisson regression. test_regression_peers.py compares it with R's survey."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import proficio as pf
from proficio.formulas.terms import split_offset

COLUMNS = ["estimate", "se"]


@pytest.fixture(scope="module")
def count_study(country_study):
    generator = np.random.default_rng(1)
    days = generator.integers(20, 200, len(country_study))
    return country_study.assign(days=days, absences=generator.poisson(days / 30))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x + offset(log(t)) + z", ("x + z", "log(t)")),
        ("offset(t)", ("1", "t")),
        ("offset(a - b) + x + offset(c) - 1", ("x- 1", "(a - b) + (c)")),
        ("x * offset(t) + my_offset(t)", ("x * offset(t) + my_offset(t)", None)),
    ],
)
def test_only_additive_terms_are_offsets(text, expected):
    terms, offset = split_offset(text)
    assert (terms.replace(" ", ""), offset) == (expected[0].replace(" ", ""), expected[1])


def test_a_model_of_levels_gives_their_rates(count_study):
    fit = pf.regress("absences ~ 0 + books + offset(log(days))", count_study, "poisson")

    def compute_log_rate(data, weights):
        return np.log(weights @ data["absences"] / (weights @ data["days"]))

    expected = pf.estimate(compute_log_rate, count_study, by="books")
    assert_allclose(fit.table()[COLUMNS], expected.table()[COLUMNS], rtol=1e-6)
    null_fit = pf.regress("absences ~ offset(log(days))", count_study, "poisson")
    assert null_fit.r_squared == pytest.approx(0, abs=1e-12)


def test_an_offset_that_varies_by_pv_shifts_the_coefficient_of_its_scale(count_study):
    expected = pf.regress("absences ~ science", count_study, "poisson").table()
    fit = pf.regress("absences ~ science + offset(science / 500)", count_study, "poisson")
    expected.loc[1, "estimate"] -= 1 / 500
    assert_allclose(fit.table()[COLUMNS], expected[COLUMNS], rtol=1e-6)


@pytest.mark.parametrize("variance", ["replicate", "taylor"])
def test_absorbed_effects_and_margins_keep_each_rows_exposure(count_study, variance):
    formula, options = "absences ~ age + offset(log(days))", {"variance": variance}
    absorbed = pf.regress(formula, count_study, "poisson", absorb="books", **options)
    dummies = pf.regress(f"{formula} + books", count_study, "poisson", **options)
    assert_allclose(absorbed.table()[COLUMNS], dummies.table()[COLUMNS][1:2], rtol=1e-5)
    rows = count_study.subset("age.notna() and books.notna()")
    mean = pf.mean("absences", rows, **options).table()
    for fit in (absorbed, dummies):
        assert_allclose(fit.predict().table()[COLUMNS], mean[COLUMNS], rtol=1e-5)
        effect = fit.compute_marginal_effects("age").table()["estimate"]
        assert_allclose(effect, absorbed.table()["estimate"] * mean["estimate"], rtol=1e-5)


@pytest.mark.parametrize(
    ("terms", "family", "message"),
    [
        ("age + offset(log(days))", "gaussian", "family='poisson'"),
        ("age:offset(days)", "poisson", "a term of its own"),
        ("age + offset(days)", "poisson", r"Write offset\(log\(days\)\)"),
        ("age + offset(log(0 * days))", "poisson", "is infinite in"),
    ],
)
def test_an_invalid_offset_is_refused(count_study, terms, family, message):
    with pytest.raises(pf.ProficioError, match=message):
        pf.regress(f"absences ~ {terms}", count_study, family)
