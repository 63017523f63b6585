import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import proficio as pf
from proficio.io.read import read_frame

CLEAN = pd.DataFrame(
    {"id": [1, 2, 3], "group": ["None", "a, b", "é"], "x": [1234.5, np.nan, -0.25]}
)
FILE_VARIANTS = {
    "clean": 'id,group,x\n1,None,1234.5\n2,"a, b",\n3,é,-0.25',
    "excel": '\ufeffid,group,x,\r\n1,None,"1,234.5",\r\n2,"a, b",#N/A,\r\n3,é,-0.25,\r\n,,,\r\n',
    "european": "id;group;x\n1;None;1.234,5\n2;a, b;\n3;é;-0,25\n",
    "declared": "sep=|\nid|group|x\n1|None|1234.5\n2|a, b|.\n3|é|\u22120.25\n",
    "tabs": "id\tgroup\tx\r1\tNone\t1234,5\r2\ta, b\t\r3\té\t-,25\r",
    "titled": 'Pilot; 1,,\nOn,May\n\nid,group,x\n1,None,1234.5\n,,\n2,"a, b",NA\n3,é,-0.25\n',
    "padded": ' id , group , x\n1 , None , 1234.5\n2, "a, b", \n3, é , -0.25 \n',
    "totals": 'id,group,x\n1,None,1234.5\n2,"a, b",\n3,é,-0.25\nTotal,,1234.25\n',
    "footnote": 'id,group,x\n1,None,1234.5\n2,"a, b",\n3,é,-0.25\n\nSource: our survey\n',
}


@pytest.mark.parametrize("form", FILE_VARIANTS)
@pytest.mark.filterwarnings("ignore::proficio.ProficioWarning")
def test_csv_as_people_save_it(tmp_path, form):
    (tmp_path / "a.csv").write_bytes(FILE_VARIANTS[form].encode())
    (tmp_path / "b.CSV.gz").write_bytes(gzip.compress(FILE_VARIANTS[form].encode()))
    for name in ("a.csv", "b.CSV.gz"):
        pd.testing.assert_frame_equal(read_frame(tmp_path / name, "data"), CLEAN)


def test_workbook_with_a_cover_a_title_and_numbers_as_text(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["Notes"]}).to_excel(book, sheet_name="Cover", index=False)
        mixed = CLEAN.assign(x=["1234,5", None, -0.25])
        mixed.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
        book.sheets["Data"]["A1"] = "Pilot"
    pd.testing.assert_frame_equal(read_frame(tmp_path / "a.xlsx", "data"), CLEAN)


def test_other_sources(tmp_path):
    pyreadstat.write_xport(CLEAN, str(tmp_path / "a.xpt"))
    CLEAN.set_index("id").to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.xpt", tmp_path / "a.parquet", pl.from_pandas(CLEAN)):
        pd.testing.assert_frame_equal(read_frame(source, "data"), CLEAN, check_dtype=False)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b'id,x\n1,"1,234"\n', "'x' has 1,234, where the comma could mark"),
        ("a.csv", "id,x\n1,é\n".encode("cp1252"), "not UTF-8"),
        ("a.csv", "id,x\n1,2\n".encode("utf-16"), "not UTF-8"),
        ("a.csv", b"\n\n", "is empty"),
        ("a.csv", b"id,x\n1,2,3\n4,5,6\n", "one cell more than its header"),
        ("a.csv", b"id,x,y\n1,2,3\n4,5,6\n7,8", "truncated"),
        ("a.csv", b"id,x\n" + b"1,2\n" * 99 + b"1,2,3,4\n", "not a regular table"),
        ("a.csv", b"id,id\n1,2\n", "more than one column called id"),
        ("a.csv.gz", gzip.compress(b"id\n" * 999, mtime=0)[:-9], "truncated"),
        *(
            (f"a.{kind}", b"id,x\n1,2\n", "damaged or not")
            for kind in ("sav", "dta", "xlsx", "parquet", "rdata", "sas7bdat")
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_faults_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(pf.ProficioError, match=message):
        pf.Study(tmp_path / name)


@pytest.fixture
def spss(tmp_path):
    data = {
        "sex": [2, 1, 9, 3],
        "age": [10.5, 97, 99, 11],
        "hours": [1, 2, 999, 4],
        "q": [0, 1, 1, 9],
    }
    labels = {"sex": {1: "M", 2: "F", 9: "Left blank"}, "hours": {999: "Don't know"}}
    pyreadstat.write_sav(
        pd.DataFrame(data),
        str(tmp_path / "a.sav"),
        variable_value_labels=labels | {"q": {0: "Wrong", 1: "Right"}},
        missing_ranges={"sex": [9], "age": [{"lo": 95, "hi": 99}], "q": [9]},
    )
    return tmp_path / "a.sav"


def test_a_value_without_a_label_stays_as_its_number(spss):
    study = pf.Study(spss)
    assert list(study.data["sex"].cat.categories) == ["M", "F", "3", "Left blank"]
    assert study.column("sex").isna().tolist() == [False, False, True, False]
    np.testing.assert_array_equal(study.codes("sex"), [2, 1, np.nan, 3])


def test_missing_codes_never_count_as_numbers(spss):
    for study in (pf.Study(spss, items=["q"]), pf.read(spss, items=["q*"])):
        assert study.data[["age", "hours", "q"]].max().tolist() == [11, 4, 1]


def test_selected_columns_keep_their_separate_codes(reference):
    path = reference / "timss/2015_g4_jpn/ASGJPNM6.sav"
    study = pf.read_timss(path, columns=["ASBGSB", "ASBG04"], labels=False)
    assert study.data[["ASBG04", "ASBGSB"]].max().tolist() == [9, 999999]
    assert study.column("ASBG04").max() == 5
    assert study.column("ASBGSB").max() < 20


@pytest.mark.parametrize("name", ["a.parquet", "a.sav"])
def test_columns_limit_a_typed_table(tmp_path, monkeypatch, name):
    monkeypatch.setattr("proficio.io.stored.parquet._BATCH_CELLS", 4)
    data = pd.DataFrame(np.eye(4, 6), columns=["i1", "i2", "x", "unused", "pv1", "pv2"])
    if name.endswith(".sav"):
        pyreadstat.write_sav(data, str(tmp_path / name))
    else:
        data.to_parquet(tmp_path / name)
    study = pf.read(tmp_path / name, columns=["X"], items=["i*"], plausible={"math": "pv*"})
    pd.testing.assert_frame_equal(study.data, data.drop(columns="unused"))
    for source in (data, tmp_path / name):
        direct = pf.Study(source, items=["i*"], plausible={"math": "pv*"})
        assert direct.plausible == study.plausible and direct.items.equals(study.items)
