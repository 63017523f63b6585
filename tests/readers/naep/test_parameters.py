import pandas as pd
import pytest

from proficio.irt.item_table import build_item_table
from proficio.readers.conventions import DATA_DIRECTORY
from proficio.readers.naep.assessment import NaepAssessment
from proficio.readers.naep.parameters import load_published_parameters


def test_every_published_assessment_has_a_valid_item_table():
    assessments = pd.read_csv(DATA_DIRECTORY / "naep_parameters.csv.gz", low_memory=False)
    assessments = assessments[["subject", "year", "level"]].drop_duplicates()
    assert len(assessments) == 111
    with_constants = 0
    for subject, year, level in assessments.itertuples(index=False):
        published = load_published_parameters(NaepAssessment(subject, year, level))
        assert len(build_item_table(published.items)) > 0
        # NAEP reports on scales of 0 to 300 or 0 to 500, with SDs of 25 to 50 points.
        assert published.scales["multiplier"].between(20, 60).all()
        assert published.scales["location"].between(140, 310).all()
        with_constants += not published.scales.empty
    assert with_constants == 93


@pytest.mark.parametrize("sample", ["National", "State"])
def test_constants_map_to_reported_scores_in_both_samples(sample):
    """NCES's table also has State rows, such as 0.98 x + 0.00, that only link two thetas."""
    scales = load_published_parameters(NaepAssessment("Reading", 2002, 4, sample)).scales
    assert scales.to_numpy().tolist() == [
        ["information", 215.02, 39.37, 0.45],
        ["literary", 220.74, 39.17, 0.55],
    ]


def test_collapsed_categories_have_their_new_scores():
    published = load_published_parameters(NaepAssessment("Mathematics", 2005, 8))
    assert published.collapsed_scores["M053101"] == [0, 1, 2, 2, 3]
