"""Coverage of default 95% intervals from `pf.calibrate`.

Run `python validation/calibration_coverage.py [replications] [scenario ...]`. Each replication
draws new item parameters; those of 3PL items come from the default priors. An item parameter's
interval is its estimate plus or minus t standard errors, with the design's degrees of freedom.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, stdtrit

import proficio as pf

STUDENT_COUNT, SCHOOL_COUNT, ITEM_COUNT, ICC = 3000, 120, 20, 0.2
ITEM_NAMES = [f"item{index:02}" for index in range(ITEM_COUNT)]
SCHOOL = np.arange(STUDENT_COUNT) * SCHOOL_COUNT // STUDENT_COUNT
STRATIFIED = pf.Design(weight="weight", strata="stratum", psu="school")
JACKKNIFE_WEIGHTS = [f"replicate{zone}" for zone in range(SCHOOL_COUNT // 2)]
JACKKNIFE = pf.Design(weight="weight", replicates=JACKKNIFE_WEIGHTS, factor=1.0)


def draw_residuals(generator: np.random.Generator, icc: float) -> np.ndarray:
    between = np.sqrt(icc) * generator.normal(size=SCHOOL_COUNT)
    return between[SCHOOL] + np.sqrt(1 - icc) * generator.normal(size=STUDENT_COUNT)


def draw_data(generator: np.random.Generator, probability: np.ndarray) -> pd.DataFrame:
    """Scores, with unequal weights, two schools in each stratum and jackknife weights."""
    scores = 1.0 * (generator.random(probability.shape) < probability)
    weight = generator.lognormal(0, 0.7, STUDENT_COUNT)
    columns = {"weight": weight, "school": SCHOOL, "stratum": SCHOOL // 2} | {
        name: weight * np.where(zone == SCHOOL // 2, 2 * (SCHOOL % 2), 1)
        for zone, name in enumerate(JACKKNIFE_WEIGHTS)
    }
    return pd.DataFrame(dict(zip(ITEM_NAMES, scores.T, strict=True)) | columns)


def measure_item_coverage(
    items: pd.DataFrame, truth: dict[str, np.ndarray], dof: int
) -> dict[str, float]:
    z = {name: (items[name] - values) / items[f"se_{name}"] for name, values in truth.items()}
    z["a, on the log scale"] = np.log(items["a"] / truth["a"]) * items["a"] / items["se_a"]
    return {name: (values.abs() <= stdtrit(dof, 0.975)).mean() for name, values in z.items()}


def measure_interval_coverage(table: pd.DataFrame, truth: np.ndarray | float) -> float:
    return ((table["ci_low"] <= truth) & (truth <= table["ci_high"])).mean()


def simulate_3pl(generator: np.random.Generator, design: pf.Design) -> dict[str, float]:
    a, c = generator.lognormal(0, 0.5, ITEM_COUNT), generator.beta(5, 17, ITEM_COUNT)
    b, theta = generator.uniform(-1.5, 1.5, ITEM_COUNT), draw_residuals(generator, ICC)
    data = draw_data(generator, c + (1 - c) * expit(1.7 * a * (theta[:, None] - b)))
    study = pf.Study(data, items=ITEM_NAMES, design=design)
    calibration = pf.calibrate("theta ~ 1", study, model="3pl", D=1.7)
    return measure_item_coverage(calibration.items, {"a": a, "b": b, "c": c}, SCHOOL_COUNT // 2)


def simulate_weighted(generator: np.random.Generator) -> dict[str, float]:
    a, b = generator.lognormal(0.2, 0.25, ITEM_COUNT), generator.uniform(-1.5, 1.5, ITEM_COUNT)
    data = draw_data(generator, expit(a * (draw_residuals(generator, 0)[:, None] - b)))
    study = pf.Study(data, items=ITEM_NAMES, design=pf.Design(weight="weight"))
    items = pf.calibrate("theta ~ 1", study).items
    return measure_item_coverage(items, {"a": a, "b": b}, STUDENT_COUNT - 1)


def simulate_dif(generator: np.random.Generator, design: pf.Design | None) -> dict[str, float]:
    """The focal level has mean -0.4 and SD 0.7. Four items have DIF, and the last one is flat."""
    focal = generator.integers(2, size=STUDENT_COUNT)
    residuals = draw_residuals(generator, 0 if design is None else ICC)
    theta = -0.4 * focal + np.where(focal, 0.7, 1) * residuals
    a = np.r_[generator.lognormal(0.3, 0.2, ITEM_COUNT - 1), 0.02]
    logit_shift = np.r_[0.6, -0.6, 0.3, -0.3, np.zeros(ITEM_COUNT - 4)]
    logits = np.outer(theta, a) + generator.uniform(-1.5, 1.5, ITEM_COUNT)
    data = draw_data(generator, expit(logits - np.outer(focal, logit_shift))).assign(focal=focal)
    study = pf.Study(data, items=ITEM_NAMES, design=design)
    calibration = pf.calibrate("theta ~ 1", study, dif="focal")
    dif = calibration.dif
    return {
        "shift, with DIF": measure_interval_coverage(dif[:4], (logit_shift / a)[:4]),
        "shift, no DIF": measure_interval_coverage(dif[4:-1], 0.0),
        "p >= 0.05, no DIF": (dif["p"][4:] >= 0.05).mean(),
        "gap": measure_interval_coverage(calibration.population.table()[1:], -0.4),
    }


# Each scenario, with the share of the replications that it runs: a jackknife refits 60 times.
SCENARIOS = {
    "3pl-taylor": (partial(simulate_3pl, design=STRATIFIED), 1.0),
    "3pl-jackknife": (partial(simulate_3pl, design=JACKKNIFE), 0.1),
    "weighted": (simulate_weighted, 1.0),
    "dif": (partial(simulate_dif, design=None), 1.0),
    "dif-taylor": (partial(simulate_dif, design=STRATIFIED), 1.0),
}


def main(replications: str = "200", *names: str) -> None:
    for name in names or SCENARIOS:
        simulate, share = SCENARIOS[name]
        seeds = range(max(round(share * int(replications)), 2))
        coverage = 100 * pd.DataFrame(simulate(np.random.default_rng(seed)) for seed in seeds)
        summary = pd.DataFrame({"coverage": coverage.mean(), "monte_carlo_se": coverage.sem()})
        print(f"\n{name}, {len(seeds)} samples\n{summary.round(1).to_string()}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
