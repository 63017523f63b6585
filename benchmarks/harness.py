"""Run each program in a process of its own, and compare time, memory and accuracy.

A suite is a module with `iter_cases(directory)`, which writes its inputs into that temporary
directory and yields a `Case` for each workload. A peer's script prints, as its last line, JSON with
the `cpu` and `wall` seconds of the workload alone and the results that the case's `accuracy` reads.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

lazy import pandas as pd

PEERS = Path(__file__).parent / "peers"
THREAD_VARIABLES = ("PROFICIO_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
THREAD_VARIABLES += ("POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "R_DATATABLE_NUM_THREADS")


@dataclass(frozen=True)
class Program:
    name: str
    command: Sequence[str] | None  # None when the program is not installed
    threads: int = 1
    peer: bool = True
    environment: Mapping[str, str] = frozendict()


@dataclass(frozen=True)
class Case:
    """One piece of work. `accuracy` turns a program's JSON into a few words for the table.

    The programs run in turn `round_count` times, and each one's fastest round counts. That keeps a
    ratio stable on a machine whose speed drifts.
    """

    name: str
    programs: Sequence[Program]
    accuracy: Callable[[dict], str] = field(default=lambda result: "")
    round_count: int = 1


def get_reference_directory() -> Path:
    if "PROFICIO_REFERENCE" not in os.environ:
        sys.exit("Set PROFICIO_REFERENCE to the directory of reference data.")
    return Path(os.environ["PROFICIO_REFERENCE"])


def make_proficio_program(
    prepare: Callable, *arguments, name="proficio", threads=1, repeats=3
) -> Program:
    """Time proficio. `prepare(*arguments)` loads the inputs and returns the work as a function.

    That function returns a dict of results. It runs once to load compiled code, and then the best
    of `repeats` runs counts. With `repeats=0` the first run counts. Arguments arrive as text.
    """
    target = [prepare.__module__, prepare.__name__, str(repeats), *map(str, arguments)]
    return Program(name, [sys.executable, "-m", "benchmarks.harness", *target], threads, False)


def make_baseline_program(prepare: Callable, *arguments, name="baseline", **options) -> Program:
    """`make_proficio_program` for the other version whose source is in PROFICIO_BASELINE."""
    if not (source := os.environ.get("PROFICIO_BASELINE")):
        return Program(name, None)
    program = make_proficio_program(prepare, *arguments, name=name, **options)
    return replace(program, peer=True, environment={"PYTHONPATH": source})


def make_r_program(package: str, script: str, *arguments, name: str = "") -> Program:
    """An R script in peers/, run by the Rscript on the path or in PROFICIO_RSCRIPT."""
    rscript = os.environ.get("PROFICIO_RSCRIPT") or shutil.which("Rscript")
    check = ["-e", f"find.package('{package}')"]
    return _make_peer_program(name or package, rscript, check, script, arguments)


def make_python_program(package: str, script: str, *arguments, name: str = "") -> Program:
    """A Python script in peers/, run by this Python or the one in PROFICIO_PEER_PYTHON."""
    python = os.environ.get("PROFICIO_PEER_PYTHON", sys.executable)
    return _make_peer_program(
        name or package, python, ["-c", f"import {package}"], script, arguments
    )


def _make_peer_program(name, interpreter, check, script, arguments) -> Program:
    probe = interpreter and subprocess.run([interpreter, *check], capture_output=True)
    if not probe or probe.returncode:
        return Program(name, None)
    return Program(name, [interpreter, str(PEERS / script), *map(str, arguments)])


def measure_program(program: Program) -> dict:
    """The program's own JSON, with the peak memory of its whole process in MB."""
    if program.command is None:
        return {"error": "not installed"}
    thread_counts = dict.fromkeys(THREAD_VARIABLES, str(program.threads))
    environment = {**os.environ, **thread_counts, **program.environment}
    # A child inherits its parent's peak memory, so a small launcher process starts the program.
    launcher = (
        "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
    )
    command = [sys.executable, "-c", launcher, *program.command]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        return {"error": (process.stderr.strip().splitlines() or ["killed"])[-1]}
    *_, result, peak = (line for line in process.stdout.splitlines() if line.strip())
    unit = 1 if sys.platform == "darwin" else 1024
    return json.loads(result) | {"memory": int(peak) * unit / 1e6}


def run_case(case: Case, peers: bool) -> None:
    """Print a line for each program. Ratios are CPU time over that of the case's first program."""
    print(f"\n{case.name}")
    print(f"  {'':30}{'CPU s':>9}{'wall s':>9}{'peak MB':>9}{'ratio':>9}  accuracy", flush=True)
    base = None
    programs = [program for program in case.programs if peers or not program.peer]
    rounds = [list(map(measure_program, programs)) for _ in range(case.round_count)]
    for program, *results in zip(programs, *rounds, strict=True):
        result = min(results, key=lambda each: each.get("cpu", 0))
        if "error" in result:
            print(f"  {program.name:30}{result['error']}", flush=True)
            continue
        base = base or result["cpu"]
        figures = f"{result['cpu']:9.3f}{result['wall']:9.3f}{result['memory']:9.0f}"
        ratio = f"{result['cpu'] / base:9.1f}"
        print(f"  {program.name:30}{figures}{ratio}  {case.accuracy(result)}", flush=True)


def _get_cpu_seconds() -> float:
    """The CPU time of this process and of the children that it has waited for."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _time_proficio(module: str, function: str, repeats: str, *arguments: str) -> None:
    work = getattr(import_module(module), function)(*arguments)
    runs = []
    for _ in range(int(repeats) + 1):
        cpu, wall = _get_cpu_seconds(), time.perf_counter()
        result = work()
        runs.append((_get_cpu_seconds() - cpu, time.perf_counter() - wall))
    cpu, wall = map(min, zip(*(runs[1:] or runs), strict=True))
    print(json.dumps(result | {"cpu": cpu, "wall": wall}, default=lambda value: value.tolist()))


if __name__ == "__main__":
    _time_proficio(*sys.argv[1:])


def iter_example_cases(title, script, prepare, tabulate, directory, **options):
    """Yield the case that compares `prepare` with the R `script`, if R has both packages.

    The script first exports its data to `directory`. `tabulate` takes proficio's result, and the
    peers' once they have run. `options` are those of `Case`.
    """
    peers = make_r_program("mirt", script, directory, name="TAM and mirt")
    if peers.command is None:
        print(f"\n{title}: their data need R with TAM and mirt.")
        return
    subprocess.run([*peers.command, "export"], check=True)
    results = []

    def describe_result(result):
        results.append(result)
        table = tabulate(*results)
        table = pd.concat([table, table.agg(["median", "min"])])
        return "\n" + table.round(dict.fromkeys(table, 1) | {"log-likelihood gain": 3}).to_string()

    programs = [make_proficio_program(prepare, directory, repeats=0), peers]
    yield Case(title, programs, describe_result, **options)
