"""Person scores, and the peers' help-page examples of scores and fit, beside TAM and mirt."""

import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import proficio as pf
from benchmarks.harness import (
    Case,
    iter_example_cases,
    make_proficio_program,
    make_python_program,
    make_r_program,
)

# Every program reports the scores of this many persons, from the first row on.
CHECKED_COUNT = 200
# Both mirt packages find WLEs one person at a time, which takes minutes on larger designs.
MAX_PERSONS_FOR_MIRT_WLE = 1000
SEARCH_GRID = np.linspace(-10, 10, 20_001)
DESIGNS = {
    "300 x 20": {"n": 300, "items": 20},
    "20,000 x 60": {"n": 20_000, "items": 60},
    "50,000 x 200, in booklets of 40": {"n": 50_000, "items": 200, "blocks": 10},
}
# For each function of a peer: ours, and the models of the data on its help page.
EXAMPLES = {
    "tam.wle": (pf.score, "rasch", "pcm"),
    "tam.fit": (pf.item_statistics, "rasch", "pcm"),
    "msq.itemfit": (pf.item_statistics, "rasch"),
    "fscores EAP": (partial(pf.score, method="eap"), "grm"),
    "fscores MAP": (partial(pf.score, method="map"), "grm"),
    "fscores ML": (partial(pf.score, method="mle"), "grm"),
    "fscores WLE": (pf.score, "grm"),
    "fscores EAPsum": (pf.build_score_table, "grm"),
    "itemfit": (pf.compute_item_fit, "2pl"),
    "personfit": (pf.compute_person_fit, "2pl"),
    "residuals Q3": (pf.compute_local_dependence, "2pl"),
}


def prepare_examples(directory):
    """Like the peers' functions, ours start from a calibration. Each run has a new one."""

    def time_example(function, model):
        data, runs = pd.read_csv(Path(directory) / f"{model}.csv"), []
        for _ in range(5):
            calibration = pf.calibrate("theta ~ 1", pf.Study(data, items=list(data)), model=model)
            call = partial(function, "theta", calibration)
            runs.append(timeit.timeit(call, timer=time.process_time, number=1))
        return min(runs)

    return lambda: {
        "seconds": {
            f"{name}: {model}": time_example(function, model)
            for name, (function, *models) in EXAMPLES.items()
            for model in models
        }
    }


def tabulate_examples(results, peer=None):
    """Tabulate proficio's times beside the peers'."""
    table = pd.DataFrame({"ms": results["seconds"]}) * 1000
    if peer is not None:
        table["peer ms"] = pd.Series(peer["seconds"]) * 1000
        table["ratio"] = table["peer ms"] / table["ms"]
    return table


def prepare_scoring(responses_path, items_path, method):
    study = pf.Study(responses_path, items=items_path)

    def compute_scores():
        return {"scores": pf.score("theta", study, method)["estimate"][:CHECKED_COUNT].to_numpy()}

    return compute_scores


def search_scores(study, method):
    """Return the checked persons' WLEs or EAPs on 2PL items, by evaluating all of `SEARCH_GRID`."""
    a, b = study.items[["a", "b"]].to_numpy().T[..., None]
    probabilities = 1 / (1 + np.exp(-a * (SEARCH_GRID - b)))
    responses = study.data[study.items["item"]][:CHECKED_COUNT]
    objective = (responses == 1).to_numpy(float) @ np.log(probabilities)
    objective += (responses == 0).to_numpy(float) @ np.log1p(-probabilities)
    if method == "eap":
        posterior = np.exp(objective - SEARCH_GRID**2 / 2)
        return posterior @ SEARCH_GRID / posterior.sum(axis=1)
    information = responses.notna().to_numpy(float) @ (a**2 * probabilities * (1 - probabilities))
    objective += np.log(information) / 2
    # The vertex of the parabola through the best point and its two neighbors.
    rows, best_index = np.arange(CHECKED_COUNT), objective.argmax(axis=1)
    left, peak, right = (objective[rows, best_index + offset] for offset in (-1, 0, 1))
    step = SEARCH_GRID[1] - SEARCH_GRID[0]
    return SEARCH_GRID[best_index] + step * (left - right) / (2 * (left - 2 * peak + right))


def describe_accuracy(expected, result):
    error = (pd.Series(result["scores"], dtype=float) - expected).abs().max()
    return f"within {error:.1e} of a direct search"


def iter_cases(directory):
    names = [f"{name}: {model}" for name, (_, *models) in EXAMPLES.items() for model in models]
    (directory / "examples.csv").write_text("\n".join([*names, ""]))
    arguments = "scoring_examples.R", prepare_examples, tabulate_examples, directory
    yield from iter_example_cases("Help-page examples of scores and fit", *arguments)
    responses_path, items_path = directory / "responses.csv", directory / "items.csv"
    for name, design in DESIGNS.items():
        study = pf.simulate(**design, effects={}, seed=1)
        study.data[study.items["item"]].to_csv(responses_path, index=False, float_format="%g")
        study.items.to_csv(items_path, index=False)
        for method in ("wle", "eap"):
            arguments = responses_path, items_path, method
            peer_arguments = *arguments, CHECKED_COUNT
            programs = [
                make_proficio_program(prepare_scoring, *arguments),
                make_r_program("TAM", "scoring.R", "TAM", *peer_arguments),
            ]
            if method == "eap" or len(study) < MAX_PERSONS_FOR_MIRT_WLE:
                programs += [
                    make_r_program("mirt", "scoring.R", "mirt", *peer_arguments),
                    make_python_program(
                        "mirt", "mirt_scores.py", *peer_arguments, name="mirt (Python)"
                    ),
                ]
            accuracy = partial(describe_accuracy, search_scores(study, method))
            yield Case(f"{method.upper()}, {name}", programs, accuracy)
