"""Statistics of plausible values and other variables, with the survey design."""

lazy from proficio.analysis.cross_study.combination import average, combine
lazy from proficio.analysis.cross_study.trends import Trend, trend
lazy from proficio.analysis.descriptive.correlation import correlate
lazy from proficio.analysis.descriptive.custom import estimate
lazy from proficio.analysis.descriptive.percentages import levels, shares
lazy from proficio.analysis.descriptive.quantiles import percentiles
lazy from proficio.analysis.descriptive.summaries import mean, sd
lazy from proficio.analysis.engine.estimates import Estimates
lazy from proficio.analysis.imputation.api import impute_covariates
lazy from proficio.analysis.regression.api import regress
lazy from proficio.analysis.regression.decomposition import decompose_gap
lazy from proficio.analysis.regression.multilevel import multilevel
lazy from proficio.analysis.regression.multilevel_result import MultilevelResult
lazy from proficio.analysis.regression.path_model import fit_path_model
lazy from proficio.analysis.regression.result import RegressionResult
lazy from proficio.analysis.tables.groups import tabulate_groups
lazy from proficio.analysis.tables.models import tabulate_models
lazy from proficio.analysis.tables.trends import tabulate_trend

__all__ = [
    "Estimates",
    "MultilevelResult",
    "RegressionResult",
    "Trend",
    "average",
    "combine",
    "correlate",
    "decompose_gap",
    "estimate",
    "fit_path_model",
    "impute_covariates",
    "levels",
    "mean",
    "multilevel",
    "percentiles",
    "regress",
    "sd",
    "shares",
    "tabulate_groups",
    "tabulate_models",
    "tabulate_trend",
    "trend",
]
