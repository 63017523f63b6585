"""Reading a PISA-shaped SPSS file of 82,680 x 1,118, and its Parquet copy, beside pyreadstat."""

import gzip

import numpy as np
import pandas as pd
import pyreadstat

import proficio as pf
from benchmarks.harness import Case, get_reference_directory, make_proficio_program
from benchmarks.reading import format_accuracy, prepare_library_read, prepare_study_read
from benchmarks.startup import make_command_runner
from proficio.cli import main

COUNTRY_COUNT = 12


def write_stacked_file(path):
    """Write one country's real student file under several countries' codes."""
    source = get_reference_directory() / "more-samples/pisa/2018_tur/CY07_MSU_STU_QQQ_TUR.sav.gz"
    path.write_bytes(gzip.decompress(source.read_bytes()))
    data, header = pyreadstat.read_sav(path, user_missing=True)
    codes = list(header.variable_value_labels["CNT"])[:COUNTRY_COUNT]
    stacked = pd.concat([data] * COUNTRY_COUNT, ignore_index=True)
    stacked["CNT"] = np.repeat(codes, len(data))
    pyreadstat.write_sav(
        stacked,
        path,
        column_labels=header.column_names_to_labels,
        variable_value_labels=header.variable_value_labels,
        missing_ranges=header.missing_ranges,
        row_compress=True,
    )


def iter_cases(directory):
    path, copy = directory / "CY07_MSU_STU_QQQ.sav", directory / "copy.parquet"
    write_stacked_file(path)
    main(["convert", str(path), "--out", str(copy)])
    columns = pf.read(copy, columns=["CNT"]).data.columns

    def make_library_program(*names):
        return make_proficio_program(
            prepare_library_read, path, "PV.*MATH", *names, name="pyreadstat", repeats=2
        )

    yield Case(
        "Every variable",
        [make_proficio_program(prepare_study_read, path, repeats=2), make_library_program()],
        format_accuracy,
    )
    command = "-m", "proficio", "mean", path, "math", "--by", "CNT"
    yield Case(
        "The whole command for the means by country, beside reading its columns",
        [make_proficio_program(make_command_runner, *command), make_library_program(*columns)],
    )
    command = "-m", "proficio", "mean", path, "math", "--by", "CNT", "IMMIG"
    yield Case(
        "The same by a questionnaire variable, which declares missing codes",
        [
            make_proficio_program(make_command_runner, *command),
            make_library_program(*columns, "IMMIG"),
        ],
    )
    yield Case(
        "Those columns from the Parquet copy",
        [make_proficio_program(prepare_study_read, copy, "CNT"), make_library_program(*columns)],
        format_accuracy,
    )
