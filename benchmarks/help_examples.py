"""Small calibrations of the kind on TAM's and mirt's help pages, on those packages' data.

proficio's time runs from a DataFrame to the item table, without and with standard errors. The peers
run at their defaults, which for mirt give no standard errors. Each program fits all models in one
process, and each model's time is its best of several runs.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import proficio as pf
from benchmarks.harness import iter_example_cases

REPEAT_COUNT = 5
SAT12_TESTLETS = list("23233212111313121133113133132312")

# The arguments of `calibrate` for each part of a model's name.
OPTIONS = {
    "Rasch": {"model": "rasch"},
    "PCM": {"model": "rasch"},
    "2PL": {},
    "GPCM": {},
    "3PL": {"model": "3pl"},
    "rating scale": {"model": "rsm"},
    "graded": {"model": "grm"},
    "nominal": {"model": "nominal"},
    "bifactor": {"testlet": "unit", "testlet_model": "bifactor"},
    "no priors": {"priors": None},
    "groups": {"group": "group"},
    "DIF": {"dif": "group", "dif_variance": "common"},
    "raters": {"difficulty": "task + rater"},
    "regression": {"formula": "theta ~ x1 + x2"},
    "2 scales": {"formula": "first + second ~ 1"},
}
# Each name is "data set: model", as in peers/help_examples.R.
TAM_MODELS = [
    "sim_rasch: Rasch",
    "sim_rasch: 2PL",
    "sim_rasch_missing: Rasch",
    "gpcm: PCM",
    "gpcm: GPCM",
    "gpcm: rating scale",
    "timss: PCM",
    "timss: GPCM, groups",
    "fims: 2PL",
    "fims: Rasch, regression",
    "numeracy: PCM",
    "mc: Rasch",
    "cqc01: Rasch",
    "cqc02: PCM",
    "cqc03: rating scale, raters",
    "ex08: Rasch, DIF",
    "ex10: Rasch, raters",
    "ex11: Rasch",
    "regression: Rasch, regression",
    "rasch_groups: Rasch, groups",
    "two_scales: Rasch, 2 scales",
    "two_scales: 2PL, 2 scales",
]
MIRT_MODELS = [
    "lsat6: Rasch",
    "lsat6: 2PL",
    "lsat7: 2PL",
    "lsat7: 3PL, no priors",
    "lsat7: 3PL",
    "de_ayala: 2PL",
    "de_ayala: 3PL, no priors",
    "bock: nominal",
    "science: graded",
    "science: GPCM",
    "science: nominal",
    "sat12: 2PL",
    "sat12: 3PL, no priors",
    "sat12: 3PL",
    "sat12: bifactor",
    "groups: 2PL, groups",
    "graded: graded",
    "guessing: 3PL, no priors",
    "regression: 2PL, regression",
]


def prepare_model(directory, name):
    """Return a function that calibrates the model `name` from its DataFrame."""
    data_name, model = name.split(": ")
    data, parts = pd.read_csv(Path(directory) / f"{data_name}.csv"), model.split(", ")
    items = names = [column for column in data if column.startswith("item")]
    options = {"formula": "theta ~ 1"}
    for part in parts:
        options |= OPTIONS[part]
    if "2 scales" in parts:
        items = {"item": names, "scale": np.repeat(["first", "second"], len(names) // 2)}
    if "bifactor" in parts:
        items = {"item": names, "unit": SAT12_TESTLETS}

    def run_calibration():
        if "raters" in parts:
            return pf.calibrate(study=pf.read_ratings(data, scores=names), **options)
        return pf.calibrate(study=pf.Study(data, items=items), **options)

    return run_calibration


def time_model(run_calibration):
    runs = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        calibration = run_calibration()
        estimates, loglik = calibration.study.items, calibration.loglik
        middle = time.process_time()
        assert len(calibration.items) == len(estimates)
        runs.append((middle - start, time.process_time() - start))
    cpu, cpu_with_errors = np.min(runs, axis=0)
    return {"cpu": cpu, "cpu_with_errors": cpu_with_errors, "loglik": loglik}


def prepare_models(directory):
    runners = {name: prepare_model(directory, name) for name in TAM_MODELS + MIRT_MODELS}
    return lambda: {"models": {name: time_model(each) for name, each in runners.items()}}


def tabulate_results(results, peer=None):
    """Tabulate proficio's results beside the peers'."""
    results = pd.DataFrame(results["models"]).T
    table = (
        pd.DataFrame({"ms": results["cpu"], "ms with errors": results["cpu_with_errors"]}) * 1000
    )
    if peer is not None:
        peer = pd.DataFrame(peer["models"]).T
        table["peer ms"] = peer["cpu"] * 1000
        table["ratio"] = table["peer ms"] / table["ms"]
        table["ratio with errors"] = table["peer ms"] / table["ms with errors"]
        table["log-likelihood gain"] = results["loglik"] - peer["loglik"]
    return table


def iter_cases(directory):
    arguments = "help_examples.R", prepare_models, tabulate_results, directory
    yield from iter_example_cases("Help-page examples", *arguments, round_count=2)
