"""Python mirt's 2PL or GPCM calibration. Usage: python mirt_items.py ANSWERS.csv

The last line printed is JSON, with each item's slope and the intercept of each of its steps.
"""

import json
import sys
import time

import mirt
import pandas as pd

answers = pd.read_csv(sys.argv[1]).fillna(-1).to_numpy(int)
top = answers.max(axis=0)

cpu, wall = time.process_time(), time.perf_counter()
fit = mirt.fit_mirt(answers, "GPCM" if top.max() > 1 else "2PL", compute_standard_errors=False)
spent = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}

found = fit.model.parameters
slope = found["discrimination"].ravel()
steps = found["steps" if top.max() > 1 else "difficulty"].reshape(len(top), -1)
intercepts = [(-a * b[:k]).tolist() for a, b, k in zip(slope, steps, top, strict=True)]
print(json.dumps(spent | {"slope": slope.tolist(), "intercepts": intercepts}))
