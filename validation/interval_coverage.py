"""Coverage of 95% intervals in a clustered, weighted sample with six 3PL items a scale.

Run `python validation/interval_coverage.py [replications] [first design]`.
"""

import sys

import numpy as np
import pandas as pd

import proficio as pf

TRUE_EFFECTS = {"Intercept": 0.0, "x": 0.3, "female": -0.2, "private": 0.25}
STUDENT_COUNT, SCHOOL_COUNT, CORRELATION = 3000, 120, 0.85
DESIGNS = ((["a"], 0.2), (["a"], 0.0), (["a", "b", "c"], 0.2))  # scales and ICC


def run_replication(scales: list[str], icc: float, items: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return one sample's direct and PV estimates, with each one's error and coverage."""
    generator = np.random.default_rng(seed)
    covariates = pd.DataFrame(
        {
            "x": generator.normal(size=STUDENT_COUNT),
            "female": generator.integers(2, size=STUDENT_COUNT),
            "private": generator.integers(2, size=SCHOOL_COUNT).repeat(
                STUDENT_COUNT // SCHOOL_COUNT
            ),
        }
    )
    design = {"schools": SCHOOL_COUNT, "icc": icc, "weighted": True, "correlation": CORRELATION}
    study = pf.simulate(
        items=items, covariates=covariates, effects=TRUE_EFFECTS, seed=generator, **design
    )
    predictors = " ~ x + female + private"
    fit = pf.latent_regression(" + ".join(scales) + predictors, study)
    direct_table = fit.table().query("scale == 'a'")
    pv_table = pf.regress("a" + predictors, fit.draw(20, seed=seed)).table()
    components = fit.components().query("scale == 'a' and parameter in ['sd', 'correlation']")
    components = components.drop_duplicates("parameter").rename(columns={"parameter": "term"})
    table = pd.concat(
        {"direct": pd.concat([direct_table, components]), "PVs": pv_table}, names=["route"]
    )
    truth = table["term"].map(TRUE_EFFECTS | {"sd": 1.0, "correlation": CORRELATION})
    is_covered = (table["ci_low"] <= truth) & (truth <= table["ci_high"])
    return table.assign(error=table["estimate"] - truth, covered=100 * is_covered)


def main(replication_count: int = 1000, first_design: int = 1) -> None:
    for scales, icc in DESIGNS[first_design - 1 :]:
        items = pf.simulate(1, scales=scales, items=6, model="3pl", D=1.7, seed=0).items
        runs = pd.concat(
            run_replication(scales, icc, items, seed) for seed in range(replication_count)
        )
        summary = runs.groupby(["route", "term"], sort=False).agg(
            bias=("error", "mean"),
            sd=("error", "std"),
            se=("se", "mean"),
            cover=("covered", "mean"),
        )
        print(f"\n{len(scales)} scales, intraclass correlation {icc}, {replication_count} samples")
        print(summary.round(3).to_string(), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
