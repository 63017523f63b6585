"""Imputation, tables and figures, in Python and as whole commands."""

from pathlib import Path

import numpy as np
import pandas as pd

import proficio as pf
from benchmarks.harness import (
    Case,
    get_reference_directory,
    make_baseline_program,
    make_proficio_program,
    make_r_program,
)
from benchmarks.startup import compile_bytecode, make_command_runner

INCOMPLETE = ["ESCS", "IMMIG", "ST013Q01TA"]
PREDICTORS = ["ST004D01T", "GRADE", "AGE"]
FORMULA = "literacy ~ C(GENDER_R) + C(PARED) + C(J_Q08) + READHOME"


def prepare_imputation(path, count, *predictors):
    study = pf.read(path, columns=[*INCOMPLETE, *predictors] if predictors else None)

    def impute():
        imputed = pf.impute_covariates(
            INCOMPLETE, study, seed=1, n=int(count), predictors=predictors or None
        )
        columns = imputed.data[list(imputed.imputed["ESCS"])]
        return {"mean": columns[study.column("ESCS").isna()].to_numpy().mean()}

    return impute


def prepare_simulated_imputation(row_count, variable_count):
    """Impute numbers and factors that each lack a tenth of their values."""
    generator, shape = np.random.default_rng(1), (int(row_count), int(variable_count))
    theta = generator.normal(size=(shape[0], 1))
    values = theta + generator.normal(size=shape)
    values[:, ::2] = np.digitize(values[:, ::2], [-1, 0, 1])
    values[generator.random(shape) < 0.1] = np.nan
    data = pd.DataFrame(values).add_prefix("v")
    pvs = pd.DataFrame(theta + 0.3 * generator.normal(size=(shape[0], 5))).add_prefix("pv")
    study = pf.Study(data.join(pvs), plausible={"math": list(pvs)})
    return lambda: pf.impute_covariates(list(data), study, seed=1) and {}


def prepare_table(path, group_count, level_count):
    generator, row_count = np.random.default_rng(1), 20 * int(group_count) * int(level_count)
    data = {
        name: generator.integers(int(count), size=row_count).astype(str)
        for name, count in (("country", group_count), ("kind", level_count))
    }
    study = pf.Study(data | {"score": generator.normal(size=row_count)})
    fit = pf.regress("score ~ kind", study, by="country")
    return lambda: pf.tabulate_models(fit).write(path) or {}


def write_peer_input(path, directory):
    study = pf.read(path, columns=[*INCOMPLETE, *PREDICTORS])
    pv_names = [columns[0] for columns in study.plausible.values()]
    data = study.select_columns([*INCOMPLETE, *PREDICTORS, *pv_names, study.design.weight])
    data.to_csv(directory / "pisa.csv", index=False)
    return directory / "pisa.csv"


def build_programs(prepare, *arguments, repeats=1):
    builders = make_proficio_program, make_baseline_program
    return [build(prepare, *arguments, repeats=repeats) for build in builders]


def format_mean(result):
    return f"mean imputed ESCS {result['mean']:.2f}"


def iter_cases(directory: Path):
    pisa = get_reference_directory() / "pisa/2015_tur"
    yield Case(
        "Imputing 3 variables of PISA twice, with 3 predictors",
        [
            *build_programs(prepare_imputation, pisa, 2, *PREDICTORS),
            make_r_program("mice", "mice.R", write_peer_input(pisa, directory)),
        ],
        format_mean,
    )
    yield Case(
        "Imputing them 10 times, with predictors from the whole questionnaire",
        build_programs(prepare_imputation, pisa, 10),
        format_mean,
    )
    for shape in ((5_000, 4), (50_000, 4), (5_000, 20)):
        name = "Imputing {1} variables of {0:,} students 5 times".format(*shape)
        yield Case(name, build_programs(prepare_simulated_imputation, *shape))
    for shape in ((2, 4), (20, 100)):
        for extension in ("docx", "tex"):
            name = "A table of {} models with {} terms".format(*shape)
            path = directory / f"table.{extension}"
            yield Case(f"{name}, as .{extension}", build_programs(prepare_table, path, *shape))

    compile_bytecode()
    piaac = get_reference_directory() / "piaac"
    for command, arguments, option, output in (
        ("impute", ["PARED", "J_Q08", "READHOME"], "--out", "imputed.parquet"),
        ("tabulate-models", [FORMULA, "--by", "country"], "--out", "table.docx"),
        ("regress", [FORMULA, "--by", "country"], "--plot", "figure.pdf"),
    ):
        arguments += ["--countries", "aut", "usa", option, directory / output]
        yield Case(
            f"proficio {command} on two PIAAC countries, to {output}",
            build_programs(make_command_runner, "-m", "proficio", command, piaac, *arguments),
        )
