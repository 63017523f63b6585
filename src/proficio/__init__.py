"""Item response models, latent regression and plausible values for large-scale assessments."""

lazy from proficio import analysis as analysis
lazy from proficio import readers as readers
lazy from proficio.analysis import (
    Estimates,
    MultilevelResult,
    RegressionResult,
    Trend,
    average,
    combine,
    correlate,
    estimate,
    impute_covariates,
    levels,
    mean,
    multilevel,
    percentiles,
    regress,
    sd,
    shares,
    tabulate_groups,
    tabulate_models,
    tabulate_trend,
    trend,
)
lazy from proficio.analysis.regression.decomposition import decompose_gap
lazy from proficio.analysis.regression.path_model import fit_path_model
lazy from proficio.codebook import Variable
lazy from proficio.conditioning.api import condition
lazy from proficio.conditioning.result import ConditioningResult
lazy from proficio.data.ratings import read_ratings
lazy from proficio.data.study import Study
lazy from proficio.errors import ProficioError, ProficioWarning
lazy from proficio.estimation.grid import Grid
lazy from proficio.irt.priors import Priors
lazy from proficio.linking.item_linking import Link, link
lazy from proficio.linking.reporting_scales import reporting_scale
lazy from proficio.models.calibration.fitting import calibrate
lazy from proficio.models.calibration.precision import PrecisionGain
lazy from proficio.models.calibration.result import Calibration
lazy from proficio.models.comparison import compare
lazy from proficio.models.loading import load
lazy from proficio.models.recovery.api import recover_item_parameters
lazy from proficio.models.regression.fitting import latent_regression
lazy from proficio.models.regression.result import Fit
lazy from proficio.models.simulation import simulate
lazy from proficio.pipeline.result import RunResult
lazy from proficio.pipeline.runner import run
lazy from proficio.readers import (
    read,
    read_iccs,
    read_icils,
    read_naep,
    read_piaac,
    read_pirls,
    read_pisa,
    read_study,
    read_talis,
    read_timss,
    read_timss_advanced,
    score_responses,
    widen,
)
lazy from proficio.reporting.export.api import export_study
lazy from proficio.reporting.publication_table import PublicationTable
lazy from proficio.reporting.results import Dropped, Result, TableResult, TestResult
lazy from proficio.review.api import ItemReview, review_items
lazy from proficio.review.dif.api import detect_dif
lazy from proficio.review.dimensionality import assess_dimensionality
lazy from proficio.review.distractors import analyze_distractors
lazy from proficio.review.item_fit import compute_item_fit
lazy from proficio.review.local_dependence import compute_local_dependence
lazy from proficio.review.person_fit import compute_person_fit
lazy from proficio.review.raters.agreement import compute_rater_agreement
lazy from proficio.review.raters.api import RaterReview, review_raters
lazy from proficio.runtime.progress import show_progress
lazy from proficio.scoring.classical_statistics import item_statistics, reliability
lazy from proficio.scoring.classification import compute_classification_accuracy
lazy from proficio.scoring.equating import equate_forms
lazy from proficio.scoring.item_maps import build_item_map
lazy from proficio.scoring.person_scores import score
lazy from proficio.scoring.score_tables import build_score_table
lazy from proficio.survey.design import Design

__version__ = "0.1.0"

__all__ = [
    "Calibration",
    "ConditioningResult",
    "Design",
    "Dropped",
    "Estimates",
    "Fit",
    "Grid",
    "ItemReview",
    "Link",
    "MultilevelResult",
    "PrecisionGain",
    "Priors",
    "ProficioError",
    "ProficioWarning",
    "PublicationTable",
    "RaterReview",
    "RegressionResult",
    "Result",
    "RunResult",
    "Study",
    "TableResult",
    "TestResult",
    "Trend",
    "Variable",
    "analyze_distractors",
    "assess_dimensionality",
    "average",
    "build_item_map",
    "build_score_table",
    "calibrate",
    "combine",
    "compare",
    "compute_classification_accuracy",
    "compute_item_fit",
    "compute_local_dependence",
    "compute_person_fit",
    "compute_rater_agreement",
    "condition",
    "correlate",
    "decompose_gap",
    "detect_dif",
    "equate_forms",
    "estimate",
    "export_study",
    "fit_path_model",
    "impute_covariates",
    "item_statistics",
    "latent_regression",
    "levels",
    "link",
    "load",
    "mean",
    "multilevel",
    "percentiles",
    "read",
    "read_iccs",
    "read_icils",
    "read_naep",
    "read_piaac",
    "read_pirls",
    "read_pisa",
    "read_ratings",
    "read_study",
    "read_talis",
    "read_timss",
    "read_timss_advanced",
    "recover_item_parameters",
    "regress",
    "reliability",
    "reporting_scale",
    "review_items",
    "review_raters",
    "run",
    "score",
    "score_responses",
    "sd",
    "shares",
    "show_progress",
    "simulate",
    "tabulate_groups",
    "tabulate_models",
    "tabulate_trend",
    "trend",
    "widen",
]
