"""Each whole command on 1,000 students and 20 items, against importing pandas."""

import shlex

import numpy as np
import pandas as pd

import proficio as pf
from benchmarks.harness import Case, make_proficio_program
from benchmarks.startup import compile_bytecode, make_command_runner

RESPONSES = "{directory}/students.csv --items {directory}/items.csv"
DATABASE = "{directory}/database.parquet"
COMMAND_LINES = (
    "demo",
    f"describe {DATABASE}",
    f"convert {RESPONSES} --out {{directory}}/copy.parquet",
    f"condition {DATABASE} theta --variables x sex --out {{directory}}/new.sav",
    f"fit {RESPONSES} 'theta ~ x'",
    f"calibrate {RESPONSES} --model 2pl",
    "ratings {directory}/ratings.csv --scores style --out {directory}/rated.parquet",
    f"score {RESPONSES}",
    f"items {RESPONSES}",
    f"review {RESPONSES} --out {{directory}}/review.html",
    f"item-fit {RESPONSES}",
    f"local-dependence {RESPONSES}",
    f"person-fit {RESPONSES}",
    f"dif {RESPONSES} --group sex",
    "link {directory}/items.csv {directory}/items.csv",
    f"score-table {RESPONSES}",
    f"item-map {RESPONSES}",
    "parameters {directory}/items.csv --to mirt --out {directory}/mirt.csv",
    f"mean {DATABASE} theta --by sex",
    f"percentiles {DATABASE} theta",
    f"levels {DATABASE} theta --cuts -1 1",
    f"shares {DATABASE} sex",
    f"correlate {DATABASE} theta x",
    f"regress {DATABASE} 'theta ~ x + sex'",
    f"multilevel {DATABASE} 'theta ~ x + (1 | school)' --cluster-weight 1",
    f"decompose-gap {DATABASE} 'theta ~ x' --group sex",
    f"impute {DATABASE} books --out {{directory}}/imputed.parquet",
    f"tabulate-models {DATABASE} 'theta ~ x' 'theta ~ x + sex' --out {{directory}}/models.docx",
    f"regress {DATABASE} 'theta ~ x + sex' --plot {{directory}}/figure.png",
)


def write_inputs(directory):
    generator = np.random.default_rng(0)
    books = np.where(generator.random(1000) < 0.1, np.nan, generator.normal(size=1000))
    study = pf.simulate(1000, items=20, schools=40, icc=0.2, weighted=True, seed=0)
    study = study.assign(sex=generator.choice(["F", "M"], 1000), books=books)
    study.data.to_csv(directory / "students.csv", index=False)
    study.items.to_csv(directory / "items.csv", index=False)
    fit = pf.latent_regression("theta ~ x + sex", study)
    fit.draw(seed=0).write(directory / "database.parquet")
    ratings = pd.MultiIndex.from_product([range(500), ["A", "B"]], names=["id", "rater"])
    style = generator.integers(4, size=len(ratings))
    pd.DataFrame({"style": style}, ratings).to_csv(directory / "ratings.csv")


def iter_cases(directory):
    compile_bytecode()
    write_inputs(directory)
    programs = [
        make_proficio_program(make_command_runner, "-c", "import pandas", name="pandas", repeats=0)
    ]
    for line in COMMAND_LINES:
        arguments = [word.format(directory=directory) for word in shlex.split(line)]
        name = arguments[0] + (" --plot" if "--plot" in arguments else "")
        programs.append(
            make_proficio_program(
                make_command_runner, "-m", "proficio", *arguments, name=name, repeats=0
            )
        )
    yield Case("Whole commands", programs, round_count=3)
