import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf
from proficio.survey.clusters import (
    compute_mean_weights,
    compute_within_weights,
    extract_cluster_weights,
    number_clusters,
    select_cluster_keys,
)

CLUSTER_INDEX = np.array([0, 0, 0, 1, 1])
CLUSTER_IDS = pd.DataFrame({"country": ["AUT", "DEU"], "school": [7, 7]})
WEIGHTS = np.array([2.0, 6.0, 0.0, 5.0, 5.0])


def test_clusters_are_sorted_and_distinct_across_samples():
    data = pd.DataFrame({"country": list("BBAAB"), "school": [1, np.nan, 1, 2, 1]})
    keys = select_cluster_keys(pf.Design(sample="country"), data, "school")
    cluster_index, cluster_ids = number_clusters(keys)
    assert cluster_index.tolist() == [2, 3, 0, 1, 2]
    pd.testing.assert_frame_equal(cluster_ids.iloc[cluster_index].reset_index(drop=True), data)


@pytest.mark.parametrize(
    ("scaling", "conditional", "expected"),
    [
        ("none", True, WEIGHTS),
        ("none", False, [0.5, 1.5, 0, 1, 1]),
        ("size", False, [0.5, 1.5, 0, 1, 1]),
        ("size", True, [0.5, 1.5, 0, 1, 1]),
        ("effective", False, [0.4, 1.2, 0, 1, 1]),  # the effective size is 8^2 / 40
    ],
)
def test_within_weights(scaling, conditional, expected):
    cluster_weights = compute_mean_weights(WEIGHTS, CLUSTER_INDEX, 2)
    assert cluster_weights.tolist() == [4, 5]
    within = compute_within_weights(
        WEIGHTS, CLUSTER_INDEX, cluster_weights, scaling=scaling, conditional=conditional
    )
    assert_allclose(within, expected)


def test_a_cluster_weight_may_be_empty_in_some_rows():
    values = np.array([3, np.nan, 3, 4, np.nan])
    assert extract_cluster_weights(values, CLUSTER_INDEX, CLUSTER_IDS, "w").tolist() == [3, 4]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([3, 3, 3, 4, 5], "'w' varies within cluster DEU/7"),
        ([0, 0, 0, 4, 4], "'w' is empty or 0 in cluster AUT/7"),
        ([3, 3, 3, np.nan, np.nan], "'w' is empty or 0 in cluster DEU/7"),
    ],
)
def test_an_invalid_cluster_weight_is_refused(values, message):
    with pytest.raises(pf.ProficioError, match=message):
        extract_cluster_weights(np.array(values, dtype=float), CLUSTER_INDEX, CLUSTER_IDS, "w")
