import numpy as np
import pandas as pd
import pyreadstat
import pytest

import proficio as pf

NAN = np.nan


def simulate_adults(country=1, method="JK2", count=4, rho=0.0, third_scale="PSL"):
    rng = np.random.default_rng(country)
    data = {"CNTRYID": country, "SEQID": range(6), "VEMETHOD": f"{method} ", "VENREPS": count}
    data |= {"VEFAYFAC": rho, **{f"SPFWT{r}": rng.uniform(1, 2, 6) for r in range(7)}}
    data |= {
        f"PV{scale}{draw}": rng.normal(270, 40, 6)
        for scale in ("LIT", third_scale)
        for draw in range(1, 11)
    }
    return pd.DataFrame(data)


def test_letters_in_a_csv_file_are_missing(tmp_path):
    columns = {
        "B_Q01a": ["3", "V", "D", "12", "N", "R"],
        "AGE_R": "N",
        "ISIC1C": ["A", "C", "9996", "D", "N", "."],
        "ISCO1C": ["01", 9996, 2, 9999, 3, 4],
    }
    simulate_adults().assign(**columns).to_csv(tmp_path / "prgaaap1.csv", index=False, sep="|")
    study = pf.read_piaac(tmp_path)
    np.testing.assert_array_equal(study.data["B_Q01a"], [3, NAN, NAN, 12, NAN, NAN])
    assert study.data["AGE_R"].isna().all()
    assert study.column("isic1c").dropna().tolist() == ["A", "C", "D", "N"]
    assert study.data["ISCO1C"].max() == 4
    assert study.design.replicates == ("SPFWT1", "SPFWT2", "SPFWT3", "SPFWT4")


def test_cycle_2_uses_fay_and_its_levels(tmp_path):
    data = simulate_adults(method="FAY", count=6, rho=0.3, third_scale="APS").assign(
        X=[".v", "1.5", ".", ".n", "2", "3"]
    )
    data.to_csv(tmp_path / "prgaaap2.csv", index=False, sep=";", quoting=1)
    study = pf.read(tmp_path / "prgaaap2.csv")
    assert study.design.factor == pytest.approx(1 / (6 * 0.7**2))
    assert list(study.cuts["problem_solving"].values()) == [176, 226, 276, 326]
    assert study.plausible["problem_solving"][-1] == "PVAPS10"
    assert study.data["X"].sum() == 6.5
    simulate_adults().to_csv(tmp_path / "prgaaap1.csv", index=False)
    with pytest.raises(pf.ProficioError, match="one PIAAC cycle"):
        pf.read_piaac(tmp_path)
    assert pf.read_piaac(tmp_path, cycle=1).design.factor == 1


def test_a_rapid_skip_was_not_attempted(tmp_path):
    data = simulate_adults().assign(
        C301C05S=[1, 7, 0, 0, 0, 9],
        C301C05T=[1000, 1000, 4999, 5000, 3000, 99999999],
        C301C05A=[1, 1, 2, 0, 3, 0],
        GENDER_R=[2, 1, 1, 2, 7, 1],
    )
    labels = {
        "C301C05S": {
            0: "No response",
            1: "Correct response",
            7: "Incorrect response",
            9: "Not reached/Not attempted",
        },
        "GENDER_R": {1: "Male", 2: "Female", 7: "Don't know"},
    }
    path = tmp_path / "prgaaap1.sav"
    pyreadstat.write_sav(
        data, str(path), variable_value_labels=labels, missing_ranges={"C301C05T": [99999999]}
    )
    study = pf.read_piaac(path)
    np.testing.assert_array_equal(study.data["C301C05S"], [1, 0, NAN, 0, 0, NAN])
    np.testing.assert_array_equal(study.data["literacy_seconds"], [1, 1, 4.999, 5, 3, NAN])
    assert list(study.column("gender_r").cat.categories) == ["Male", "Female"]
    slower = pf.read_piaac(path, conventions={"skip_seconds": 6})
    assert np.isnan(slower.data["C301C05S"][3])


def test_paper_items_count_as_their_computer_versions(tmp_path):
    answers = {"C301C05S": [1, 7, 7, NAN, NAN, NAN], "M301C05S": [NAN, NAN, NAN, 1, 7, NAN]}
    simulate_adults().assign(**answers).to_csv(tmp_path / "prgaaap1.csv", index=False)
    study = pf.read_piaac(tmp_path)
    assert study.items["item"].tolist() == ["C301C05S"]
    np.testing.assert_array_equal(study.data["C301C05S"], [1, 0, 0, 1, 0, NAN])
    calibrated = pf.read_piaac(
        tmp_path, parameters=pd.DataFrame({"item": list(answers), "b": [0, 1]})
    )
    assert calibrated.data[list(answers)].count().tolist() == [3, 2]


def test_stacked_countries_keep_their_methods(reference):
    directory = reference / "more-samples/piaac"
    stacked = pf.read_piaac(directory, columns=["GENDER_R"])
    assert list(stacked.column("gender_r").cat.categories) == ["Male", "Female"]
    table = pf.mean("literacy", stacked, by="country").table().set_index("country")
    for country in ("DEU", "RUS"):
        expected = pf.mean(
            "literacy", pf.read_piaac(directory, countries=country, columns=[])
        ).table()
        np.testing.assert_allclose(
            table.loc[country, ["estimate", "se"]].tolist(),
            expected.loc[0, ["estimate", "se"]].tolist(),
        )
    assert table["estimate"].round().tolist() == [270, 288, 275]


def test_errors_name_their_cause(tmp_path):
    path = tmp_path / "prgaaap1.csv"
    for message, text in [
        ("truncated", simulate_adults().to_csv(index=False)[:-200]),
        ("no SPFWT7", simulate_adults(count=8).to_csv(index=False)),
        ("states the method 'BOO'", simulate_adults(method="BOOT").to_csv(index=False)),
        ("not a whole PIAAC student file", "a,b\n1,2\n"),
    ]:
        path.write_text(text)
        with pytest.raises(pf.ProficioError, match=message):
            pf.read_piaac(path)


def test_a_renamed_csv_file_keeps_its_design(tmp_path):
    for name in ("prgaaap1.csv", "adults.csv"):
        simulate_adults().to_csv(tmp_path / name, index=False)
    named, renamed = (pf.read(tmp_path / name) for name in ("prgaaap1.csv", "adults.csv"))
    assert renamed.design == named.design
    assert renamed.plausible == named.plausible
    assert not pf.read(tmp_path / "adults.csv", study="table").plausible


def test_letters_in_scored_items(tmp_path):
    answers = {"U01A000S": list("0123RN"), "C301C05S": ["1", "7", "0", ".n", ".", "N"]}
    simulate_adults().assign(**answers).to_csv(tmp_path / "prgaaap1.csv", index=False)
    study = pf.read_piaac(tmp_path)
    np.testing.assert_array_equal(study.data["U01A000S"], [0, 1, 2, 3, 0, NAN])
    np.testing.assert_array_equal(study.data["C301C05S"], [1, 0, 0, NAN, NAN, NAN])
    assert study.data["n_omitted"].tolist() == [0, 0, 1, 0, 1, 0]
    assert study.data["n_not_reached"].tolist() == [0, 0, 0, 1, 0, 2]
    assert study.items["unit"].tolist() == ["U01", "301"]


def test_problem_solving_has_a_metric_for_each_cycle(tmp_path):
    simulate_adults().to_csv(tmp_path / "prgaaap1.csv", index=False)
    simulate_adults(third_scale="APS").to_csv(tmp_path / "prgaaap2.csv", index=False)
    results = [pf.mean("problem_solving", pf.read_piaac(tmp_path, cycle=n)) for n in (1, 2)]
    with pytest.raises(pf.ProficioError, match="one metric"):
        pf.trend(*results)


def test_two_samples_of_a_country_are_not_stacked(tmp_path):
    paths = [tmp_path / name for name in ("prgusap1.csv", "Prgusap1_2017.csv")]
    for index, path in enumerate(paths):
        simulate_adults().assign(SEQID=np.arange(6) + 10 * index).to_csv(path, index=False)
    simulate_adults(country=2).to_csv(tmp_path / "prgautp1.csv", index=False)
    study = pf.read(tmp_path)
    assert (len(study), study.data["SEQID"].max()) == (12, 5)
    assert "Not read: Prgusap1_2017.csv. Other samples, for sample=: 2017." in study.notes
    for sample in (2017, "2017"):
        later = pf.read_piaac(tmp_path, sample=sample)
        assert (len(later), later.data["SEQID"].max()) == (12, 15)
    for other in (paths[1], paths[1].copy(tmp_path / "renamed.csv")):
        with pytest.raises(pf.ProficioError, match="separate samples"):
            pf.read(paths[0], other)


def test_an_extract_without_ids(tmp_path):
    adults = simulate_adults()
    adults.to_csv(tmp_path / "complete.csv", index=False)
    adults.drop(columns=["CNTRYID", "SEQID"]).to_csv(tmp_path / "extract.csv", index=False)
    expected, actual = (
        pf.mean("literacy", pf.read_piaac(tmp_path / name)).table()
        for name in ("complete.csv", "extract.csv")
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_a_file_of_codes_gets_labels_and_keeps_its_numbers(tmp_path):
    data = simulate_adults(40).assign(GENDER_R=[1, 2] * 3, NATIVELANG=[0, 1, 1, 8, 9, 1])
    data.assign(EARNHRDCL=2).to_csv(tmp_path / "prgautp1.csv", index=False)
    study = pf.read(tmp_path, countries="Austria")
    assert study.data["GENDER_R"].tolist() == [1, 2] * 3
    np.testing.assert_array_equal(study.data["NATIVELANG"], [0, 1, 1, NAN, NAN, 1])
    assert len(study.subset("GENDER_R == 'Female'")) == 3
    assert study.codebook["EARNHRDCL"].values[2] == "Decile 2"
    fit = pf.regress("literacy ~ C(GENDER_R)", study, by="country")
    assert {"Sex", "Female", "Austria"} <= set(str(pf.tabulate_models(fit)).split())


def test_a_file_of_labels_stacks_with_one_of_codes(reference):
    columns = ["PARED", "EARNHRDCL", "EARNHR"]
    study = pf.read(reference / "piaac", countries=["aut", "bel"], columns=columns)
    counts = pd.crosstab(study.column("PARED"), study.column("country"))
    assert counts.shape == (3, 2)
    assert counts.index[0].startswith("Neither")
    assert (counts > 500).all(axis=None)
    medians = study.data.groupby("EARNHRDCL")["EARNHR"].median()
    assert medians.is_monotonic_increasing
    assert medians.index[1] == "Decile 2"
