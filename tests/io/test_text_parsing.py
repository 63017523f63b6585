"""Text files and workbooks are read as meant, or refused with the line and the option."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

import proficio as pf
from proficio.cli import main
from proficio.io import delimited
from proficio.io.read import read_frame
from proficio.readers import TableFile

NUMBERED_ROWS = "".join(f"{k},{k % 7}\n" for k in range(1, 200))


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def read_columns(path, **settings):
    data = pf.read(path, **settings).data.astype(object)
    return data.where(data.notna(), None).to_dict("list")


def write_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("c\tpv\n1,2\t512.345\n3\t498.125\n", {"c": ["1,2", "3"], "pv": [512.345, 498.125]}),
        ("#student,sex,q1\ns1,F,A\n", {"#student": ["s1"], "sex": ["F"], "q1": ["A"]}),
        ("# id,x\n1,2\n", {"# id": [1], "x": [2]}),
        ("# Exported, by hand\nid,x,y\n1,2,3\n", {"id": [1], "x": [2], "y": [3]}),
        ("Title\n\nid,1,2\ns1,0,1\n", {"id": ["s1"], "1": [0], "2": [1]}),
        (",x\n0,5\n1,6\n", {"column_1": [0, 1], "x": [5, 6]}),
        ("id,x\n1,2,\n3,4,\n", {"id": [1, 3], "x": [2, 4]}),
        ("c,x\nNA,NA\nUS,1\n", {"c": ["NA", "US"], "x": [None, 1]}),
        ('"c","x"\n"NA",1\nNA,2\n"USA",3\n', {"c": ["NA", None, "USA"], "x": [1, 2, 3]}),
        ("sex,x\nMale,1\nNA,2\n", {"sex": ["Male", None], "x": [1, 2]}),
        ("class\n1.1\n1.10\n1.1\n", {"class": ["1.1", "1.10", "1.1"]}),
        ("class\n3E1\n30\n", {"class": ["3E1", "30"]}),
        ("x\n1.5\n1.50\n-2\n", {"x": [1.5, 1.5, -2]}),
        ("school\n0101\n101\n0101\n", {"school": ["0101", "101", "0101"]}),
        ("id,ok\n1,TRUE\n2,FALSE\n3,\n", {"id": [1, 2, 3], "ok": [1, 0, None]}),
        ("b,se\n1.5,(0.2)\n-1,(0.1)\n", {"b": [1.5, -1], "se": ["(0.2)", "(0.1)"]}),
        ("books\n2\nnone\n", {"books": ["2", "none"]}),
        ("c\n7a\n7A\n7a\n7a\n", {"c": ["7a", "7A", "7a", "7a"]}),
        ('id,t\n1,"a\nb"\n2,c\n', {"id": [1, 2], "t": ["a\nb", "c"]}),
        ("name,x\nAl,1\nMary Jane Smith,\n", {"name": ["Al", "Mary Jane Smith"], "x": [1, None]}),
        ("id,g\n1,'-low\n", {"id": [1], "g": ["-low"]}),
    ],
)
def test_values_are_read_as_meant(write_file, content, expected):
    assert read_columns(write_file(content)) == expected


@pytest.mark.parametrize("last_id", ["0042", "123456789012345678", "A17"])
def test_identifier_far_down_makes_the_column_text(write_file, last_id):
    ids = pf.read(write_file(f"id,x\n{NUMBERED_ROWS}{last_id},1\n"), id="id").data["id"]
    assert ids.tolist() == [*map(str, range(1, 200)), last_id]


def test_declared_identifiers_keep_their_spelling(write_file):
    path = write_file("id,psu,x\n1.10,NA,1.10\n1.2,EMEA,1.2\n")
    columns = read_columns(path, id="id", design={"psu": "psu"})
    assert columns == {"id": ["1.10", "1.2"], "psu": ["NA", "EMEA"], "x": [1.1, 1.2]}


def test_join_keeps_padded_keys_apart(write_file):
    schools = write_file("school,size\n0101,1\n101,2\n", "schools.csv")
    for content, expected in (("school\n0101\n101\n", [1, 2]), ("school\n101\n", [2])):
        study = pf.read(write_file(content)).join(schools, on="school")
        assert study.data["size"].tolist() == expected


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("id,x\n1,2\n2,,3\n3,4\n", "line 3 has 3 cells", {"last_row": 2}, [2]),
        (f"id,x\n\n{NUMBERED_ROWS}7,8,9\n", "line 202 has 3", None, None),
        ("id,x,y\n1,2,3\n2,5\n3,4,5\n", "line 3 .*pad_rows", {"pad_rows": True}, [2, 5, 4]),
        (
            'id,n,x\n1,"a,1\n2,b,2\n3,c",3\n4,d,4\n',
            "line 2.*multiline",
            {"multiline": True},
            [3, 4],
        ),
        ('id,n,x\n1,a,1\n2,"b,2\n3,c,3\n', "line 3 .*quote", None, None),
        ('id,x\n1,a\n2,"b\n3,c\n', "line 3.*stray quote", None, None),
        ("id,x\n1,10\n2,30\nMean,20\nSD,10\n", "line 4.*last_row", {"last_row": 3}, [10, 30]),
        ("id,x\n1,10\n2,30\n\nGesamt,40\n", "line 5.*last_row", {"last_row": 3}, [10, 30]),
        ("id,x\na,10\nb,30\nAverage,20\n", "line 4", {"last_row": 4}, [10, 30, 20]),
        ("x,id\n10,1\n30,2\n20,Mean\n10,SD\n", "line 4", {"last_row": 3}, [10, 30]),
        ("id;x;y\n1;1.234;0,5\n", "line 2.*decimal=", {"decimal": ","}, [1234]),
        ('id,x\n1,7\n2,"1,234"\n', "line 3.*decimal=", {"decimal": "."}, [7, 1234]),
        ("id,a;x\n1,2;3\n", "line 1.*separator=", {"separator": ";"}, [3]),
        ("Pilot,May\nid,x\n1,2\n", "line 1 or line 2.*header_row=", {"header_row": 2}, [2]),
        ("id,x\n1,é\n".encode("cp1252"), "line 2.*encoding=", {"encoding": "cp1252"}, ["é"]),
        ("id,x\n1,é\n".encode("utf-16"), "encoding=", {"encoding": "utf-16"}, ["é"]),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_ambiguity_names_the_line_and_option(write_file, content, message, options, expected):
    path = write_file(content)
    with pytest.raises(pf.ProficioError, match=message):
        pf.read(path)
    if options:
        assert read_columns(path, **options)["x"] == expected
        assert pf.Study(TableFile(path, **options)).data["x"].tolist() == expected


@pytest.mark.parametrize(
    "options", [{"encoding": "rot13"}, {"separator": ";;"}, {"decimal": ";"}, {"header_row": 0}]
)
def test_invalid_option_is_named(write_file, options):
    with pytest.raises(pf.ProficioError, match=next(iter(options))):
        pf.read(write_file("id,x\n1,2\n"), **options)


def test_options_in_a_study_file_and_a_command(write_file, capsys):
    data = write_file("é:a\nid:x:g\n1:1.000:é\n2:2,5:é\n".encode("cp1252"))
    write_file("id;y;n\n1;1.500;ü\n2;0,5;ü\n".encode("cp1252"), "more.csv")
    settings = (
        'data = "data.csv"\nid = "id"\nencoding = "cp1252"\nseparator = ":"\ndecimal = ","\n'
        'header_row = 2\n[[join]]\nfile = "more.csv"\n[formats.join]\ndecimal = ","\n'
    )
    columns = read_columns(write_file(settings, "study.toml"))
    assert (columns["x"], columns["y"], columns["n"]) == ([1000, 2.5], [1500, 0.5], ["ü", "ü"])
    options = ["--encoding", "cp1252", "--separator", ":", "--decimal", ",", "--header-row", "2"]
    main(["mean", str(data), "x", *options, "--json"])
    assert "501.25" in capsys.readouterr().out


def test_scale_named_total_is_no_footer(write_file):
    path = write_file("scale,location,multiplier\na,500,100\nb,500,100\ntotal,500,100\n")
    assert read_frame(path, "scales")["scale"].tolist() == ["a", "b", "total"]


def test_workbook_follows_the_same_rules(tmp_path):
    rows = [["id", "school", "ok"], [1, "0101", True], [2, 101, False], [3, 101, None]]
    path = write_workbook(tmp_path / "a.xlsx", [[], *rows, ["Mean", None, 0.5]])
    with pytest.raises(pf.ProficioError, match=r"row 6.*last_row"):
        pf.read(path)
    expected = {"id": [1, 2, 3], "school": ["0101", "101", "101"], "ok": [1, 0, None]}
    assert read_columns(path, last_row=5) == expected


@pytest.mark.parametrize("cell", ["Z1048576", "XFD1048576"])
def test_stray_cell_far_outside_the_table_is_refused(tmp_path, cell):
    workbook = openpyxl.load_workbook(write_workbook(tmp_path / "a.xlsx", [["id", "x"], [1, 2]]))
    workbook.active[cell].number_format = "0.0"
    workbook.save(tmp_path / "formatted.xlsx")
    assert read_columns(tmp_path / "formatted.xlsx") == {"id": [1], "x": [2]}
    workbook.active[cell] = " "
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(pf.ProficioError, match=cell):
        pf.read(tmp_path / "a.xlsx")


def test_gzip_expansion_and_line_count_are_limited(write_file, monkeypatch):
    content = gzip.compress(b"id,x\n") + gzip.compress(b"1,0\n" * 1_000_000) * 52
    with pytest.raises(pf.ProficioError, match="more than 200 times"):
        pf.read(write_file(content, "data.csv.gz"))
    monkeypatch.setattr(delimited, "MAX_LINE_COUNT", 100)
    with pytest.raises(pf.ProficioError, match="200 lines"):
        pf.read(write_file(f"id,x\n{NUMBERED_ROWS}"))


@pytest.mark.parametrize(
    ("separator", "decimal"), [(",", "."), (";", ","), ("\t", ","), ("|", ".")]
)
def test_dialects_give_the_written_frame(tmp_path, separator, decimal):
    generator = np.random.default_rng(0)
    scores = np.where(generator.random(300) < 0.3, np.nan, generator.integers(0, 3, 300))
    expected = pd.DataFrame({"id": range(300), "pv": generator.normal(500, 90, 300), "q": scores})
    expected.to_csv(tmp_path / "a.csv", sep=separator, decimal=decimal, index=False)
    actual = read_frame(tmp_path / "a.csv", "data")
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    actual.loc[0, "pv"] = 1.0  # The arrays are writable.


@pytest.mark.parametrize(
    "cells",
    [
        ["2.0", "", "0.0"],
        ["2.0", "", "0.5"],
        ["1.", "12.0"],
        ["120", "", "3.0"],
        ["7", "", "NA"],
        ["7", "NA", "12"],
    ],
)
def test_short_numbers_equal_those_of_a_general_parser(tmp_path, cells):
    path = tmp_path / "scores.csv"
    path.write_text("id,score\n" + "".join(f"{k},{cell}\n" for k, cell in enumerate(cells)))
    np.testing.assert_array_equal(
        pf.read(path).data["score"], [float(c.replace("NA", "") or "nan") for c in cells]
    )


@pytest.mark.parametrize("chunk_size", [1, 2, 3, 64])
def test_line_breaks_are_counted_across_chunks(monkeypatch, chunk_size):
    monkeypatch.setattr(delimited, "_SCAN_SIZE", chunk_size)
    content = b"a\r\nb\rc\n\r\n\r"
    assert delimited._count_line_breaks(content) == len(content.splitlines())
