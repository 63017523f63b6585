"""Latent regression on the NAEP Primer beside Dire, and on large simulated samples."""

import json
from functools import partial

import numpy as np
import pandas as pd

import proficio as pf
from benchmarks.harness import Case, get_reference_directory, make_proficio_program, make_r_program

PREDICTORS = "dsex + b017451"
REPEAT_COUNT = 3
REFERENCE_LEVELS = {"dsex": "Male", "b017451": "Never or hardly ever"}


def read_primer():
    directory = get_reference_directory() / "naep-primer"
    data = pd.read_parquet(directory / "students.parquet")
    for name, reference_level in REFERENCE_LEVELS.items():
        other_levels = sorted(set(data[name].dropna()) - {reference_level})
        data[name] = pd.Categorical(data[name], [reference_level, *other_levels])
    return pf.Study(
        data,
        items=directory / "items.csv",
        scales=directory / "scales.csv",
        design=pf.Design(weight="origwt", strata="repgrp1", psu="jkunit"),
        missing=["Omitted", "Multiple"],
    )


def read_expected(name):
    path = get_reference_directory() / f"naep-primer/expected/mml_{name}.json"
    return json.loads(path.read_text(encoding="utf-8"))


def write_dire_inputs(directory):
    study = read_primer()
    complete_rows = study.data[study.column("b017451").notna()]
    columns = ["id", *REFERENCE_LEVELS, *study.design.columns, *study.items["item"]]
    complete_rows[columns].to_csv(directory / "students.csv", index=False)
    study.items.to_csv(directory / "items.csv", index=False)
    study.scales.to_csv(directory / "scales.csv", index=False)


def fit_and_draw(formula, study, scale, draw_count=20):
    fit = pf.latent_regression(formula, study)
    table = fit.table()
    fit.draw(draw_count, seed=1)
    return {"estimate": table["estimate"][table["scale"] == scale].to_numpy()}


def prepare_primer(outcome):
    return partial(fit_and_draw, f"{outcome} ~ {PREDICTORS}", read_primer(), outcome)


def prepare_primer_components(component_count):
    study = read_primer()
    categorical = study.data.select_dtypes(["string", "category"]).astype(object).fillna("none")
    indicators = pd.get_dummies(categorical, dtype=float)
    centered = (indicators - indicators.mean()).to_numpy()
    axes = np.linalg.eigh(centered.T @ centered).eigenvectors[:, -int(component_count) :]
    components = pd.DataFrame(centered @ axes).add_prefix("pc")
    study = study.replace(data=pd.concat([study.data, components], axis=1))
    return partial(fit_and_draw, "composite ~ " + " + ".join(components), study, "composite")


def prepare_simulated(student_count, scale_count, covariate_count):
    values = np.random.default_rng(0).normal(size=(int(covariate_count), int(student_count)))
    covariates = pd.DataFrame(values.T, copy=False).add_prefix("v")
    study = pf.simulate(
        covariates=covariates,
        effects={"v0": 0.4, "v1": 0.2},
        scales=int(scale_count),
        items=12,
        model=["3pl", "2pl", "gpcm"],
        blocks=4,
        schools=max(int(student_count) // 250, 2),
        weighted=True,
        seed=0,
    )
    scales = study.items["scale"].unique()
    formula = f"{' + '.join(scales)} ~ {' + '.join(covariates)}"
    return partial(fit_and_draw, formula, study, scales[0], draw_count=10)


def prepare_many_scales(variance, stage):
    """Return the fit, or the standard errors of a finished fit, by a design's default method."""
    study = pf.simulate(3000, scales=20, items=12, blocks=4, schools=60, weighted=True, seed=0)
    design = study.design
    designs = {"taylor": design, "robust": pf.Design(weight=design.weight), "model": pf.Design()}
    study = study.replace(design=designs[variance])
    formula = f"{' + '.join(study.items['scale'].unique())} ~ x + female"
    fits = [pf.latent_regression(formula, study) for _ in range(REPEAT_COUNT + 1)]

    def run_stage():
        if stage == "fit":
            pf.latent_regression(formula, study)
        else:
            fits.pop().table()
        return {}

    return run_stage


def format_error(expected, result):
    # Sorted, because the programs list the terms in different orders.
    errors = np.sort(result["estimate"][: len(expected)]) - np.sort(expected)
    return f"coefficients within {np.abs(errors).max():.4f} points"


def iter_cases(directory):
    write_dire_inputs(directory)
    yield Case(
        "Primer algebra: fit, Taylor errors and 20 PVs (Dire: without PVs)",
        [
            make_proficio_program(prepare_primer, "algebra"),
            make_r_program("Dire", "dire.R", directory, "algebra", 0),
        ],
        partial(
            format_error, read_expected("algebra_dsex_b017451_fine_grid")["coef_reporting"][:-1]
        ),
    )
    make_composite_program = partial(make_proficio_program, prepare_primer, "composite")
    yield Case(
        "Primer composite: fit, Taylor errors and 20 PVs",
        [
            make_composite_program(repeats=5),
            make_composite_program(name="proficio, 2 threads", threads=2, repeats=5),
            make_composite_program(name="proficio, first call", repeats=0),
            make_r_program("Dire", "dire.R", directory, "composite", 20),
        ],
        partial(format_error, read_expected("composite_joint")["composite"]["estimate"]),
    )
    yield Case(
        "Primer covariates: the composite with 5, then 150",
        [
            make_composite_program(name="5 columns"),
            make_proficio_program(prepare_primer_components, 150, name="150 components"),
        ],
    )
    for variance in ("taylor", "robust", "model"):
        yield Case(
            f"20 scales and 3,000 students, {variance} variance",
            [
                make_proficio_program(
                    prepare_many_scales, variance, stage, name=stage, repeats=REPEAT_COUNT
                )
                for stage in ("fit", "standard errors")
            ],
            round_count=5,
        )
    yield Case(
        "Large samples, 5 scales and 300 covariates: fit, Taylor errors and 10 PVs",
        [
            make_proficio_program(
                prepare_simulated, count, 5, 300, name=f"{count:,} students", repeats=1
            )
            for count in (50_000, 500_000)
        ],
    )
