"""A run names the items whose slope or difficulty is implausible."""

import json

import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.cli import main
from proficio.irt.item_table import build_item_table
from proficio.pipeline.item_flags import describe_flags, flag_items


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (500, 100), (-3, 0.05)])
def test_flags_do_not_depend_on_the_metric(mean, sd):
    items = pd.DataFrame(
        [
            {"item": "ordinary", "model": "2pl", "a": 0.5, "b": -3.0},
            {"item": "ordinary", "model": "2pl", "a": -1, "b": 0, "group_by": "g", "group": "A"},
            {"item": "flat", "model": "2pl", "a": 0.01, "b": 187.0},
            {"item": "easy", "model": "2pl", "a": 1.0, "b": -7.0},
            {"item": "steps", "model": "gpcm", "a": 1.0, "b1": 0.0, "b2": 9.0},
        ]
    )
    calibrated = items.assign(a=items["a"] / sd, **(mean + sd * items[["b", "b1", "b2"]]))
    flags = flag_items(
        build_item_table(calibrated), {"theta": (mean, sd)}, build_item_table(items[::-1])
    )
    assert flags.drop(columns="scale").to_numpy().tolist() == [
        ["ordinary", "A", "negative slope", -1, 0],
        ["flat", "", "near-zero slope", 0.01, 187],
        ["flat", "", "extreme difficulty", 0.01, 187],
        ["easy", "", "extreme difficulty", 1, -7],
        ["steps", "", "extreme difficulty", 1, 9],
    ]
    assert "negative slope in ordinary in A (a = -1, b = 0)" in describe_flags(flags)[0]


def test_flags_reach_the_console_the_report_and_the_record_also_when_resumed(tmp_path, capsys):
    study = pf.simulate(1500, items=10, seed=1)
    data, items = study.data, study.items[["item"]]
    data["item01"] = 1 - data["item01"]
    data["item02"] = np.random.default_rng(1).random(len(data)) < 0.1
    data.astype({"item02": int}).to_csv(tmp_path / "students.csv", index=False)
    items.to_csv(tmp_path / "item_names.csv", index=False)
    study_file = tmp_path / "study.toml"
    study_file.write_text(
        'data = "students.csv"\nitems = "item_names.csv"\n[condition]\ndirect = "x"\nn = 2\n'
    )
    for resumed_scales in ([], ["theta"]):
        main(["run", str(study_file), "--out", str(tmp_path / "output"), "--seed", "1"])
        record = json.loads((tmp_path / "output" / "record.json").read_text("utf-8"))
        assert record["resumed"]["scales"] == resumed_scales
        assert {row["item"] for row in record["flagged_items"]} == {"item01", "item02"}
        report = (tmp_path / "output" / "report.html").read_text("utf-8")
        for text in (capsys.readouterr().out, report.partition("<nav>")[0]):
            assert "negative slope in item01" in text and "extreme difficulty in item02" in text
