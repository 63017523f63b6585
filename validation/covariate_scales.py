"""Bias and coverage of latent regressions on a scale that is measured with error.

Usage: python validation/covariate_scales.py [REPLICATIONS] [CASE ...]

Each sample has 1,500 students, with 8 2PL items on `science` and 6 graded items on `enjoyment`.
The cases differ in the analysis, and in the model behind the 10 stored plausible values (PVs).
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd

import proficio as pf

STUDENT_COUNT, SCHOOL_COUNT, PV_COUNT = 1500, 60, 10
LINEAR = {"science": 0.5, "female": -0.2}


@dataclass(frozen=True)
class Case:
    """`pv_formula` draws the stored PVs. With `is_published`, their provenance is removed."""

    pv_formula: str
    effects: dict[str, float]
    is_published: bool = False
    recondition: bool = True
    has_schools: bool = False


CASES = {
    "true": Case("science ~ 1", {"true_science": 0.5, "female": -0.2}),
    "stored": Case("science ~ female", LINEAR, recondition=False),
    "redrawn": Case("science ~ female", LINEAR),
    "joint": Case("science + enjoyment ~ female", LINEAR),
    "published": Case("science ~ female + questionnaire", LINEAR, is_published=True),
    "interaction": Case("science ~ female", LINEAR | {"science:female": 0.3}),
    "square": Case("science ~ female", LINEAR | {"I(science ** 2)": 0.15}),
    "schools": Case("science ~ female", LINEAR, has_schools=True),
}


def simulate_study(case: Case, seed: int) -> pf.Study:
    """Return a study in which true enjoyment depends on true science by `case.effects`."""
    schools = {"schools": SCHOOL_COUNT, "icc": 0.2} if case.has_schools else {}
    science = pf.simulate(
        STUDENT_COUNT, scales="science", items=8, effects={"female": 0.2}, seed=[seed, 0], **schools
    )
    effects = {
        term.removeprefix("true_").replace("science", "true_science").replace(":", " * "): effect
        for term, effect in case.effects.items()
    }
    effects = {term.removeprefix("I"): effect for term, effect in effects.items()}
    enjoyment = pf.simulate(
        scales="enjoyment",
        items=6,
        model="grm",
        covariates=science.data[["true_science", "female"]],
        effects=effects,
        sd=0.8,
        seed=[seed, 1],
        **schools,
    )
    items = enjoyment.items.assign(item="q_" + enjoyment.items["item"])
    responses = enjoyment.data[enjoyment.items["item"]].add_prefix("q_")
    data = pd.concat([science.data, responses], axis=1)
    study = science.replace(data=data, items=pd.concat([science.items, items], ignore_index=True))
    formula = case.pv_formula.replace("questionnaire", " + ".join(f"C({n})" for n in responses))
    study = pf.latent_regression(formula, study).draw(PV_COUNT, seed=[seed, 2])
    return study.replace(conditioning={}) if case.is_published else study


def run_case(case: Case, replication_count: int) -> pd.DataFrame:
    formula = f"enjoyment ~ {' + '.join(case.effects)}"
    options = {"recondition": case.recondition, "cluster": "school" if case.has_schools else None}
    table = pd.concat(
        pf.latent_regression(formula, simulate_study(case, seed), **options).table()
        for seed in range(replication_count)
    )
    rows = []
    for term, truth in case.effects.items():
        estimates = table[table["term"] == term]
        sd = estimates["estimate"].std()
        rows.append(
            {
                "term": term,
                "bias %": 100 * (estimates["estimate"].mean() / truth - 1),
                "its se": 100 * sd / abs(truth) / np.sqrt(len(estimates)),
                "se / sd": np.sqrt((estimates["se"] ** 2).mean()) / sd,
                "coverage %": 100 * estimates.eval("ci_low <= @truth <= ci_high").mean(),
            }
        )
    return pd.DataFrame(rows)


def main() -> None:
    replication_count = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    for name in sys.argv[2:] or CASES:
        table = run_case(CASES[name], replication_count).round(2)
        print(f"{name}\n{table.to_string(index=False)}\n", flush=True)


if __name__ == "__main__":
    main()
