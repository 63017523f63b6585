"""Opening agency files, beside the bare library call and EdSurvey's first read."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat

import proficio as pf
from benchmarks.harness import Case, get_reference_directory, make_proficio_program, make_r_program

QUESTIONS = [f"ST{k:03}Q01TA" for k in range(30)]
COUNTRY_COUNT, STUDENTS_PER_COUNTRY = 80, 7_500


def prepare_study_read(path, *columns):
    """Read `columns`, or all, and return the mean of the first scale as a check."""

    def read_file():
        study = pf.read(path, columns=list(columns) or None)
        return _summarize_result(study.data.shape, study.values(next(iter(study.plausible))))

    return read_file


def prepare_country_read(path):
    def read_file():
        study = pf.read_pisa(path, countries="C60", columns=QUESTIONS)
        return _summarize_result(study.data.shape, study.values("math"))

    return read_file


def prepare_library_read(path, pv_pattern, *columns):
    def read_file():
        if ".csv" in path:
            data = pd.read_csv(path, usecols=columns or None, low_memory=False)
        elif Path(path).is_dir():
            files = sorted(Path(path).iterdir())
            data = pd.concat(pyreadstat.read_sav(file, user_missing=True)[0] for file in files)
        else:
            data = pyreadstat.read_sav(path, user_missing=True, usecols=list(columns) or None)[0]
        return _summarize_result(data.shape, data.filter(regex=pv_pattern).to_numpy())

    return read_file


def _summarize_result(shape, values):
    return {"rows": shape[0], "columns": shape[1], "mean": np.nanmean(values)}


def format_accuracy(result):
    return f"{result['rows']:,} x {result['columns']:,}, unweighted mean {result['mean']:.4f}"


def _copy_decompressed(path, directory):
    target = directory / path.name.removesuffix(".gz")
    content = path.read_bytes()
    target.write_bytes(gzip.decompress(content) if path.suffix == ".gz" else content)
    return target


def _write_edsurvey_copies(source, directory):
    """EdSurvey requires link and teacher files, here of one row each.

    From 2011 it requires workbooks too, so the copies are named as 2007 files.
    """
    directory.mkdir()
    for path in source.iterdir():
        (directory / path.name.replace("m7", "m4")).write_bytes(path.read_bytes())
    ids = {"IDCNTRY": 792.0, "IDSCHOOL": 5001.0, "IDTEACH": 1.0, "IDLINK": 1.0, "IDTEALIN": 11.0}
    link = {"IDSTUD": 50010101.0, "JKZONE": 1.0, "JKREP": 1.0}
    link |= dict.fromkeys(["MATWGT", "SCIWGT", "TCHWGT"], 1.0)
    for name, columns in {"bst": link, "btm": {"BTBM01": 1.0}, "bts": {"BTBS01": 1.0}}.items():
        pyreadstat.write_sav(pd.DataFrame([ids | columns]), str(directory / f"{name}turm4.sav"))
    return directory


def write_timss_countries(directory: Path) -> Path:
    """Write Japan's student file of 2015 under 12 countries' codes."""
    directory.mkdir()
    source = get_reference_directory() / "timss/2015_g4_jpn/ASGJPNM6.sav"
    data, header = pyreadstat.read_sav(source, user_missing=True)
    for number, letter in enumerate("ABCDEFGHIJKL", 1):
        pyreadstat.write_sav(
            data.assign(IDCNTRY=float(number)),
            directory / f"ASGXX{letter}M6.sav",
            column_labels=header.column_names_to_labels,
            variable_value_labels=header.variable_value_labels,
            missing_ranges=header.missing_ranges,
            row_compress=True,
        )
    return directory


def write_large_pisa_file(path: Path) -> Path:
    """600,000 x 1,000 in SPSS's row compression: one country's rows, repeated under 80 codes."""
    rng, row_count = np.random.default_rng(1), STUDENTS_PER_COUNTRY + 1
    data = {"CNT": "QQQ", "CNTSCHID": np.arange(row_count) // 30, "CNTSTUID": np.arange(row_count)}
    weights = ["W_FSTUWT", *(f"W_FSTURWT{r}" for r in range(1, 81))]
    data |= {name: rng.uniform(1, 9, row_count) for name in weights}
    scales = ["MATH", "READ", "SCIE", "RCLI", "RCUN", "RCER", "RTSN", "RTML"]
    data |= {f"PV{m}{s}": rng.normal(500, 90, row_count) for s in scales for m in range(1, 11)}
    questions = [f"ST{k:03}Q01TA" for k in range(1_000 - len(data))]
    data |= {name: rng.integers(1, 5, row_count).astype(float) for name in questions}
    labels = dict.fromkeys(questions, {1: "Never", 2: "Sometimes", 3: "Often", 4: "Always"})  # noqa: RUF024
    pyreadstat.write_sav(
        pd.DataFrame(data), str(path), row_compress=True, variable_value_labels=labels
    )
    # Each row starts with 8 command bytes and then its country. The extra last row ends the file.
    content, placeholder = path.read_bytes(), b"QQQ     "
    start, end = content.index(placeholder) - 8, content.rindex(placeholder) - 8
    with path.open("wb") as file:
        file.write(
            content[:80]
            + struct.pack("<i", COUNTRY_COUNT * STUDENTS_PER_COUNTRY)
            + content[84:start]
        )
        for country in range(COUNTRY_COUNT):
            file.write(content[start:end].replace(placeholder, b"C%02d     " % country))
    return path


def iter_cases(directory):
    raw = get_reference_directory() / "naep-primer/raw"
    (directory / "data").mkdir()
    (directory / "select/parms").mkdir(parents=True)
    _copy_decompressed(raw / "select/parms/M36NT2PM.fr2", directory / "select/parms")
    naep = _copy_decompressed(raw / "data/M36NT2PM.dat.gz", directory / "data")
    yield Case(
        "NAEP Primer, every variable",
        [
            make_proficio_program(prepare_study_read, naep, repeats=0),
            make_r_program("EdSurvey", "edsurvey_read.R", "naep", naep),
        ],
        format_accuracy,
    )

    timss = directory / "timss"
    timss.mkdir()
    for path in (get_reference_directory() / "timss/2019_g8_tur").glob("*m7.sav*"):
        _copy_decompressed(path, timss)
    copies = _write_edsurvey_copies(timss, directory / "edsurvey")
    yield Case(
        "TIMSS 2019 achievement, background and school files",
        [
            make_proficio_program(prepare_study_read, timss, repeats=0),
            make_r_program("EdSurvey", "edsurvey_read.R", "timss", copies),
        ],
        format_accuracy,
    )

    answers = timss / "bsaturm7.sav"
    pisa = _copy_decompressed(
        get_reference_directory() / "pisa/2015_tur/CY6_MS_CMB_STU_QQQ_TUR.sav.gz", directory
    )
    piaac = _copy_decompressed(get_reference_directory() / "piaac/prgusap1.csv.gz", directory)
    for name, path, pv_pattern, columns in [
        ("TIMSS 2019 achievement file", answers, "BSMMAT", []),
        ("TIMSS 2019 achievement file, 2 variables", answers, "BSMMAT", ["ITSEX", "BSDAGE"]),
        ("PISA 2015 student file", pisa, "PV.*MATH", []),
        ("PISA 2015 student file, 2 variables", pisa, "PV.*MATH", ["ESCS", "ST004D01T"]),
        ("PIAAC CSV file", piaac, "PVLIT", []),
    ]:  # fmt: skip
        library_columns = (
            pf.read(path, columns=columns).data.columns.drop("country", errors="ignore")
            if columns
            else []
        )
        library = make_proficio_program(
            prepare_library_read,
            path,
            pv_pattern,
            *library_columns,
            name="bare library call",
            repeats=7,
        )
        yield Case(
            name,
            [make_proficio_program(prepare_study_read, path, *columns, repeats=7), library],
            format_accuracy,
        )

    countries = write_timss_countries(directory / "countries")
    yield Case(
        "TIMSS 2015 background files of 12 countries",
        [
            make_proficio_program(prepare_study_read, countries, repeats=0),
            make_proficio_program(
                prepare_library_read, countries, "ASMMAT", name="bare library call", repeats=0
            ),
        ],
        format_accuracy,
    )

    large = write_large_pisa_file(directory / "CY08MSP_STU_QQQ.sav")
    yield Case(
        "One country and 30 variables of 600,000 x 1,000",
        [make_proficio_program(prepare_country_read, large, repeats=0)],
        format_accuracy,
    )
