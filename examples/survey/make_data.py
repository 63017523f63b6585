"""Write the simulated survey in this directory: raw answers from four fictional countries."""

from pathlib import Path

import numpy as np
import pandas as pd

import proficio as pf

COUNTRY_MEANS = {"North": 0.3, "East": 0.0, "South": -0.1, "West": -0.4}
STUDENTS_PER_COUNTRY = 800
AGREEMENT = np.array(["Disagree", "Unsure", "Agree"], dtype=object)


def simulate_questionnaire(generator):
    student_count = STUDENTS_PER_COUNTRY * len(COUNTRY_MEANS)
    home, interest = generator.normal(size=(2, student_count))
    columns = {
        "country": np.repeat(list(COUNTRY_MEANS), STUDENTS_PER_COUNTRY),
        "sex": generator.choice(["Girl", "Boy"], student_count),
        "books": np.digitize(home + generator.normal(0, 0.6, student_count), [-1, 0, 1]) + 1,
    }
    for number in range(12):
        attitude = (home if number % 2 else interest) + generator.normal(size=student_count)
        answers = AGREEMENT[np.digitize(attitude, [-0.6, 0.6])]
        answers[generator.random(student_count) < 0.04] = "Omitted"
        columns[f"q{number + 1:02}"] = answers
    for number in (11, 12):
        columns[f"q{number}"][columns["q10"] == "Disagree"] = "Not asked"
    refused = generator.random(student_count) < 0.005
    for number in range(12):
        columns[f"q{number + 1:02}"][refused] = "Omitted"
    level = np.repeat(list(COUNTRY_MEANS.values()), STUDENTS_PER_COUNTRY)
    return pd.DataFrame(columns).assign(home=home, interest=interest, level=level)


def main():
    generator, output_directory = np.random.default_rng(1), Path(__file__).parent
    items = pf.simulate(1, scales=["reading", "math"], items=18, seed=2).items
    # One item is much harder in the South, as if it were badly translated.
    dif_item = items.iloc[[4]].assign(b=items["b"][4] + 1.5, group_by="country", group="South")
    effects = {"level": 1, "home": 0.35, "interest": [0.1, 0.3], "sex == 'Girl'": [0.25, -0.1]}
    study = pf.simulate(
        items=pd.concat([items, dif_item]),
        covariates=simulate_questionnaire(generator),
        effects=effects,
        sd=0.85,
        blocks=3,
        schools=160,
        icc=0.15,
        weighted=True,
        seed=3,
    )
    data = study.data.drop(columns=["home", "interest", "level", "true_reading", "true_math"])
    keys, letters = generator.integers(4, size=len(items)), np.array(list("ABCD"), dtype=object)
    for item, key in zip(items["item"], keys, strict=True):
        distractors = letters[(key + generator.integers(1, 4, len(data))) % 4]
        distractors[generator.random(len(data)) < 0.05] = "-"
        data[item] = pd.Series(np.where(data[item] == 1, letters[key], distractors)).mask(
            data[item].isna()
        )
    compression = {"method": "gzip", "mtime": 0}
    data.round(1).to_csv(output_directory / "students.csv.gz", index=False, compression=compression)
    items[["item", "scale"]].assign(key=letters[keys]).to_csv(
        output_directory / "items.csv", index=False
    )


if __name__ == "__main__":
    main()
