"""Time proficio and the installed peers on the same work."""

import argparse
import pkgutil
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import run_case

modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
suites = [name for name in modules if name not in ("__main__", "harness", "peers")]
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="suite", help=f"default: {' '.join(suites)}")
parser.add_argument("--only", default="", help="run the cases whose name contains this text")
parser.add_argument("--no-peers", action="store_true", help="time proficio alone")
options = parser.parse_args()

for suite in options.suites or suites:
    if suite not in suites:
        parser.error(f"unknown suite {suite!r}; choose from {', '.join(suites)}")
    with TemporaryDirectory() as directory:
        for case in import_module(f"benchmarks.{suite}").iter_cases(Path(directory)):
            if options.only.lower() in case.name.lower():
                run_case(case, peers=not options.no_peers)
