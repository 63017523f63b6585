"""The growth of time and memory when one dimension of the input grows tenfold.

A job that is linear in that dimension should grow at most 12 times, and a quadratic one 120 times.
Memory is the peak of what the function itself allocates, as traced in a run that is not timed.
"""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

import proficio as pf
from benchmarks.harness import Case, make_proficio_program

MAX_LINEAR_GROWTH, MAX_QUADRATIC_GROWTH = 12, 120
MIN_TIMED_SECONDS, MAX_TIMED_RUNS = 0.25, 5


@dataclass(frozen=True)
class Inputs:
    """The size of each dimension, and the simulated studies of that size."""

    students: int = 6_000
    schools: int = 0  # by default one for 25 students
    groups: int = 2
    levels: int = 4
    covariates: int = 1
    columns: int = 0  # that nothing reads
    replicates: int = 40
    pvs: int = 3
    scales: int = 1
    items: int = 20  # on each scale
    percentiles: int = 5

    @property
    def predictors(self):
        return [*(f"x{k}" for k in range(self.covariates)), "books"]

    @property
    def terms(self):
        return " + ".join(self.predictors)

    @property
    def scale_names(self):
        return [f"scale{k}" for k in range(self.scales)]

    @property
    def scale_sum(self):
        return " + ".join(self.scale_names)

    @cached_property
    def responses(self):
        """A study with answers to two of four blocks, and a design of strata and schools."""
        generator, count = np.random.default_rng(1), self.students
        names = [*self.predictors[:-1], *(f"unused{k}" for k in range(self.columns))]
        covariates = pd.DataFrame(generator.normal(size=(count, len(names))), columns=names).assign(
            books=pd.Categorical(generator.integers(self.levels, size=count).astype(str)),
            female=generator.integers(2, size=count),
            absences=generator.poisson(2, count),
            group=np.arange(count) * self.groups // count,
        )
        return pf.simulate(
            covariates=covariates,
            effects={"x0": 0.3},
            scales=self.scale_names,
            items=self.items,
            blocks=4,
            schools=self.schools or count // 25,
            icc=0.2,
            weighted=True,
            seed=1,
        )

    def copy_study(self):
        """Return `published` without what earlier analyses have cached."""
        return self.published.replace()

    @cached_property
    def published(self):
        """The same students with PVs, and Fay's replicate weights."""
        generator, data = np.random.default_rng(2), self.responses.data
        plausible = {name: [f"{name}_{m}" for m in range(self.pvs)] for name in self.scale_names}
        values = {
            column: data[f"true_{name}"] + generator.normal(0, 0.4, len(data))
            for name, columns in plausible.items()
            for column in columns
        }
        changes = generator.choice([-0.5, 0.5], (self.replicates, data["stratum"].max() + 1))
        factors = 1 + changes[:, data["stratum"]] * (1 - 2 * (data["school"].to_numpy() % 2))
        replicates = {f"r{r}": data["weight"] * row for r, row in enumerate(factors)}
        design = pf.Design.fay(list(replicates), weight="weight", strata="stratum", psu="school")
        data = data.drop(columns=self.responses.items["item"])
        data = pd.concat([data, pd.DataFrame(values | replicates)], axis=1)
        return pf.Study(data, design=design, plausible=plausible)


# The size at which each dimension starts, and the others that differ from the default with it.
DIMENSIONS = {
    "students": Inputs(students=10_000),
    "schools": Inputs(schools=200),
    "groups": Inputs(groups=10),
    "levels": Inputs(levels=4),
    "covariates": Inputs(covariates=3),
    "columns": Inputs(columns=200),
    "replicates": Inputs(replicates=20),
    "pvs": Inputs(pvs=2),
    "scales": Inputs(scales=2, students=3_000, items=8),
    "items": Inputs(items=20),
    "percentiles": Inputs(percentiles=9),
}
WARM_UP = Inputs(students=1_000)  # loads modules and compiled code


@dataclass(frozen=True)
class Workload:
    """A use of the product, and the dimensions in which it should be linear or quadratic."""

    run: Callable[[Inputs], object]
    linear: str
    quadratic: str = ""


def describe_analysis(function, target, linear, quadratic="", **options):
    """Return the workload `function(target, study)`. `target` may name attributes of `Inputs`."""

    def run_analysis(inputs):
        what = target.format(inputs) if isinstance(target, str) else target(inputs)
        return function(what, inputs.copy_study(), **options).table()

    return Workload(run_analysis, linear, quadratic)


def describe_model(function, target, linear, quadratic="", **options):
    """As `describe_analysis`, for a function of the item responses."""

    def run_model(inputs):
        return function(target.format(inputs), inputs.responses, **options)

    return Workload(run_model, linear, quadratic)


def compute_mean_square(data, weights):
    return weights @ data["scale0"].to_numpy() ** 2 / weights.sum()


def compare_with_total(x, study, **options):
    return pf.mean(x, study, **options).compare(against="total")


def compute_margins(formula, study):
    return pf.regress(formula, study, "logit").compute_marginal_effects()


def compute_percentiles(inputs):
    ranks = np.linspace(5, 95, inputs.percentiles)
    return pf.percentiles("scale0", inputs.copy_study(), ranks, by="group").table()


def fit_and_draw(formula, study, **options):
    fit = pf.latent_regression(formula, study, **options)
    return fit.table(), fit.draw(5, seed=1)


def calibrate_items(formula, study, **options):
    return pf.calibrate(formula, study, **options).items


def condition_on_predictors(inputs):
    options = {"variables": inputs.predictors, "by": "group", "n": inputs.pvs, "seed": 1}
    return pf.condition(inputs.scale_sum, inputs.responses, **options)


LINEAR, BINARY = "scale0 ~ {0.terms}", "scale0 >= 0 ~ {0.terms}"
BANDS = "((scale0 > -0.5) + (scale0 > 0.5)) ~ {0.terms}"
LATENT = "{0.scale_sum} ~ {0.terms}"
SAMPLE, TERMS = "students replicates pvs", "levels covariates"
BY_GROUP = {"by": "group"}
WORKLOADS = {
    "mean": describe_analysis(
        pf.mean, lambda i: i.scale_names, f"{SAMPLE} groups columns scales", **BY_GROUP
    ),
    "mean, Taylor": describe_analysis(
        pf.mean, "scale0", "students schools groups pvs", variance="taylor", **BY_GROUP
    ),
    "mean against the total": describe_analysis(
        compare_with_total, "scale0", "students groups", **BY_GROUP
    ),
    "mean by school": describe_analysis(pf.mean, "scale0", "schools", by="school"),
    "mean by ntile": describe_analysis(pf.mean, "scale0", f"{SAMPLE} columns", by="ntile(x0, 4)"),
    "sd": describe_analysis(pf.sd, "scale0", f"{SAMPLE} groups", **BY_GROUP),
    "shares": describe_analysis(pf.shares, "books", "students groups levels", **BY_GROUP),
    "percentiles": Workload(compute_percentiles, f"{SAMPLE} groups percentiles"),
    "levels": describe_analysis(
        pf.levels, "scale0", f"{SAMPLE} groups", cuts=[-1, 0, 1], **BY_GROUP
    ),
    "correlate": describe_analysis(
        pf.correlate, lambda i: [*i.scale_names, "x0"], f"{SAMPLE} groups", "scales", **BY_GROUP
    ),
    "correlate, Spearman": describe_analysis(
        pf.correlate, lambda i: ["scale0", "x0"], SAMPLE, method="spearman"
    ),
    "estimate": describe_analysis(pf.estimate, lambda i: compute_mean_square, f"{SAMPLE} columns"),
    "regress": describe_analysis(pf.regress, LINEAR, f"{SAMPLE} groups columns", TERMS, **BY_GROUP),
    "regress, Taylor": describe_analysis(
        pf.regress, LINEAR, "students schools", TERMS, variance="taylor"
    ),
    "regress, absorb=": describe_analysis(
        pf.regress, LINEAR, f"{SAMPLE} schools", TERMS, absorb="school"
    ),
    "regress, group_mean": describe_analysis(
        pf.regress, "scale0 ~ x0 + group_mean(x0, school)", "students schools"
    ),
    "regress, logit": describe_analysis(pf.regress, BINARY, SAMPLE, TERMS, family="logit"),
    "regress, Poisson": describe_analysis(
        pf.regress, "absences ~ scale0 + {0.terms}", "students", family="poisson"
    ),
    "regress, ordinal": describe_analysis(pf.regress, BANDS, "students", family="ordinal"),
    "regress, multinomial": describe_analysis(pf.regress, BANDS, "students", family="multinomial"),
    "regress, quantile": describe_analysis(pf.regress, LINEAR, "students", family="quantile"),
    "marginal effects": describe_analysis(compute_margins, BINARY, "students", "levels"),
    "decompose_gap": describe_analysis(pf.decompose_gap, LINEAR, SAMPLE, TERMS, group="female"),
    "fit_path_model": describe_analysis(
        pf.fit_path_model, lambda i: [f"absences ~ {i.terms}", "scale0 ~ absences"], SAMPLE, TERMS
    ),
    "multilevel": describe_analysis(
        pf.multilevel, LINEAR, "students schools pvs", TERMS, cluster="school", cluster_weight=1
    ),
    "multilevel, logit": describe_analysis(
        pf.multilevel,
        BINARY,
        "students schools",
        family="logit",
        cluster="school",
        cluster_weight=1,
    ),
    "score, wle": describe_model(pf.score, "scale0", "students items columns"),
    "score, eap": describe_model(pf.score, "scale0", "students items", method="eap"),
    "item_statistics": describe_model(pf.item_statistics, "scale0", "students items columns"),
    "latent_regression, errors and draws": describe_model(
        fit_and_draw, LATENT, "students items columns schools", f"{TERMS} scales"
    ),
    "latent_regression, cluster=": describe_model(
        fit_and_draw, LATENT, "students schools", cluster="school"
    ),
    "calibrate, errors": describe_model(
        calibrate_items, "scale0 ~ {0.terms}", "students columns", f"{TERMS} items"
    ),
    "calibrate, group=": describe_model(calibrate_items, "scale0 ~ 1", "groups", group="group"),
    "condition": Workload(
        condition_on_predictors, "students items groups columns pvs", f"{TERMS} scales"
    ),
}


def measure_cost(workload, inputs):
    """Return the least CPU seconds of a few runs, and the peak of allocated bytes."""
    tracemalloc.start()
    workload.run(inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    times = []
    while sum(times) < MIN_TIMED_SECONDS and len(times) < MAX_TIMED_RUNS:
        start = time.process_time()
        workload.run(inputs)
        times.append(time.process_time() - start)
    return min(times), peak


def prepare_dimension(dimension):
    warnings.simplefilter("ignore", pf.ProficioWarning)
    small = DIMENSIONS[dimension]
    large = replace(small, **{dimension: 10 * getattr(small, dimension)})
    for inputs in (small, large):
        assert len(inputs.published) == inputs.students  # simulates both studies

    def measure_workloads():
        costs = {}
        for name, workload in WORKLOADS.items():
            if dimension in f"{workload.linear} {workload.quadratic}".split():
                workload.run(WARM_UP)
                costs[name] = [measure_cost(workload, small), measure_cost(workload, large)]
        return {"costs": costs}

    return measure_workloads


def make_growth_formatter(dimension, linear_growths):
    """Return a function that tabulates a result, and adds its linear jobs to `linear_growths`."""

    def format_growths(result):
        lines = [""]
        for name, costs in result["costs"].items():
            (seconds, peak), (large_seconds, large_peak) = costs
            growths = {"time": large_seconds / seconds, "memory": large_peak / peak}
            remark, limit = " quadratic", MAX_QUADRATIC_GROWTH
            if dimension in WORKLOADS[name].linear.split():
                remark, limit = "", MAX_LINEAR_GROWTH
                linear_growths[f"{name}, by {dimension}"] = growths
            if max(growths.values()) > limit:
                remark += " OVER THE TARGET"
            lines.append(
                f"    {name:36} time x{growths['time']:5.1f} "
                f"({seconds:.3f} to {large_seconds:.3f} s)  memory x{growths['memory']:5.1f} "
                f"({peak / 1e6:.1f} to {large_peak / 1e6:.1f} MB){remark}"
            )
        return "\n".join(lines)

    return format_growths


def iter_cases(directory):
    linear_growths = {}
    for dimension, inputs in DIMENSIONS.items():
        size = getattr(inputs, dimension)
        yield Case(
            f"{dimension}: {size:,} and {10 * size:,}",
            [make_proficio_program(prepare_dimension, dimension, repeats=0)],
            make_growth_formatter(dimension, linear_growths),
        )
    for resource in ("time", "memory") if linear_growths else ():
        growth, name = max((each[resource], name) for name, each in linear_growths.items())
        print(f"Largest growth of {resource} in a linear job: x{growth:.1f} ({name})")
