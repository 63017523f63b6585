"""Mislevy's (1987) example as a simulation: what age groups add to the calibration of ten items.

Usage: python validation/mislevy.py [samples]

The groups have his sizes, means and SDs, and the youngest does not get items 1 to 5. The item
parameters are invented. Estimates are on his scale, where the whole sample has mean 0 and SD 1.
"""

import sys

import numpy as np
import pandas as pd

import proficio as pf

SAMPLE_COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 100
SIZES, MEANS, SDS = [900, 1087, 1159], [-0.93, 0.07, 0.65], [0.712, 0.727, 0.823]
ITEMS = pd.DataFrame(
    {
        "item": [f"item{k:02}" for k in range(1, 11)],
        "model": "3pl",
        "D": 1.7,
        "a": [1.0, 1.3, 0.9, 1.2, 1.1] * 2,
        "b": [-0.2, 0.1, 0.4, 0.7, 1.0, -1.0, -0.6, -0.2, 0.2, 0.6],
        "c": 0.2,
    }
)
OLDER_ONLY_ITEMS = list(ITEMS["item"][:5])


def simulate_study(seed):
    generator = np.random.default_rng([seed, 1])
    theta = generator.normal(np.repeat(MEANS, SIZES), np.repeat(SDS, SIZES))
    students = pd.DataFrame({"age": np.repeat([9, 13, 17], SIZES), "t": theta / theta.std()})
    students["t"] -= students["t"].mean()
    study = pf.simulate(items=ITEMS, covariates=students, effects={"t": 1}, sd=0, seed=seed)
    return study.assign(
        **{name: study.data[name].where(students["age"] > 9) for name in OLDER_ONLY_ITEMS}
    )


gains = [
    pf.calibrate("theta ~ 1", simulate_study(seed), group="age").precision_gain()
    for seed in range(SAMPLE_COUNT)
]
truth = ITEMS.melt("item", ["a", "b", "c"], "parameter", "true")
estimates = pd.concat(gain.by_item for gain in gains).merge(truth)
estimates["items"] = np.where(estimates["item"].isin(OLDER_ONLY_ITEMS), "older only", "all ages")
estimates["bias"] = estimates["estimate"] - estimates["true"]
estimates["bias_without"] = estimates["estimate_without"] - estimates["true"]
estimates["shift_in_se"] = (estimates["estimate"] - estimates["estimate_without"]) / estimates[
    "se_without"
]
estimates["covered"] = estimates["bias"].abs() < 1.96 * estimates["se"]
estimates["covered_without"] = estimates["bias_without"].abs() < 1.96 * estimates["se_without"]

keys = ["parameter", "items"]
columns = ["gain", "bias", "bias_without", "shift_in_se", "covered", "covered_without"]
table = estimates.groupby(keys)[columns].mean()
for name in ("", "_without"):
    table[f"rmse{name}"] = estimates.groupby(keys)[f"bias{name}"].agg(
        lambda e: np.sqrt((e**2).mean())
    )
print(f"{SAMPLE_COUNT} samples. The gain is in percent; 'without' is the fit that ignores age.")
print(table.round(3).to_string())
print(
    f"Age explains {np.mean([gain.explained for gain in gains]):.0%} of the variance, and is worth "
    f"{np.mean([gain.extra_items for gain in gains]):.1f} more items.\n"
    "Mislevy, on one real sample: about 40% explained; gains of about 10% for a and c, 60% for\n"
    "the b of the older groups' items and 30% for the other b; a shift of about 3 standard errors."
)
