"""Bias and coverage of default analyses of PVs whose model lacks the analysis.

Usage: python validation/reconditioning.py [REPLICATIONS] [KIND ...]

Every student answers 8 items. Each kind draws PVs from a model that lacks one feature, analyses
them with and without reconditioning, and compares the estimate with its population value.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

import proficio as pf

STUDENT_COUNT, SCHOOL_SIZE, PV_COUNT = 2000, 20, 10
ITEMS = pd.DataFrame(
    {
        "item": [f"item{number}" for number in range(1, 9)],
        "scale": "theta",
        "model": "2pl",
        "a": np.tile([1.0, 1.5], 4),
        "b": np.linspace(-1.5, 1.5, 8),
        "D": 1.0,
    }
)
OTHER_ITEMS = ITEMS.iloc[::2].assign(item=lambda items: "other_" + items["item"], scale="other")
HALF_NORMAL_MEAN = np.sqrt(2 / np.pi)


@dataclass(frozen=True)
class Kind:
    """One kind of analysis.

    Attributes:
        theta: The true proficiency, from the covariates and the standard normal residual `e`.
        models: The formulas that draw the stored PVs.
        analyze: Returns a result, given the study and `recondition`.
        expected: The population value of the result's row `row`.
        is_published: Whether the stored PVs pose as an agency's, without item parameters.
    """

    theta: Callable[[pd.DataFrame], pd.Series]
    models: tuple[str, ...]
    analyze: Callable[[pf.Study, bool], pf.Estimates]
    expected: float
    row: int = -1
    is_published: bool = False


def regress(formula: str, **options) -> Callable[[pf.Study, bool], pf.Estimates]:
    return lambda study, flag: pf.regress(formula, study, recondition=flag, **options)


def compute_wide_group(d: pd.DataFrame) -> pd.Series:
    return d.e * np.where(d.g == 1, 1.3, 0.7)


KINDS = {
    "variable": Kind(
        lambda d: 0.3 * d.x + 0.4 * d.z + 0.8 * d.e, ("theta ~ x",), regress("theta ~ x + z"), 0.4
    ),
    "missing covariate": Kind(
        lambda d: 0.4 * d.z + 0.8 * d.e, ("theta ~ x",), regress("theta ~ z_partial"), 0.4
    ),
    "interaction": Kind(
        lambda d: 0.2 * d.x + 0.5 * d.x * d.g + 0.8 * d.e,
        ("theta ~ x + g",),
        regress("theta ~ x * g"),
        0.5,
    ),
    "transform": Kind(
        lambda d: 0.3 * d.x + 0.25 * (d.x**2 - 1) + 0.8 * d.e,
        ("theta ~ x",),
        regress("theta ~ x + I(x ** 2)"),
        0.25,
    ),
    "by cells": Kind(
        lambda d: 0.6 * (d.g == d.h) - 0.3 + 0.8 * d.e,
        ("theta ~ g + h",),
        lambda s, flag: pf.mean("theta", s, by=["g", "h"], recondition=flag).compare().compare(),
        1.2,
    ),
    "subset": Kind(
        lambda d: 0.6 * d.z + 0.8 * d.e,
        ("theta ~ x",),
        lambda s, flag: pf.mean("theta", s.subset("z > 0"), recondition=flag),
        0.6 * HALF_NORMAL_MEAN,
    ),
    "cluster": Kind(
        lambda d: 0.5 * d.u + 0.8 * d.e,
        ("theta ~ 1",),
        lambda s, flag: pf.multilevel("theta ~ (1 | school)", s, recondition=flag),
        0.25 / (0.25 + 0.64),
    ),
    "group SD": Kind(
        compute_wide_group,
        ("theta ~ g",),
        lambda s, flag: pf.sd("theta", s, by="g", recondition=flag).compare(),
        0.6,
    ),
    "group percentile": Kind(
        compute_wide_group,
        ("theta ~ g",),
        lambda s, flag: pf.percentiles("theta", s, 90, by="g", recondition=flag),
        1.3 * stats.norm.ppf(0.9),
    ),
    "group level": Kind(
        compute_wide_group,
        ("theta ~ g",),
        lambda s, flag: pf.levels("theta", s, 1, cumulative=True, by="g", recondition=flag),
        100 * stats.norm.sf(1 / 1.3),
    ),
    "other scale": Kind(
        lambda d: d.e,
        ("theta ~ 1", "other ~ 1"),
        lambda s, flag: pf.correlate(["theta", "other"], s, recondition=flag),
        0.6,
    ),
    "scale as predictor": Kind(lambda d: d.e, ("theta ~ x",), regress("y ~ x + theta"), 0.5),
    "published, joined": Kind(
        lambda d: 0.3 * d.x + 0.4 * d.z + 0.8 * d.e,
        ("theta ~ x",),
        regress("theta ~ x + z"),
        0.4,
        is_published=True,
    ),
}


def simulate_study(kind: Kind, generator: np.random.Generator) -> pf.Study:
    """Return a study whose PVs come from `kind.models`."""
    normals = generator.standard_normal((STUDENT_COUNT, 5))
    data = pd.DataFrame(normals, columns=["x", "z", "e", "e_other", "e_y"])
    data["id"] = np.arange(STUDENT_COUNT)
    data["g"], data["h"] = generator.integers(0, 2, (2, STUDENT_COUNT))
    data["school"] = data["id"] // SCHOOL_SIZE
    data["u"] = generator.standard_normal(STUDENT_COUNT // SCHOOL_SIZE)[data["school"]]
    data["z_partial"] = data["z"].where(generator.random(STUDENT_COUNT) > 0.3)
    truth = {"theta": kind.theta(data)}
    truth["other"] = 0.6 * truth["theta"] + 0.8 * data["e_other"]
    data["y"] = 0.5 * truth["theta"] + 0.3 * data["x"] + data["e_y"]
    items = ITEMS if len(kind.models) == 1 else pd.concat([ITEMS.iloc[1::2], OTHER_ITEMS])
    for item in items.itertuples():
        probability = 1 / (1 + np.exp(-item.a * (truth[item.scale] - item.b)))
        data[item.item] = (generator.random(STUDENT_COUNT) < probability).astype(int)
    data = data.drop(columns=["e", "e_other", "e_y", "u"])
    study = pf.Study(data, items=items, id="id")
    for formula in kind.models:
        study = pf.latent_regression(formula, study).draw(PV_COUNT, generator)
    if not kind.is_published:
        return study
    columns = ["id", "x", *items["item"], *study.plausible["theta"]]
    published = pf.Study(
        study.data[columns], items=items[["item", "scale"]], plausible=study.plausible, id="id"
    )
    return published.join(data[["id", "z"]])


def summarize_kind(name: str, replication_count: int) -> dict[str, object]:
    """Return the bias in percent, with its simulation error, and the coverage."""
    kind, rows, stored = KINDS[name], [], []
    for replication in range(replication_count):
        study = simulate_study(kind, np.random.default_rng([list(KINDS).index(name), replication]))
        rows.append(kind.analyze(study, True).table().iloc[kind.row])
        if replication < 20:
            stored.append(kind.analyze(study, False).table()["estimate"].iloc[kind.row])
    table = pd.DataFrame(rows)
    errors = 100 * (table["estimate"] / kind.expected - 1)
    is_covered = (table["ci_low"] <= kind.expected) & (kind.expected <= table["ci_high"])
    return {
        "kind": name,
        "stored bias %": 100 * (np.mean(stored) / kind.expected - 1),
        "bias %": errors.mean(),
        "its se": errors.sem(),
        "coverage %": 100 * is_covered.mean(),
        "se / sd": np.sqrt((table["se"] ** 2).mean()) / table["estimate"].std(),
    }


def main() -> None:
    replication_count = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    for index, name in enumerate(sys.argv[2:] or KINDS):
        row = pd.DataFrame([summarize_kind(name, replication_count)]).round(2)
        print(row.to_string(index=False, header=index == 0, col_space=18), flush=True)


if __name__ == "__main__":
    main()
