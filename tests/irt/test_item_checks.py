import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf
from proficio.irt.item_table import build_item_table, restore_item_table

ITEMS = ["q1", "q2", "q3"]
A, B, C = [2.5, 0.6, 1.8], [-0.5, 0.2, 1.0], [0.25, 0.2, 0.3]
RESPONSES = pd.DataFrame({"q1": [1], "q2": [0], "q3": [1]})


def build_table(**columns):
    return pd.DataFrame({"item": ITEMS} | columns)


def compute_eap(items):
    return pf.score("theta", pf.Study(RESPONSES, items=items), "eap")["estimate"][0]


def integrate_eap(**columns):
    theta = np.linspace(-8, 8, 801)
    study = pf.Study(RESPONSES, items=build_table(model="3pl", D=1.0, **columns))
    return np.average(
        theta,
        weights=np.exp(
            oracles.compute_scale_log_likelihoods(study, "theta", theta)[0] - theta**2 / 2
        ),
    )


OTHER_NAMES = """
    a1 A2 Slope SLOPE_2018 discrimination Dscrmn alpha a_param aparam IRT_a B.Cat1.Dim1 DISCRIM
    g guess Guessing pseudo_guessing Gussng lower_asymptote logit(g) c_est c1 LOWER
    u upper UpperAsymptote slip intercept easiness d0 xsi xsi.item AXsi_.Cat1 MEASURE
    difficulty item_difficulty Dffclt location beta b0 b01 b_1 delta.1 tau1 tau.Cat2 step1
    Threshold_1 Extrmt1 par.1 ESTIMATE scaling_constant
"""


@pytest.mark.parametrize("name", OTHER_NAMES.split())
def test_a_parameter_under_another_name_is_rejected(name):
    with pytest.raises(pf.ProficioError) as error:
        build_item_table(build_table(b=B, **{name: C}))
    assert repr(name) in str(error.value)


@pytest.mark.parametrize(
    "columns",
    [
        {"g": 0, "u": 1},
        {"Slope": A, "difficulty": B},
        {"se_a": C, "se_b": C, "b_se": C, "slope_se": C, "Slope S.E.": C},
        {"p_value": C, "infit": A, "word_length": A, "text_difficulty": C, "property_g": C},
        {"difficulty": [1, 2, 3], "a1": [1, 0, 1], "steps": [2, 4, 3], "guessable": [0, 1, 0]},
        {"location": ["top", "top", "end"], "Metric": "PISA 2018", "group": [1, 1, 2]},
        {"b1": B},
        {"d1": 0, "d2": 0},
    ],
)
def test_properties_and_redundant_columns_leave_the_model_unchanged(columns):
    actual = compute_eap(build_table(a=A, b=B, **columns))
    assert_allclose(actual, integrate_eap(a=A, b=B, c=0), atol=1e-5)


GROUP_ROW = {"item": ["q1", "q1", "q2"], "group_by": [None, "g", None], "group": [None, "x", None]}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"slope": [1, 2, 1], "b": B}, "'slope'"),
        ({"a1": [1, 2, 1], "b": B}, "'a1'"),
        ({"a": A, "b": B, "guessing": [25, 20, 25]}, "'guessing'"),
        ({"a": A, "b": B, "g": ["0,2", "0,1", "-"]}, "'g'"),
        ({"a": A, "b": B, "c": C, "d": [0.98, 1, 0.97]}, "'d' of the item table is ambiguous"),
        ({"a": A, "b": B, "c": C, "D": [0.98, 1, 0.97]}, "upper asymptote"),
        ({"a": A, "b": B, "D": 1.7, "d": C}, "'d'"),
        ({"a": 1.0, "b": [-0.2, -0.5, -0.7], "c": [0.2, 0.5, 0.7]}, "an intercept"),
        ({"a": A, "b1": B, "b2": 2.0}, "'grm'"),
        ({"a": [1.2, None, 0.8], "b": B}, "Item q2 has no slope"),
        ({"b": B, "b1": -1.0, "b2": 1.0}, "has b beside b1"),
        ({"b": B, "d1": 0.5, "b1": 3.0}, "b1 unequal to b - d1"),
        ({"b": B, "d2": 0.5}, "gap in its steps d1"),
        ({"model": "rasch", "a": A, "b": B}, "is rasch or pcm, but has a slope"),
        ({"b": B, "excluded": [False, True, False]}, "Item q2 is excluded"),
        ({"b": B, "excluded": "maybe"} | GROUP_ROW, "excluded=maybe"),
        (GROUP_ROW | {"b": B, "group_by": None}, "Item q1 has a group but no group_by"),
        (GROUP_ROW | {"b": B, "loading": [1, 2, 1]}, "other scales or loadings"),
        (GROUP_ROW | {"b": B, "scale": ["s", "t", "s"]}, "other scales or loadings"),
    ],
)
def test_ambiguous_or_ineffective_cells_are_rejected(columns, message):
    with pytest.raises(pf.ProficioError, match=message):
        build_item_table(build_table(**columns))


def test_scales_in_two_letter_cases_are_one_scale():
    actual = compute_eap(build_table(scale=["theta", "Theta", " THETA"], a=A, b=B, c=C))
    assert_allclose(actual, integrate_eap(a=A, b=B, c=C), atol=1e-5)


def test_rasch_items_may_share_a_slope():
    actual = compute_eap(build_table(model="rasch", a=1.4, b=B))
    assert_allclose(actual, integrate_eap(a=1.4, b=B, c=0), atol=1e-5)


def test_metric_is_known_in_any_letter_case():
    assert build_item_table(build_table(METRIC="Pisa 2018"))["metric"].tolist() == ["Pisa 2018"] * 3


def test_a_restored_table_keeps_its_meaning():
    saved = build_table(scale="theta", model="2pl", a=A, b=B, g=C)
    restored = restore_item_table(saved)
    assert restored["g"].tolist() == C
    assert_allclose(compute_eap(restored), integrate_eap(a=A, b=B, c=0), atol=1e-5)
    assert not saved.attrs
    assert restore_item_table(build_table(scale=["s", "S", "s"], b=B))["scale"].nunique() == 2
