import pandas as pd

import proficio as pf

FIT = "fit students.csv 'theta ~ x + female' --items items.csv"


def test_a_saved_prior_warns_in_one_line_of_rows_without_covariates(run_command, study):
    assert run_command(f"{FIT} --save m.fit")[0] == 0
    study.assign(x=study.data["x"].mask(study.data.index < 2)).write("gaps.csv")
    status, stdout, stderr = run_command(
        "score gaps.csv --items items.csv --method eap --prior m.fit"
    )
    assert status == 0 and "(n = 598)" in stdout
    assert stderr.startswith("proficio: warning: 2 rows") and stderr.count("\n") == 1


def test_items_gives_statistics_and_reliability(read_records, study):
    table = read_records("items students.csv --items items.csv --by female")
    expected = pf.item_statistics("theta", study.replace(design=pf.Design()), by="female").table()
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)
    table = read_records("items students.csv --item-columns 'item*' --reliability")
    assert table["statistic"].tolist() == ["alpha"]
