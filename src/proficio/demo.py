"""A worked example on simulated data: why a new variable needs new plausible values."""

import textwrap
from time import perf_counter

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

import proficio as pf
from proficio.errors import suppress_warnings
lazy from proficio.reporting.figures.statistics import plot_intervals
lazy from proficio.reporting.figures.style import COLORS

_ITEM_COUNT, _BLOCK_COUNT = 60, 12
_REPORTING_MEAN = 280.0
_REPORTING_SD = 36.0
_TRUE_EFFECT = 12.0  # points for one SD of time on task
_TIME_SES_CORRELATION = 0.3
_STUDENTS_PER_SCHOOL = 25
_PUBLISHED_FORMULA = "math ~ female + ses"
_FULL_FORMULA = f"{_PUBLISHED_FORMULA} + time"
_LINE_WIDTH = 79
_CHART_WIDTH = 28


def run_demo(student_count: int, seed: int, *, verbose: bool) -> pd.DataFrame:
    """Estimate one effect from published PVs, directly, and from new PVs.

    Args:
        student_count: The size of the simulated sample.
        seed: The seed of the sample and the PVs.
        verbose: Print an explanation of each step as it starts, and a chart at the end.

    Returns:
        One row for each `method`, with `estimate`, `se`, `ci_low`, `ci_high` and `truth`.
    """

    def print_step(text: str, code: str = "") -> None:
        if verbose:
            print(textwrap.fill(text, _LINE_WIDTH), end="\n\n", flush=True)
        if verbose and code:
            print(textwrap.indent(code, "    "), end="\n\n", flush=True)

    download, times = _simulate_download(student_count, seed)
    print_step("Does time on task predict mathematics scores?")
    print_step(_describe_survey(download))
    start_time = perf_counter()
    print_step(
        "The download has responses and plausible values (PVs), but no item parameters, and the "
        "agency never saw the times. We join them.",
        'study = pf.read("download/").join("times.csv")',
    )
    study = download.join(times)
    print_step(
        "1. Other software analyses the published PVs as they are.",
        f'pf.regress("{_FULL_FORMULA}", study, recondition=False)',
    )
    # The warning is about the bias that this step demonstrates.
    with suppress_warnings():
        tables = {"Published PVs": pf.regress(_FULL_FORMULA, study, recondition=False).table()}
    print_step(
        "2. A latent regression estimates the effect directly from the responses, with item "
        "parameters that it recovers from the published PVs.",
        f'pf.latent_regression("{_FULL_FORMULA}", study)',
    )
    tables["Direct estimation"] = pf.latent_regression(_FULL_FORMULA, study).table()
    print_step(
        "3. By default, an analysis finds that the PVs' model lacks time, and draws new PVs.",
        f'pf.regress("{_FULL_FORMULA}", study)',
    )
    tables["New PVs"] = pf.regress(_FULL_FORMULA, study).table()
    elapsed_seconds = perf_counter() - start_time

    columns = ["estimate", "se", "ci_low", "ci_high"]
    rows = {name: table.set_index("term").loc["time", columns] for name, table in tables.items()}
    estimates = pd.DataFrame(rows).T.astype(float).rename_axis("method").reset_index()
    if verbose:
        print(_format_chart(estimates), end="\n\n")
        print_step(_describe_bias(estimates))
        print_step(f"All three, with their standard errors, took {elapsed_seconds:.1f} seconds.")
        print("For new PVs from your own download, in SPSS, Stata or R (.sav, .dta, .rds):\n")
        print("    proficio condition download/ --join times.csv --out new_pvs.sav")
    return estimates.assign(truth=_TRUE_EFFECT)


def plot_estimates(estimates: pd.DataFrame) -> Figure:
    """Plot the confidence intervals that `run_demo` returns against the true effect."""
    title = "Points per SD of time on task; the line is the truth"
    figure = plot_intervals(estimates, ["method"], title)
    figure.axes[0].axvline(_TRUE_EFFECT, color=COLORS[1], linewidth=1.2)
    return figure


def _simulate_download(student_count: int, seed: int) -> tuple[pf.Study, pd.DataFrame]:
    """Return a study as an agency publishes it, and the table of times that it lacks."""
    covariate_generator, response_generator = np.random.default_rng(seed).spawn(2)
    ses, time_residual = covariate_generator.normal(size=(2, student_count))
    female = covariate_generator.integers(2, size=student_count)
    time = _TIME_SES_CORRELATION * ses + np.sqrt(1 - _TIME_SES_CORRELATION**2) * time_residual
    scales = pd.DataFrame({"scale": ["math"]})
    truth = pf.simulate(
        covariates=pd.DataFrame({"female": female, "ses": ses, "time": time}),
        effects={"female": -0.05, "ses": 0.35, "time": _TRUE_EFFECT / _REPORTING_SD},
        scales=scales.assign(location=_REPORTING_MEAN, multiplier=_REPORTING_SD),
        items=_ITEM_COUNT,
        model=["2pl", "2pl", "2pl", "2pl", "gpcm"],
        blocks=_BLOCK_COUNT,
        sd=0.83,
        schools=student_count // _STUDENTS_PER_SCHOOL,
        icc=0.1,
        weighted=True,
        seed=response_generator,
    )
    assert truth.items is not None
    published = pf.latent_regression(_PUBLISHED_FORMULA, truth, cluster="school").draw(5, seed=seed)
    pv_names = list(published.plausible["math"])
    data = truth.data.assign(student=np.arange(student_count))
    names = ["student", "female", "ses", *truth.design.columns, *truth.items["item"]]
    download = pf.Study(
        data[names].join(published.data[pv_names]),
        items=truth.items[["item", "scale"]],
        design=truth.design,
        plausible={"math": pv_names},
        id="student",
    )
    return download, data[["student", "time"]]


def _describe_survey(study: pf.Study) -> str:
    assert study.items is not None
    mean_response_count = study.data[study.items["item"]].notna().sum(axis=1).mean()
    return (
        f"We simulate a survey: {len(study):,} students in "
        f"{study.data['school'].nunique():,} schools, each answering {mean_response_count:.0f} of "
        f"{len(study.items)} items. Controlling for sex and "
        f"socio-economic status, one SD more time on task truly adds {_TRUE_EFFECT:g} points."
    )


def _format_chart(estimates: pd.DataFrame) -> str:
    """Format the estimates as text, with each confidence interval drawn against the truth."""
    lower_bound = min(estimates["ci_low"].min(), _TRUE_EFFECT)
    upper_bound = max(estimates["ci_high"].max(), _TRUE_EFFECT)

    def to_column(value: float) -> int:
        return round((value - lower_bound) / (upper_bound - lower_bound) * (_CHART_WIDTH - 1))

    truth_marker = " " * to_column(_TRUE_EFFECT) + "|"
    lines = [
        f"{'Points per SD of time':22}{'estimate':>8}  {'95% interval':>14}",
        f"{'The truth':22}{_TRUE_EFFECT:8.1f}{'':19}{truth_marker}",
    ]
    for row in estimates.itertuples():
        cells = list(truth_marker.ljust(_CHART_WIDTH))
        start, stop = to_column(row.ci_low), to_column(row.ci_high) + 1
        cells[start:stop] = "-" * (stop - start)
        cells[to_column(_TRUE_EFFECT)] = "|"
        cells[to_column(row.estimate)] = "o"
        interval = f"{row.ci_low:.1f} to {row.ci_high:.1f}"
        lines.append(f"{row.method:22}{row.estimate:8.1f}  {interval:>14}   {''.join(cells)}")
    return "\n".join(f"  {line}".rstrip() for line in lines)


def _describe_bias(estimates: pd.DataFrame) -> str:
    covers_truth = (estimates["ci_low"] <= _TRUE_EFFECT) & (estimates["ci_high"] >= _TRUE_EFFECT)
    relative_error = estimates["estimate"].iloc[0] / _TRUE_EFFECT - 1
    direction = "understate" if relative_error < 0 else "overstate"
    if covers_truth.iloc[0]:
        significance = "which is within this sample's sampling error"
    else:
        significance = "and their interval misses the truth"
    if covers_truth.iloc[1:].all():
        conclusion = "Direct estimation and the new PVs recover it."
    else:
        conclusion = (
            "Direct estimation and the new PVs have no such bias, but this sample is among the 1 "
            "in 20 where an interval misses."
        )
    return (
        f"The published PVs {direction} the effect by {abs(relative_error):.0%}, {significance}. "
        "With few responses, a PV depends heavily on the model that it was drawn from, and that "
        f"model omitted time. {conclusion}"
    )
