"""Stored replicates follow a main weight that they were not derived from."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import proficio as pf
from proficio.survey.replication import build_replicates, stack_replicates

NAMES = [f"r{k}" for k in range(16)]
PSU = np.arange(16).repeat(20)
SIGN = 2 * (PSU % 2) - 1
MULTIPLIERS = {
    "fay": 1 + 0.5 * linalg.hadamard(16)[:, 1 + PSU // 2] * SIGN,
    "jk1": (np.arange(16)[:, None] != PSU) * 16 / 15,
    "paired": 1 + (np.arange(16)[:, None] == PSU // 2) * SIGN,
    "bootstrap": np.random.default_rng(0).multinomial(16, [1 / 16] * 16, 16)[:, PSU],
}


def build_study(scheme, factor=1.0):
    """Return two samples whose main and replicate weights are all multiplied by `factor`."""
    generator = np.random.default_rng(1)
    country = np.arange(len(PSU)) % 20 // 10
    weight = generator.uniform(50, 150, len(PSU)) * factor
    data = {"y": generator.normal(500 + 100 * country, 50), "w": weight, "country": country}
    data |= dict(zip(NAMES, weight * MULTIPLIERS[scheme], strict=True))
    design = pf.Design(weight="w", replicates=NAMES, sample="country")
    return pf.Study(pd.DataFrame(data), design=design)


def compute_standard_errors(study):
    total = pf.estimate(lambda data, weights: weights @ data["y"], study, variables=["y"])
    return [result.table()["se"][0] for result in (pf.mean("y", study), total)]


@pytest.mark.parametrize("scheme", ["fay", "jk1", "paired"])
def test_weight_rescaled_in_each_sample(scheme):
    study = build_study(scheme)
    factor = np.where(study.data["country"], 0.01, 1.5)
    expected = compute_standard_errors(build_study(scheme, factor))
    assert_allclose(compute_standard_errors(study.assign(w=study.data["w"] * factor)), expected)


@pytest.mark.parametrize("scheme", ["fay", "jk1", "paired"])
def test_other_weight_beside_the_original(scheme):
    study, factor = build_study(scheme), np.random.default_rng(2).uniform(0.8, 1.2, len(PSU))
    other = study.assign(v=study.data["w"] * factor).replace(
        design=replace(study.design, weight="v")
    )
    assert_allclose(
        compute_standard_errors(other), compute_standard_errors(build_study(scheme, factor))
    )
    assert "multiplied by v / w" in repr(pf.mean("y", other))


@pytest.mark.parametrize("scheme", ["fay", "jk1", "bootstrap"])
def test_other_weight_without_the_original_is_refused(scheme):
    factor = np.random.default_rng(2).uniform(0.3, 3, len(PSU))
    study = build_study(scheme)
    with pytest.raises(pf.ProficioError, match="not derived from the weight 'w'"):
        pf.mean("y", study.assign(w=study.data["w"] * factor))


def test_bootstrap_replicates_are_used_as_stored():
    study = build_study("bootstrap")
    data = study.data.query("country == 0")
    weights, _, _ = stack_replicates(*build_replicates(study.design, data))
    assert_allclose(weights.T, data[NAMES])


def test_pisa_senate_weight(reference):
    path = reference / "more-samples/pisa/2018_tur"
    study = pf.read(path, columns=["SENWT"])
    senate = study.replace(design=replace(study.design, weight="SENWT"))
    for analyze in (lambda s: pf.sd("reading", s), lambda s: pf.regress("reading ~ math", s)):
        assert_allclose(analyze(senate).table()["se"], analyze(study).table()["se"], rtol=1e-4)
