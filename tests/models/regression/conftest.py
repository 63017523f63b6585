"""Simulated studies that the tests of latent regression share."""

import pytest

import proficio as pf

ITEM_MODELS = ["rasch", "2pl", "3pl", "pcm", "gpcm", "grm"]


@pytest.fixture(scope="module")
def study():
    options = {"items": 12, "model": ITEM_MODELS, "D": 1.7, "blocks": 3, "omitted": 0.1}
    return pf.simulate(600, schools=30, icc=0.2, weighted=True, seed=1, **options)


@pytest.fixture(scope="module")
def two_scale_study():
    return pf.simulate(1500, scales=["a", "b"], items=8, model=["3pl", "gpcm"], schools=40, seed=2)
