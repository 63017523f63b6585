import numpy as np
import pandas as pd
import pytest
from formulaic import Formula
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import proficio as pf
from proficio.formulas.matrix import build_model_matrix
from proficio.formulas.terms import parse_terms
from proficio.numerics.basis import build_orthonormal_basis

generator = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": generator.normal(size=60),
        "z": generator.integers(3, size=60),
        "w": generator.normal(size=60),
        "g": pd.Categorical(generator.choice(list("cab"), 60), list("cab")),
        "on task": generator.random(60),
    }
)
TERMS = ["x", "w", "g", "C(z)", "x:g", "g:C(z)", "center(w)", "I(x > 0)", "`on task`", "0"]


@given(st.lists(st.sampled_from(TERMS), min_size=2, max_size=6, unique=True))
def test_the_fast_path_gives_formulaics_matrix(terms):
    text = " + ".join(terms)
    matrix, encoding = build_model_matrix(parse_terms(text), DATA)
    plain = Formula(text).get_model_matrix(DATA)
    assert list(encoding.columns) == list(plain.columns)
    assert_allclose(matrix, plain.to_numpy(float))
    assert_allclose(encoding.build_matrix(DATA.tail(4)), matrix[-4:])


@given(st.integers(0, 1000))
def test_the_basis_is_orthonormal_and_drops_what_is_collinear(seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(50, 5)) * 10.0 ** generator.integers(-4, 5, 5) + [0, 0, 2000, 0, 0]
    x[:, 0], x[:, 4] = 1, x[:, 1] / x[:, 1].std() - x[:, 3] / x[:, 3].std()
    weights = generator.random(50)
    basis = build_orthonormal_basis(x, weights)
    columns = x @ basis.transform
    assert basis.explained_by == {4: [1, 3]}
    assert_allclose((columns.T * weights) @ columns / weights.sum(), np.eye(4), atol=1e-7)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("z == 2 & x > 0", (DATA["z"] == 2) & (DATA["x"] > 0)),
        ("z == 1 | z == 2 && g == 'a'", (DATA["z"] == 1) | (DATA["z"] == 2) & (DATA["g"] == "a")),
        ("not g in ['a', 'b']", DATA["g"] == "c"),
        ("0 < `on task` < 0.5", DATA["on task"] < 0.5),
        ("where(x > 0, 'a & b', 'c') == 'a & b'", DATA["x"] > 0),
    ],
)
def test_expressions(text, expected):
    assert pf.Study(DATA).assign(result=text).data["result"].tolist() == expected.tolist()


def test_a_comparison_with_a_missing_value_selects_no_row():
    study = pf.Study(pd.DataFrame({"g": ["a", "b", None, "Omitted"]}), missing=["Omitted"])
    assert study.subset("g != 'a'").data["g"].tolist() == ["b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os')", "not allowed"),
        ("I(x.to_csv('file'))", "not allowed"),
        ("I(np.load('file'))", "not allowed"),
        ("I(x.__class__)", "not allowed"),
        ("I([v for v in x])", "not allowed"),
        ("I((lambda: 1)())", "not allowed"),
        ("{open('file', 'w')}", "not allowed"),
        ("I(f'{x}')", "not allowed"),
        ("I(9 ** 9 ** 9)", "as a number"),
        ("I(g == 'a\\\\')", "has no level"),
        ("bs(x, df=1000000)", "from 1 to 100"),
        ("I(x - x.mean())", "center"),
        ("factor(g)", r"Write C\(\)"),
        ("x + (1 | g)", "cluster="),
        ("log(x)", "undefined in"),
    ],
)
def test_terms_that_are_refused(text, message):
    with pytest.raises(pf.ProficioError, match=message):
        build_model_matrix(parse_terms(text), DATA)


def test_one_dirty_cell_does_not_turn_a_number_into_categories():
    dirty = DATA.assign(x=DATA["x"].astype(str).where(DATA.index > 0, "#DIV/0!"))
    with pytest.raises(pf.ProficioError, match="'x' holds numbers, but also '#DIV/0!'"):
        build_model_matrix(parse_terms("x"), dirty)
