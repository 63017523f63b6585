"""A result does not change when a weight's unit, a level's spelling or the row order does."""

from functools import cache

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import proficio as pf

ROW_COUNT, SCHOOL_COUNT = 480, 24
REPLICATES = [f"r{zone}" for zone in range(SCHOOL_COUNT // 2)]
DESIGNS = {
    "jackknife": pf.Design.jackknife(zone="zone", unit="unit", weight="weight"),
    "stored": pf.Design(weight="weight", replicates=REPLICATES),
    "taylor": pf.Design(weight="weight", strata="zone", psu="unit"),
    "none": pf.Design(weight="weight"),
}
STATISTICS = {
    "mean": lambda s: pf.mean("y", s, by="level"),
    "total": lambda s: pf.mean("y", s, by="level").compare(against="total"),
    "sd": lambda s: pf.sd("y", s, by="level"),
    "shares": lambda s: pf.shares("level", s),
    "percentiles": lambda s: pf.percentiles("y", s, [25, 50], by="level"),
    "correlation": lambda s: pf.correlate(["x", "y"], s, by="level"),
    "linear": lambda s: pf.regress("y ~ 0 + level + x", s),
    "logit": lambda s: pf.regress("y > 0 ~ x + female", s, "logit"),
    "multilevel": lambda s: pf.multilevel("y ~ 0 + level + (1 | school)", s, cluster_weight=1),
}
LABELS = ["<common>", "<other>", "<rare>"]
SPELLINGS = st.lists(
    st.text("abzABZéß19 _", min_size=1, max_size=6).map(lambda text: f"<{text}>"),
    min_size=3,
    max_size=3,
    unique_by=lambda text: "".join(text.casefold().split()),
)
CHANGES = {
    "design": st.sampled_from(list(DESIGNS)),
    "unit": st.floats(-6, 6).map(lambda exponent: 10**exponent),
    "spellings": SPELLINGS,
    "seed": st.integers(0, 2**32),
}


@cache
def simulate_study():
    """Return students of whom 6 have a rare level, so that bounded dof are compared too."""
    study = pf.simulate(ROW_COUNT, items=8, schools=SCHOOL_COUNT, weighted=True, seed=1)
    generator, data = np.random.default_rng(1), study.data
    school = data.groupby("school").ngroup().to_numpy()
    level = generator.integers(2, size=ROW_COUNT)
    level[::80] = 2
    y = generator.normal(size=ROW_COUNT) + 0.5 * generator.normal(size=SCHOOL_COUNT)[school]
    replicates = {
        name: data["weight"] * np.where(school // 2 == zone, 2 * (school % 2), 1)
        for zone, name in enumerate(REPLICATES)
    }
    return study.assign(y=y, code=level, zone=school // 2, unit=school % 2, **replicates)


def compute_table(analyze, design, unit=1.0, spellings=LABELS, seed=None):
    """Return the numbers of a result, indexed by its keys in the original spelling."""
    study = simulate_study()
    data = study.data
    data = data.assign(weight=data["weight"] * unit, level=np.array(spellings)[data["code"]])
    if seed is not None:
        data = data.sample(frac=1, random_state=np.random.default_rng(seed), ignore_index=True)
    table = analyze(study.replace(data=data, design=DESIGNS[design])).table()
    keys = table.loc[:, :"estimate"].iloc[:, :-1].astype(str).agg(" ".join, axis=1)
    for spelling, label in zip(spellings, LABELS, strict=True):
        keys = keys.str.replace(spelling, label)
    return table.set_index(keys)[["estimate", "se", "dof", "ci_low", "ci_high"]].sort_index()


def check_invariance(analyze, rtol, design, **changes):
    actual, expected = compute_table(analyze, design, **changes), compute_table(analyze, design)
    assert actual.index.tolist() == expected.index.tolist()
    assert expected["se"].notna().any()
    assert_allclose(actual, expected, rtol=rtol, atol=rtol / 10)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(statistic=st.sampled_from(list(STATISTICS)), **CHANGES)
def test_statistics_are_invariant(statistic, design, unit, spellings, seed):
    check_invariance(STATISTICS[statistic], 1e-6, design, unit=unit, spellings=spellings, seed=seed)


@settings(max_examples=6, derandomize=True, deadline=None)
@given(**CHANGES)
def test_latent_regression_is_invariant(design, unit, spellings, seed):
    def analyze(study):
        return pf.latent_regression("theta ~ 0 + level + x", study)

    check_invariance(analyze, 1e-3, design, unit=unit, spellings=spellings, seed=seed)
