"""Calibration of 2PL and GPCM items, against TAM, R mirt and Python mirt.

Every program runs at its default settings, without standard errors. Its estimates are then scored
by one plain log-likelihood on a fine grid.
"""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from scipy import sparse, special

import proficio as pf
from benchmarks.harness import (
    Case,
    get_reference_directory,
    make_proficio_program,
    make_python_program,
    make_r_program,
)


def prepare_one_group(path, errors=""):
    data = pd.read_csv(path)

    def run_calibration():
        calibration = pf.calibrate("theta ~ 1", pf.Study(data, items=list(data)))
        items = calibration.items if errors else calibration.study.items
        steps = items.filter(regex=r"^b\d*$").to_numpy()
        intercepts = [-a * b[~np.isnan(b)] for a, b in zip(items["a"], steps, strict=True)]
        return {"slope": items["a"].to_numpy(), "intercepts": intercepts}

    return run_calibration


def prepare_many_groups(student_count=600_000, items=400, group_count=80):
    """Each student takes 2 of 10 blocks. The responses are a float64 table, 1.9 GB of the peak."""
    generator = np.random.default_rng(1)
    a, b = generator.lognormal(0.2, 0.25, items), generator.normal(0, 0.9, items)
    country, booklet = (
        np.sort(generator.integers(group_count, size=student_count)),
        generator.integers(10, size=student_count),
    )
    theta = np.r_[0, generator.normal(0, 0.5, group_count - 1)][country] + generator.normal(
        size=student_count
    )
    responses = np.full((items, student_count), np.nan)
    for index, row in enumerate(responses):
        is_observed = (index - booklet) % 10 < 2
        row[is_observed] = generator.random(is_observed.sum()) < special.expit(
            a[index] * (theta[is_observed] - b[index])
        )
    names = [f"item{index}" for index in range(items)]
    data = pd.DataFrame(responses.T, columns=names, copy=False).assign(country=country)

    def run_calibration():
        calibration = pf.calibrate("theta ~ 1", pf.Study(data, items=names), group="country")
        estimates = calibration.items
        z = (estimates["b"] - b) / estimates["se_b"]
        return {"z": float(np.sqrt((z**2).mean())), "rmsd": calibration.item_fit()["rmsd"].max()}

    return run_calibration


def describe_loglik(path, result):
    """Step k of an item has the logit `slope * theta + intercept k`, and theta is N(0, 1)."""
    data, theta = pd.read_csv(path).to_numpy(), np.linspace(-7, 7, 141)
    tables = []
    for slope, intercepts in zip(result["slope"], result["intercepts"], strict=True):
        steps = np.atleast_1d(intercepts)[:, None] + slope * theta
        tables.append(special.log_softmax(np.vstack([0 * theta, steps]).cumsum(axis=0), axis=0))
    indptr = np.cumsum([0] + [len(table) for table in tables])
    student, item = np.nonzero(~np.isnan(data))
    rows = indptr[item] + data[student, item].astype(int)
    is_observed = sparse.csr_array((np.ones(len(rows)), (student, rows)), (len(data), indptr[-1]))
    joint = is_observed @ np.vstack(tables) + special.log_softmax(-(theta**2) / 2)
    return f"log-likelihood {special.logsumexp(joint, axis=1).sum():,.3f}"


def simulate_responses(n, items, **design):
    study = pf.simulate(n, items=items, effects={}, seed=1, **design)
    return study.data[study.items["item"]]


def iter_cases(directory):
    timss = pd.read_csv(get_reference_directory() / "irt" / "timss11_aut.csv").filter(regex=r"^M\d")
    complete = simulate_responses(100_000, 200)
    inputs = {
        "TIMSS 2011 Austria, 4,668 x 174": timss,
        "20,000 x 60": simulate_responses(20_000, 60),
        "100,000 x 200, 80% missing by booklet": simulate_responses(100_000, 200, blocks=10),
        "100,000 x 200, 80% missing at random": complete.where(
            np.random.default_rng(1).random(complete.shape) < 0.2
        ),
    }
    for number, (name, data) in enumerate(inputs.items()):
        path = directory / f"responses{number}.csv"
        csv.write_csv(pa.Table.from_pandas(data, preserve_index=False), path)
        programs = [
            make_proficio_program(prepare_one_group, path),
            make_proficio_program(
                prepare_one_group, path, "errors", name="proficio, with errors", repeats=1
            ),
            make_r_program("TAM", "tam.R", path),
            make_r_program("mirt", "mirt.R", path, name="R mirt"),
            make_python_program("mirt", "mirt_items.py", path, name="Python mirt"),
        ]
        yield Case(f"Calibration: {name}", programs, partial(describe_loglik, path))
    yield Case(
        "Calibration with errors and item fit: 600,000 x 400, 80 groups",
        [make_proficio_program(prepare_many_groups, repeats=0)],
        lambda result: f"RMS z of b {result['z']:.2f}, largest RMSD {result['rmsd']:.3f}",
    )
