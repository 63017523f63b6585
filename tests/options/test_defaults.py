"""The public functions and the options package declare the same defaults."""

import inspect
from dataclasses import fields

import pytest

import proficio as pf
from proficio.conditioning.config import AUTO
from proficio.irt.families import list_family_names
from proficio.options import analysis, conditioning, models, scoring
from proficio.options.choices import get_choices


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (pf.latent_regression, models.PopulationOptions),
        (pf.latent_regression, models.EstimationOptions),
        (pf.latent_regression, models.RegressionOptions),
        (pf.Fit.draw, models.DrawOptions),
        (pf.calibrate, models.PopulationOptions),
        (pf.calibrate, models.EstimationOptions),
        (pf.calibrate, models.CalibrationOptions),
        (pf.condition, conditioning.ConditioningOptions),
        (pf.score, scoring.ScoreOptions),
        (pf.link, scoring.LinkOptions),
        (pf.reporting_scale, scoring.ReportingScaleOptions),
        (pf.mean, analysis.AnalysisOptions),
        (pf.percentiles, analysis.PercentileOptions),
        (pf.levels, analysis.LevelOptions),
        (pf.correlate, analysis.CorrelationOptions),
        (pf.regress, analysis.SurveyRegressionOptions),
        (pf.multilevel, analysis.MultilevelOptions),
    ],
)
def test_each_option_is_a_parameter_with_the_same_default(function, options):
    parameters = inspect.signature(function).parameters
    for field in fields(options):
        default = parameters[field.name].default
        if default is AUTO:  # an options record writes "from the study" as None
            default = None
        is_unset_list = field.default == () and default in (None, inspect.Parameter.empty)
        assert default == field.default or is_unset_list, field.name


def test_the_item_model_choices_are_the_registered_families():
    assert set(get_choices(models.ItemModelName)) == set(list_family_names())
