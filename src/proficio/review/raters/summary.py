"""The tables of a review of raters, from a many-facet calibration."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from proficio.data.rater_design import (
    RATER,
    find_rater_sets,
    get_score_points,
    list_facets,
    list_score_labels,
)
from proficio.irt.probabilities import ItemParameters, compute_probabilities
from proficio.irt.scales import get_reporting_constants
from proficio.models.calibration.facets import summarize_levels
from proficio.models.calibration.result import Calibration, get_calibrated_model
from proficio.names import as_names
from proficio.numerics.arrays import Floats
from proficio.review.flags import MAJOR, MINOR, FlagRule
from proficio.review.raters.agreement import describe_agreement, get_rated_items, tabulate_agreement
from proficio.review.sample import ReviewSample, divide
from proficio.scoring.forms import average_over_raters
from proficio.scoring.person_scores import score

_MIN_SEVERITY = 0.5  # SDs of the students
_MIN_INFIT, _MAX_INFIT, _MAX_EXTREME_RATIO, _MIN_Z = 0.7, 1.3, 0.5, 3.0
_CURVE_NODE_COUNT = 257

RATER_RULES = frozendict(
    {
        "erratic": FlagRule(
            MAJOR,
            f"Infit is over {_MAX_INFIT:g}.",
            "Have the work rated again. The model cannot adjust for this.",
        ),
        "not linked": FlagRule(
            MAJOR,
            "No chain of shared students leads to the largest set of raters.",
            "Have raters of both sets score some of the same students.",
        ),
        "avoids extremes": FlagRule(
            MAJOR,
            f"The lowest and highest scores are under {_MAX_EXTREME_RATIO:g} times as frequent as "
            "expected.",
            "Train the rater on the ends of the rubric.",
        ),
        "severe": FlagRule(
            MINOR,
            f"Severity is over {_MIN_SEVERITY:g} SDs of the students.",
            "Use the adjusted scores, not the raw ones.",
        ),
        "lenient": FlagRule(
            MINOR,
            f"Severity is under -{_MIN_SEVERITY:g} SDs of the students.",
            "Use the adjusted scores, not the raw ones.",
        ),
        "too predictable": FlagRule(
            MINOR,
            f"Infit is under {_MIN_INFIT:g}.",
            "Check for a narrow range of scores, or one score for all criteria.",
        ),
    }
)


@dataclass(frozen=True, eq=False)
class RaterSummary:
    """The ratings of one scale with their calibration. Each table is computed on first use."""

    sample: ReviewSample
    calibration: Calibration

    @cached_property
    def items(self) -> pd.DataFrame:
        return get_rated_items(self.sample)

    @cached_property
    def facets(self) -> pd.DataFrame:
        facets = self.calibration.facets
        assert facets is not None
        return facets

    @cached_property
    def severities(self) -> pd.DataFrame:
        """The rows of `facets` for the raters, indexed by their names."""
        return self.facets[self.facets["facet"].astype("str").str.lower() == RATER].set_index(
            "level"
        )

    @cached_property
    def agreement(self) -> pd.DataFrame:
        return tabulate_agreement(self.sample, list_facets(self.items))

    @cached_property
    def raters(self) -> pd.DataFrame:
        """The table of `RaterReview`."""
        severities = self.severities
        item_fit = get_calibrated_model(self.calibration).item_fit
        raters = item_fit.model_data.item_index.version_table.get_series(RATER).astype("str")
        statistics = summarize_levels(
            item_fit, severities.index.get_indexer(raters), len(severities)
        )
        table = pd.DataFrame(statistics, severities.index)
        table.insert(3, "severity", severities["estimate"])
        table.insert(4, "se", severities["se"])
        table["set"] = table.index.map(find_rater_sets(self.sample.responses.by_item, self.items))
        agreement = tabulate_agreement(self.sample, [RATER]).set_index(RATER).rename(index=str)
        table = table.join(agreement.rename(columns={"n": "pairs"}))
        table["pairs"] = table["pairs"].fillna(0).astype(int)
        is_flagged = _flag_raters(table, self._compute_population_sd())
        table.insert(0, "flagged", is_flagged.any(axis=1))
        table.insert(1, "flags", ["; ".join(is_flagged.columns[row]) for row in is_flagged.values])
        priorities = is_flagged.to_numpy() @ 0.5 ** np.arange(len(RATER_RULES))
        return table.rename_axis(RATER).iloc[np.argsort(-priorities, kind="stable")].reset_index()

    @cached_property
    def categories(self) -> pd.DataFrame:
        """The table of `RaterReview.categories`."""
        sample = self.sample
        weights = np.bincount(sample.scores, sample.entry_weights)
        thresholds = pd.DataFrame(self.average_items.compute_thresholds()).mean()
        return pd.DataFrame(
            {
                "score": list_score_labels(self.items, len(weights)),
                "n": np.bincount(sample.scores),
                "percent": 100 * weights / weights.sum(),
                "step": thresholds.reindex(range(-1, len(weights) - 1)).to_numpy(),
            }
        )

    @cached_property
    def average_items(self) -> ItemParameters:
        """One item for each task and criterion, as the average rater scores it."""
        responses = self.sample.responses
        return average_over_raters(responses.items, responses.item_index.version_table)[0]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The table of `RaterReview.scores`."""
        sample, study = self.sample, self.sample.study
        estimates = score(sample.scale, study)
        location, multiplier = get_reporting_constants(study.scales, sample.scale)
        theta = (estimates["estimate"].to_numpy() - location) / multiplier
        # The curve is smooth, and far cheaper to interpolate than to evaluate for each student.
        nodes = np.linspace(np.nanmin(theta) - 1, np.nanmax(theta) + 1, _CURVE_NODE_COUNT)
        curve = self._compute_mean_points(nodes)
        slopes = np.interp(theta, nodes, np.gradient(curve, nodes))
        by_item = sample.responses.by_item
        points = get_score_points(self.items, sample.max_scores.max() + 1)
        totals = np.bincount(by_item.person_indices, points[by_item.scores.astype(int)], len(study))
        return study.data[list(as_names(study.id))].assign(
            n=by_item.response_counts,
            mean=divide(totals, by_item.response_counts),
            adjusted_mean=np.interp(theta, nodes, curve),
            adjusted_se=slopes * estimates["se"] / multiplier,
            **estimates,
        )

    def _compute_mean_points(self, theta: Floats) -> Floats:
        """Return the average rater's expected mean score over tasks and criteria at `theta`."""
        items = self.average_items
        points = get_score_points(self.items, items.step_counts.max() + 1)[items.score_of_category]
        return points @ compute_probabilities(items, theta) / len(items.step_counts)

    @cached_property
    def findings(self) -> list[str]:
        """Sentences on the ratings as a whole."""
        raters = self.raters
        findings = [describe_agreement(tabulate_agreement(self.sample, []))]
        variance = raters["severity"].var() - (raters["se"] ** 2).mean()
        if not np.isnan(variance):
            findings.append(
                f"Beyond their errors, the severities have an SD of {max(variance, 0) ** 0.5:.2f}; "
                f"that of the students is {self._compute_population_sd():.2f}."
            )
        if (self.categories["step"].diff() < 0).any():
            findings.append("The steps are out of order, so some score is never the most probable.")
        return findings

    def _compute_population_sd(self) -> float:
        """Return the students' SD on theta, from their average posterior."""
        item_fit = get_calibrated_model(self.calibration).item_fit
        model_data = item_fit.model_data
        sizes = np.bincount(item_fit.group_of_person, model_data.sample.weights)
        density = sizes @ item_fit.posterior_density[:, model_data.scales.index(self.sample.scale)]
        return float(np.sqrt(np.cov(item_fit.theta, aweights=density, ddof=0)))


def _flag_raters(table: pd.DataFrame, population_sd: float) -> pd.DataFrame:
    """Return which raters meet each of `RATER_RULES`, by its size and by `_MIN_Z`."""
    min_severity = np.maximum(_MIN_SEVERITY * population_sd, _MIN_Z * table["se"])
    observed, expected = table["extreme"], table["expected_extreme"]
    extreme_z = (observed - expected) / np.sqrt(expected * (1 - expected).clip(0) / table["n"])
    flags = {
        "erratic": (table["infit"] > _MAX_INFIT) & (table["infit_z"] > _MIN_Z),
        "not linked": table["set"] > 1,
        "avoids extremes": (observed < _MAX_EXTREME_RATIO * expected) & (extreme_z < -_MIN_Z),
        "severe": table["severity"] > min_severity,
        "lenient": table["severity"] < -min_severity,
        "too predictable": (table["infit"] < _MIN_INFIT) & (table["infit_z"] < -_MIN_Z),
    }
    return pd.DataFrame({name: flags[name] for name in RATER_RULES})
