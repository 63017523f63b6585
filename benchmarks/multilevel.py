"""Explanatory, two-dimensional and three-level models against glmmTMB, with standard errors."""

import json

import numpy as np
import pandas as pd

import proficio as pf
from benchmarks.harness import Case, get_reference_directory, make_proficio_program, make_r_program

PROPERTIES = "do + self + scold + shout"
PREDICTORS = "female + hisei + migra + school_hisei"
RANDOM_EFFECTS = "(1 | person) + (1 | school)"
# The right of each reference case's glmmTMB formula.
FORMULAS = {
    "verbagg_person_predictors": "0 + item + anger + male + (1 | person)",
    "verbagg_lltm": f"{PROPERTIES} + (1 | person)",
    "verbagg_dif": "0 + item + male + male:shifted + (1 | person)",
    "verbagg_2d_between": "0 + item + (0 + want + do | person)",
    "verbagg_2d_within": "0 + item + (0 + blame + express | person)",
    "pisa09_math_three_level_null": f"0 + item + {RANDOM_EFFECTS}",
    "pisa09_math_three_level": f"0 + item + {PREDICTORS} + {RANDOM_EFFECTS}",
}


def load_reference_case(name):
    """Return a case's students, item table, formula and options, and its exact SDs."""
    directory = get_reference_directory() / "irt"
    case = json.loads((directory / "expected" / f"{name}.json").read_text())
    expected, data = case["expected"], pd.read_csv(directory / case["data"])
    scales, options = case.get("dimensions", ["theta"]), {"cluster": case.get("cluster")}
    if "dimensions" in case:
        loadings = [
            (row["item"], scales[k])
            for row in expected["items"]
            for k in np.flatnonzero(row["loadings"])
        ]
        items = pd.DataFrame(loadings, columns=["item", "scale"])
        sd = np.sqrt(np.diag(expected["covariance"]))
    else:
        items = pd.DataFrame(
            {"item": [row["name"] for row in expected.get("item_difficulties", [])]}
        )
        sd = [expected[key]["estimate"] for key in ("person_sd", "school_sd") if key in expected]
    if case.get("item_data"):
        items, options["difficulty"] = pd.read_csv(directory / case["item_data"]), PROPERTIES
    if "dif" in expected:
        options |= {"dif": "male", "dif_items": [row["name"] for row in expected["dif"]]}
    predictors = expected.get("person_predictors", []) + expected.get("school_predictors", [])
    formula = " + ".join(scales) + " ~ " + (" + ".join(row["name"] for row in predictors) or "1")
    return data, items, formula, options, sd


def simulate_case(student_count, school_count, model="rasch"):
    """Return the same five values as `load_reference_case`, with the true SDs."""
    study = pf.simulate(
        int(student_count), items=30, model=model, schools=int(school_count), icc=0.2, seed=1
    )
    data = study.data.rename(columns={"id": "person"})
    return (
        data,
        study.items[["item"]],
        "theta ~ x + female",
        {"cluster": "school", "model": model},
        np.sqrt([0.8, 0.2]),
    )


def prepare_calibration(*arguments):
    """Return the timed function for a reference case's name, or for student and school counts."""
    get_case = load_reference_case if len(arguments) == 1 else simulate_case
    data, items, formula, options, exact_sd = get_case(*arguments)
    study = pf.Study(data, items=items)

    def run_case():
        calibration = pf.calibrate(formula, study, **{"model": "rasch"} | options)
        fit = calibration.population
        cluster_sd = [] if fit.cluster_sd is None else list(fit.cluster_sd)
        errors = [calibration.items["se_b"].mean(), fit.table()["se"].mean()]
        # Free slopes fix the residual SD at 1, so that only the ratio can be compared.
        unit = 1 if options.get("model", "rasch") == "rasch" else exact_sd[0]
        return {"sd": np.array([*fit.residual_sd, *cluster_sd]) * unit, "se": errors}

    return run_case


def prepare_plausible_values(student_count, school_count, scales):
    study = pf.simulate(
        int(student_count), scales=int(scales), items=15, schools=int(school_count), icc=0.2, seed=1
    )
    formula = " + ".join(study.items["scale"].unique()) + " ~ x + female"

    def run_case():
        fit = pf.latent_regression(formula, study, cluster="school")
        fit.draw(10, seed=1)
        return {
            "sd": [fit.residual_sd.iloc[0], fit.cluster_sd.iloc[0]],
            "se": list(fit.table()["se"]),
        }

    return run_case


def write_long_responses(path, data, items, options):
    """Write one row for each response, with the student's variables and the item's."""
    if "scale" in items:
        items = pd.crosstab(items["item"], items["scale"]).reset_index()
    is_shifted = items["item"].isin(options.get("dif_items", []))
    items = items.assign(shifted=items["item"].where(is_shifted, "0"))
    student_columns = data.columns.difference(items["item"])
    responses = data.melt(student_columns, list(items["item"]), "item", "y").dropna(subset="y")
    responses.merge(items, on="item").to_csv(path, index=False)


def make_error_formatter(sd, reference_name):
    """Return a function that describes a result's largest relative error in a variance."""

    def format_error(result):
        error = np.abs(np.divide(result["sd"], sd) ** 2 - 1).max()
        return f"variances within {error:.2%} of {reference_name}"

    return format_error


def iter_cases(directory):
    path = directory / "responses.csv"
    for name, formula in FORMULAS.items():
        data, items, _, options, sd = load_reference_case(name)
        write_long_responses(path, data, items, options)
        peer = make_r_program("glmmTMB", "glmmtmb.R", path, f"y ~ {formula}")
        yield Case(
            f"reference: {name}",
            [make_proficio_program(prepare_calibration, name, repeats=10), peer],
            make_error_formatter(sd, "the exact ones"),
        )

    data, items, _, options, sd = simulate_case(20_000, 600)
    write_long_responses(path, data, items, options)
    peer = make_r_program(
        "glmmTMB", "glmmtmb.R", path, f"y ~ 0 + item + x + female + {RANDOM_EFFECTS}"
    )
    format_error = make_error_formatter(sd, "the truth")
    programs = [
        make_proficio_program(prepare_calibration, 20_000, 600),
        make_proficio_program(prepare_calibration, 20_000, 600, "2pl", name="proficio, 2PL"),
        peer,
    ]
    yield Case("20,000 students x 30 items in 600 schools", programs, format_error)
    yield Case(
        "20,000 students x 5 scales in 600 schools, 10 PVs",
        [make_proficio_program(prepare_plausible_values, 20_000, 600, 5)],
        format_error,
    )
    programs = [
        make_proficio_program(prepare_calibration, 500_000, 20_000, repeats=0),
        make_proficio_program(
            prepare_plausible_values,
            500_000,
            20_000,
            1,
            name="proficio, fixed items, 10 PVs",
            repeats=0,
        ),
    ]
    yield Case("500,000 students in 20,000 schools", programs, format_error)
