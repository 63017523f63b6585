"""Coverage of default 95% intervals for rare predictor levels and for groups in few PSUs.

Run `python validation/design_coverage.py [intervals per cell] [section ...]`, with sections from
`groups`, `statistics`, `levels`, `models` and `tests`. A cell is the percent of the intervals given
that cover the truth, with the percent withheld in parentheses, or `-` if that is over 90.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import linalg, special

import proficio as pf
from proficio.analysis.engine.estimates import Estimates

SCHOOL_COUNT, SCHOOL_SIZE, ICC = 120, 20, 0.2
STUDENT_COUNT = SCHOOL_COUNT * SCHOOL_SIZE
SCHOOL = np.arange(SCHOOL_COUNT).repeat(SCHOOL_SIZE)
PSU_COUNTS = (2, 3, 4, 5, 6, 8, 10)
LEVEL_SIZES = (1, 2, 3, 5, 10, 20)
LEVEL_COUNT = 8  # rare levels in each model
DESIGNS = ("jackknife", "fay", "taylor", "cluster", "none")
ITEMS = pd.DataFrame(
    {"item": [f"q{k}" for k in range(12)], "scale": "y", "a": 1.5, "b": np.linspace(-2, 2, 12)}
).assign(model="2pl")

type Generator = np.random.Generator
type Trial = Callable[[Generator], np.ndarray]  # 1 if covered, 0 if not, NaN if withheld


def simulate_study(generator: Generator, design: str, **columns: np.ndarray) -> pf.Study:
    """Return weighted students with a standard normal `y`, clustered unless `design` is none."""
    icc = 0.0 if design == "none" else ICC
    y = np.sqrt(icc) * generator.normal(size=SCHOOL_COUNT)[SCHOOL]
    y += np.sqrt(1 - icc) * generator.normal(size=STUDENT_COUNT)
    school_weight = generator.uniform(1, 2, SCHOOL_COUNT)[SCHOOL]
    weight = school_weight * generator.uniform(0.8, 1.2, STUDENT_COUNT)
    data = {
        "y": y,
        "x": generator.normal(size=STUDENT_COUNT),
        "w": weight,
        "school_weight": school_weight,
        "school": SCHOOL,
        "zone": SCHOOL // 2,
        "unit": SCHOOL % 2,
        **columns,
    }
    designs = {
        "jackknife": pf.Design.jackknife(zone="zone", unit="unit", weight="w"),
        "fay": pf.Design.fay([f"r{k}" for k in range(64)], weight="w"),  # no PSU column
        "taylor": pf.Design(weight="w", strata="zone", psu="unit"),
        "cluster": pf.Design(weight="w", psu="school"),
        "none": pf.Design(weight="w"),
    }
    if design == "fay":
        signs = linalg.hadamard(64)[:, 1 + SCHOOL // 2] * (2 * (SCHOOL % 2) - 1)
        data |= {f"r{k}": weight * (1 + 0.5 * signs[k]) for k in range(64)}
    return pf.Study(pd.DataFrame(data), design=designs[design])


def assign_levels(generator: Generator, unit_count: int, size: int, level_count: int) -> np.ndarray:
    """Return each unit's level: `size` random units for each level from 1, and 0 for the rest."""
    level = np.zeros(unit_count, dtype=int)
    level[: size * level_count] = np.arange(1, level_count + 1).repeat(size)
    return generator.permutation(level)


def check_coverage(table: pd.DataFrame, truth: float = 0.0) -> np.ndarray:
    covered = (table["ci_low"] <= truth) & (truth <= table["ci_high"])
    return np.where(table["ci_low"].isna(), np.nan, covered)


def build_group_trial(
    design: str, size: int, statistic: Callable[[pf.Study], Estimates], truth: float = 0.0
) -> Trial:
    """Return a trial of `statistic` in groups of `size` schools, or students without a design."""

    def run_trial(generator: Generator) -> np.ndarray:
        if design == "none":
            group = assign_levels(generator, STUDENT_COUNT, size, SCHOOL_COUNT // 2)
        else:
            group = assign_levels(generator, SCHOOL_COUNT, size, SCHOOL_COUNT // size)[SCHOOL]
        study = simulate_study(generator, design, group=np.where(group > 0, group, np.nan))
        return check_coverage(statistic(study).table(), truth)

    return run_trial


def build_level_trial(
    design: str, size: int, fit: Callable[[pf.Study], pd.DataFrame], *, schools: bool = False
) -> Trial:
    """Return a trial of the coefficients of levels with `size` students, or `size` schools."""

    def run_trial(generator: Generator) -> np.ndarray:
        unit_count = SCHOOL_COUNT if schools else STUDENT_COUNT
        level = assign_levels(generator, unit_count, size, LEVEL_COUNT)
        study = simulate_study(generator, design, level=level[SCHOOL] if schools else level)
        try:
            table = fit(study)
        except pf.ProficioError:  # a level separates a binary outcome
            return np.full(LEVEL_COUNT, np.nan)
        return check_coverage(table[table["term"].str.contains("level")])

    return run_trial


def build_test_trial(design: str, size: int) -> Trial:
    """Return a trial of the Wald test of four levels, of which one has `size` students."""

    def run_trial(generator: Generator) -> np.ndarray:
        level = generator.integers(3, size=STUDENT_COUNT)
        level[generator.choice(STUDENT_COUNT, size, replace=False)] = 3
        study = simulate_study(generator, design, level=level)
        with suppress(pf.ProficioError):
            return np.array([pf.regress("y ~ C(level)", study).test().p >= 0.05], float)
        return np.array([np.nan])

    return run_trial


def fit_latent(study: pf.Study) -> pd.DataFrame:
    y = study.data["y"].to_numpy()
    generator = np.random.default_rng(y.view(np.uint64)[0])
    probability = special.expit(1.5 * (y[:, None] - ITEMS["b"].to_numpy()))
    responses = pd.DataFrame(1.0 * (generator.random(probability.shape) < probability))
    data = study.data.drop(columns="y").join(responses.add_prefix("q"))
    return pf.latent_regression("y ~ x + C(level)", study.replace(data=data, items=ITEMS)).table()


def build_regression(family: str) -> Callable[[pf.Study], pd.DataFrame]:
    outcome = "y > 0" if family in ("logit", "probit") else "y"
    return lambda study: pf.regress(f"{outcome} ~ x + C(level)", study, family).table()


def fit_multilevel(study: pf.Study) -> pd.DataFrame:
    formula = "y ~ x + C(level) + (1 | school)"
    return pf.multilevel(formula, study, cluster_weight="school_weight").table()


def compute_means(study: pf.Study) -> Estimates:
    return pf.mean("y", study, by="group")


STATISTICS: dict[str, tuple[Callable[[pf.Study], Estimates], float]] = {
    "mean against the total": (lambda s: compute_means(s).compare(against="total"), 0.0),
    "SD": (lambda s: pf.sd("y", s, by="group"), 1.0),
    "median": (lambda s: pf.percentiles("y", s, 50, by="group"), 0.0),
    "90th percentile": (lambda s: pf.percentiles("y", s, 90, by="group"), special.ndtri(0.9)),
    "correlation": (lambda s: pf.correlate(["y", "x"], s, by="group"), 0.0),
    "percent above the median": (lambda s: pf.levels("y", s, 0, True, by="group"), 50.0),
    "percent in the top tenth": (
        lambda s: pf.levels("y", s, special.ndtri(0.9), True, by="group"),
        10.0,
    ),
}


def list_trials(section: str) -> Iterator[tuple[str, dict[int, Trial]]]:
    """Yield each row of a section's table: its label, and a trial for each size."""
    linear = build_regression("gaussian")
    match section:
        case "groups":
            for design in DESIGNS:
                trials = {k: build_group_trial(design, k, compute_means) for k in PSU_COUNTS}
                yield f"mean of k PSUs, {design}", trials
        case "statistics":
            for name, (statistic, truth) in STATISTICS.items():
                for design, sizes in (
                    ("jackknife", (2, 5, 10)),
                    ("taylor", (2, 5, 10)),
                    ("none", (5, 10, 30)),
                ):
                    trials = {k: build_group_trial(design, k, statistic, truth) for k in sizes}
                    yield f"{name} of k PSUs, {design}", trials
        case "levels":
            for design in DESIGNS:
                trials = {k: build_level_trial(design, k, linear) for k in LEVEL_SIZES}
                yield f"linear, k students, {design}", trials
            for design in DESIGNS[:-1]:
                trials = {
                    k: build_level_trial(design, k, linear, schools=True) for k in LEVEL_SIZES[:-1]
                }
                yield f"linear, k schools, {design}", trials
        case "models":
            fits = {family: build_regression(family) for family in ("logit", "probit", "quantile")}
            for name, fit in (fits | {"latent": fit_latent, "multilevel": fit_multilevel}).items():
                trials = {k: build_level_trial("taylor", k, fit) for k in (2, 5, 10, 20, 40)}
                yield f"{name}, k students, taylor", trials
                trials = {
                    k: build_level_trial("taylor", k, fit, schools=True) for k in (1, 2, 5, 10)
                }
                yield f"{name}, k schools, taylor", trials
        case "tests":
            for design in ("jackknife", "none"):
                trials = {k: build_test_trial(design, k) for k in (2, 5, 10, 20)}
                yield f"Wald test, k students, {design}", trials
        case _:
            raise SystemExit(f"Unknown section {section!r}.")


def measure_coverage(trial: Trial, interval_count: int, seed: int) -> str:
    generator, results = np.random.default_rng(seed), np.zeros(0)
    while len(results) < interval_count:
        results = np.r_[results, trial(generator)]
        if len(results) >= 200 and np.isnan(results).all():
            break
    withheld = np.isnan(results).mean()
    if withheld > 0.9:
        return "-"
    return f"{100 * np.nanmean(results):.1f}" + (f" ({withheld:.0%})" if withheld >= 0.005 else "")


def main(interval_count: int, sections: list[str]) -> None:
    for section in sections:
        for label, trials in list_trials(section):
            cells = (f"k={k}: {measure_coverage(t, interval_count, k)}" for k, t in trials.items())
            print(f"{label:48}", *(f"{cell:17}" for cell in cells), flush=True)


if __name__ == "__main__":
    main(
        int(sys.argv[1]) if len(sys.argv) > 1 else 2000,
        sys.argv[2:] or ["groups", "statistics", "levels", "models", "tests"],
    )
