"""The study in docs/process-data.md agrees with direct estimation."""

import re
from pathlib import Path

import numpy as np

PAGE = Path(__file__).parents[2] / "docs/process-data.md"


def test_direct_estimates_new_pvs_and_published_pvs(reference, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(reference)
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1], names := {})
    table, errors = names["comparison"], names["tables"]["direct"]["se"]
    assert (abs(table["new PVs"] - table["direct"]) < errors / 2).all()
    screens = names["study"].data.filter(regex=r"^M\w+_S$")
    assert screens.max(axis=None) < 1e4
    np.testing.assert_allclose(
        names["study"].data["math_seconds"], screens.sum(axis=1, min_count=1)
    )
    official = names["pf"].mean("math", names["study"]).table()["estimate"][0]
    drawn = names["direct"].draw(20, seed=1)
    assert abs(names["pf"].mean("math", drawn).table()["estimate"][0] - official) < 2
