"""Python mirt's scores on known 2PL items. Arguments: responses, items, method, rows to report."""

import json
import sys
import time

import mirt
import pandas as pd
from mirt.models.dichotomous import TwoParameterLogistic

responses, items = pd.read_csv(sys.argv[1]).fillna(-1).to_numpy(int), pd.read_csv(sys.argv[2])
model = TwoParameterLogistic(len(items))
model.set_parameters(discrimination=items["a"].to_numpy(), difficulty=items["b"].to_numpy())
model._is_fitted = True

cpu, wall = time.process_time(), time.perf_counter()
scores = mirt.fscores(model, responses, method=sys.argv[3].upper()).theta
timings = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
print(json.dumps(timings | {"scores": scores.ravel()[: int(sys.argv[4])].tolist()}))
