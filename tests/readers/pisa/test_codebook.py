"""Files with every variable of the PISA 2022 codebook are read as the codebook says."""

import re

import numpy as np
import pandas as pd
import pytest
from oecd_files import FORMS, ROW_COUNT, read_pisa_codebook, simulate_students, write_codebook_file

import proficio as pf

SUBJECTS = {"M": "math", "R": "reading", "S": "science", "F": "flit", "T": "creative_thinking"}


@pytest.fixture(scope="module")
def codebook(reference):
    return read_pisa_codebook(reference)


def write_files(directory, codebook, form, kinds):
    for kind in kinds:
        variables = codebook[f"CY08MSP_{kind}"]
        scales = [name[3:] for name in variables if re.fullmatch(r"PV1\D\w+", name)]
        fixed = simulate_students(scales).assign(CYC="08MS")
        if kind == "SCH_QQQ":
            fixed["CNTSCHID"] = np.arange(ROW_COUNT, dtype=float)
        write_codebook_file(directory / f"CY08MSP_{kind}", variables, form, dict(fixed.items()))


def check_items(study, variables):
    scored = {
        name: entry
        for name, entry in variables.items()
        if re.search("(No|Full) credit|Incorrect", " ".join(entry.answers.values()))
    }
    scales = dict(zip(study.items["item"], study.items["scale"], strict=True))
    # The suffixes SA to SF and W mark parts of an item, and C2 a recoded copy.
    left_out = {name for name in scored if re.search(r"\d(S[A-F]|W|C2)$", name)}
    left_out |= set(filter(re.compile("DR219Q01[A-D]C|R219Q01[A-D]").fullmatch, scored))
    assert scales == {name: SUBJECTS[name.lstrip("CDP")[0]] for name in scored.keys() - left_out}
    expected = pd.DataFrame({name: scored[name].get_expected_scores() for name in scales})
    np.testing.assert_array_equal(study.data[list(scales)], expected)
    assert left_out <= set(re.findall(r"\w+", " ".join(study.notes)))
    not_reached = [
        [label == "Not Reached" for _, _, label in scored[name].get_cells()] for name in scales
    ]
    np.testing.assert_array_equal(study.data["n_not_reached"], np.sum(not_reached, axis=0))


@pytest.mark.parametrize("form", FORMS[:3])
def test_every_variable_of_the_main_sample(tmp_path, codebook, form):
    write_files(tmp_path, codebook, form, ["STU_QQQ", "SCH_QQQ", "STU_COG", "CRT_COG"])
    study = pf.read(tmp_path)
    cognitive = codebook["CY08MSP_STU_COG"] | codebook["CY08MSP_CRT_COG"]
    check_items(study, cognitive)
    assert study.items.set_index("item")["unit"][["DR404Q10AC", "PR404Q07AS"]].tolist() == [
        "R404",
        "R404",
    ]

    students = codebook["CY08MSP_STU_QQQ"]
    for name in ("ESCS", "ST004D01T", "HISEI", "ST255Q01JA"):
        is_missing = [bool(letter) for _, letter, _ in students[name].get_cells()]
        assert study.column(name).isna().tolist() == is_missing
    time_count = sum(bool(re.fullmatch(r"CM\w+TT", name)) for name in cognitive)
    assert study.data["math_seconds"].max() == 6 * time_count
    assert study.plausible["creative_thinking"][-1] == "PV10CRTH_NC"
    assert study.plausible.keys() - study.cuts.keys() == {"creative_thinking"}
    assert study.cuts["reac"] == study.cuts["reading"]


def test_the_financial_literacy_sample(tmp_path, codebook):
    # The other variables of this sample are those of the main one.
    files = {
        stem: {name: entry for name, entry in codebook[stem].items() if re.match(pattern, name)}
        for stem, pattern in (("CY08MSP_FLT_QQQ", "CNT|W_|PV|ESCS"), ("CY08MSP_FLT_COG", "CNT|.F"))
    }
    write_files(tmp_path, files, "sas_csv", ["FLT_QQQ", "FLT_COG"])
    study = pf.read(tmp_path)
    check_items(study, files["CY08MSP_FLT_COG"])
    assert study.data["ESCS"].dropna().unique().tolist() == [6000]
    assert study.name == "PISA 2022, financial sample"
    assert study.cuts["flit"]["Level 2"] == 400.33
