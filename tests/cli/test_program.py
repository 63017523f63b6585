"""The program's own process, which defers some imports and skips the interpreter's teardown."""

import subprocess
import sys

PROGRAM = """
import atexit, sys
from proficio import __main__ as program

def report_imports():
    import numpy.testing
    print("numpy.f2py.rules" in sys.modules, numpy.testing.assert_equal.__name__, end="")

def run_command():
    atexit.register(report_imports)
    main()

main, program.main = program.main, run_command
program.run_program()
"""


def run_program(line):
    command = [sys.executable, "-c", PROGRAM, *line.split()]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_program_prints_what_the_function_does_and_runs_exit_handlers(run_command):
    line = "fit students.csv theta~x --items items.csv"
    process = run_program(line)
    assert process.returncode == 0, process.stderr
    assert process.stdout == run_command(line)[1] + "False assert_equal"


def test_deferred_modules_load_when_a_command_uses_them(run_command):
    # An interaction needs formulaic's encoders, and a workbook pandas's writers and zipfile.
    line = "fit students.csv theta~x*C(x>0) --items items.csv --pvs 2 --seed 1 --out pvs.xlsx"
    process = run_program(line)
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith(run_command(line)[1])


def test_a_failure_keeps_its_exit_status(run_command):
    assert run_program("describe absent.csv").returncode == 1
