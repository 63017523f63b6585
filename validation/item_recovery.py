"""Item parameters from published PVs: bias and coverage in simulation, and the agencies' samples.

python validation/item_recovery.py simulate [--replications 400] [--condition NAME]
python validation/item_recovery.py samples REFERENCE_DIRECTORY
"""

import argparse
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd

import proficio as pf

EFFECT = 0.4
# The arguments of `pf.simulate`, and whether the item table keeps each item's family.
CONDITIONS = {
    "short": ({"items": 8}, True),
    "unknown_family": ({"items": 8}, False),
    "booklets": (
        {"items": 60, "model": ["3pl", "2pl", "gpcm"], "blocks": 6, "blocks_taken": 2},
        True,
    ),
}
SAMPLES = {
    "TIMSS 2011 Austria": ("timss/2011_g4_aut", {}),
    "TIMSS 2019 Türkiye grade 4": ("more-samples/timss/2019_g4_tur", {}),
    "TIMSS 2019 Türkiye grade 8": ("timss/2019_g8_tur", {}),
    "TIMSS 2019 Türkiye bridge": ("timss/2019_g8_tur", {"sample": "bridge"}),
    "TIMSS 2023 Australia": ("timss/2023_g4_aus", {}),
    "TIMSS 2023 New Zealand": ("timss/2023_g8_nzl", {}),
    "PISA 2012 Türkiye": ("pisa/2012_tur", {}),
    "PISA 2015 Türkiye": ("pisa/2015_tur", {}),
    "PIAAC Flanders": ("piaac/prgbelp1_labels.csv.gz", {}),
    "PIAAC Russia": ("more-samples/piaac/prgrusp1_labels.csv.gz", {}),
    "ICILS 2013 Germany": ("further/icils/2013_deu", {}),
    "NAEP Primer, parameters withheld": ("naep-primer/raw/data", {}),
}


def run_replication(seed: int, arguments: dict, keeps_families: bool) -> dict[str, float]:
    """Estimate the effect of a variable that the published PVs were not conditioned on."""
    items = pf.simulate(10, seed=0, **arguments).items
    truth = pf.simulate(3000, effects={"x": EFFECT}, seed=seed, **arguments | {"items": items})
    drawn = pf.latent_regression("theta ~ 1", truth).draw(5, seed=seed + 1_000_000)
    columns = ["item", "scale", "model"] if keeps_families else ["item", "scale"]
    published = pf.Study(drawn.data, items=items[columns], plausible=drawn.plausible)
    slope = pf.latent_regression("theta ~ x", published).table().iloc[1]
    naive = np.polyfit(published.data["x"], published.values("theta").mean(axis=1), 1)[0]
    return {
        "bias of published PVs": naive / EFFECT - 1,
        "bias": slope["estimate"] / EFFECT - 1,
        "coverage": slope["ci_low"] < EFFECT < slope["ci_high"],
    }


def tabulate_simulation(replication_count: int, names: list[str]) -> pd.DataFrame:
    rows = {
        name: pd.DataFrame(
            run_replication(seed, *CONDITIONS[name]) for seed in range(1, replication_count + 1)
        ).mean()
        for name in names
    }
    return (100 * pd.DataFrame(rows).T).round(1)


def compare_scale(scale: str, study: pf.Study) -> dict[str, float]:
    """Compare new PVs with the published ones, and the CPU time with that of a calibration."""
    start = process_time()
    recovered = pf.recover_item_parameters(scale, study)
    recovery_seconds = process_time() - start
    families = recovered.items.loc[recovered.items["scale"] == scale, ["item", "scale", "model"]]
    start = process_time()
    pf.calibrate(f"{scale} ~ 1", study.replace(items=families, scales=None))
    calibration_seconds = process_time() - start
    drawn = pf.latent_regression(f"{scale} ~ 1", study).draw(seed=1)
    means, sds = (
        [statistic(scale, s).table().iloc[0] for s in (drawn, study)]
        for statistic in (pf.mean, pf.sd)
    )
    return {
        "mean, in SEs": (means[0]["estimate"] - means[1]["estimate"]) / means[1]["se"],
        "SD, %": 100 * (sds[0]["estimate"] / sds[1]["estimate"] - 1),
        "recovery, s": recovery_seconds,
        "calibration, s": calibration_seconds,
    }


def tabulate_samples(reference: Path) -> pd.DataFrame:
    # Load the modules and kernels, so that no timing includes them.
    run_replication(1, {"items": 8}, keeps_families=True)
    pf.calibrate("theta ~ 1", pf.simulate(500, seed=1))
    rows = {}
    for name, (path, options) in SAMPLES.items():
        study = pf.read(reference / path, **options)
        if study.scales is not None:
            study = study.replace(items=study.items[["item", "scale", "model"]], scales=None)
        for scale in study.items["scale"].unique():
            rows[name, scale] = compare_scale(scale, study)
    return pd.DataFrame(rows).T.round(2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["simulate", "samples"])
    parser.add_argument("reference", nargs="?", type=Path)
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument("--condition", choices=CONDITIONS, action="append")
    options = parser.parse_args()
    if options.part == "simulate":
        print(
            tabulate_simulation(
                options.replications, options.condition or [*CONDITIONS]
            ).to_string()
        )
    elif options.reference is None:
        parser.error("samples needs the reference directory")
    else:
        print(tabulate_samples(options.reference).to_string())
