import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit

import proficio as pf

METHODS = ["stocking-lord", "haebara", "mean-sigma", "mean-mean"]


@pytest.fixture(scope="module")
def study():
    return pf.simulate(200, items=12, model=["3pl", "gpcm", "2pl", "grm"], D=1.7, seed=1)


def transform_items(items, slope, intercept):
    steps = items[items.columns.intersection(["b", "b1", "b2"])]
    return items.assign(a=items["a"] / slope, **(slope * steps + intercept))


@given(slope=st.floats(0.3, 3), intercept=st.floats(-2, 2), method=st.sampled_from(METHODS))
def test_an_exact_change_is_recovered(study, slope, intercept, method):
    group_row = study.items.head(1).assign(b=0.4, group_by="female", group=1)
    source = pd.concat([study.items, group_row], ignore_index=True)
    target = transform_items(source, slope, intercept)
    result = pf.link(source, target.iloc[3:].iloc[::-1], method)
    assert (result.slope, result.intercept) == pytest.approx((slope, intercept), abs=1e-6)
    columns = ["a", "b", "c", "b1", "b2"]
    np.testing.assert_allclose(result.items[columns], target[columns], atol=1e-5)
    assert result.table()["n"].item() == 9


@pytest.mark.parametrize("method", METHODS)
def test_noisy_items_match_each_methods_definition(method):
    source, generator = pf.simulate(5, model="3pl", seed=2).items, np.random.default_rng(0)
    target = transform_items(source, 1.3, 0.4)
    target[["a", "b"]] += generator.normal(0, 0.1, (20, 2))
    theta = np.linspace(-6, 6, 241)

    def compute_curves(table):
        a, b, c = table[["a", "b", "c"]].to_numpy().T[..., None]
        return c + (1 - c) * expit(a * (theta - b))

    def compute_loss(constants):
        difference = compute_curves(transform_items(source, *constants)) - compute_curves(target)
        squares = (
            (difference**2).sum(axis=0) if method == "haebara" else difference.sum(axis=0) ** 2
        )
        return squares @ np.exp(-(theta**2) / 2)

    if method.startswith("mean"):
        sd_ratio, slope_ratio = (
            target["b"].std() / source["b"].std(),
            source["a"].sum() / target["a"].sum(),
        )
        slope = sd_ratio if method == "mean-sigma" else slope_ratio
        expected = slope, target["b"].mean() - slope * source["b"].mean()
    else:
        expected = minimize(compute_loss, [1, 0]).x
    result = pf.link(source, target, method)
    assert (result.slope, result.intercept) == pytest.approx(tuple(expected), abs=1e-4)


def test_linked_items_give_linked_scores_and_errors(study):
    source = study.items.assign(se_a=0.1, se_b=0.2)
    result = pf.link(source, transform_items(study.items, 2, 1))
    linked = pf.score("theta", study.replace(items=result.items))
    np.testing.assert_allclose(linked, pf.score("theta", study) * 2 + [1, 0], atol=1e-3)
    np.testing.assert_allclose(result.items[["se_a", "se_b"]], [[0.05, 0.4]] * 12, atol=1e-6)


def test_an_exported_partial_credit_item_keeps_its_curves(tmp_path):
    items = pd.DataFrame(
        {"item": ["p"], "model": "gpcm", "a": 1.6, "b": 0.3, "d1": 0.5, "d2": -0.5}
    )
    study = pf.Study(pd.DataFrame({"p": [0, 1, 2]}), items=items)
    pf.link(items, items).items.to_csv(tmp_path / "items.csv", index=False)
    reloaded = study.replace(items=tmp_path / "items.csv")
    np.testing.assert_allclose(pf.score("theta", reloaded), pf.score("theta", study), atol=1e-9)


def test_rasch_items_only_shift_unless_the_unit_changes():
    source = pd.DataFrame({"item": list("abc"), "model": "rasch", "b": [-1.0, 0, 1]})
    result = pf.link(source, source.assign(item=list("ABC"), b=[-1.0, 0.5, 2]), "mean-sigma")
    assert (result.slope, result.intercept, set(result.items["model"])) == (1, 0.5, {"rasch"})
    rescaled = pf.link(source, source.assign(model="2pl", a=0.5, b=[-2.0, 0, 2])).items
    assert set(rescaled["model"]) == {"2pl"}
    np.testing.assert_allclose(rescaled["a"], 0.5, atol=1e-6)


def test_a_drifting_item_has_the_largest_rmsd_and_can_be_excluded(study):
    target = study.items
    target.loc[2, "b"] += 1
    assert pf.link(study, target).common.set_index("item")["rmsd"].idxmax() == "item03"
    result = pf.link(study, target, common=target["item"].drop(2))
    assert (result.slope, result.intercept) == pytest.approx((1, 0), abs=1e-7)


def test_each_scale_has_separate_constants():
    items = pf.simulate(5, scales=["a", "b"], items=4, seed=1).items
    result = pf.link(
        items, pd.concat([transform_items(items[:4], 2, 1), transform_items(items[4:], 0.5, -1)])
    )
    np.testing.assert_allclose(result.table()[["slope", "intercept"]], [[2, 1], [0.5, -1]])
    with pytest.raises(pf.ProficioError, match="Each scale has its own slope"):
        _ = result.slope


def test_an_impossible_link_names_its_cause(study):
    items = study.items
    with pytest.raises(pf.ProficioError, match="no item with parameters in both"):
        pf.link(items[:6], items[6:])
    with pytest.raises(pf.ProficioError, match="thresholds do not vary"):
        pf.link(items, items[:1], "mean-sigma")
    with pytest.raises(pf.ProficioError, match=r"item02.* other categories"):
        pf.link(items, items.assign(b2=np.nan))
