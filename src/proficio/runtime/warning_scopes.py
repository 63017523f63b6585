"""Restores the process's warning filters after several threads have changed them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from proficio.runtime.shared_scope import SharedScope

_SAVED_FILTERS = SharedScope(warnings.catch_warnings)


@contextmanager
def restore_warning_filters() -> Iterator[None]:
    """A `warnings.catch_warnings` that threads may overlap: the last to leave restores the filters.

    pandas and Numba use `catch_warnings` internally, so their threads can leave filters behind.
    """
    with _SAVED_FILTERS:
        yield
