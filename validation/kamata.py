"""Kamata's (1998) recovery studies and three-level example, with the published results.

Usage: python validation/kamata.py [replications] [4 7 13 schools icc]

Kamata fitted by penalised quasi-likelihood (PQL), with 50 replications of each condition.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd

import proficio as pf

REPLICATION_COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 50
SIZES, RHOS = (250, 500, 1000), (0.2, 0.5, 0.9)


def parse_numbers(text):
    return np.array(text.split(), float)


DIFFICULTIES = parse_numbers("""
    -2 -1.5 -1 -.5 .25 .5 1 1.5 2 0 -1.75 -.75 .125 .75 1.25 -1.25 -.25 .25 1.75 0
    -1.875 -1.625 -1.375 -1.125 -.875 -.625 -.375 -.125 2.125 -2.125""")  # Kamata's Table 1
# In the order of the conditions below. Table 7 labels its mean squared errors "RMSE".
TABLE_4 = {
    "mean": parse_numbers(".8506 .8349 .8057 .8925 .8891 .8942"),
    "RMSE": parse_numbers(".2125 .1888 .2032 .1494 .1264 .1153"),
    "r(b)": parse_numbers(".9934 .9965 .9983 .9914 .9957 .9980"),
}
TABLE_7 = {
    "mean": parse_numbers("""
        .1770 .1728 .1695 .1758 .1701 .1696 .4432 .4431 .4497 .4295 .4448 .4388
        .8715 .8637 .8700 .8744 .8755 .8676"""),
    "RMSE": parse_numbers("""
        .0064 .0033 .0020 .0044 .0030 .0018 .0064 .0058 .0036 .0099 .0049 .0047
        .0040 .0029 .0017 .0025 .0015 .0015""")
    ** 0.5,
}
TABLE_13 = {
    "mean": parse_numbers("""
        .215 .216 .234 .576 .585 .581 .943 .950 .954 .234 .210 .208 .508 .518 .526 .925 .944 .937
        .232 .225 .233 .548 .578 .574 .927 .937 .946 .213 .212 .207 .510 .519 .517 .912 .926 .925
        """),
    "RMSE": parse_numbers("""
        .205 .133 .077 .171 .139 .110 .076 .061 .060 .106 .064 .063 .103 .069 .043 .054 .052 .044
        .170 .123 .085 .179 .132 .104 .073 .059 .050 .111 .073 .062 .091 .065 .051 .057 .047 .037
        """),
}


def simulate_study(n, item_count, seed, scales=1, **population):
    """Return Rasch responses to the first `item_count` items of each scale, without a design."""
    table = pd.DataFrame({"item": [f"q{k}" for k in range(item_count * scales)], "model": "rasch"})
    table["scale"] = np.repeat(["theta", "second", "third"][:scales], item_count)
    table["b"] = DIFFICULTIES[: len(table)]
    study = pf.simulate(n, items=table, seed=seed, **{"effects": {}} | population)
    return study.replace(design=pf.Design())


def calibrate_to_convergence(formula, study, **options):
    calibration = pf.calibrate(formula, study, **options)
    if not calibration.converged:
        sys.exit(f"{formula} did not converge.")
    return calibration


def run_variance_replication(seed, item_count, n):
    """Return the estimates, the true value and r(b), as the next two functions do."""
    calibration = calibrate_to_convergence("theta ~ 1", simulate_study(n, item_count, seed))
    difficulty_correlation = np.corrcoef(calibration.study.items["b"], DIFFICULTIES[:item_count])[
        0, 1
    ]
    return [calibration.population.residual_sd.item() ** 2], 1, difficulty_correlation


def run_slope_replication(seed, rho, item_count, n):
    study = simulate_study(n, item_count, seed, effects={"x": rho}, sd=np.sqrt(1 - rho**2))
    predicted = calibrate_to_convergence("theta ~ x", study).population.predict(
        pd.DataFrame({"x": [0.0, 1.0]})
    )
    return np.diff(predicted["theta"]), rho, np.nan


def run_correlation_replication(seed, scales, item_count, rho, n):
    study = simulate_study(n, item_count, seed, scales, correlation=rho)
    fit = calibrate_to_convergence(
        " + ".join(study.items["scale"].unique()) + " ~ 1", study
    ).population
    return fit.residual_correlation.to_numpy()[np.tril_indices(scales, -1)], rho, np.nan


def run_recovery_study(number, title, run_replication, published, **levels):
    """Print bias and RMSE for every combination of `levels`, beside the `published` values."""
    rows = []
    for index, condition in enumerate(product(*levels.values())):
        runs = [run_replication([number, index, k], *condition) for k in range(REPLICATION_COUNT)]
        estimates, truth, difficulty_correlation = map(np.array, zip(*runs, strict=True))
        error = estimates - truth[:, None]
        relative_bias = 100 * error.mean(axis=1) / truth
        row = dict(zip(levels, condition, strict=True))
        row |= {"mean": estimates.mean(), "bias %": relative_bias.mean()}
        row |= {"SE": relative_bias.std(ddof=1) / np.sqrt(REPLICATION_COUNT)}
        rows.append(
            row | {"RMSE": np.sqrt(np.mean(error**2)), "r(b)": difficulty_correlation.mean()}
        )
    table = pd.DataFrame(rows).dropna(axis=1, how="all")
    for name, values in published.items():
        table.insert(table.columns.get_loc(name) + 1, f"Kamata {name}", values)
    print(f"\nTable {number}: {title}")
    print(table.round(3).round({"bias %": 1, "SE": 1}).to_string(index=False))
    largest_samples = table[table["n"] == 1000]
    for rho, part in largest_samples.groupby("rho") if "rho" in table else [(1, largest_samples)]:
        se = np.linalg.norm(part["SE"]) / len(part)
        print(
            f"n = 1,000, truth {rho}: bias {part['bias %'].mean():+.1f}% (SE {se:.1f}); "
            f"Kamata {100 * (part['Kamata mean'].mean() / rho - 1):+.1f}%",
            flush=True,
        )


def run_three_level_example():
    """Repeat the example with 20 schools of 50 students and an ICC of 0.5."""
    errors = []
    for k in range(REPLICATION_COUNT):
        study = simulate_study(1000, 10, [14, k], schools=20, icc=0.5)
        true_theta, school = study.data["true_theta"], study.data["school"]
        true_theta = (
            true_theta - true_theta.mean()
        )  # each model puts its origin at the sample's mean
        two_level, three_level = (
            calibrate_to_convergence("theta ~ 1", study, cluster=c) for c in (None, "school")
        )
        students = [
            calibration.population.posterior()["theta_mean"]
            for calibration in (two_level, three_level)
        ]
        clusters, true_means = (
            three_level.population.clusters,
            true_theta.groupby(school).mean().to_numpy(),
        )
        means = students[0].groupby(school).mean().to_numpy(), clusters["mean"].to_numpy()
        deviations = [*(m - true_means for m in means), *(s - true_theta for s in students)]
        deviations += [
            calibration.study.items["b"] - DIFFICULTIES[:10]
            for calibration in (two_level, three_level)
        ]
        errors.append([np.sqrt(np.mean(deviation**2)) for deviation in deviations])
    errors = np.array(errors)
    published_difficulties = parse_numbers("""
        -1.6206 -1.1801 -.7629 -.2941 .2128 .4557 .9197 1.3984 1.7102 .0961
        -1.6213 -1.1803 -.7630 -.2941 .2128 .4557 .9198 1.3988 1.7110 .0961""").reshape(2, 10)
    published = [
        0.354,
        0.120,
        0.628,
        0.538,
        *np.sqrt(((published_difficulties - DIFFICULTIES[:10]) ** 2).mean(axis=1)),
    ]
    index = pd.MultiIndex.from_product([["school means", "students", "difficulties"], [2, 3]])
    print("\nTables 14 and 15: RMSE from models with 2 and 3 levels")
    print(
        pd.DataFrame({"proficio": errors.mean(axis=0), "Kamata": published}, index)
        .round(3)
        .to_string()
    )
    improved_count = (errors[:, 1] < errors[:, 0]).sum()
    print(
        f"Three levels improve the school means in {improved_count} of {REPLICATION_COUNT} samples."
    )


def run_icc_study():
    print("\nThe ICC from pf.multilevel of 5 PVs: 4,000 students in 200 schools, 10 items")
    rows = []
    for index, icc in enumerate((0.05, 0.2, 0.5)):
        estimates = []
        for k in range(REPLICATION_COUNT):
            study = simulate_study(4000, 10, [16, index, k], schools=200, icc=icc)
            fits = [pf.latent_regression("theta ~ 1", study, cluster=c) for c in ("school", None)]
            tables = [
                pf.multilevel("theta ~ 1", fit.draw(5, seed=k), cluster="school").table()
                for fit in fits
            ]
            estimates.append([table.set_index("term")["estimate"]["ICC"] for table in tables])
        mean, sd = np.mean(estimates, axis=0), np.std(estimates, axis=0, ddof=1)
        rows.append((icc, mean[0], sd[0] / np.sqrt(REPLICATION_COUNT), mean[1]))
    columns = ["truth", "drawn with cluster=", "SE", "drawn without"]
    print(pd.DataFrame(rows, columns=columns).round(3).to_string(index=False))


STUDIES = {
    "4": lambda: run_recovery_study(
        4, "a variance of 1", run_variance_replication, TABLE_4, items=(10, 20), n=SIZES
    ),
    "7": lambda: run_recovery_study(
        7, "a slope of rho", run_slope_replication, TABLE_7, rho=RHOS, items=(10, 20), n=SIZES
    ),
    "13": lambda: run_recovery_study(
        13,
        "correlations of rho",
        run_correlation_replication,
        TABLE_13,
        scales=(2, 3),
        items=(5, 10),
        rho=RHOS,
        n=SIZES,
    ),
    "schools": run_three_level_example,
    "icc": run_icc_study,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or STUDIES:
        STUDIES[name]()
