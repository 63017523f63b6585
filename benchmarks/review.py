"""Item diagnostics compared with mirt, a review with its calibration, and reviews of raters."""

import numpy as np
import pandas as pd

import proficio as pf
from benchmarks.harness import (
    Case,
    get_reference_directory,
    make_proficio_program,
    make_r_program,
)

# Every program reports this many of its statistics.
CHECKED_COUNT = 20
COMPLETE = {"n": 10_000, "items": 60}
BOOKLETS = {"n": 4000, "items": 210, "blocks": 14}
# mirt's S-X2 takes no missing responses.
WORKLOADS = {
    "S-X2, 10,000 x 120": ("s_x2", COMPLETE | {"items": 120}),
    "Q3, 10,000 x 60": ("q3", COMPLETE),
    "Person fit, 10,000 x 60": ("lz", COMPLETE),
    "Q3, 4,000 x 210 in booklets of 30": ("q3", BOOKLETS),
}
TIMSS_SAMPLES = {"New Zealand 2023": "timss/2023_g8_nzl", "Türkiye 2019": "timss/2019_g8_tur"}


def compute_statistic(study, statistic):
    if statistic == "s_x2":
        return pf.compute_item_fit("theta", study).table()["s_x2"]
    if statistic == "lz":
        return pf.compute_person_fit("theta", study).table()["lz"]
    return pf.compute_local_dependence("theta", study).table()["q3"].nlargest(CHECKED_COUNT)


def prepare_diagnostic(responses_path, items_path, statistic):
    study = pf.Study(responses_path, items=items_path)
    return lambda: {"values": compute_statistic(study, statistic)[:CHECKED_COUNT].to_numpy()}


def prepare_timss(path, task, report_path):
    study = pf.read(path)

    def run_task():
        if task == "calibration":
            pf.calibrate("math ~ 1", study)
            return {}
        review = pf.review_items("math", study)
        if task == "report":
            review.write(report_path)
        return {}

    return run_task


def prepare_raters(student_count, rater_count):
    """Two raters score each of a student's two tasks on four criteria."""
    generator, students = np.random.default_rng(1), np.arange(int(student_count)).repeat(4)
    raters = generator.integers(int(rater_count), size=len(students))
    ratings = pd.DataFrame(
        {"id": students, "task": np.arange(len(students)) // 2 % 2, "rater": raters}
    )
    logits = generator.normal(size=len(students))[students]
    logits -= generator.normal(0, 0.4, int(rater_count))[raters]
    for criterion in "abcd":
        noise = generator.logistic(0, 0.6, len(students))
        ratings[criterion] = np.digitize(logits + noise, [-1.5, -0.5, 0.5, 1.5])
    ratings = ratings.drop_duplicates(["id", "task", "rater"])

    def review_raters():
        review = pf.review_raters("theta", pf.read_ratings(ratings, scores=list("abcd")))
        return {"raters": len(review.table()), "students": len(review.scores)}

    return review_raters


def iter_cases(directory):
    responses_path, items_path = directory / "responses.csv", directory / "items.csv"
    for name, (statistic, design) in WORKLOADS.items():
        study = pf.calibrate("theta ~ 1", pf.simulate(**design, effects={}, seed=1)).study
        study.data[study.items["item"]].to_csv(responses_path, index=False, float_format="%g")
        study.items[["item", "a", "b"]].to_csv(items_path, index=False)
        expected = compute_statistic(study, statistic)[:CHECKED_COUNT].to_numpy()
        arguments = responses_path, items_path, statistic
        programs = [
            make_proficio_program(prepare_diagnostic, *arguments),
            make_r_program("mirt", "review.R", *arguments, CHECKED_COUNT),
        ]

        def describe_accuracy(result, expected=expected):
            return f"within {np.abs(result['values'] - expected).max():.1e} of proficio"

        yield Case(name, programs, describe_accuracy)
    for name, path in TIMSS_SAMPLES.items():
        source, report_path = get_reference_directory() / path, directory / "review.html"
        programs = [
            make_proficio_program(prepare_timss, source, task, report_path, name=task)
            for task in ("calibration", "review", "report")
        ]
        yield Case(f"TIMSS mathematics, {name}", programs)
    programs = [
        make_proficio_program(prepare_raters, *size, name="{:,} x {}".format(*size), repeats=1)
        for size in ((2000, 20), (20_000, 20), (2000, 200))
    ]
    yield Case("Review of raters, students x raters", programs)
