"""Start-up of the command line, against bare imports and against the baseline version."""

import compileall
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import proficio as pf
from benchmarks.harness import (
    Case,
    get_reference_directory,
    make_baseline_program,
    make_proficio_program,
)

DEPENDENCIES = "import pandas, numba, scipy.special, formulaic, cyclopts"


def compile_bytecode():
    for source in filter(None, [Path(pf.__file__).parent, os.environ.get("PROFICIO_BASELINE")]):
        compileall.compile_dir(source, quiet=1)


def make_command_runner(*arguments):
    def run_command():
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return {}

    return run_command


def make_first_run_runner(*arguments):
    """Run a command with an empty kernel cache, as on a new machine."""

    def run_command():
        with TemporaryDirectory() as cache_directory:
            os.environ["NUMBA_CACHE_DIR"] = cache_directory
            return make_command_runner(*arguments)()

    return run_command


def iter_primer_cases(directory):
    path = get_reference_directory() / "naep-primer/raw/data/M36NT2PM.dat.gz"
    fit = "-m", "proficio", "fit", path, "composite ~ dsex + b017451"
    draw = "--pvs", 20, "--out", directory / "pvs.csv"
    for name, prepare, arguments, round_count in (
        ("proficio fit on the Primer", make_command_runner, fit, 9),
        ("the same with 20 PVs written", make_command_runner, (*fit, *draw), 4),
        ("the first proficio fit on a machine", make_first_run_runner, fit, 3),
    ):
        builders = make_proficio_program, make_baseline_program
        programs = [build(prepare, *arguments, repeats=0) for build in builders]
        yield Case(f"Start-up: {name}", programs, round_count=round_count)


def iter_cases(directory):
    compile_bytecode()
    programs = [
        make_proficio_program(make_command_runner, *arguments, name=name, repeats=0)
        for name, arguments in (
            ("import numpy", ("-c", "import numpy")),
            ("proficio --help", ("-m", "proficio", "--help")),
            ("import the dependencies", ("-c", DEPENDENCIES)),
        )
    ]
    yield Case("Start-up: help and imports", programs, round_count=5)
    yield from iter_primer_cases(directory)
