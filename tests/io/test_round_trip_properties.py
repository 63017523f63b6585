"""Property: a study that is written to any format and read back gives the same estimates."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import proficio as pf

ROW_COUNT = 96
TEXT = st.one_of(
    st.sampled_from(["01", "1", "1.0", "NA", "#N/A", "=1+1", "-low", "'-low", "a", "A", "a ", ""]),
    st.text(st.characters(codec="utf-8"), max_size=6),
    st.text("ab", max_size=2).map(lambda ending: "é" * 70 + ending),
)
REPLICATES = [f"replicate {number}" for number in range(4)]
FAY = pf.Design.fay(REPLICATES, rho=0.3, weight="weight")
JACKKNIFE = pf.Design.jackknife(zone="stratum", unit="unit", weight="weight", full=True)
DESIGNS = [
    pf.Design(),
    pf.Design(weight="weight", strata="stratum", psu="school"),
    FAY,
    JACKKNIFE,
    pf.Design.by_group("country", {"01": FAY, "1": JACKKNIFE}),
]


@st.composite
def generate_study(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    *levels, missing_level = draw(st.lists(TEXT, min_size=3, max_size=4, unique=True))
    codes = draw(st.lists(st.sampled_from([-9, -1, 7, 97, 98, 99, 999]), min_size=1, unique=True))
    rows = np.arange(ROW_COUNT)
    weight = rng.uniform(0.5, 2, ROW_COUNT) * draw(st.sampled_from([1e-6, 1, 1e7]))
    data = pd.DataFrame({name: weight * rng.choice([0.3, 1.7], ROW_COUNT) for name in REPLICATES})
    data = data.assign(weight=weight, stratum=rows // 12, unit=rows // 6 % 2)
    data["id"] = rows + draw(st.sampled_from([0, 10**17]))
    data["school"] = rows // 6 + draw(st.sampled_from([90, 10**17]))
    data["country"] = np.where(rows < ROW_COUNT // 2, "01", "1")
    group_values = np.array([*levels, missing_level, None], dtype=object)
    data["group"] = pd.Series(rng.permutation(np.resize(group_values, ROW_COUNT)), dtype="str")
    codebook = {"group": pf.Variable("Group", missing=(missing_level,))}
    if draw(st.booleans()):
        order = draw(st.permutations([*levels, missing_level]))
        data["group"] = pd.Categorical(data["group"], order, ordered=draw(st.booleans()))
        labels = dict(zip(draw(st.permutations([0, 1, 2.5, 8])), order, strict=False))
        codebook["group"] = pf.Variable("Group", labels, (missing_level,))
    x = np.where(rows % 7 == 0, rng.choice(codes, ROW_COUNT), rng.integers(0, 6, ROW_COUNT))
    data["x"] = pd.Series(x).astype(draw(st.sampled_from(["int16", "Int64", "float32", "float64"])))
    if is_study_wide := draw(st.booleans()):
        codebook["x"] = pf.Variable("X")
    else:
        codebook["x"] = pf.Variable("X", {codes[0]: "Refused"}, tuple(codes))
    pv_names = [f"{draw(st.sampled_from(['pv', 'PV of math ', '1']))}{m}" for m in range(3)]
    data[pv_names] = rng.normal(500, 100, (ROW_COUNT, 3))
    study = pf.Study(
        data,
        design=draw(st.sampled_from(DESIGNS)),
        plausible={"math": pv_names},
        missing=codes if is_study_wide else (),
        id="id",
        cuts={"math": {"Basic": 450, "Advanced": 550.5}},
        codebook=codebook,
    )
    return study.subset(rows >= 6) if draw(st.booleans()) else study


def compute_tables(study):
    results = [
        pf.mean("math", study, by="group"),
        pf.mean("x", study),
        pf.levels("math", study),
        pf.regress("math ~ x + group", study),
    ]
    return [result.table() for result in results]


@pytest.mark.filterwarnings("ignore::proficio.ProficioWarning")
@settings(max_examples=12, derandomize=True, database=None, deadline=None)
@given(generate_study(), st.sampled_from(["", ".gz"]))
def test_estimates_survive_every_format(study, compression):
    expected_tables = compute_tables(study)
    with TemporaryDirectory() as directory:
        for extension in ("csv", "tsv", "xlsx", "sav", "dta", "rds", "parquet"):
            path = Path(directory) / f"study.{extension}{compression}"
            study.write(path)
            restored = pf.read(path)
            pd.testing.assert_frame_equal(restored.data, study.data.reset_index(drop=True))
            for actual, expected in zip(compute_tables(restored), expected_tables, strict=True):
                pd.testing.assert_frame_equal(actual, expected, rtol=1e-12, atol=0)
