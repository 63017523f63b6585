import numpy as np
import pandas as pd

import proficio as pf


def test_every_cell_matches_the_primer_scored_by_its_key(reference, primer_study):
    directory = reference / "naep-primer"
    expected = pd.read_parquet(directory / "students.parquet")
    for item, rows in pd.read_csv(directory / "scoring_differences.csv").groupby("item"):
        column = expected[item].to_numpy(float, na_value=np.nan, copy=True)
        column[rows["id"] - 1] = rows["score_by_key"]
        expected[item] = column
    for name, column in expected.items():
        actual = primer_study.column(name, keep_missing=True)
        if pd.api.types.is_numeric_dtype(column):
            np.testing.assert_allclose(actual, column.to_numpy(float), atol=1e-7, err_msg=name)
        else:
            assert actual.astype(object).fillna("").tolist() == column.fillna("").tolist(), name


def test_parameters_are_selected_by_the_file(primer_study, primer):
    actual = primer_study.items.assign(item=primer_study.items["item"].str.lower()).set_index(
        "item"
    )
    expected = primer.items.set_index("item")
    pd.testing.assert_frame_equal(actual.loc[expected.index, expected.columns], expected)
    pd.testing.assert_frame_equal(
        primer_study.scales[primer.scales.columns].set_index("scale").sort_index(),
        primer.scales.set_index("scale").sort_index(),
    )
    assert primer_study.cuts["composite"] == {"Basic": 262, "Proficient": 299, "Advanced": 333}
    pd.testing.assert_frame_equal(
        pf.mean("composite", primer_study, by="dsex").table()[["estimate", "se"]],
        pf.mean("composite", primer, by="dsex").table()[["estimate", "se"]],
    )


def test_labels_are_in_code_order_and_unlabelled_codes_stay(primer_study):
    assert list(primer_study.column("dsex").cat.categories) == ["Male", "Female"]
    assert (primer_study.column("b003501") == "4").sum() > 0
    assert "Omitted" not in primer_study.column("b017451").cat.categories
    assert (primer_study.column("b017451", keep_missing=True) == "Omitted").any()
    assert (primer_study.column("pared") == "I Don't Know").any()


def test_columns_limit_what_is_read(reference):
    study = pf.read_naep(reference / "naep-primer/raw", columns=["DSEX"], scoring="raw")
    assert "DSEX" in study.data
    assert "B017451" not in study.data
