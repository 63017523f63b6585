from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import proficio as pf
from proficio.irt.probabilities import compute_probabilities
from proficio.review.inputs import read_sample
from proficio.review.model import fit_review_model
from proficio.review.summed_score_fit import _compute_pearson, _sum_expected_counts


def test_s_x2_matches_mirt(peer_study, read_peer):
    expected = read_peer("mirt_s_x2")
    study = peer_study.replace(items=expected[["item", "a", "b"]])
    table = pf.compute_item_fit("theta", study).table()
    columns = ["s_x2", "df", "p"]
    np.testing.assert_allclose(table[columns], expected[columns], atol=1e-4)


def test_standardized_mean_squares_match_tam(peer_study, read_peer):
    table = pf.compute_item_fit("theta", peer_study, model="rasch").table()
    expected = read_peer("tam_item_fit").drop(columns="item")
    columns = ["infit", "outfit", "infit_z", "outfit_z"]
    np.testing.assert_allclose(table[columns], expected, atol=1e-4)


def test_expected_counts_equal_an_enumeration_of_each_students_patterns():
    study = pf.simulate(60, items=6, model=["3pl", "gpcm", "grm"], weighted=True, seed=1)
    is_missing = np.random.default_rng(1).random((60, 6)) < 0.25
    scores = study.data[study.items["item"]].mask(is_missing)
    study = study.replace(data=study.data.assign(**scores))
    model = fit_review_model(read_sample("theta", study), "2pl")
    sample, parameters = model.sample, model.parameters
    probabilities = compute_probabilities(parameters, model.theta)
    expected, groups = np.zeros((6, 2, 3)), np.arange(sample.person_count) * 0
    totals = sample.sum_by_person(sample.scores).astype(int)
    for person, total in enumerate(totals):
        items = sample.items[sample.persons == person]
        ranges = [range(count + 1) for count in parameters.step_counts[items]]
        patterns = np.array([pattern for pattern in product(*ranges) if sum(pattern) == total])
        joint = probabilities[parameters.category_indptr[items] + patterns].prod(1) @ model.prior
        for pattern, share in zip(patterns, joint / joint.sum(), strict=True):
            expected[items, 0, pattern] += sample.weights[person] * share
    max_totals = sample.sum_by_person(parameters.step_counts[sample.items]).astype(int)
    counts = _sum_expected_counts(model, totals, max_totals, sample.weights, groups, (6, 2, 3))
    np.testing.assert_allclose(counts, expected, atol=1e-10)


def test_sparse_polytomous_cells_are_merged():
    observed = np.array([[2, 0, 0], [9, 6, 1], [3, 10, 7]])
    expected = np.array([[1.9, 0.1, 0], [10, 5.5, 0.5], [4, 8, 8]])
    sizes = observed.sum(axis=1)
    chi2, cell_count = np.zeros((2, 1))
    _compute_pearson(np.column_stack([sizes, sizes, observed, expected])[None], chi2, cell_count)
    merged = stats.chisquare([11, 7, 3, 10, 7], [11.9, 6.1, 4, 8, 8])
    assert (chi2[0], cell_count[0]) == (pytest.approx(merged.statistic), 3)


def test_only_estimated_parameters_cost_degrees_of_freedom():
    study = pf.simulate(6000, items=6, seed=2)
    known = pf.compute_item_fit("theta", study).table()
    calibration = pf.calibrate("theta ~ 1", study)
    reopened = study.replace(items=calibration.items[["item", "a", "b"]])
    assert known["df"].max() == 5
    for source in (calibration, reopened):
        assert pf.compute_item_fit("theta", source).table()["df"].equals(known["df"] - 2)


def test_a_nonmonotone_item_is_flagged_on_booklets(booklet_study):
    data = booklet_study.data
    is_flipped = data["true_theta"] > 0.8
    study = booklet_study.assign(item01=data["item01"].mask(is_flipped, 1 - data["item01"]))
    for source, count in ((booklet_study, 0), (study, 1)):
        table = pf.compute_item_fit("theta", source).table()
        assert table["item"][table["flagged"]].tolist() == ["item01"] * count


def test_group_specific_parameters_apply_to_their_students():
    items = pf.simulate(10, items=12, seed=5).items
    shifted = items.iloc[:1].assign(b=items["b"][0] + 1.5, group_by="female", group=1)
    study = pf.simulate(3000, items=pd.concat([items, shifted]), seed=5)
    assert not pf.compute_item_fit("theta", study).table()["flagged"].any()
    assert pf.compute_item_fit("theta", study.replace(items=items)).table()["flagged"][0]
