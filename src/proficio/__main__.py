"""The `proficio` program: the command line, in a process that is set up to start and exit quickly.

`proficio.cli.main` runs a command without changing the process that it is called in.
"""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import LazyLoader
from types import ModuleType

lazy from proficio.cli import main

# Importing the libraries allocates over 250,000 objects, few of which are garbage.
_GC_THRESHOLD = 1_000_000
# Libraries import these packages by name, and most commands never use them.
_DEFERRED_PACKAGES = frozenset(
    {
        "asyncio",
        "cloudpickle",
        "numpy.f2py",
        "numpy.fft",
        "numpy.polynomial",
        "numpy.testing",
        "pandas.api.typing",
        "pandas.testing",
        "pydoc",
        "scipy.sparse.linalg",
        "tarfile",
        "yaml",
        "zipfile",
    }
)
# The modules from which each of these imports names that most commands never use.
_LAZY_IMPORTS = frozendict(
    {
        "formulaic": [
            "formulaic.materializers",
            "formulaic.model_matrix",
            "formulaic.model_spec",
            "formulaic.sugar",
        ],
        "formulaic.formula": ["formulaic.model_matrix"],
        # Without this, the order of these lazy imports would matter: the two form a cycle.
        "formulaic.materializers.base": ["formulaic.transforms"],
        "pandas": [
            "pandas.core.computation.api",
            "pandas.io.api",
            "pandas.io.json._normalize",
            "pandas.util._print_versions",
        ],
        "pandas.core.generic": ["pandas.core.window"],
    }
)


class _LazyImportLoader(SourceFileLoader):
    """Runs a module as if its imports in `_LAZY_IMPORTS` had the `lazy` keyword."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__lazy_modules__"] = _LAZY_IMPORTS[self.name]
        super().exec_module(module)


class _DeferringFinder:
    """Applies `_DEFERRED_PACKAGES` and `_LAZY_IMPORTS`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        is_listed = name in _DEFERRED_PACKAGES or name in _LAZY_IMPORTS
        spec = PathFinder.find_spec(name, path) if is_listed else None
        if spec and isinstance(loader := spec.loader, SourceFileLoader):
            is_deferred = name in _DEFERRED_PACKAGES
            spec.loader = (
                LazyLoader(loader) if is_deferred else _LazyImportLoader(name, loader.path)
            )
        return spec


def run_program() -> None:
    """Run the command in `sys.argv`, in a process that does nothing else."""
    gc.set_threshold(_GC_THRESHOLD)
    sys.meta_path.insert(0, _DeferringFinder())
    # By default each idle BLAS thread spins for 0.1 s, after loading and after every call.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    has_succeeded = False

    @atexit.register  # before the libraries' exit handlers, so it runs after them
    def skip_module_teardown() -> None:
        if has_succeeded:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    main()
    has_succeeded = True


if __name__ == "__main__":
    run_program()
