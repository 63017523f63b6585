import pytest

import proficio as pf


def test_analysis_commands_recondition_unless_disabled(study, read_records):
    drawn = pf.latent_regression("theta ~ female", study).draw(5, seed=1)
    drawn.write("drawn.parquet")
    for flag, recondition in (("", True), ("--no-recondition", False)):
        expected = pf.regress("theta ~ x", drawn, recondition=recondition).table()["estimate"]
        table = read_records(f"regress drawn.parquet 'theta ~ x' {flag}")
        assert table["estimate"].tolist() == pytest.approx(expected.tolist())
