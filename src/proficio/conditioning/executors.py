"""Running one task for each group on threads, a `concurrent.futures` executor or Dask."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Protocol, cast, runtime_checkable

lazy from distributed import Client

from proficio.errors import ProficioError
from proficio.runtime.parallel import get_thread_count, limit_blas_threads
from proficio.runtime.warning_scopes import restore_warning_filters

_CONNECT_TIMEOUT_SECONDS = 10
_TASKS_PER_WORKER = 2
_ASSUMED_WORKER_COUNT = 32  # for an executor that does not expose its size


@runtime_checkable
class DaskClient(Protocol):
    """The part of `distributed.Client` that conditioning uses."""

    def get_executor(self, *, pure: bool) -> Executor: ...

    nthreads: Callable[[], Mapping[str, int]]


type ExecutorOption = int | str | Executor | DaskClient | None


@dataclass(frozen=True)
class WorkerPool:
    """An executor. `max_pending` bounds its unfinished tasks, and so the memory for their rows."""

    executor: Executor
    max_pending: int

    def iter_completed[Key, Task, Output](
        self, function: Callable[[Task], Output], tasks: Iterable[tuple[Key, Task]]
    ) -> Iterator[tuple[Key, Future[Output]]]:
        """Yield each task's key and future in order of completion. `tasks` is consumed lazily."""
        pending: dict[Future[Output], Key] = {}

        def collect_completed(timeout: float | None) -> list[tuple[Key, Future[Output]]]:
            completed = wait(pending, timeout, FIRST_COMPLETED).done
            return [(pending.pop(future), future) for future in completed]

        try:
            for key, task in tasks:
                try:
                    pending[self.executor.submit(function, task)] = key
                except RuntimeError as error:
                    raise ProficioError(f"The executor accepts no more tasks: {error}") from error
                yield from collect_completed(None if len(pending) >= self.max_pending else 0)
            while pending:
                yield from collect_completed(None)
        finally:
            for future in pending:
                future.cancel()


@contextmanager
def open_worker_pool(executor: ExecutorOption) -> Iterator[WorkerPool]:
    """Open the pool that `executor` describes. A caller's executor or client is not closed."""
    with ExitStack() as stack:
        # The BLAS thread limit is process-wide, so hold it until the last task has finished.
        stack.enter_context(limit_blas_threads())
        if isinstance(executor, str) and "://" in executor:
            executor = stack.enter_context(_open_dask_client(executor))
        if executor is None:
            executor = get_thread_count()
        if isinstance(executor, Integral) and int(executor) >= 1:
            threads = ThreadPoolExecutor(int(executor), thread_name_prefix="proficio-group")
            yield WorkerPool(stack.enter_context(threads), int(executor) + 1)
        elif isinstance(executor, DaskClient):
            stack.enter_context(restore_warning_filters())
            # Dask advises that workers load their own data, but they may share no file system.
            warnings.filterwarnings("ignore", "Sending large graph")
            worker_count = max(sum(executor.nthreads().values()), get_thread_count())
            yield WorkerPool(executor.get_executor(pure=False), _TASKS_PER_WORKER * worker_count)
        elif hasattr(executor, "submit"):
            worker_count = getattr(executor, "_max_workers", _ASSUMED_WORKER_COUNT)
            yield WorkerPool(cast("Executor", executor), _TASKS_PER_WORKER * worker_count)
        else:
            raise ProficioError(
                "executor must be a number of threads, a concurrent.futures executor, a Dask "
                f"client, or an address such as 'tcp://host:8786'; got {executor!r}."
            )


def _open_dask_client(address: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError as error:
        raise ProficioError(
            f"executor={address!r} needs Dask. Install proficio with the extra 'dask'."
        ) from error
    except (OSError, ValueError) as error:
        raise ProficioError(f"Cannot connect to a Dask scheduler at {address}: {error}") from error
