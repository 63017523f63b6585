"""Importing and using proficio changes nothing that other code in the process can see."""

import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

import proficio as pf
from proficio.conditioning import api
from proficio.runtime.warning_scopes import restore_warning_filters

PROGRAM = """
import gc, logging, os, random, signal, sys, warnings
from pathlib import Path

# What the dependencies do at their own import is not ours to change.
import formulaic, matplotlib, numba, numpy as np, pandas as pd, pyarrow, threadpoolctl
import rich.console, scipy.linalg, scipy.sparse, scipy.special

def get_state():
    return {
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "hooks": (warnings.showwarning, sys.excepthook, signal.getsignal(signal.SIGINT)),
        "numba listeners": {k: list(v) for k, v in numba.core.event._registered.items() if v},
        "rcParams": dict.copy(matplotlib.rcParams),
        "pandas options": repr(pd._config.config._global_config),
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
        "BLAS threads": [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
        "interpreter": (gc.get_threshold(), sys.getrecursionlimit(), random.getstate()),
        "logging": (logging.root.level, list(logging.root.handlers)),
    }

before, audit_hooks = get_state(), []
sys.addaudithook(lambda event, arguments: event == "sys.addaudithook" and audit_hooks.append(1))

import proficio as pf

for name in pf.__all__:
    getattr(pf, name)
study = pf.simulate(300, items=6, seed=1)
study.write("students.csv")
study.items[["item"]].to_csv("item_names.csv", index=False)
Path("study.toml").write_text(
    'data = "students.csv"\\nitems = "item_names.csv"\\n[condition]\\ndirect = "x"\\nby = "female"'
)
pf.regress("theta ~ x", pf.run("study.toml", executor=2).study)
after = get_state()
assert not audit_hooks
for name in before:
    assert before[name] == after[name], (name, before[name], after[name])
"""


def test_a_whole_run_leaves_the_process_unchanged(tmp_path):
    command = [sys.executable, "-c", PROGRAM]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_other_code_can_compile_a_function_that_has_no_module():
    import proficio.runtime.compiler  # noqa: F401

    namespace = {}
    exec("def add_one(value): return value + 1", namespace)
    assert numba.njit(namespace["add_one"])(1) == 2


def run_overlapping(scope, position, events):
    """Two threads enter `scope` and leave it in the same order, which `catch_warnings` forbids."""
    first_entered, second_entered, first_left = events
    if position == 1:
        assert first_entered.wait(60)
    with scope():
        warnings.simplefilter("error", BytesWarning)
        (first_entered, second_entered)[position].set()
        assert (second_entered, first_left)[position].wait(60)
    first_left.set()


def test_overlapping_scopes_restore_the_warning_filters():
    expected, events = list(warnings.filters), [threading.Event() for _ in range(3)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda k: run_overlapping(restore_warning_filters, k, events), (0, 1)))
    assert warnings.filters == expected


def test_threaded_conditioning_restores_the_filters_that_libraries_leave(monkeypatch):
    events, condition_group = [threading.Event() for _ in range(3)], api.condition_group

    def condition_after_race(task):
        run_overlapping(warnings.catch_warnings, int(task.name), events)
        return condition_group(task)

    study = pf.simulate(400, items=6, seed=1)
    monkeypatch.setattr(api, "condition_group", condition_after_race)
    expected = list(warnings.filters)
    result = pf.condition("theta", study, variables="x", by="female", seed=1, executor=2)
    assert warnings.filters == expected
    assert np.isfinite(result.study.values("theta")).all()
