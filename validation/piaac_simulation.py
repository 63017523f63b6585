"""Rerun the simulation of the PIAAC chapter on plausible values, and measure overfitting.

    python validation/piaac_simulation.py [--part chapter|overfitting] [--replications 5]

The chapter's item parameters are not published, so these are drawn to resemble a numeracy pool.
The exit status is 1 if a target is missed.
"""

import argparse
import sys

import numpy as np
import pandas as pd

import proficio as pf

GROUP_COUNT, GROUP_SIZE, BLOCK_COUNT, BLOCK_SIZE = 9, 15_000, 7, 8
STUDENT_COUNT, SCALE_COUNT, ITEMS_PER_SCALE, QUESTION_COUNT, CORRELATION = 5_000, 5, 8, 400, 0.9
COMPONENT_CAPS = (0.01, 0.02, 0.05, 0.10, 0.20)


def simulate_chapter_study(generator):
    item_count, student_count = BLOCK_COUNT * BLOCK_SIZE, GROUP_COUNT * GROUP_SIZE
    items = pd.DataFrame(
        {"item": [f"i{k:02}" for k in range(item_count)], "model": "2pl", "D": 1.7}
    )
    items = items.assign(
        a=generator.uniform(0.6, 1.4, item_count), b=generator.normal(0, 1, item_count)
    )
    covariates = pd.DataFrame({"group": np.repeat(np.arange(1, GROUP_COUNT + 1), GROUP_SIZE)})
    covariates["blocks"] = generator.choice(
        BLOCK_COUNT + 1, student_count, p=[0.05] + [0.95 / BLOCK_COUNT] * BLOCK_COUNT
    )
    effects = {"Intercept": 1.25, "group": -0.25}
    data = pf.simulate(items=items, covariates=covariates, effects=effects, sd=0.75, seed=2).data
    block_position = (
        np.arange(item_count) // BLOCK_SIZE
        - generator.integers(BLOCK_COUNT, size=(student_count, 1))
    ) % BLOCK_COUNT
    data[items["item"]] = data[items["item"]].where(
        block_position < covariates[["blocks"]].to_numpy()
    )
    return pf.Study(data, items=list(items["item"])), items


def validate_chapter():
    """Calibrate on all students, link to the generating items, and score in each of five ways."""
    study, truth = simulate_chapter_study(np.random.default_rng(1))
    link = pf.link(pf.calibrate("theta ~ 1", study, D=1.7).study, truth)
    study = study.replace(items=link.items)
    values = pf.condition("theta", study, variables=(), direct="group", seed=3).study.values(
        "theta"
    )
    data, prior = study.data, (link.intercept, link.slope)
    scores = pd.DataFrame(
        {
            "truth": data["true_theta"],
            "EAP": pf.score("theta", study, "eap", prior=prior)["estimate"].where(data.blocks > 0),
            "MLE": pf.score("theta", study, "mle")["estimate"],
            "WLE": pf.score("theta", study, "wle")["estimate"],
            "PV1": values[:, 0],
            "PVA": values.mean(axis=1),
        }
    )
    tables = {}
    for number, key in (("3.3", "group"), ("3.4", "blocks")):
        grouped = scores.groupby(data[key])
        tables[key] = pd.concat({"mean": grouped.mean(), "SD": grouped.std()}, axis=1)
        print(f"\nTable {number}: means and standard deviations by {key}\n")
        print(tables[key].to_string(float_format="{:.3f}".format, na_rep="."))
    infinite_count = (scores["MLE"].isna() & (data.blocks > 0)).sum()
    print(
        f"\nThe MLE is infinite, and left out, for {infinite_count:,} people with an extreme score."
    )

    all_rows, groups = pd.concat(tables.values()), tables["group"]["mean"]
    max_errors = {
        k: (all_rows[k]["PV1"] - all_rows[k]["truth"]).abs().max() for k in ("mean", "SD")
    }
    print(
        f"Largest PV1 error: {max_errors['mean']:.3f} in a mean, {max_errors['SD']:.3f} in an SD."
    )
    # Within a group, an EAP's error can offset its shrinkage toward the overall mean, so the
    # direction of each bias in SDs is judged on the average over a table's rows.
    bias = pd.DataFrame([t["SD"].sub(t["SD"]["truth"], axis=0).mean() for t in tables.values()])
    return {
        "PV means and SDs within 0.03": max(max_errors.values()) <= 0.03,
        "EAP means regress to the middle": groups["EAP"].std() < 0.95 * groups["truth"].std(),
        "EAP and PVA understate SDs on average": (bias[["EAP", "PVA"]] < 0).all(axis=None),
        "MLE and WLE overstate SDs on average": (bias[["MLE", "WLE"]] > 0).all(axis=None),
    }


def simulate_questionnaire_study(seed):
    """Simulate scales of SD 1, and questions on eight traits, of which two predict them."""
    generator = np.random.default_rng([seed, 1])
    traits = generator.normal(size=(STUDENT_COUNT, 8))
    latent_answers = traits @ generator.normal(0, 0.22, (8, QUESTION_COUNT))
    answers = np.digitize(
        latent_answers + generator.normal(size=latent_answers.shape), [-0.8, 0, 0.8]
    )
    covariates = pd.DataFrame(answers).add_prefix("q")
    predictors = {
        "home": traits[:, 0],
        "interest": traits[:, 1],
        "girl": generator.integers(2, size=STUDENT_COUNT),
        "minority": (generator.random(STUDENT_COUNT) < 0.1).astype(int),
        "books": np.digitize(traits[:, 0] + generator.normal(size=STUDENT_COUNT), [-1, 0, 1]),
    }
    explained = 0.4**2 + 0.2**2 + 0.3**2 * 0.25 + 0.5**2 * 0.09
    return pf.simulate(
        scales=SCALE_COUNT,
        items=ITEMS_PER_SCALE,
        covariates=pd.concat([covariates, pd.DataFrame(predictors)], axis=1),
        effects={"home": 0.4, "interest": 0.2, "girl": 0.3, "minority": -0.5},
        sd=np.sqrt(1 - explained),
        correlation=(CORRELATION - explained) / (1 - explained),
        seed=seed,
    )


def compute_errors(study, **settings):
    """Return the errors of the PVs' SDs, correlations and gaps against the true proficiencies."""
    variables = ["q*", "girl", "minority", "books"]
    result = pf.condition(None, study, variables=variables, direct=[], seed=1, **settings)
    data, pairs = study.data, np.triu_indices(SCALE_COUNT, 1)
    truth = data.filter(like="true_").to_numpy().T
    values = np.stack([result.study.values(scale).T for scale in result.config.scales], axis=1)
    sd = 100 * (values.std(axis=2).mean(axis=0) / truth.std(axis=1) - 1)
    correlation = (np.mean([np.corrcoef(draw) for draw in values], 0) - np.corrcoef(truth))[pairs]
    student_errors = (values - truth).mean(axis=(0, 1))
    gaps = {"girl": data.girl == 1, "minority": data.minority == 1, "books": data.books > 1}
    return (
        {"components": result.table()["components"][0]}
        | {f"sd{k}": value for k, value in enumerate(sd)}
        | {f"r{k}": value for k, value in enumerate(correlation)}
        | {
            name: student_errors[rows].mean() - student_errors[~rows].mean()
            for name, rows in gaps.items()
        }
    )


def measure_overfitting(replications):
    settings = {("default", "shrunk"): {}, ("default", "plain ML"): {"shrink": False}}
    for cap in COMPONENT_CAPS:
        for name, shrink in (("shrunk", True), ("plain ML", False)):
            settings[f"{cap:.0%}", name] = {
                "cap": cap,
                "explained": 1,
                "shrink": shrink,
                "promote": False,
            }
    replicate_errors = pd.concat(
        pd.DataFrame(
            [compute_errors(study, **arguments) for arguments in settings.values()], list(settings)
        )
        for study in map(simulate_questionnaire_study, range(replications))
    )
    bias = replicate_errors.groupby(level=0, sort=False).mean()
    sd, correlation = bias.filter(regex=r"^sd\d"), bias.filter(regex=r"^r\d")
    table = (
        bias[["components"]]
        .astype(int)
        .assign(
            sd_percent=sd.mean(axis=1),
            worst_sd=sd.abs().max(axis=1),
            correlation=correlation.mean(axis=1),
            worst_correlation=correlation.abs().max(axis=1),
            **{f"gap_{name}": bias[name] for name in ("girl", "minority", "books")},
        )
    )
    table.index = pd.MultiIndex.from_tuples(table.index)
    print(
        f"\nBias over {replications} samples of {STUDENT_COUNT:,} students, with "
        f"{SCALE_COUNT} scales of {ITEMS_PER_SCALE} items correlated at {CORRELATION}.\n"
        "Worst is the scale or pair with most bias. Gaps are in SDs; none of their variables is "
        "direct.\n"
    )
    print(table.to_string(float_format="{:.3f}".format))
    default = table.loc["default", "shrunk"]
    return {
        "default SDs within 2%": default["worst_sd"] <= 2,
        "default correlations within 0.02": default["worst_correlation"] <= 0.02,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["chapter", "overfitting"])
    parser.add_argument("--replications", type=int, default=5)
    options = parser.parse_args()
    targets = {} if options.part == "overfitting" else validate_chapter()
    targets |= {} if options.part == "chapter" else measure_overfitting(options.replications)
    print(
        "",
        *(f"{'met' if is_met else 'MISSED':8}{name}" for name, is_met in targets.items()),
        sep="\n",
    )
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
