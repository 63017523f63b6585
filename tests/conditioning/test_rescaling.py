"""PVs from recovered item parameters keep each country's published mean and SD."""

import numpy as np
import pytest

import proficio as pf


@pytest.fixture(scope="module")
def download(conditioning_result):
    """The survey as an agency would publish it: with PVs, and without item parameters."""
    drawn = conditioning_result.study
    return pf.Study(
        drawn.data,
        items=drawn.items[["item", "scale"]],
        plausible=drawn.plausible,
        design=pf.Design(weight="weight", sample="country"),
        missing=drawn.missing,
    )


def test_a_download_keeps_its_national_figures(download):
    result = pf.condition("reading + math", download, seed=2)
    assert "recovered from the published PVs" in str(result)
    assert "keep the published mean and SD in each country" in str(result)
    for rows in result.groups.row_indices:
        weights = download.data["weight"].to_numpy()[rows]
        new, published = (study.values("math")[rows] for study in (result.study, download))
        assert np.average(new.mean(axis=1) - published.mean(axis=1), weights=weights) == (
            pytest.approx(0, abs=1e-9)
        )
        variances = [np.cov(each.T, aweights=weights).trace() for each in (new, published)]
        assert variances[0] == pytest.approx(variances[1], rel=1e-3)


def test_an_adult_without_a_published_value_or_a_response_gets_none(download):
    data, math_items = download.data, download.items.query("scale == 'math'")["item"]
    data.loc[:49, [*download.plausible["math"], *math_items]] = np.nan
    study = pf.condition("reading + math", download.replace(data=data), n=1, seed=2).study
    assert np.flatnonzero(np.isnan(study.values("math"))).tolist() == list(range(50))
    assert np.isfinite(study.values("reading")).all()


def test_supplied_parameters_are_not_rescaled(conditioning_result):
    assert "published mean" not in str(pf.condition("math", conditioning_result.study, n=1))
