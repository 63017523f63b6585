import numpy as np
import pandas as pd
import pytest

import proficio as pf


def get_estimates(result):
    return result.table().set_index("statistic")["estimate"]


def test_classical_statistics_match_pandas():
    study = pf.simulate(300, items=6, model=["2pl", "gpcm"], seed=1)
    responses = study.data[study.items["item"]]
    uncalibrated = study.replace(items=list(responses))
    table = pf.item_statistics("theta", uncalibrated).table()
    item_rest = [
        responses[item].corr(responses.drop(columns=item).sum(axis=1)) for item in responses
    ]
    np.testing.assert_allclose(table["item_rest"], item_rest)
    np.testing.assert_allclose(table["facility"], responses.mean() / ([1, 2] * 3))
    alpha = 6 / 5 * (1 - responses.var().sum() / responses.sum(axis=1).var())
    assert get_estimates(pf.reliability("theta", uncalibrated)).to_dict() == pytest.approx(
        {"alpha": alpha}
    )


@pytest.mark.parametrize("function", [pf.reliability, pf.item_statistics])
def test_weights_act_as_repeated_rows(function):
    study = pf.simulate(200, items=6, model=["3pl", "grm"], seed=2)
    data = study.data.assign(frequency=np.arange(200) % 3 + 1)
    weighted = pf.Study(data, items=study.items, design=pf.Design(weight="frequency"))
    repeated = pf.Study(data.loc[data.index.repeat(data["frequency"])], items=study.items)
    actual, expected = (
        function("theta", rows).table().drop(columns="n") for rows in (weighted, repeated)
    )
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


def test_reliability_and_fit_recover_the_truth():
    study = pf.simulate(20_000, items=30, model=["2pl", "gpcm"], blocks=3, effects={}, seed=3)
    reliability = get_estimates(pf.reliability("theta", study))
    true_theta = study.data["true_theta"]
    for method in ("eap", "wle"):
        r_squared = pf.score("theta", study, method)["estimate"].corr(true_theta) ** 2
        assert reliability[method] == pytest.approx(r_squared, abs=0.01)
    random_scores = np.random.default_rng(0).integers(2, size=len(study))
    table = pf.item_statistics(
        "theta", study.assign(item01=random_scores + 0 * study.data["item01"])
    ).table()
    assert table["infit"][0] > 1.15 and abs(table["item_rest"][0]) < 0.03
    without_misfit = pf.item_statistics("theta", study).table()
    # One item's mean square has a sampling SD of up to 0.02 here, so their average is tested.
    assert without_misfit["infit"].mean() == pytest.approx(1, abs=0.01)


def test_each_booklet_is_analyzed_separately_and_marks_absent_items():
    study = pf.simulate(600, items=9, blocks=3, seed=4)
    assert "by='booklet'" in str(pf.reliability("theta", study))
    for function in (pf.reliability, pf.item_statistics):
        table = function("theta", study, by="booklet").table()
        booklet = table[table["booklet"] == 2].drop(columns="booklet").reset_index(drop=True)
        pd.testing.assert_frame_equal(
            booklet, function("theta", study.subset("booklet == 2")).table()
        )
    absent = booklet[booklet["n"] == 0]
    assert len(absent) == 3 and absent[["mean", "infit", "outfit"]].isna().all(axis=None)


def test_a_group_of_one_and_a_constant_item_give_missing_values():
    study = pf.simulate(50, items=5, seed=5).assign(is_first="id == 1", item1=np.ones(50))
    table = (
        pf.item_statistics("theta", study, by="is_first").table().set_index(["is_first", "item"])
    )
    assert table.loc[True, "n"].tolist() == [1] * 5
    assert table["item_rest"].notna().sum() == 4


def test_scores_that_start_at_one_are_rejected():
    study = pf.Study({"p": [1, 2, 3], "q": [2, 1, 2]}, items=["p", "q"])
    with pytest.raises(pf.ProficioError, match="start at 1"):
        pf.item_statistics("theta", study)
