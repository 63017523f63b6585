"""Means of ten PVs by country with Fay replicates in svy, pooled here by Rubin's rules."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import svy

data = pl.DataFrame({path.stem: np.load(path) for path in Path(sys.argv[1]).glob("*.npy")})
replicates = svy.BrrWgts(prefix="r", n_reps=80, fay_coef=0.5)
sample = svy.Sample(data, svy.Design(wgt="w", rep_wgts=replicates))
values = [f"pv{m + 1}" for m in range(10)]

cpu, wall = time.process_time(), time.perf_counter()
results = sample.estimation.mean(
    values, by="country", method="replication", fay_coef=0.5, variance_center="estimate"
)
cpu, wall = time.process_time() - cpu, time.perf_counter() - wall

rows = [sorted(result.estimates, key=lambda row: int(row.by_level[0])) for result in results]
means = np.array([[row.est for row in pv_rows] for pv_rows in rows])
sampling = np.array([[row.se**2 for row in pv_rows] for pv_rows in rows]).mean(axis=0)
se = np.sqrt(sampling + (1 + 1 / len(values)) * means.var(axis=0, ddof=1))
print(json.dumps({"cpu": cpu, "wall": wall, "estimate": list(means.mean(axis=0)), "se": list(se)}))
