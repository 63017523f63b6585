import json
import pickle
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

import proficio as pf
from proficio.survey import replication
from proficio.survey.design import _SCHEMA
from proficio.survey.variance import build_sampling_units

NAMES = [f"r{r}" for r in range(8)]
ZONES = {"zone": "zone", "unit": "unit", "weight": "w"}


def simulate_pairs(seed, countries=1):
    rng = np.random.default_rng(seed)
    rows = np.arange(42 * countries)
    columns = {"country": rows // 42, "zone": rows // 6 % 7, "unit": rows // 3 % 2}
    return pd.DataFrame(
        columns | {"w": rng.uniform(1, 5, len(rows)), "y": rng.normal(size=len(rows))}
    )


def build_replicate_weights(design, data):
    return replication.stack_replicates(*replication.build_replicates(design, data))[:2]


def compute_total_variance(design, data):
    weights, factors = build_replicate_weights(design, data)
    return factors @ (weights @ data["y"] - data["w"] @ data["y"]) ** 2


def compute_textbook_variance(data):
    totals = (data["w"] * data["y"]).groupby([data["country"], data["zone"], data["unit"]]).sum()
    return (totals.unstack().diff(axis=1)[1] ** 2).sum()


@given(st.integers(0, 99), st.floats(0, 0.9))
def test_every_paired_scheme_gives_a_total_its_textbook_variance(seed, rho):
    data = simulate_pairs(seed)
    signs = hadamard(8)[:, 1 + data["zone"]] * (2 * data["unit"].to_numpy() - 1)
    for design, size in (
        (pf.Design.brr(NAMES, weight="w"), 1),
        (pf.Design.fay(NAMES, rho, weight="w"), 1 - rho),
    ):
        data[NAMES] = (data["w"].to_numpy() * (1 + size * signs)).T
        assert_allclose(compute_total_variance(design, data), compute_textbook_variance(data))
    for full in (False, True):
        for recoded in (data, data.assign(unit=data["unit"] + 1)):
            design = pf.Design.jackknife(full=full, **ZONES)
            assert_allclose(
                compute_total_variance(design, recoded), compute_textbook_variance(data)
            )


def test_jk1_gives_the_variance_of_a_mean():
    y = np.random.default_rng(0).normal(size=8)
    data = pd.DataFrame((1 - np.eye(8)) * 8 / 7, columns=NAMES).assign(w=1.0, y=y)
    study = pf.Study(data, design=pf.Design.jk1(NAMES, weight="w"))
    assert_allclose(pf.mean("y", study).table()["se"], y.std(ddof=1) / np.sqrt(8))


def test_each_sample_has_its_own_replicates_and_strata(monkeypatch):
    data, design = simulate_pairs(1, countries=4), pf.Design.jackknife(sample="country", **ZONES)
    assert_allclose(compute_total_variance(design, data), compute_textbook_variance(data))
    units = build_sampling_units(design, data)
    assert (units.psu_count, units.stratum_names[7]) == (56, "0 of 1")
    # Over the size limit, samples share replicates, and every weight still changes in one.
    monkeypatch.setattr(replication, "MAX_STACKED_CELLS", 14 * len(data))
    weights, _ = build_replicate_weights(design, data)
    assert len(weights) == 14
    assert_allclose(np.abs(weights - data["w"].to_numpy()).sum(axis=0), data["w"])


def test_a_subset_keeps_the_psus_of_its_own_samples():
    study = pf.Study(simulate_pairs(1, 2), design=pf.Design.jackknife(sample="country", **ZONES))
    part = study.subset("country == 1 and zone < 3").subset("unit == 0")
    assert np.bincount(build_sampling_units(part.design, part.data).stratum).tolist() == [2] * 7
    assert len(build_replicate_weights(part.design, part.data)[0]) == 7


@pytest.mark.parametrize(
    "design",
    [
        pf.Design(),
        pf.Design(weight="w", strata="zone", psu="unit", single_psu="center", sampling_pvs=1),
        pf.Design.jackknife(full=True, zones=75, **ZONES).record_full_sample(simulate_pairs(0)),
        pf.Design.fay(NAMES, 0.3, weight="w", sample="country"),
        pf.Design.fay(NAMES[:4], 0.5, weight="w"),
        pf.Design.jackknife(full=True, factor=1.0, **ZONES),
        pf.Design.by_group(
            "c", {40.0: pf.Design.jk1(NAMES, weight="w"), "X": pf.Design.jackknife(**ZONES)}
        ),
    ],
)
def test_designs_survive_json_and_pickle(design):
    assert pf.Design.from_dict(json.loads(json.dumps(design.to_dict()))) == design
    assert pickle.loads(pickle.dumps(design)) == design
    assert "\n" not in design.describe()


def test_a_dict_may_name_a_constructors_arguments():
    fay = {"scheme": "Fay", "rho": 0.3, "weight": "w", "replicates": NAMES}
    assert pf.Design.from_dict(fay) == pf.Design.fay(NAMES, 0.3, weight="w")
    assert pf.Design.from_dict({"scheme": "full", **ZONES}) == pf.Design.jackknife(
        full=True, **ZONES
    )


INVALID_DESIGNS = {
    "list of column names": lambda: pf.Design(weight="w", replicates="r1"),
    "r1 more than once": lambda: pf.Design(weight="w", replicates=["r1", "r1"]),
    "full-sample weight": lambda: pf.Design(replicates=NAMES),
    "rho must be": lambda: pf.Design.fay(NAMES, 1, weight="w"),
    "above 0": lambda: pf.Design(factor=0),
    "whole number": lambda: pf.Design(sampling_pvs=0),
    "no wieght": lambda: pf.Design.from_dict({"wieght": "w"}),
    "are not swapped": lambda: pf.Design.jackknife(zone="unit", unit="zone", weight="w"),
    "7 zones, but the design allows 5": lambda: pf.Design.jackknife(zones=5, **ZONES),
    "no scheme for country 0": lambda: pf.Design.by_group(
        "country", {1: pf.Design.jackknife(**ZONES)}
    ),
}


@pytest.mark.parametrize("message", INVALID_DESIGNS)
def test_an_invalid_design_is_refused(message):
    with pytest.raises(pf.ProficioError, match=message):
        build_replicate_weights(INVALID_DESIGNS[message](), simulate_pairs(0))


def test_the_schema_has_every_field_with_its_default():
    assert dict(_SCHEMA) == {field.name: field.default for field in fields(pf.Design)}
