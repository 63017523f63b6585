"""The streamed read of large SPSS files against pyreadstat's, on small files."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import proficio as pf
from proficio.io import readstat, spss_stream
from proficio.io.raw_table import TableSelection
from proficio.io.read import read_raw_table

ROW_COUNT = 400


@pytest.fixture
def enable_streaming(monkeypatch):
    """Return a function that makes small files stream, and gives the list of streamed columns."""

    def patch_reader():
        streamed = []

        def record_columns(*arguments):
            columns = spss_stream.stream_columns(*arguments)
            streamed.extend(columns)
            return columns

        monkeypatch.setattr(spss_stream, "MIN_STREAMED_CELLS", 0)
        monkeypatch.setattr(spss_stream, "_BATCH_ROWS", 70)
        monkeypatch.setattr(readstat, "_MAX_UNCHUNKED_BYTES", 0)
        monkeypatch.setattr(readstat, "stream_columns", record_columns)
        return streamed

    return patch_reader


def write_mixed_file(path, seed, **options):
    generator = np.random.default_rng(seed)

    def draw_values(*values):
        return generator.choice(np.array(values, dtype=object), ROW_COUNT).tolist()

    answers = {f"q{number}": draw_values(1.0, 2.0, 5.0, 7.0, 9.0, np.nan) for number in range(100)}
    data = pd.DataFrame(
        {
            "country": np.repeat(["AAA", "BBB"], ROW_COUNT // 2),
            "index": draw_values(0.1, -1.25, 1e300, 99999999.0, np.nan),
            "late": [1.0] * (ROW_COUNT - 1) + [0.1],
            "weight": generator.random(ROW_COUNT),
            "job": draw_values("2310", "9999", "", " é"),
            "essay": draw_values("ü" * 200, "", "not given"),
            "day": pd.date_range("2020-01-01", periods=ROW_COUNT),
            **answers,
        }
    )
    labels = {name: {1: "Yes", 2: "No", 9: "Omitted"} for name in [*answers, "late"]}
    missing = {name: [{"lo": 5, "hi": 9}] for name in answers}
    pyreadstat.write_sav(
        data,
        str(path),
        column_labels={name: "é" * length for length, name in enumerate(data)},
        variable_value_labels=labels | {"index": {99999999: "Omitted"}},
        missing_ranges=missing | {"index": [99999999], "job": ["9999"]},
        **options,
    )
    return path


def assert_same_tables(actual, expected):
    assert list(actual.columns) == list(expected.columns)
    assert actual.codebook == expected.codebook
    for name, column in expected.columns.items():
        np.testing.assert_array_equal(actual.columns[name], column, err_msg=name)
    pd.testing.assert_frame_equal(actual.decode_columns()[0], expected.decode_columns()[0])


@pytest.mark.parametrize(
    ("name", "options"), [("a.sav", {"row_compress": True}), ("a.zsav", {"compress": True})]
)
@pytest.mark.parametrize("seed", range(2))
def test_streaming_keeps_missing_codes_text_and_dates(
    tmp_path, enable_streaming, name, options, seed
):
    path = write_mixed_file(tmp_path / name, seed, **options)
    content, expected = path.read_bytes(), read_raw_table(path)
    streamed = enable_streaming()
    actual = read_raw_table(path)
    assert_same_tables(actual, expected)
    assert set(actual.columns) - set(streamed) == {"day", "essay", "job"}
    assert path.read_bytes() == content


def test_streaming_selects_rows_and_columns(tmp_path, enable_streaming):
    path = write_mixed_file(tmp_path / "a.sav", 1)
    selection = TableSelection(
        column_filter=lambda names: ["country", "weight", "q3", "index", "job"],
        key_column="country",
        row_filter=lambda column, variable: column == "BBB",
    )
    expected = read_raw_table(path, selection)
    streamed = enable_streaming()
    assert_same_tables(read_raw_table(path, selection), expected)
    assert {"weight", "q3", "index"} <= set(streamed)
    assert len(expected) == ROW_COUNT // 2


def test_streaming_refuses_a_truncated_file(tmp_path, enable_streaming):
    path = write_mixed_file(tmp_path / "a.sav", 1, row_compress=True)
    path.write_bytes(path.read_bytes()[:-20_000])
    enable_streaming()
    with pytest.raises(pf.ProficioError, match="truncated"):
        read_raw_table(path)


def test_streaming_refuses_undecodable_text(tmp_path, enable_streaming):
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(pd.DataFrame({"name": ["Zoxe", "Anna"]}), str(path))
    path.write_bytes(path.read_bytes().replace(b"Zoxe", b"Zo\xebe"))
    enable_streaming()
    with pytest.raises(pf.ProficioError, match="encoding"):
        read_raw_table(path)


def test_streaming_reads_an_agency_file_as_pyreadstat_does(reference, enable_streaming):
    [path] = (reference / "timss/2019_g8_tur").glob("bcgturm7.sav*")
    expected = read_raw_table(path)
    streamed = enable_streaming()
    assert_same_tables(read_raw_table(path), expected)
    assert len(streamed) > 0.9 * len(expected.columns)
