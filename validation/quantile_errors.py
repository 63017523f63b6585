"""Woodruff's and Powell's standard errors against the SD over samples, with nothing imputed.

Usage: python validation/quantile_errors.py [sample_count]
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import proficio as pf

DEFAULT_SAMPLE_COUNT = 500
STUDENT_COUNT, SCHOOL_COUNT = 2000, 80
ICC, SLOPE = 0.1, 0.3
TRUTH = {"90th percentile": stats.norm.ppf(0.9), "median slope": SLOPE}


def analyze_sample(seed):
    """Return the estimate, standard error and interval for each entry of `TRUTH`."""
    generator = np.random.default_rng(seed)
    school = np.arange(STUDENT_COUNT) // (STUDENT_COUNT // SCHOOL_COUNT)
    residual = np.sqrt(ICC) * generator.normal(size=SCHOOL_COUNT)[school]
    residual += np.sqrt(1 - ICC) * generator.normal(size=STUDENT_COUNT)
    x = generator.normal(size=STUDENT_COUNT)
    weight = generator.lognormal(0, 0.4, STUDENT_COUNT)
    study = pf.Study(
        {"e": residual, "x": x, "y": SLOPE * x + residual, "weight": weight, "school": school},
        design=pf.Design(weight="weight", psu="school"),
    )
    results = pf.percentiles("e", study, 90), pf.regress("y ~ x", study, "quantile")
    columns = ["estimate", "se", "ci_low", "ci_high"]
    return [result.table()[columns].to_numpy()[-1] for result in results]


def main():
    sample_count = int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_SAMPLE_COUNT
    estimate, se, low, high = np.array([analyze_sample(seed) for seed in range(sample_count)]).T
    truth = np.array(list(TRUTH.values()))[:, None]
    summary = {
        "coverage %": 100 * ((low <= truth) & (truth <= high)).mean(axis=1),
        "SE / SD": np.sqrt((se**2).mean(axis=1)) / estimate.std(axis=1),
    }
    print(pd.DataFrame(summary, list(TRUTH)).round(2).to_string())


if __name__ == "__main__":
    main()
