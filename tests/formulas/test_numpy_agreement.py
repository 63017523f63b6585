"""Random expression trees give what plain NumPy gives on the codes, with NaN for missing."""

import operator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import proficio as pf
from proficio.codebook import Variable
from proficio.formulas.matrix import build_model_matrix, find_complete_rows
from proficio.formulas.terms import parse_terms

ROW_COUNT = 60
LABELS = {-1: "never", 0: "rarely", 4: "often", 7: "always"}
ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply}
COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
COMPARISONS |= {">": operator.gt, ">=": operator.ge}


def draw_values(generator, choices):
    return generator.choice(np.array(choices, dtype=float), ROW_COUNT)


def build_study():
    """Return a study, and each variable as float64 with NaN for missing."""
    generator = np.random.default_rng(11)
    arrays = {
        "real": draw_values(generator, [-2.5, 0, 0.25, 3, np.nan]),
        "int8": draw_values(generator, [-128, -3, 0, 100, 127]),
        "uint8": draw_values(generator, [0, 1, 200, 255]),
        "nullable": draw_values(generator, [-30_000, 0, 30_000, np.nan]),
        "float32": draw_values(generator, [0, 4097, 2**24]),
        "flag": draw_values(generator, [0, 1]),
        "answer": draw_values(generator, [0, 1, np.nan]),
        "declared": draw_values(generator, [1, 2, np.nan]),
        "labelled": draw_values(generator, [*LABELS, np.nan]),
    }
    dtypes = {"int8": "int8", "uint8": "uint8", "nullable": "Int16", "float32": "float32"}
    data = pd.DataFrame(arrays).astype(dtypes | {"flag": "bool", "answer": "boolean"})
    data["declared"] = data["declared"].fillna(99).astype("int8")
    # The categories are not in code order.
    labels = data["labelled"].map(LABELS).fillna("Omitted")
    data["labelled"] = pd.Categorical(labels, sorted([*LABELS.values(), "Omitted"]))
    codebook = {
        "declared": Variable(missing=(99,)),
        "labelled": Variable(values=LABELS | {9: "Omitted"}, missing=("Omitted",)),
    }
    return pf.Study(data, codebook=codebook), arrays


STUDY, ARRAYS = build_study()


@dataclass(frozen=True, repr=False)
class Tree:
    text: str
    expected: np.ndarray

    def __repr__(self):
        return self.text


def propagate_missing(result, *operands):
    return np.where(np.isnan(sum(operands)), np.nan, result)


def build_constant(value):
    return Tree(f"({value})", np.full(ROW_COUNT, float(value)))


def build_arithmetic(symbol, left, right):
    expected = ARITHMETIC[symbol](left.expected, right.expected)
    return Tree(f"({left} {symbol} {right})", expected)


def build_comparison(symbol, left, right):
    result = COMPARISONS[symbol](left.expected, right.expected)
    # The unary plus makes `labelled` a number, which any constant may be compared with.
    text = f"(+{left} {symbol} +{right})"
    return Tree(text, propagate_missing(result, left.expected, right.expected))


def build_level_comparison(symbol, code, use_label):
    codes = ARRAYS["labelled"]
    text = f"(labelled {symbol} {LABELS[code] if use_label else code!r})"
    return Tree(text, propagate_missing(COMPARISONS[symbol](codes, code), codes))


def build_membership(template, members):
    codes = ARRAYS["labelled"]
    constants = [LABELS[code] if index % 2 else code for index, code in enumerate(members)]
    result = np.isin(codes, members) != ("not" in template)
    return Tree(template.format(constants), propagate_missing(result, codes))


def build_logic(symbol, left, right):
    """Kleene's logic: with missing ranked between false and true, and is min and or is max."""
    ranks = [np.where(np.isnan(x), 0.5, x != 0) for x in (left.expected, right.expected)]
    rank = np.minimum(*ranks) if symbol in ("and", "&") else np.maximum(*ranks)
    return Tree(f"({left} {symbol} {right})", np.where(rank == 0.5, np.nan, rank))


def build_where(condition, first, second):
    result = np.where(condition.expected != 0, first.expected, second.expected)
    text = f"where({condition}, {first}, {second})"
    return Tree(text, propagate_missing(result, condition.expected))


UNARY = {
    "(-{})": np.negative,
    "abs({})": np.abs,
    "isnan({})": lambda x: np.isnan(x).astype(float),
    "(not {})": lambda x: propagate_missing(x == 0, x),
    "({} ** 2)": np.square,
    "({} / 4)": lambda x: x / 4,
    "({} // 7)": lambda x: x // 7,
    "({} % 7)": lambda x: x % 7,
    "{}.fillna(5)": lambda x: np.where(np.isnan(x), 5, x),
    "{}.between(0, 4)": lambda x: propagate_missing((x >= 0) & (x <= 4), x),
}


def build_unary(template, operand):
    return Tree(template.format(operand), UNARY[template](operand.expected))


def extend_trees(trees):
    operands = trees | st.sampled_from([-1, 0, 2, 0.25, 200]).map(build_constant)
    return st.one_of(
        st.builds(build_arithmetic, st.sampled_from(list(ARITHMETIC)), trees, operands),
        st.builds(build_comparison, st.sampled_from(list(COMPARISONS)), operands, trees),
        st.builds(build_logic, st.sampled_from(["and", "or", "&", "|"]), trees, trees),
        st.builds(build_where, trees, operands, operands),
        st.builds(build_unary, st.sampled_from(list(UNARY)), trees),
    )


CODES = st.sampled_from(list(LABELS))
LEAVES = st.one_of(
    st.sampled_from([Tree(name, values) for name, values in ARRAYS.items()]),
    st.builds(build_level_comparison, st.sampled_from(list(COMPARISONS)), CODES, st.booleans()),
    st.builds(
        build_membership,
        st.sampled_from(["(labelled in {})", "(labelled not in {})", "labelled.isin({})"]),
        st.lists(CODES, max_size=3),
    ),
)
TREES = extend_trees(st.recursive(LEAVES, extend_trees, max_leaves=5))


@seed(11)
@settings(max_examples=100)
@given(TREES)
def test_assign_and_formula_terms_agree_with_numpy(tree):
    codes = STUDY.assign(result=tree.text).codes("result")
    assert_allclose(codes.to_numpy(float, na_value=np.nan), tree.expected, rtol=1e-14)

    terms = parse_terms(f"0 + I({tree} + 0)").bind_source(STUDY)
    frame = STUDY.select_columns(terms.variables)
    rows, _ = find_complete_rows(frame, terms)
    assert_array_equal(rows, ~np.isnan(tree.expected))
    if rows.any() and np.nanmax(np.abs(tree.expected)) < 1e100:
        assert_allclose(
            build_model_matrix(terms, frame[rows])[0][:, 0], tree.expected[rows], rtol=1e-14
        )


@seed(11)
@given(TREES)
def test_subset_and_mean_agree_with_numpy(tree):
    present = tree.expected[~np.isnan(tree.expected)]
    if (present > 0).any():
        assert STUDY.subset(f"{tree} > 0").data.index.tolist() == list(
            np.flatnonzero(tree.expected > 0)
        )
        estimate = pf.mean(tree.text, STUDY).table()["estimate"]
        assert_allclose(estimate, present.mean(), atol=1e-12 * np.abs(present).max())
