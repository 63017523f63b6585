"""The `demo` command."""

from pathlib import Path

from proficio.cli.outputs import check_outputs
from proficio.errors import ProficioError
lazy from proficio.demo import plot_estimates, run_demo
lazy from proficio.reporting.figures.style import save_figure

_MIN_STUDENTS = 1_000
_MAX_STUDENTS = 1_000_000


def demo(
    *, students: int = 20_000, seed: int = 1, plot: Path | None = None, json: bool = False
) -> None:
    """Run `proficio demo`.

    Args:
        students: The sample size.
        seed: The random seed of the sample.
        plot: Also plot the estimates, as .png, .svg or .pdf.
        json: Print only the estimates, as a JSON list of records.
    """
    if not _MIN_STUDENTS <= students <= _MAX_STUDENTS:
        raise ProficioError(
            f"--students must be from {_MIN_STUDENTS:,} to {_MAX_STUDENTS:,}; got {students}."
        )
    if seed < 0:
        raise ProficioError(f"--seed must be 0 or more; got {seed}.")
    check_outputs([], figures=[plot])
    estimates = run_demo(students, seed, verbose=not json)
    if plot:
        save_figure(plot_estimates(estimates), plot)
    if json:
        print(estimates.to_json(orient="records", double_precision=15))
