"""Analysis of plausible values, against EdSurvey, WeMix and svy. All use every PV."""

from pathlib import Path

import numpy as np
import pandas as pd

import proficio as pf
from benchmarks.harness import (
    Case,
    get_reference_directory,
    make_proficio_program,
    make_python_program,
    make_r_program,
)

FORMULA = "composite ~ dsex + b017451"
LOGIT_FORMULA = "composite >= 299 ~ dsex + b017451"
GROUPING = ["dsex", "b017451"]
PERCENTILE_RANKS = [10, 25, 50, 75, 90]
TASKS = {
    "table": lambda s: [pf.mean("composite", s, by=GROUPING), pf.shares("b017451", s, by="dsex")],
    "levels": lambda s: [
        pf.levels("composite", s, [262, 299, 333], cumulative, by="dsex")
        for cumulative in (False, True)
    ],
    "percentiles": lambda s: [pf.percentiles("composite", s, PERCENTILE_RANKS, method="symmetric")],
    "linear regression": lambda s: [pf.regress(FORMULA, s)],
    "linear regression, Taylor": lambda s: [pf.regress(FORMULA, s, variance="taylor")],
    "logistic regression": lambda s: [pf.regress(LOGIT_FORMULA, s, "logit")],
    "quantile regression": lambda s: [pf.regress(FORMULA, s, "quantile", quantile=0.8)],
    "correlation": lambda s: [pf.correlate(["algebra", "geometry"], s)],
}
ROW_COUNT, COUNTRY_COUNT, PV_COUNT, REPLICATE_COUNT = 600_000, 80, 10, 80
SCHOOLS_PER_COUNTRY = 160


def extract_estimates(results):
    """Build every table, so that it is timed, and return the first one's estimates."""
    table, *_ = [result.table() for result in results]
    return {"estimate": table["estimate"].to_numpy(), "se": table["se"].to_numpy()}


def prepare_primer(task):
    data = pd.read_parquet(get_reference_directory() / "naep-primer" / "students.parquet")
    frequencies = ["Never or hardly ever", "Once every few weeks", "About once a week"]
    data["b017451"] = data["b017451"].astype("category")
    data["b017451"] = data["b017451"].cat.set_categories(
        [*frequencies, "2 or 3 times a week", "Every day"]
    )
    data["dsex"] = pd.Categorical(data["dsex"], ["Male", "Female"])
    replicates = [f"srwt{r:02}" for r in range(1, 63)]
    stems = {"composite": "mrpcm", "geometry": "mrps3", "algebra": "mrps5"}
    study = pf.Study(
        data,
        design=pf.Design(weight="origwt", strata="repgrp1", psu="jkunit", replicates=replicates),
        plausible={scale: [f"{stem}{m}" for m in range(1, 6)] for scale, stem in stems.items()},
    )
    return lambda: extract_estimates(TASKS[task](study))


def prepare_two_level(path):
    study = pf.Study(pd.read_csv(path), design=pf.Design(weight="totwgt"))

    def fit_model():
        fit = pf.multilevel(
            "pv1 ~ female + (1 | school)", study, cluster_weight="schwgt", scaling="none"
        )
        return {name: values[:2] for name, values in extract_estimates([fit]).items()}

    return fit_model


def prepare_country_means(directory):
    """The columns are read one by one, so that the peak memory is that of the analysis."""
    columns = {path.stem: np.load(path) for path in sorted(Path(directory).glob("*.npy"))}
    study = pf.Study(
        pd.DataFrame(columns, copy=False),
        design=pf.Design.fay(
            [f"r{r + 1}" for r in range(REPLICATE_COUNT)], weight="w", sample="country"
        ),
        plausible={"math": [f"pv{m + 1}" for m in range(PV_COUNT)]},
    )
    pf.mean("w", pf.Study({"w": [1, 2]})).table()  # loads the modules
    return lambda: extract_estimates([pf.mean("math", study, by="country")])


def write_countries(directory):
    """Write a data set shaped like PISA's, one file for each column. Return its size in MB."""
    generator = np.random.default_rng(1)
    country = np.sort(generator.integers(COUNTRY_COUNT, size=ROW_COUNT))
    school = country * SCHOOLS_PER_COUNTRY + generator.integers(SCHOOLS_PER_COUNTRY, size=ROW_COUNT)
    weight = generator.lognormal(3, 0.5, ROW_COUNT)
    score = (
        generator.normal(470, 50, COUNTRY_COUNT)[country]
        + generator.normal(0, 45, COUNTRY_COUNT * SCHOOLS_PER_COUNTRY)[school]
    )
    score += generator.normal(0, 70, ROW_COUNT)
    np.save(directory / "country.npy", country)
    np.save(directory / "w.npy", weight)
    for m in range(PV_COUNT):
        np.save(directory / f"pv{m + 1}.npy", score + generator.normal(0, 30, ROW_COUNT))
    for r in range(REPLICATE_COUNT):
        stratum_changes = generator.choice([-0.5, 0.5], COUNTRY_COUNT * SCHOOLS_PER_COUNTRY // 2)
        changes = stratum_changes[school // 2] * (1 - 2 * (school % 2))
        np.save(directory / f"r{r + 1}.npy", weight * (1 + changes))
    return ROW_COUNT * (2 + PV_COUNT + REPLICATE_COUNT) * 8 / 1e6


def make_distance_formatter():
    """Return a function that compares each program's results with those of the first call."""
    first = {}

    def format_distance(result):
        if not first:
            first.update(result)
            return ""
        distances = (np.abs(np.divide(result[k], first[k]) - 1).max() for k in ("estimate", "se"))
        return "relative distance: estimates {:.0e}, errors {:.0e}".format(*distances)

    return format_distance


def iter_cases(directory):
    for task in TASKS:
        programs = [
            make_proficio_program(prepare_primer, task, repeats=10),
            make_r_program("EdSurvey", "edsurvey.R", task),
        ]
        yield Case(f"NAEP Primer: {task}", programs, make_distance_formatter())
    path = get_reference_directory() / "irt" / "timss11_aut.csv"
    programs = [
        make_proficio_program(prepare_two_level, path),
        make_r_program("WeMix", "wemix.R", path),
    ]
    yield Case("TIMSS 2011 Austria: two-level model", programs, make_distance_formatter())
    size = write_countries(directory)
    yield Case(
        f"Means by country: {ROW_COUNT:,} rows, {PV_COUNT} PVs, {REPLICATE_COUNT} replicates, "
        f"{size:.0f} MB",
        [
            make_proficio_program(prepare_country_means, directory),
            make_proficio_program(
                prepare_country_means, directory, name="proficio, first analysis", repeats=0
            ),
            make_python_program("svy", "svy_means.py", directory),
        ],
        make_distance_formatter(),
    )
