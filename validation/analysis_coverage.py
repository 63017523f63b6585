"""The coverage of the 95% intervals from analyses of drawn PVs, in simulation.

Usage: python validation/analysis_coverage.py [sample_count]

Each sample has 2,000 weighted students in 80 schools and 40 strata, who answer 15 items.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import proficio as pf

DEFAULT_SAMPLE_COUNT = 1000
FORMULA = "theta ~ x + female"
COEFFICIENTS = {"Intercept": 0.0, "x": 0.3, "female": -0.2}  # the defaults of pf.simulate
ICC = 0.1
WITHIN_SEX_SD = np.hypot(1, COEFFICIENTS["x"])
TRUTH = {
    **{
        f"{method}: {term}": coefficient
        for method in ("direct", "Taylor", "jackknife", "5 PVs", "median")
        for term, coefficient in COEFFICIENTS.items()
    },
    "mean gap": COEFFICIENTS["female"],
    "SD of boys": WITHIN_SEX_SD,
    "90th percentile of boys, Woodruff": WITHIN_SEX_SD * stats.norm.ppf(0.9),
    "90th percentile of boys, jackknife": WITHIN_SEX_SD * stats.norm.ppf(0.9),
    "percent of boys from 1": 100 * stats.norm.sf(1 / WITHIN_SEX_SD),
}


def analyze_sample(seed):
    """Return the estimate, standard error and interval for each entry of `TRUTH`."""
    study = pf.simulate(2000, items=15, schools=80, icc=ICC, weighted=True, seed=seed)
    fit = pf.latent_regression(FORMULA, study)
    taylor = fit.draw(20, seed=[seed, 1]).assign(unit="school % 2")
    jackknife = taylor.replace(
        design=pf.Design.jackknife(zone="stratum", unit="unit", weight="weight")
    )
    five_pvs = taylor.replace(plausible={"theta": taylor.plausible["theta"][:5]})
    taylor_boys, jackknife_boys = (each.subset("female == 0") for each in (taylor, jackknife))
    results = [
        fit,
        *(pf.regress(FORMULA, each) for each in (taylor, jackknife, five_pvs)),
        pf.regress(FORMULA, five_pvs, "quantile", recondition=False),
        pf.mean("theta", taylor, by="female").compare(),
        pf.sd("theta", taylor_boys, recondition=False),
        *(
            pf.percentiles("theta", each, 90, recondition=False)
            for each in (taylor_boys, jackknife_boys)
        ),
        pf.levels("theta", taylor_boys, [1], cumulative=True, recondition=False),
    ]
    columns = ["estimate", "se", "ci_low", "ci_high"]
    return np.vstack([result.table()[columns].to_numpy(float) for result in results])


def main():
    sample_count = int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_SAMPLE_COUNT
    estimate, se, low, high = np.array([analyze_sample(seed) for seed in range(sample_count)]).T
    truth = np.array(list(TRUTH.values()))[:, None]
    summary = {
        "coverage %": 100 * ((low <= truth) & (truth <= high)).mean(axis=1),
        "bias / SD": (estimate - truth).mean(axis=1) / estimate.std(axis=1),
        "SE / SD": np.sqrt((se**2).mean(axis=1)) / estimate.std(axis=1),
    }
    print(pd.DataFrame(summary, list(TRUTH)).round(2).to_string())

    term_count = len(COEFFICIENTS)
    direct_rows, taylor_rows = slice(term_count), slice(term_count, 2 * term_count)
    difference = (estimate[taylor_rows] - estimate[direct_rows]) / se[direct_rows]
    print(f"\n{sample_count} samples.")
    print("Regression of 20 PVs minus the direct estimate, in the latter's standard errors:")
    print("mean", difference.mean(axis=1).round(3), "SD", difference.std(axis=1).round(3))


if __name__ == "__main__":
    main()
