"""Conditioning and the whole pipeline: against TAM, on the NAEP Primer, and at PISA's size.

With PROFICIO_BASELINE set to another version's source, that version runs the same cases.
"""

import shutil
from functools import partial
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

STUDY_FILE = """
data = "students.parquet"
items = "items.csv"
id = "id"
design = {weight = "weight", strata = "stratum", psu = "school", sample = "country"}
[calibrate]
fixed = false
misfit = "free"
[link]
mean = 500
sd = 100
[condition]
by = "country"
variables = "q*"
seed = 1
"""


def simulate_country(country, student_count, items, question_count):
    """Simulate four-point questions on eight traits. Each student takes a third of the items."""
    generator = np.random.default_rng([country, 1])
    traits = generator.normal(size=(student_count, 8))
    latent_answers = traits @ generator.normal(0, 0.3, (8, question_count))
    latent_answers += generator.normal(size=latent_answers.shape)
    answers = np.digitize(latent_answers, [-0.8, 0, 0.8]).astype(np.int8)
    answers[generator.random(answers.shape) < 0.03] = 9
    data = pf.simulate(
        items=items,
        covariates=pd.DataFrame(answers).add_prefix("q").assign(home=traits[:, 0], country=country),
        effects={"Intercept": generator.normal(0, 0.4), "home": 0.4},
        sd=0.9,
        blocks=6,
        schools=student_count // 30,
        icc=0.2,
        weighted=True,
        seed=country,
    ).data
    data = data.astype(dict.fromkeys(items["item"], "float32"))
    return data.assign(id=data["id"] + country * 10**6)


def write_survey(directory, country_count, student_count=7500, scale_count=3, question_count=300):
    directory.mkdir()
    items = pf.simulate(1, scales=scale_count, items=60, seed=1).items
    data = pd.concat(
        (simulate_country(k, student_count, items, question_count) for k in range(country_count)),
        ignore_index=True,
    )
    data.to_parquet(directory / "students.parquet")
    items.to_csv(directory / "items.csv", index=False)
    (directory / "study.toml").write_text(STUDY_FILE)
    return data


def compute_moments(study):
    values = [study.values(scale) for scale in study.items["scale"].unique()]
    return {
        "mean": [draws.mean() for draws in values],
        "sd": [draws.std(axis=0).mean() for draws in values],
    }


def describe_errors(true_theta, result):
    mean_error = np.abs(result["mean"] - true_theta.mean()).max()
    sd_error = np.abs(result["sd"] / true_theta.std() - 1).max()
    return f"means off by {mean_error:.3f}, SDs by {sd_error:.1%}"


def prepare_conditioning(directory, weighting):
    study = pf.read(Path(directory) / "study.toml")
    if weighting == "unweighted":
        study = study.replace(design=pf.Design())
    condition_study = partial(pf.condition, None, variables="q*", by="country", seed=1)
    condition_study(study.subset(np.arange(len(study)) < 500))  # Load the compiled kernels.
    return lambda: compute_moments(condition_study(study).study)


def prepare_pipeline(directory):
    def run_pipeline():
        shutil.rmtree(Path(directory) / "study-output", ignore_errors=True)
        return {"status": pf.run(Path(directory) / "study.toml").table()["status"].tolist()}

    return run_pipeline


def prepare_primer():
    directory = get_reference_directory() / "naep-primer"
    study = pf.Study(
        directory / "students.parquet",
        items=directory / "items.csv",
        scales=directory / "scales.csv",
        design=pf.Design(weight="origwt", strata="repgrp1", psu="jkunit"),
        missing=["Omitted", "Multiple"],
    )
    variables = study.data.select_dtypes("string").columns

    def condition_primer():
        table = pf.condition("composite", study, variables=variables, direct=[], seed=1).table()
        return {"components": int(table["components"][0])}

    return condition_primer


def make_programs(prepare, *arguments, **options):
    return [
        make_program(prepare, *arguments, **options)
        for make_program in (make_proficio_program, make_baseline_program)
    ]


def iter_cases(directory):
    yield Case(
        "Primer: condition 5 scales",
        make_programs(prepare_primer),
        lambda result: f"{result['components']} components",
    )

    for scale_count in (1, 3):
        survey = directory / f"small{scale_count}"
        data = write_survey(
            survey, 1, student_count=5000, scale_count=scale_count, question_count=50
        )
        data.to_csv(survey / "students.csv", index=False)
        yield Case(
            f"One country: 5,000 students, {scale_count} x 60 items, 50 questions",
            [
                *make_programs(prepare_conditioning, survey, "unweighted"),
                make_r_program(
                    "TAM", "tam_condition.R", survey / "students.csv", survey / "items.csv"
                ),
            ],
            partial(describe_errors, data.filter(like="true_")),
        )

    survey = directory / "small_countries"
    data = write_survey(survey, 80, student_count=1000, question_count=40)
    yield Case(
        "80 small countries: condition 80,000 students, 3 scales, 40 questions",
        make_programs(prepare_conditioning, survey, "weighted", repeats=0),
        partial(describe_errors, data.filter(like="true_")),
    )

    for country_count in (8, 80):
        survey, size = directory / f"pisa{country_count}", f"PISA-sized, {country_count} countries"
        true_theta = write_survey(survey, country_count).filter(like="true_").copy()
        yield Case(
            f"{size}: condition {len(true_theta):,} students, 3 scales, 300 questions",
            make_programs(prepare_conditioning, survey, "weighted", repeats=0),
            partial(describe_errors, true_theta),
        )
        yield Case(
            f"{size}: the whole run, with calibration and report",
            make_programs(prepare_pipeline, survey, repeats=0),
            lambda result: f"{result['status'].count('ok')} groups pass their checks",
        )
