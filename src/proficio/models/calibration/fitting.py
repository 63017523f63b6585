"""`calibrate`: the public entry point, which parses its arguments for `driver`."""

from collections.abc import Mapping, Sequence
from typing import Literal

from proficio.data.frequencies import expand_frequencies
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.estimation.grid import Grid
from proficio.irt.families import get_family
from proficio.irt.priors import Priors, PriorsOption
from proficio.models.calibration.anchors import AnchorSource
from proficio.models.calibration.driver import run_calibration
from proficio.models.calibration.fixed_terms import split_fixed_terms
from proficio.models.calibration.result import Calibration
from proficio.models.calibration.settings import CalibrationSettings
from proficio.models.calibration.ties import TieOption, parse_ties
from proficio.models.response_times import parse_time_column
from proficio.models.specification import ModelSpecification
from proficio.names import as_names
from proficio.options.choices import parse_choice
from proficio.options.models import (
    CalibrationOptions,
    DifVariance,
    Distribution,
    EstimationOptions,
    ItemModelName,
    MisfitAction,
    ModelVariance,
    PopulationOptions,
    TestletModel,
    WeightScaling,
)


def calibrate(
    formula: str,
    study: Study,
    *,
    model: ItemModelName = CalibrationOptions.model,
    D: float = CalibrationOptions.D,
    group: str | None = None,
    distribution: Distribution = PopulationOptions.distribution,
    cluster: str | Sequence[str] | None = None,
    cluster_predictors: Sequence[str] = (),
    cluster_weight: str | None = None,
    scaling: WeightScaling = PopulationOptions.scaling,
    response_times: str | bool | None = None,
    fixed: AnchorSource | Calibration = None,
    tie: TieOption = None,
    steps: str | Sequence[str] | None = None,
    testlet: str | None = None,
    testlet_model: TestletModel = CalibrationOptions.testlet_model,
    difficulty: str | None = None,
    dif: str | Mapping[str, Sequence[str]] | None = None,
    dif_items: Sequence[str] | None = None,
    dif_variance: DifVariance = CalibrationOptions.dif_variance,
    priors: PriorsOption | Literal["default"] = "default",
    senate: bool = False,
    misfit: MisfitAction | bool | None = None,
    threshold: float = CalibrationOptions.threshold,
    frequency: str | None = None,
    variance: ModelVariance | None = None,
    grid: tuple[float, float, int] | Grid | None = None,
    max_iterations: int = EstimationOptions.max_iterations,
) -> Calibration:
    """Estimate item parameters and the population by marginal maximum likelihood.

    Without anchors, the intercept is 0 and, if slopes are free, the first group's residual SD is 1.

    Args:
        formula: The scales, and any person predictors, as in `theta ~ 1` or `a + b ~ age`.
            `+ (1 + x | school)` adds a random intercept and slope.
        study: The students, with items. Parameters that the items have are estimated anew.
        model: `rasch`, `2pl`, `3pl`, `grm` or `nominal`, for items whose table names no model.
            Polytomous items are partial credit under `rasch`, and generalised partial credit under
            `2pl` and `3pl`. `rsm` is `rasch` with steps that all items share, or those of `steps`.
        D: The scaling constant, for items whose table gives none.
        group: A variable whose levels each have their own mean and residual covariance.
        distribution: `normal`, or `histogram` for a free residual distribution in each group.
        cluster: The variable or variables that identify a school, for a random effect.
        cluster_predictors: Predictors that must be constant within each cluster.
        cluster_weight: The column of cluster weights. By default a cluster has the mean of its
            students' weights.
        scaling: What the weights within a cluster sum to, as in `latent_regression`.
        response_times: The item table's column that names each item's time variable, or True for
            the readers' `time_variable`. Each scale with times gets the scale `<scale>_speed`.
        fixed: Anchors: an item table, its path or an earlier calibration; or the names of the
            study's items that keep their parameters, or True for all that have them. A row that
            gives only some parameters fixes those, as does a mapping like `{"q1": {"b": 0.5}}`.
            Its keys may also be a scale, for its `mean` and `sd`, and `difficulty`, for its terms.
        tie: Items with equal parameters: an item property, whose values name the sets, or lists of
            items. A mapping like `{"a": "task"}` ties only some parameters.
        steps: The item properties within which items have equal distances between their steps.
        testlet: An item property, whose items share a normal random effect within each student.
        testlet_model: `testlet` has one variance for each testlet, and `bifactor` a free slope on
            the effect for each item.
        difficulty: A formula over the item table's columns, which replaces free difficulties.
            A task that it identifies on several scales has one slope.
        dif: A person variable, or a mapping from one to its `dif_items`. Each item gets a shift in
            difficulty for each level but the first, and each level has its own mean.
        dif_items: The items that get a shift, leaving the others as anchors. By default all do,
            and the shifts sum to zero in logits.
        dif_variance: `separate` gives each level of `dif` its own residual variance. `common`
            assumes one variance, as Kamata's model does.
        priors: A `Priors`, a mapping of its arguments, or None for no priors. By default 3PL items
            have a lognormal(0, 0.5) prior on a and a beta(5, 17) prior on c.
        senate: Whether to scale the weights so that every group counts equally.
        misfit: `free` (or True) gives an item unique parameters in a group where its RMSD is over
            `threshold` and beyond sampling error, and `exclude` leaves it out there. Either refits
            until all items fit.
        threshold: The RMSD above which an item misfits.
        frequency: A column that says how many students each row stands for. The result's study
            has one row for each of them.
        variance: `taylor`, `replicate`, `cluster`, `robust` or `model`. By default the first of
            these that the design allows, and `model` only without weights.
        grid: `(low, high, nodes)` on theta, to reproduce other software. By default it adapts.
        max_iterations: The iteration limit, after which the fit is reported as not converged.

    Returns:
        The calibration. Its `study` has the estimated item parameters.

    Raises:
        ProficioError: If a name or option is invalid, an item's scores have an empty category, or
            the responses do not identify the model, as when two booklets share no item.

    Examples:
        >>> import proficio as pf
        >>> study = pf.simulate(2000, items=4, model="rasch", effects={}, seed=1)
        >>> calibration = pf.calibrate("theta ~ 1", study, model="rasch")
        >>> calibration.items[["item", "b", "se_b"]].round(2)
            item     b  se_b
        0  item1  0.21  0.05
        1  item2  0.69  0.06
        2  item3  0.37  0.05
        3  item4 -1.03  0.06
    """
    dif, dif_items = _parse_dif(dif, dif_items)
    dif_variables = as_names(dif)
    has_separate_variances = parse_choice("dif_variance", dif_variance, DifVariance) == "separate"
    specification = ModelSpecification(
        formula=formula,
        group=group,
        distribution=distribution,
        cluster=as_names(cluster),
        cluster_predictors=as_names(cluster_predictors),
        cluster_weight=cluster_weight,
        scaling=scaling,
        response_times=parse_time_column(response_times),
        factors=dif_variables,
        variance_factors=dif_variables if has_separate_variances else (),
        senate=senate,
    )
    fixed, fixed_terms = split_fixed_terms(
        fixed, study.item_table if isinstance(study, Study) else None
    )
    settings = CalibrationSettings(
        model=get_family(model).name,
        D=D,
        steps=None if steps is None else " + ".join(as_names(steps)),
        ties=parse_ties(tie),
        fixed_terms=fixed_terms,
        testlet=testlet,
        testlet_model=parse_choice("testlet_model", testlet_model, TestletModel),
        difficulty=difficulty,
        dif=dif,
        dif_items=None if dif_items is None else as_names(dif_items),
        priors=_parse_priors(priors),
        misfit=_parse_misfit(misfit),
        threshold=threshold,
        variance=variance,
        grid=None if grid is None else Grid.from_value(grid),
        max_iterations=max_iterations,
    )
    if isinstance(fixed, Calibration):
        fixed = fixed.study.items
    study = expand_frequencies(study, frequency)
    return Calibration(run_calibration(specification, settings, study, fixed))


def _parse_dif(
    dif: str | Mapping[str, Sequence[str]] | None, dif_items: Sequence[str] | None
) -> tuple[str | None, Sequence[str] | None]:
    """Return the variable's name and the items, from any of the spellings of `dif`."""
    if isinstance(dif, Mapping) and len(dif) == 1:
        [(dif, dif_items)] = dif.items()
    if dif is None:
        return None, dif_items
    if not isinstance(dif, str):
        raise ProficioError(f"dif is one person variable, such as dif='sex'; got {dif!r}.")
    return dif.strip("~ "), dif_items


def _parse_priors(priors: PriorsOption | Literal["default"]) -> Priors | None:
    if isinstance(priors, str) and priors == "default":
        return None
    return Priors.from_option(priors)


def _parse_misfit(misfit: MisfitAction | bool | None) -> MisfitAction | None:
    if not misfit:
        return None
    return "free" if misfit is True else parse_choice("misfit", misfit, MisfitAction)
