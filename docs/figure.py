"""Draw the README's figure: `python docs/figure.py`."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import proficio as pf
from proficio.reporting.figures.style import BLUE, ORANGE

EFFECT = 0.4  # of the new variable, on theta
MULTIPLIER = 35  # reporting points for each unit of theta

generator = np.random.default_rng(0)
covariates = pd.DataFrame(
    {"female": generator.integers(2, size=20_000), "time": generator.normal(size=20_000)}
)
scales = pd.DataFrame({"scale": ["algebra"], "location": 280, "multiplier": MULTIPLIER})
study = pf.simulate(
    covariates=covariates,
    effects={"time": EFFECT},
    scales=scales,
    items=30,
    model="3pl",
    D=1.7,
    blocks=8,
    seed=1,
)
formula = "algebra ~ female + time"
fit = pf.latent_regression(formula, study)
published = pf.latent_regression("algebra ~ female", study).draw(20, seed=1)
results = {
    "New plausible values": pf.regress(formula, fit.draw(20, seed=1)),
    "Direct estimation": fit,
    "Plausible values drawn\nwithout the variable": pf.regress(
        formula, published, recondition=False
    ),
}

figure = Figure(figsize=(7.5, 2.3), layout="constrained")
axes = figure.subplots()
for row, (result, color) in enumerate(zip(results.values(), (BLUE, BLUE, ORANGE), strict=True)):
    slope = result.table().set_index("term").loc["time"]
    axes.plot([slope["ci_low"], slope["ci_high"]], [row, row], color=color, linewidth=2.5)
    axes.plot(slope["estimate"], row, "o", color=color, markersize=8)
axes.axvline(EFFECT * MULTIPLIER, color="0.35", linestyle="--", linewidth=1)
axes.text(EFFECT * MULTIPLIER + 0.06, 2.2, "The truth", color="0.25")
axes.set(yticks=range(3), yticklabels=list(results), ylim=(-0.5, 2.6))
axes.set_xlabel("Effect of a new variable in a simulated assessment: points per SD, 95% interval")
axes.spines[["top", "right", "left"]].set_visible(False)
axes.tick_params(axis="y", length=0)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=130)
