import json

import numpy as np
import pandas as pd

from proficio.cli import main


def test_the_condition_command_matches_python(survey, conditioning_result, tmp_path, capsys):
    survey.write(tmp_path / "students.parquet")
    survey.items.to_csv(tmp_path / "items.csv", index=False)
    arguments = "--variables q* --direct girl --by country --seed 1 --missing Omitted --json"
    arguments += " --weight weight --strata stratum --psu school --workers 2"
    files = ["--items", str(tmp_path / "items.csv"), "--out", str(tmp_path / "pvs.parquet")]
    main(
        [
            "condition",
            str(tmp_path / "students.parquet"),
            "reading,math",
            *arguments.split(),
            *files,
        ]
    )
    assert [row["country"] for row in json.loads(capsys.readouterr().out)] == ["A", "B", "C"]
    written = pd.read_parquet(tmp_path / "pvs.parquet").filter(like="math_pv")
    np.testing.assert_allclose(written, conditioning_result.study.values("math"), atol=1e-6)
