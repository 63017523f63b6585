"""Progress reports from long computations, and a terminal progress bar that displays them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from time import monotonic

lazy from rich.console import Console
lazy from rich.markup import escape
lazy from rich.progress import Progress

_DEFAULT_BAR_DELAY_SECONDS = 3.0

type ProgressListener = Callable[[str, int, int | None], None]
_listener: ContextVar[ProgressListener | None] = ContextVar("progress_listener", default=None)


def report_progress(task: str, completed: int, total: int | None = None) -> None:
    """Report that `completed` of `total` steps of `task` are finished. None is an unknown total."""
    listener = _listener.get()
    if listener is not None:
        listener(task, completed, total)


@contextmanager
def use_progress_listener(listener: ProgressListener | None) -> Iterator[None]:
    """Send the reports made inside the block to `listener`, or discard them if it is None."""
    with _listener.set(listener):
        yield


@contextmanager
def ensure_progress_listener() -> Iterator[None]:
    """Show a progress bar for a job that may take minutes, unless the caller has a listener."""
    with show_progress(_DEFAULT_BAR_DELAY_SECONDS) if _listener.get() is None else nullcontext():
        yield


@contextmanager
def show_progress(after: float = 1.0) -> Iterator[None]:
    """Show a progress bar for the computations inside a `with` block.

    The bar is written to standard error, if that is a terminal, and is erased at the end.

    Args:
        after: Seconds that the block must have run before the bar appears.

    Returns:
        A context manager.

    Examples:
        >>> import proficio as pf
        >>> with pf.show_progress():
        ...     fit = pf.latent_regression("theta ~ x", pf.simulate(200, seed=1))
        >>> fit.converged
        True
    """
    start_time = monotonic()
    bar: Progress | None = None

    def update_bar(task: str, completed: int, total: int | None) -> None:
        nonlocal bar
        if monotonic() - start_time < after:
            return
        if bar is None:
            console = Console(stderr=True)
            bar = Progress(console=console, transient=True, disable=not console.is_interactive)
            stack.enter_context(bar).add_task("")
        row = bar.tasks[0]
        bar.reset(row.id, description=escape(task if total else f"{task}, step {completed}"))
        row.total = total  # `update` cannot set it to None
        bar.update(row.id, completed=completed)

    with ExitStack() as stack, use_progress_listener(update_bar):
        yield
