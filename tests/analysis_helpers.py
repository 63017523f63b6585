"""A simulated study for the analysis tests, and oracles that share no code with the package."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import proficio as pf
from proficio.survey.replication import build_replicates, stack_replicates

PV_COUNT = 3
NUMERIC_COLUMNS = ["estimate", "se", "dof", "n", "weighted_n"]


def simulate_study(seed=0, zones=12, size=14, countries=("A", "B", "C")):
    """Return a jackknife sample with two schools in each zone. Ids repeat across `countries`."""
    generator = np.random.default_rng(seed)
    school_count = len(countries) * zones * 2
    school = np.repeat(np.arange(school_count), size)
    row_count = len(school)
    data = pd.DataFrame(
        {
            "country": np.array(countries)[school // (2 * zones)],
            "school": school % (2 * zones),
            "zone": school // 2 % zones + 1,
            "unit": school % 2,
            "school_w": generator.uniform(1, 3, school_count)[school],
            "sex": pd.Categorical.from_codes(
                generator.integers(2, size=row_count), ["girl", "boy"]
            ),
            "books": generator.choice(["few", "many", "some"], row_count),
            "age": generator.normal(14, 1, row_count),
        }
    )
    data["w"] = data["school_w"] * generator.uniform(0.6, 1.4, row_count)
    theta = 500 + 20 * (data["age"] - 14) + 15 * (data["sex"] == "boy")
    theta += generator.normal(0, 35, school_count)[school] + generator.normal(0, 60, row_count)
    for number in range(1, PV_COUNT + 1):
        data[f"m{number}"] = theta + generator.normal(0, 25, row_count)
        data[f"s{number}"] = 0.6 * data[f"m{number}"] + generator.normal(200, 50, row_count)
    return pf.Study(
        data,
        design=pf.Design.jackknife(zone="zone", unit="unit", weight="w", sample="country"),
        plausible={"math": ["m1", "m2", "m3"], "science": ["s1", "s2", "s3"]},
        cuts={"math": {"Low": 400, "High": 550}},
    )


def build_replicate_weights(study):
    """Return the replicate weights, shape (replicate_count, row_count), and their factors."""
    return stack_replicates(*build_replicates(study.design, study.data))[:2]


def with_stored_replicates(study, **design_options):
    """Return `study` with its replicate weights in columns, and a design without zones."""
    weights, _ = build_replicate_weights(study)
    names = [f"r{index}" for index in range(len(weights))]
    data = study.data.join(pd.DataFrame(weights.T, study.data.index, names))
    design = pf.Design(weight="w", replicates=names, **design_options)
    return study.replace(data=data, design=design)


def pool_brute_force(statistic, study):
    """Apply Rubin's rules to `statistic(frame, weights)` over jackknife replicates, in loops.

    Returns:
        The estimates and their covariance.
    """
    data, weights = study.data, study.data["w"].to_numpy()
    estimates, sampling_covariance = [], 0
    for number in range(1, PV_COUNT + 1):
        frame = data.assign(math=data[f"m{number}"], science=data[f"s{number}"])
        estimate = np.atleast_1d(statistic(frame, weights))
        estimates.append(estimate)
        for rows in data.groupby(["country", "zone"]).indices.values():
            replicate = weights.copy()
            replicate[rows] *= 2 * data["unit"].to_numpy()[rows]
            change = statistic(frame, replicate) - estimate
            sampling_covariance += np.outer(change, change) / PV_COUNT
    between_covariance = np.atleast_2d(np.cov(np.array(estimates).T))
    return np.mean(estimates, axis=0), sampling_covariance + (1 + 1 / PV_COUNT) * between_covariance


def assert_estimates_match(result, expected, rtol=1e-8):
    """Compare `result` with a pair of estimates and covariance."""
    estimate, covariance = expected
    assert_allclose(result.table()["estimate"], estimate, rtol=rtol)
    scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    assert_allclose(result.covariance() / scale, covariance / scale, rtol=0, atol=10 * rtol)


def compute_domain_mean(frame, weights, is_member):
    return np.average(frame["math"], weights=weights * is_member)


def compute_sd(values, weights):
    return np.sqrt(np.cov(values, aweights=weights, ddof=0))


def build_matrix(frame, *names):
    """Return an intercept and the columns `names`."""
    return np.column_stack([np.ones(len(frame)), *(frame[name] for name in names)]).astype(float)


def solve_least_squares(x, y, weights):
    return np.linalg.lstsq(x * np.sqrt(weights)[:, None], y * np.sqrt(weights))[0]
