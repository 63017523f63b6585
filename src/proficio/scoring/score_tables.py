"""The conversion of raw scores to scale scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.options.choices import parse_choice
from proficio.options.scoring import ScoreTableOptions, SummedScoreMethod
from proficio.reporting.results import TableResult
from proficio.scoring.forms import find_forms
from proficio.scoring.person_priors import PriorOption
from proficio.scoring.score_scales import CutsOption, resolve_prior, resolve_score_scale
from proficio.scoring.summed_score_estimates import compute_score_distribution, estimate_theta

METHOD_DESCRIPTIONS = frozendict(
    eap="the posterior mean given the raw score",
    tcc="the inverse of the test characteristic curve",
    wle="Warm's weighted likelihood estimate",
)


def build_score_table(
    scale: str,
    study: Study,
    method: SummedScoreMethod = ScoreTableOptions.method,
    *,
    by: str | Sequence[str] | None = None,
    items: Sequence[str] | None = None,
    prior: PriorOption = None,
    cuts: CutsOption = None,
) -> TableResult:
    """Convert each raw score to a scale score, with its conditional standard error.

    Args:
        scale: One scale.
        study: The item parameters, and the responses that show which items form a booklet.
        method: `eap` for the posterior mean and SD given the raw score; `tcc` for the theta whose
            expected raw score it is; or, for Rasch items, `wle` for Warm's estimate.
        by: The variables that define the forms, each of which has the items that its students
            answered. By default each booklet is a form, unless a student took all items. `[]`
            gives one form.
        items: The items of a single form, in place of those that were answered.
        prior: A fit, a calibration, or `(mean, sd)` on theta. By default `study.prior`, and
            otherwise N(0, 1). A model stands for the normal with its population's moments.
        cuts: The levels' lower bounds in reported points. By default the study's, if it has any.

    Returns:
        For each form and `raw_score`: the `estimate` and its `se`, on the reporting scale if there
        is one; the `percent` with that score and its `percentile_rank` under the prior; and with
        cut scores the `level`.

    Raises:
        ProficioError: If `scale` is unknown or a composite, an item lacks parameters, or `method`
            does not suit the items.

    Examples:
        >>> import proficio as pf
        >>> items = {"item": ["q1", "q2"], "b": [-1.0, 1.0]}
        >>> study = pf.Study({"q1": [1, 0], "q2": [0, 0]}, items=items)
        >>> pf.build_score_table("theta", study).table().iloc[:, :3].round(2)
           raw_score  estimate    se
        0          0     -0.74  0.86
        1          1      0.00  0.86
        2          2      0.74  0.86
    """
    method = parse_choice("method", method, SummedScoreMethod)
    form_set = find_forms(scale, study, by=by, items=items)
    population = resolve_prior(prior, form_set)
    score_scale = resolve_score_scale(form_set.scale, form_set.study, cuts)
    tables, has_missing_estimate = [], False
    for form in form_set.forms:
        distribution = compute_score_distribution(form.items, population)
        theta, se = estimate_theta(form.items, method, distribution)
        has_missing_estimate |= bool(np.isnan(theta).any())
        percent = 100 * distribution.marginal
        table = pd.DataFrame(
            {
                "raw_score": np.arange(len(theta)),
                "estimate": score_scale.convert_theta(theta),
                "se": score_scale.multiplier * se,
                "percent": percent,
                "percentile_rank": percent.cumsum() - percent / 2,
            },
            copy=False,
        )
        tables.append(
            table.assign(level=score_scale.find_level_names(theta)) if score_scale.cuts else table
        )
    table = form_set.stack_tables(tables, form_set.forms)
    notes = [
        f"The estimate is {METHOD_DESCRIPTIONS[method]}.",
        f"The population is {score_scale.describe_population(population)}.",
    ]
    if has_missing_estimate:
        notes.append(
            "A perfect score, or one at or below the chance level, has no finite estimate."
        )
    return TableResult(f"Score table of {form_set.scale}", table, [*notes, *form_set.notes])
