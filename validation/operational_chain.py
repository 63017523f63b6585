"""Run the whole pipeline on real data, and compare its plausible values with the published ones.

    PROFICIO_REFERENCE=... python validation/operational_chain.py [--keep DIRECTORY]

The exit status is 1 if a gap on the NAEP Primer is off by more than two standard errors.
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import proficio as pf

NAEP = """
data = "{reference}/naep-primer/students.parquet"
items = "{reference}/naep-primer/items.csv"
scales = "{reference}/naep-primer/scales.csv"
id = "id"
missing = ["Omitted", "Multiple"]
design = {{weight = "origwt", strata = "repgrp1", psu = "jkunit", replicates = "srwt*"}}
plausible = {{composite = "mrpcm*"}}
[condition]
scales = "composite"
variables = [
    "dsex", "iep", "lep", "ell3", "sdracem", "pared", "b0*", "m815*", "yrs*", "t0*", "c0*",
]
seed = 1
"""
TIMSS = """
data = "{reference}/timss/2019_g8_tur"
sample = "bridge"
parameters = "{reference}/timss/workbooks"
information = "{reference}/timss/workbooks"
[link]
published = true
[condition]
direct = "ITSEX"
variables = ["BSB*", "BSDAGE"]
cluster = "IDSCHOOL"
seed = 1
"""
PIAAC = """
data = "{reference}/piaac/prgbelp1_labels.csv.gz"
scoring = "calibration"
[calibrate]
D = 1.7
[link]
published = true
[condition]
direct = ["GENDER_R", "AGEG10LFS", "EDCAT6"]
variables = ["?_Q*", "PBROUTE"]
routed = ["problem_solving"]
seed = 1
"""
STUDIES = {
    "naep": (NAEP, ["composite"], ["dsex", "sdracem", "pared"]),
    "timss": (TIMSS, ["math"], ["ITSEX", "BSBG04"]),
    "piaac": (PIAAC, ["literacy", "numeracy", "problem_solving"], ["GENDER_R", "AGEG10LFS"]),
}


def compare_gaps(scale, variable, published, redrawn):
    """Tabulate each difference between two levels, in standard errors of the published PVs."""
    published_gaps, new_gaps = (
        pf.mean(scale, s, by=variable, recondition=False).compare().table()
        for s in (published, redrawn)
    )
    table = published_gaps.iloc[:, : published_gaps.columns.get_loc("estimate")].astype(str)
    return pd.DataFrame(
        {
            "gap": f"{variable}: " + table.agg(" - ".join, axis=1),
            "published": published_gaps["estimate"],
            "proficio": new_gaps["estimate"],
            "se": published_gaps["se"],
            "z": (new_gaps["estimate"] - published_gaps["estimate"]) / published_gaps["se"],
        }
    )


def validate_study(name, directory):
    """Run one study, print its gaps, and return their largest error in standard errors."""
    template, scales, variables = STUDIES[name]
    path = directory / f"{name}.toml"
    path.write_text(template.format(reference=Path(os.environ["PROFICIO_REFERENCE"]).as_posix()))
    published, result = pf.read(path), pf.run(path)
    print(f"\n{name.upper()}\n{result}")
    max_abs_z = 0.0
    for scale in scales:
        table = pd.concat(
            compare_gaps(scale, variable, published, result.study) for variable in variables
        )
        means = [pd.Series(s.values(scale).mean(axis=1)) for s in (published, result.study)]
        sds = [pf.sd(scale, s).table()["estimate"][0] for s in (published, result.study)]
        max_abs_z = max(max_abs_z, np.abs(table["z"]).max())
        print(
            f"\n{scale}: SD {sds[1]:.1f} (published {sds[0]:.1f}); students' mean PVs correlate at "
            f"{means[0].corr(means[1]):.3f}; the largest error in {len(table)} gaps is "
            f"{np.abs(table['z']).max():.2f} standard errors."
        )
        print(table.to_string(index=False, float_format="{:.2f}".format))
    return max_abs_z


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--keep", type=Path, help="a directory for the study files and their output"
    )
    output_directory = parser.parse_args().keep
    with TemporaryDirectory() as temporary_directory:
        directory = output_directory or Path(temporary_directory)
        directory.mkdir(exist_ok=True)
        max_abs_z = {name: validate_study(name, directory) for name in STUDIES}
    sys.exit(int(max_abs_z["naep"] > 2))


if __name__ == "__main__":
    main()
