"""How close each main kernel comes to the machine's arithmetic or memory limit.

The arithmetic limit is the rate of a large BLAS matrix product, and the memory limit that of a
product with a vector too large for the cache. Operations are counted from the inner loops.
"""

import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

import proficio as pf
from benchmarks.harness import Case, make_proficio_program
from proficio.estimation.integration.expectation_propagation import update_sites
from proficio.estimation.integration.posterior import (
    compute_posterior_weights,
    run_expectation_propagation,
)
from proficio.estimation.measurement.likelihood_table import pad_to_blocks, tabulate_likelihood
from proficio.estimation.measurement.posterior_weights import compute_expected_counts
from proficio.estimation.population.coefficient_information import compute_coefficient_information
from proficio.estimation.sampling.sampler import sample_posterior
from proficio.irt.probabilities import compute_probabilities
from proficio.models.regression.result import get_fitted_model
from proficio.runtime.simd import LANE_COUNT
from proficio.runtime.simd_math import RANDOM_STATE_SIZE

PERSON_COUNT, SCALE_COUNT, COLUMN_COUNT = 50_000, 5, 150
DRAW_COUNT, PAIR_COUNT = 10, 4
EXP_COST, LOG_COST, NORMAL_PAIR_COST = 30, 26, 75  # floating-point operations
KERNEL_NAMES = (
    "likelihood table",
    "expected counts",
    "posterior",
    "sampler",
    "predictions",
    "information",
)


@dataclass(frozen=True)
class Workload:
    """`cost` is in bytes for the memory limit, and in floating-point operations otherwise."""

    run: Callable[[], object]
    cost: float
    limit: Literal["double", "single", "memory"]


def measure_peak_rate(limit):
    if limit == "memory":
        left = np.ones((40_000, 1000))
        right, cost = left[0], left.nbytes
    else:
        left = right = np.ones((1200, 1200), dtype=limit)
        cost = 2 * len(left) ** 3
    return cost / min(timeit.repeat(lambda: left @ right, timer=time.process_time, number=1))


def fit_model():
    values = np.random.default_rng(0).normal(size=(PERSON_COUNT, COLUMN_COUNT))
    covariates = pd.DataFrame(values).add_prefix("v")
    study = pf.simulate(
        covariates=covariates, scales=SCALE_COUNT, items=30, blocks=6, model="3pl", seed=0
    )
    formula = f"{' + '.join(study.items['scale'].unique())} ~ {' + '.join(covariates)}"
    return pf.latent_regression(formula, study)


def build_workloads():
    fit = fit_model()
    model = get_fitted_model(fit)
    model_data, population = model.model_data, model.population
    sample, responses = model_data.sample, model_data.responses
    log_probabilities = np.log(compute_probabilities(model_data.items, fit.grid.points))
    table = tabulate_likelihood(responses, log_probabilities, fit.grid)
    posterior = run_expectation_propagation(table, sample, population)
    weights = compute_posterior_weights(table, sample, population)
    prior_mean, block_count = posterior.integral.predicted, len(table.values)
    state_shape = (block_count, RANDOM_STATE_SIZE, LANE_COUNT)
    sampler_arguments = {
        "prior_means": np.repeat(pad_to_blocks(prior_mean)[None], DRAW_COUNT, axis=0),
        "prior_covariances": population.covariance,
        "covariance_index": pad_to_blocks(sample.group_index),
        "random_states": np.random.default_rng(0).integers(1, 2**64, state_shape, dtype=np.uint64),
        "pair_counts": np.full(block_count, PAIR_COUNT),
    }

    node_count, entry_count = fit.grid.nodes, len(responses.category_rows)
    cell_count = PERSON_COUNT * SCALE_COUNT
    mean_support_size = (weights.values > 1e-10).sum() / cell_count
    site_cost = 14 * node_count + (1 + node_count // 16) * EXP_COST + LOG_COST
    site_cost += 8 * SCALE_COUNT**2 + 40 * SCALE_COUNT
    pair_cost = NORMAL_PAIR_COST / 2 + 2 * SCALE_COUNT + 60 + (4 * EXP_COST + 35) / SCALE_COUNT
    return {
        "likelihood table": Workload(
            lambda: tabulate_likelihood(responses, log_probabilities, fit.grid),
            cost=node_count * (2 * entry_count + EXP_COST * cell_count),
            limit="double",
        ),
        "expected counts": Workload(
            lambda: compute_expected_counts(responses, weights, len(log_probabilities)),
            cost=2 * mean_support_size * entry_count + node_count * cell_count,
            limit="double",
        ),
        "posterior": Workload(
            lambda: update_sites(
                table, posterior.sites, prior_mean, population.covariance, sample.group_index
            ),
            cost=cell_count * site_cost,
            limit="double",
        ),
        "sampler": Workload(
            lambda: sample_posterior(
                table, posterior.sites, range(block_count), **sampler_arguments
            ),
            cost=cell_count * (DRAW_COUNT * PAIR_COUNT * pair_cost + node_count * LOG_COST),
            limit="double",
        ),
        "predictions": Workload(
            lambda: sample.predict_means(population.coefficients),
            cost=sample.model_matrix.nbytes,
            limit="memory",
        ),
        "information": Workload(
            lambda: compute_coefficient_information(sample, population, posterior.integral),
            cost=PERSON_COUNT * COLUMN_COUNT**2 * (4 + SCALE_COUNT * (SCALE_COUNT + 1) / 2),
            limit="single",
        ),
    }


def prepare_kernel(name):
    workload = build_workloads()[name]
    peak_rate = measure_peak_rate(workload.limit)

    def run_kernel():
        workload.run()
        return {"cost": workload.cost, "limit": workload.limit, "peak_rate": peak_rate}

    return run_kernel


def format_rate(result):
    rate, limit = result["cost"] / result["cpu"], result["limit"]
    unit = "GB/s" if limit == "memory" else "GFLOP/s"
    return f"{rate / 1e9:.1f} {unit}, {rate / result['peak_rate']:.0%} of the {limit} limit"


def iter_cases(directory):
    yield Case(
        f"Kernels on {PERSON_COUNT:,} students, {SCALE_COUNT} scales and {COLUMN_COUNT} covariates",
        [
            make_proficio_program(prepare_kernel, name, name=name, repeats=7)
            for name in KERNEL_NAMES
        ],
        format_rate,
    )
