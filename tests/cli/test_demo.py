def test_the_demo_shows_the_bias_and_its_correction(run_command, read_records):
    published, direct, new = read_records("demo").itertuples()
    assert published.ci_high < published.truth - 1
    assert all(row.ci_low < row.truth < row.ci_high for row in (direct, new))
    text = run_command("demo --students 1000")[1]
    assert "The truth" in text and max(map(len, text.splitlines())) < 80
