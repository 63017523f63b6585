"""Write `data.csv`: 15 strata of 2 PSUs in which five plausible values are related to x and sex.

Run from this directory: `python simulate_data.py`, then `Rscript compute_reference.R`.
"""

import numpy as np
import pandas as pd

STRATUM_COUNT = 15
PV_COUNT = 5


def simulate_data(seed: int = 1) -> pd.DataFrame:
    """Return students in PSUs of unequal size, with weights that are related to the outcome."""
    rng = np.random.default_rng(seed)
    psu_count = 2 * STRATUM_COUNT
    psu = np.repeat(np.arange(psu_count), rng.integers(8, 19, psu_count))
    row_count = len(psu)
    psu_effect = rng.normal(scale=0.4, size=psu_count)[psu]
    x = rng.normal(size=row_count) + psu_effect / 2
    is_girl = rng.random(row_count) < 0.5
    ability = 0.5 * x + 0.3 * is_girl + psu_effect + rng.normal(scale=0.7, size=row_count)
    data = pd.DataFrame(
        {
            "stratum": psu // 2 + 1,
            "unit": psu % 2,
            "weight": np.exp(3 + psu_effect / 3 + rng.normal(scale=0.3, size=row_count)),
            "sex": np.where(is_girl, "girl", "boy"),
            "x": x,
        }
    )
    for number in range(1, PV_COUNT + 1):
        data[f"pv{number}"] = 500 + 100 * (ability + rng.normal(scale=0.3, size=row_count))
    return data.round(2)


if __name__ == "__main__":
    simulate_data().to_csv("data.csv", index=False, lineterminator="\n")
