"""Whether the automatic treatment of misfit finds planted DIF, and leaves clean cells alone.

Usage: python validation/planted_dif.py [samples] [free|exclude] [students in a country]

Each sample has 20 countries of 3,000 students, who take half of 60 2PL items. In 5% of the
item-by-country cells the difficulty is off by 0.7, up or down. A country's bias is the mean over
samples of its estimated less its true mean.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import proficio as pf

SAMPLE_COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 10
ACTION = sys.argv[2] if len(sys.argv) > 2 else "free"
GROUP_SIZE = int(sys.argv[3]) if len(sys.argv) > 3 else 3000
COUNTRY_COUNT, ITEM_COUNT, DIF, THRESHOLD = 20, 60, 0.7, 0.1
MEANS = np.r_[0, np.linspace(-0.8, 0.8, COUNTRY_COUNT - 1)]
ITEM_NAMES = [f"item{k:02}" for k in range(ITEM_COUNT)]


def simulate_study(seed):
    """The study, and each cell's shift and true RMSD (countries x items)."""
    generator = np.random.default_rng(seed)
    a, b = generator.lognormal(np.log(1.3), 0.25, ITEM_COUNT), generator.normal(0, 0.9, ITEM_COUNT)
    shift = np.zeros((COUNTRY_COUNT, ITEM_COUNT))
    planted = generator.choice(shift.size, shift.size // 20, replace=False)
    shift.flat[planted] = generator.choice([-DIF, DIF], len(planted))

    country = np.arange(COUNTRY_COUNT).repeat(GROUP_SIZE)
    z = generator.normal(size=(COUNTRY_COUNT, GROUP_SIZE))
    # Each country's students have exactly its mean and SD, which removes one source of noise.
    z = (z - z.mean(axis=1, keepdims=True)) / z.std(axis=1, keepdims=True)
    theta = MEANS[country] + z.ravel()
    is_correct = generator.random((len(theta), ITEM_COUNT)) < expit(
        a * (theta[:, None] - b - shift[country])
    )
    is_presented = (np.arange(ITEM_COUNT) - generator.integers(6, size=(len(theta), 1))) % 6 < 3
    data = pd.DataFrame(np.where(is_presented, is_correct, np.nan), columns=ITEM_NAMES).assign(
        country=country
    )

    nodes, weights = np.polynomial.hermite_e.hermegauss(41)
    distance = (MEANS[:, None] + nodes[:, None, None]) - b
    squares = (expit(a * (distance - shift)) - expit(a * distance)) ** 2
    return pf.Study(data, items=ITEM_NAMES), shift, np.sqrt(np.average(squares, 0, weights))


cells, errors, shares = [], [], []
for seed in range(SAMPLE_COUNT):
    study, shift, rmsd = simulate_study(seed)
    calibration = pf.calibrate(
        "theta ~ 1", study, group="country", misfit=ACTION, threshold=THRESHOLD
    )
    assert calibration.converged
    status = calibration.item_fit().pivot(index="group", columns="item", values="status")
    kind = np.where(shift == 0, "clean", np.where(rmsd > THRESHOLD, "DIF over", "DIF under"))
    cells.append(
        pd.DataFrame({"kind": kind.ravel(), "treated": (status != "common").values.ravel()})
    )
    ignored = pf.calibrate("theta ~ 1", study, group="country")
    errors.append([fit.groups["mean"] - MEANS for fit in (calibration, ignored)])
    shares.append(calibration.common_share)

treated = pd.concat(cells).groupby("kind")["treated"].agg(cells="size", treated="sum", share="mean")
print(f"{SAMPLE_COUNT} samples, misfit={ACTION!r}. Cells by their true RMSD against {THRESHOLD}:")
print(treated.round(4).to_string())
print(f"Common parameters in {np.mean(shares):.1%} of the cells.")
for name, error in zip(("treated", "DIF ignored"), np.swapaxes(errors, 0, 1)[..., 1:], strict=True):
    print(
        f"Country means, {name}: largest bias {np.abs(error.mean(axis=0)).max():.4f} "
        f"(Monte Carlo error {error.std(axis=0).mean() / np.sqrt(SAMPLE_COUNT):.4f}), "
        f"root mean squared error {np.sqrt((error**2).mean()):.4f}"
    )
