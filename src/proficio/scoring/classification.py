"""How accurately and consistently raw scores assign students to levels (Lee, 2010)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.numerics.arrays import Floats
from proficio.options.choices import parse_choice
from proficio.options.scoring import ScoreTableOptions, SummedScoreMethod
from proficio.reporting.results import TableResult
from proficio.scoring.forms import Form, find_forms
from proficio.scoring.person_priors import PriorOption
from proficio.scoring.score_scales import (
    CutsOption,
    ScoreScale,
    resolve_population,
    resolve_prior,
    resolve_score_scale,
)
from proficio.scoring.score_tables import METHOD_DESCRIPTIONS
from proficio.scoring.summed_score_estimates import (
    NormalPopulation,
    compute_score_distribution,
    estimate_theta,
)

OVERALL = "Overall"


def compute_classification_accuracy(
    scale: str,
    study: Study,
    cuts: CutsOption = None,
    *,
    cumulative: bool = False,
    method: SummedScoreMethod = ScoreTableOptions.method,
    by: str | Sequence[str] | None = None,
    items: Sequence[str] | None = None,
    prior: PriorOption = None,
) -> TableResult:
    """Compute how often the score table's level is the true one, and the same on a retest.

    Args:
        scale: One scale.
        study: The item parameters, responses and weights.
        cuts: The levels' lower bounds in reported points, by name or not. By default the study's.
        cumulative: Evaluate each cut as a decision of its own: at or above it, or below.
        method: The score table's estimate; see `build_score_table`.
        by: The variables that define the forms, each of which then gets its own rows. By default
            the booklets are averaged, weighted by their students. Without booklets, as with raters
            or an adaptive test, the average is over the items of 100 students.
        items: The items of a single form; see `build_score_table`.
        prior: The population, and the prior of `eap`; see `build_score_table`. By default
            `study.prior`. Without one, the population is the normal that fits the responses.

    Returns:
        For each `level`, and then `Overall`: the `true_share` and `observed_share`; `accuracy`,
        the share of those truly at the level who are assigned to it, and the shares assigned
        higher (`false_positive`) and lower (`false_negative`); `consistency`, the share of those
        assigned to it who would be again; and Cohen's `kappa` for that retest. With `cumulative`,
        each cut has one row, whose rates are shares of all students.

    Raises:
        ProficioError: If there are no cut scores, or as in `build_score_table`.

    Examples:
        >>> import proficio as pf
        >>> study = pf.simulate(500, items=20, seed=1)
        >>> result = pf.compute_classification_accuracy("theta", study, {"Pass": 0}, prior=(0, 1))
        >>> result.table()[["level", "true_share"]].round(2)
                level  true_share
        0  Below Pass         0.5
        1        Pass         0.5
        2     Overall         1.0
    """
    method = parse_choice("method", method, SummedScoreMethod)
    form_set = find_forms(scale, study, by=by, items=items, sample_students=True)
    score_scale = resolve_score_scale(form_set.scale, form_set.study, cuts)
    if not score_scale.cuts:
        raise ProficioError(
            f"The study has no cut scores on the metric of the items of {form_set.scale!r}. "
            "Give cuts=[...]."
        )
    scoring_prior, population = resolve_prior(prior, form_set), resolve_population(prior, form_set)
    matrices = np.array(
        [
            _compute_joint_shares(form, score_scale, method, scoring_prior, population)
            for form in form_set.forms
        ]
    )
    tabulate = _tabulate_cuts if cumulative else _tabulate_levels
    notes = [
        f"Levels are assigned by {METHOD_DESCRIPTIONS[method]}.",
        f"The population is {score_scale.describe_population(population)}.",
    ]
    if by:
        tables = [tabulate(each, score_scale) for each in matrices]
        table = form_set.stack_tables(tables, form_set.forms)
    else:
        weights = [form.weight for form in form_set.forms]
        table = tabulate(np.average(matrices, axis=0, weights=weights), score_scale)
        if len(weights) > 1:
            notes.append(f"Averaged over {len(weights):,} forms, weighted by their students.")
    title = f"Classification accuracy and consistency of {form_set.scale}"
    return TableResult(title, table, [*notes, *form_set.notes])


def _compute_joint_shares(
    form: Form,
    score_scale: ScoreScale,
    method: SummedScoreMethod,
    scoring_prior: NormalPopulation,
    population: NormalPopulation,
) -> Floats:
    """Return the shares by true and assigned level, and by two independently assigned levels.

    The shape is (2, level_count, level_count).
    """
    distribution = scoring_distribution = compute_score_distribution(
        form.items, population, score_scale.theta_cuts.tolist()
    )
    if scoring_prior != population:
        scoring_distribution = compute_score_distribution(form.items, scoring_prior)
    estimates, _ = estimate_theta(form.items, method, scoring_distribution)
    # A raw score without a finite estimate is at the lowest or the highest level.
    is_finite = np.isfinite(estimates)
    is_low = ~np.logical_or.accumulate(is_finite) & (np.arange(len(estimates)) < len(estimates) - 1)
    estimates = np.where(is_finite, estimates, np.where(is_low, -np.inf, np.inf))

    theta, weights, likelihood = distribution
    indicators = np.eye(len(score_scale.level_names))
    assigned = indicators[:, score_scale.classify_theta(estimates)] @ likelihood
    true = indicators[:, score_scale.classify_theta(theta)]
    return np.array([true, assigned]) * weights @ assigned.T


def _tabulate_levels(matrices: Floats, score_scale: ScoreScale) -> pd.DataFrame:
    confusion, retest = matrices
    true_share, observed_share = confusion.sum(axis=1), retest.sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):  # nobody may be at a level
        consistency = np.diag(retest) / observed_share
        levels = pd.DataFrame(
            {
                "level": score_scale.level_names,
                "true_share": true_share,
                "observed_share": observed_share,
                "accuracy": np.diag(confusion) / true_share,
                "false_positive": np.triu(confusion, 1).sum(axis=1) / true_share,
                "false_negative": np.tril(confusion, -1).sum(axis=1) / true_share,
                "consistency": consistency,
                "kappa": (consistency - observed_share) / (1 - observed_share),
            }
        )
    overall = {"level": OVERALL, "true_share": 1.0, "observed_share": 1.0}
    return pd.concat(
        [levels, pd.DataFrame([overall | _compute_overall_rates(matrices)])], ignore_index=True
    )


def _tabulate_cuts(matrices: Floats, score_scale: ScoreScale) -> pd.DataFrame:
    rows = []
    for index, level in enumerate(score_scale.cuts, 1):
        halves = np.add.reduceat(np.add.reduceat(matrices, [0, index], 1), [0, index], 2)
        true_share, observed_share = halves[:, 1].sum(axis=1)
        shares = {"level": level, "true_share": true_share, "observed_share": observed_share}
        rows.append(shares | _compute_overall_rates(halves))
    return pd.DataFrame(rows)


def _compute_overall_rates(matrices: Floats) -> dict[str, float]:
    confusion, retest = matrices
    expected_agreement = (retest.sum(axis=1) ** 2).sum()
    return {
        "accuracy": np.trace(confusion),
        "false_positive": np.triu(confusion, 1).sum(),
        "false_negative": np.tril(confusion, -1).sum(),
        "consistency": np.trace(retest),
        "kappa": (np.trace(retest) - expected_agreement) / (1 - expected_agreement)
        if expected_agreement < 1 - 1e-12
        else np.nan,
    }
