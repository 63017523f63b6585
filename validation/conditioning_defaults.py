"""Sex gaps on PISA 2015 from `condition`, with no direct variable and the sex variable renamed.

    PROFICIO_REFERENCE=... python validation/conditioning_defaults.py

The exit status is 1 if a gap is over 0.6 standard errors from direct estimation.
"""

import os
import sys
from pathlib import Path

import numpy as np

import proficio as pf

SCALES = "science + math + reading"


def compute_gap(study, scale):
    values = study.values(scale).mean(axis=1)
    weights, is_male = study.data["W_FSTUWT"], study.data["v17"] == "Male"
    male, female = (np.average(values[rows], weights=weights[rows]) for rows in (is_male, ~is_male))
    return male - female


def main():
    study = pf.read(Path(os.environ["PROFICIO_REFERENCE"]) / "pisa" / "2015_tur")
    study = study.replace(data=study.data.rename(columns={"ST004D01T": "v17"}))
    fit = pf.latent_regression(f"{SCALES} ~ v17", study).table()
    table = fit[fit["term"] != "Intercept"].set_index("scale")[["estimate", "se"]]
    result, unpromoted = (
        pf.condition(SCALES, study, direct=[], promote=promote, seed=1) for promote in (True, False)
    )
    sources = {"published": study, "condition": result.study, "promote=False": unpromoted.study}
    for name, source in sources.items():
        table[name] = [compute_gap(source, scale) for scale in table.index]
    table["z"] = (table["condition"] - table["estimate"]) / table["se"]
    table["sd_before_rescaling"] = result.checks.set_index("scale")["sd"]
    table["published_sd"] = [pf.sd(s, study).table()["estimate"].item() for s in table.index]
    print(table.round(2).to_string())
    sys.exit(int(table["z"].abs().max() > 0.6))


if __name__ == "__main__":
    main()
