"""Runs a function on consecutive chunks of an index range, on a thread pool.

Chunk boundaries depend only on the input size, and results are combined in chunk order, so they
never depend on the number of threads.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module

import numpy as np
from numpy.typing import NDArray
lazy from threadpoolctl import LibController, ThreadpoolController

from proficio.runtime.progress import report_progress
from proficio.runtime.shared_scope import SharedScope

_THREAD_COUNT_VARIABLES = ("PROFICIO_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
# Chunks per thread between two synchronisations. A sum uses few, which bounds its memory.
_MAP_BATCH_SIZE = 64
_SUM_BATCH_SIZE = 4


def get_thread_count() -> int:
    """Return the first of `_THREAD_COUNT_VARIABLES` that is set, or the number of usable cores."""
    for name in _THREAD_COUNT_VARIABLES:
        if os.environ.get(name, "").isdigit():
            return max(1, int(os.environ[name]))
    return os.process_cpu_count() or 1


def map_chunks[Result](
    function: Callable[[int, int], Result], count: int, chunk_size: int, task: str = ""
) -> list[Result]:
    """Return `function(start, stop)` for each chunk of `range(count)`, in order.

    Progress is reported under the name `task`, unless that is empty.
    """
    if 0 < count <= chunk_size and not task:
        return [function(0, count)]
    return list(_iter_results(function, count, chunk_size, task, _MAP_BATCH_SIZE))


def sum_chunks(
    function: Callable[[int, int], NDArray[np.floating]],
    count: int,
    chunk_size: int,
    task: str = "",
) -> NDArray[np.floating]:
    """Return the sum of the results of `map_chunks` in double precision, without storing all."""
    if 0 < count <= chunk_size and not task:
        return function(0, count).astype(np.float64, copy=False)
    zero: NDArray[np.floating] = np.zeros((), np.float64)
    return sum(_iter_results(function, count, chunk_size, task, _SUM_BATCH_SIZE), start=zero)


def _iter_results[Result](
    function: Callable[[int, int], Result], count: int, chunk_size: int, task: str, batch_size: int
) -> Iterator[Result]:
    """Yield the chunks' results in order. The calling thread is one of the workers."""
    thread_count = get_thread_count() if count > chunk_size else 1
    results: dict[int, Result] = {}

    def process_chunks(pending: Iterator[int], task_name: str = "") -> None:
        for start in pending:
            if task_name:
                report_progress(task_name, start, count)
            results[start] = function(start, min(start + chunk_size, count))

    batch_length = chunk_size * batch_size * thread_count
    for batch_start in range(0, count, batch_length):
        starts = range(batch_start, min(batch_start + batch_length, count), chunk_size)
        pending = iter(starts)
        futures = [
            _get_pool(thread_count, os.getpid()).submit(process_chunks, pending)
            for _ in range(min(thread_count, len(starts)) - 1)
        ]
        try:
            process_chunks(pending, task)
        finally:
            deque(pending, maxlen=0)  # after an exception, no worker starts another chunk
            for future in futures:
                if not future.cancel():
                    future.result()
        yield from map(results.pop, starts)


@cache
def _get_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    # `process_id` is part of the cache key because threads do not survive a fork.
    return ThreadPoolExecutor(thread_count - 1, thread_name_prefix="proficio")


@cache
def _get_blas_libraries() -> list[LibController]:
    import_module("scipy.linalg")  # SciPy has its own BLAS, which must be loaded to be detected
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def _set_one_blas_thread() -> Iterator[None]:
    # `ThreadpoolController.limit` also describes every library, which is 3% of a small calibration.
    thread_counts = [(library, library.get_num_threads()) for library in _get_blas_libraries()]
    try:
        for library, _ in thread_counts:
            library.set_num_threads(1)
        yield
    finally:
        for library, thread_count in thread_counts:
            library.set_num_threads(thread_count)


_SINGLE_THREADED_BLAS = SharedScope(_set_one_blas_thread)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread: its threads change the rounding and compete with the pool's."""
    with _SINGLE_THREADED_BLAS:
        yield
