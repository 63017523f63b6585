"""Simulated assessments with known parameters and proficiencies."""

from collections.abc import Mapping, Sequence
from os import PathLike

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from proficio.data.derivation import evaluate_in_study
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.formulas.values import convert_column, convert_to_numbers
from proficio.io.read import TableSource, read_frame
from proficio.irt.families import FamilyArray, get_family
from proficio.irt.item_columns import NO_TESTLET, has_parameters
from proficio.irt.item_groups import match_groups
from proficio.irt.item_index import build_item_index
from proficio.irt.item_rows import ItemTable
from proficio.irt.item_table import DEFAULT_SCALE, build_item_table
from proficio.irt.probabilities import (
    ItemParameters,
    compute_probabilities,
    compute_probabilities_at_effects,
)
from proficio.irt.scales import build_reporting_transform, build_scale_table
from proficio.names import as_names
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.matrices import compute_symmetric_root
from proficio.options.models import ItemModelName
from proficio.survey.design import Design

_DEFAULT_EFFECTS = frozendict(x=0.3, female=-0.2)
# Distributions of generated items. Polytomous ones have two steps, at b - gap and b + gap.
_DIFFICULTY_SD = 0.9
_MEDIAN_SLOPE, _LOG_SLOPE_SD = 1.3, 0.25
_GUESSING_RANGE, _STEP_GAP_RANGE = (0.1, 0.25), (0.3, 0.8)
# Weights are lognormal, with this SD for each of the school's and the student's factor.
_MEDIAN_WEIGHT, _LOG_WEIGHT_SD = 50, 0.3
_SCHOOLS_PER_STRATUM = 2
_DEFAULT_BLOCKS_PER_BOOKLET = 2
_EIGENVALUE_TOLERANCE = 1e-9


def simulate(
    n: int = 2000,
    *,
    scales: str | int | Sequence[str] | TableSource = DEFAULT_SCALE,
    items: int | TableSource = 20,
    model: ItemModelName | Sequence[ItemModelName] = "2pl",
    D: float = 1.0,
    covariates: TableSource | None = None,
    effects: Mapping[str, ArrayLike] | None = None,
    sd: ArrayLike = 1.0,
    correlation: ArrayLike = 0.8,
    blocks: int = 1,
    blocks_taken: int | None = None,
    schools: int = 0,
    icc: float = 0.0,
    weighted: bool = False,
    omitted: float = 0.0,
    seed: int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None = None,
) -> Study:
    """Simulate a study from a latent regression and an item response model.

    Args:
        n: The number of students. With `covariates`, its number of rows is used instead.
        scales: A name, several names, a count, or a scale table with reporting constants.
        items: The number of items to generate on each scale, or an item table with parameters.
        model: The model of generated items, or several to alternate.
        D: The scaling constant of generated items.
        covariates: A table of student variables. By default `x` (normal) and `female` (0 or 1).
        effects: The coefficient on theta of each variable or expression, as one number or one for
            each scale; `Intercept` is the constant. For the default covariates, the default is
            0.3 for `x` and -0.2 for `female`.
        sd: The residual SD, within and between schools together: a number or one for each scale.
        correlation: The residual correlation between scales: a number or a matrix.
        blocks: The number of blocks, to which the items are assigned in rotation.
        blocks_taken: The number of consecutive blocks in each booklet; by default at most 2.
        schools: The number of schools. They are PSUs, in strata of two.
        icc: The proportion of the residual variance that lies between schools.
        weighted: Give students unequal weights, independent of their proficiency.
        omitted: The proportion of 3PL responses that are omitted, and get the fractional credit c.
        seed: A seed for `numpy.random.default_rng`.

    Returns:
        A study with the items, the design, and the true proficiencies in `true_<scale>`.

    Raises:
        ProficioError: An item lacks parameters, a term of `effects` is missing in some row, or
            `n`, `icc` or `correlation` is out of range.

    Examples:
        >>> import proficio as pf
        >>> study = pf.simulate(100, items=3, model=["3pl", "gpcm"], seed=1)
        >>> list(study.data)
        ['id', 'x', 'female', 'true_theta', 'item1', 'item2', 'item3']
        >>> study.items["model"].tolist()
        ['3pl', 'gpcm', '3pl']
    """
    # The order of the draws below defines the data that a seed gives.
    generator = np.random.default_rng(seed)
    scale_names, constants = _resolve_scales(scales)
    if isinstance(items, int | np.integer):
        items = _generate_items(scale_names, int(items), model, D, generator)
    item_table = build_item_table(items)
    if (is_incomplete := ~has_parameters(item_table)).any():
        names = format_values(item_table["item"][is_incomplete])
        raise ProficioError(f"Item {names} lacks parameters.")
    scale_names = list(item_table["scale"].unique())

    if covariates is None:
        covariates = _generate_covariates(n, generator)
        effects = _DEFAULT_EFFECTS if effects is None else effects
    data = read_frame(covariates, "covariates").reset_index(drop=True)
    person_count = len(data)
    if "id" not in data:
        data.insert(0, "id", np.arange(1, person_count + 1))

    theta = _compute_means(data, effects or {}, len(scale_names))
    residual_root = _compute_residual_root(len(scale_names), sd, correlation)
    if not 0 <= icc < 1 or (icc and not schools):
        raise ProficioError(
            f"icc must be in [0, 1), and needs schools; got icc={icc}, schools={schools}."
        )
    theta += np.sqrt(1 - icc) * generator.normal(size=theta.shape) @ residual_root
    school_index = np.arange(person_count) * schools // person_count
    if schools:
        school_effects = generator.normal(size=(schools, len(scale_names))) @ residual_root
        theta += np.sqrt(icc) * school_effects[school_index]
        # With an odd number of schools, the last stratum has three.
        last_stratum = max(schools // _SCHOOLS_PER_STRATUM - 1, 0)
        stratum_index = np.minimum(school_index // _SCHOOLS_PER_STRATUM, last_stratum)
        data = data.assign(school=school_index + 1, stratum=stratum_index + 1)
    if weighted:
        data["weight"] = _generate_weights(school_index, schools, generator)

    booklet_index = np.zeros(person_count, dtype=int)
    if blocks > 1:
        booklet_index = generator.integers(1, blocks + 1, size=person_count) - 1
        data["booklet"] = booklet_index + 1
    if blocks_taken is None:
        blocks_taken = min(_DEFAULT_BLOCKS_PER_BOOKLET, blocks)
    takes_block = (np.arange(blocks)[:, None] - booklet_index) % blocks < blocks_taken
    responses = _generate_responses(item_table, data, theta, takes_block, omitted, generator)

    transform = build_reporting_transform(constants, scale_names)
    true_scores = pd.DataFrame(
        transform.offset + theta @ transform.matrix.T,
        columns=[f"true_{name}" for name in transform.names],
    )
    return Study(
        pd.concat([data, true_scores, responses], axis=1),
        items=item_table,
        scales=constants,
        design=Design(
            weight="weight" if weighted else None,
            strata="stratum" if schools else None,
            psu="school" if schools else None,
        ),
        id="id",
        name="Simulated study",
    )


def _resolve_scales(
    scales: str | int | Sequence[str] | TableSource,
) -> tuple[list[str], pd.DataFrame | None]:
    """Return the names of the scales, and their scale table if one was given."""
    if isinstance(scales, PathLike) or hasattr(scales, "columns"):
        constants = build_scale_table(scales)
        return list(constants["scale"]), constants
    if not isinstance(scales, int | np.integer):
        return list(as_names(scales)), None
    if scales == 1:
        return [DEFAULT_SCALE], None
    return [f"scale{number}" for number in range(1, scales + 1)], None


def _generate_items(
    scales: list[str],
    items_per_scale: int,
    model: str | Sequence[str],
    scaling_constant: float,
    generator: np.random.Generator,
) -> pd.DataFrame:
    item_count = items_per_scale * len(scales)
    model_cycle = [get_family(name).name for name in as_names(model)]
    model_names = np.tile(np.resize(model_cycle, items_per_scale), len(scales))
    families = FamilyArray(model_names.tolist())
    location = generator.normal(0, _DIFFICULTY_SD, item_count)
    step_gap = generator.uniform(*_STEP_GAP_RANGE, item_count)
    slope = generator.lognormal(np.log(_MEDIAN_SLOPE / scaling_constant), _LOG_SLOPE_SD, item_count)
    guessing = generator.uniform(*_GUESSING_RANGE, item_count)
    digit_count, is_polytomous = len(str(item_count)), families.is_polytomous
    table = pd.DataFrame(
        {
            "item": [f"item{number:0{digit_count}}" for number in range(1, item_count + 1)],
            "scale": np.repeat(scales, items_per_scale),
            "model": model_names,
            "D": scaling_constant,
            "a": np.where(families.has_unit_slope, 1, slope),
            "b": np.where(is_polytomous, np.nan, location),
            "c": np.where(families.has_guessing, guessing, np.nan),
        }
    )
    if is_polytomous.any():
        table["b1"] = np.where(is_polytomous, location - step_gap, np.nan)
        table["b2"] = np.where(is_polytomous, location + step_gap, np.nan)
    if (is_nominal := families.has_step_slopes).any():
        # The steps of a generalised partial credit item, with the two top categories exchanged.
        logit_slope = scaling_constant * slope
        category_values = {
            "a1": 2 * slope,
            "a2": slope,
            "c1": -2 * logit_slope * location,
            "c2": -logit_slope * (location - step_gap),
        }
        table = table.assign(
            **{
                name: np.where(is_nominal, values, np.nan)
                for name, values in category_values.items()
            }
        )
        table.loc[is_nominal, ["a", "b1", "b2"]] = np.nan
    return table


def _generate_covariates(person_count: int, generator: np.random.Generator) -> pd.DataFrame:
    if person_count < 1:
        raise ProficioError(f"n must be 1 or more; got {person_count}.")
    x = generator.normal(size=person_count)
    return pd.DataFrame({"x": x, "female": generator.integers(2, size=person_count)})


def _compute_means(
    data: pd.DataFrame, effects: Mapping[str, ArrayLike], scale_count: int
) -> Floats:
    """Return the predicted theta, shape (person_count, scale_count)."""
    means = np.zeros((len(data), scale_count))
    for term, effect in effects.items():
        values = np.ones(len(data)) if term == "Intercept" else _evaluate_term(term, data)
        means += values[:, None] * np.asarray(effect, float)
    return means


def _evaluate_term(term: str, data: pd.DataFrame) -> Floats:
    """Return the values of a key of `effects`, which must be finite in every row."""
    study = Study(data)
    column, entry = evaluate_in_study(f"`{term}`" if term in study.variables else term, study)
    values = convert_to_numbers(convert_column(column, entry)).values
    if undefined_count := np.count_nonzero(~np.isfinite(values)):
        raise ProficioError(
            f"The term {term!r} of effects is missing or infinite in {undefined_count:,} rows. "
            "Fill those values, as in where(isnan(x), 0, x), or remove the rows from covariates."
        )
    return values


def _compute_residual_root(scale_count: int, sd: ArrayLike, correlation: ArrayLike) -> Floats:
    """Return a matrix R such that R'R is the residual covariance."""
    matrix = np.array(np.broadcast_to(correlation, (scale_count, scale_count)), dtype=float)
    np.fill_diagonal(matrix, 1)
    if (min_eigenvalue := np.linalg.eigvalsh(matrix)[0]) < -_EIGENVALUE_TOLERANCE:
        raise ProficioError(
            "The correlation matrix is not positive definite: its smallest eigenvalue is "
            f"{min_eigenvalue:.3g}."
        )
    return compute_symmetric_root(matrix) * np.asarray(sd, float)


def _generate_weights(
    school_index: Ints, school_count: int, generator: np.random.Generator
) -> Floats:
    log_weights = np.zeros(len(school_index))
    if school_count:
        log_weights += generator.normal(0, _LOG_WEIGHT_SD, school_count)[school_index]
    log_weights += generator.normal(0, _LOG_WEIGHT_SD, len(school_index))
    return _MEDIAN_WEIGHT * np.exp(log_weights)


def _generate_responses(
    item_table: pd.DataFrame,
    data: pd.DataFrame,
    theta: Floats,
    takes_block: Mask,
    omitted: float,
    generator: np.random.Generator,
) -> pd.DataFrame:
    """Draw a column of scores for each item, with NaN where it is not administered.

    `takes_block` has the shape (block_count, person_count). Item j is in block j % block_count.
    """
    scales = list(item_table["scale"].unique())
    table = match_groups(ItemTable.from_frame(item_table), data, {}, is_subset=False)
    index = build_item_index(table, scales, Study(data).column, len(data))
    items = ItemParameters.from_table(index.version_table)
    site_theta = theta @ index.loadings.T
    responses = np.full((len(index.item_names), len(data)), np.nan)
    effects: dict[int, Floats] = {}
    for version, item in enumerate(index.item_of_version):
        has_version = index.version_of_pattern[index.pattern_of_person, item] == version
        is_administered = takes_block[item % len(takes_block)] & has_version
        item_theta = site_theta[is_administered, index.site_of_item[item]]
        if items.testlets is None or (testlet := items.testlets[version]) == NO_TESTLET:
            probabilities = compute_probabilities(items.select_items([version]), item_theta)
        else:
            if testlet not in effects:
                effects[testlet] = generator.normal(size=len(data))
            probabilities = compute_probabilities_at_effects(
                items.select_items([version]), item_theta, effects[testlet][is_administered]
            )
        uniforms = generator.random(probabilities.shape[1])
        scores = (uniforms > probabilities.cumsum(axis=0)[:-1]).sum(axis=0)
        if omitted and items.families[version].has_guessing:
            is_omitted = generator.random(len(scores)) < omitted
            scores = np.where(is_omitted, index.version_table["c"][version], scores)
        responses[item, is_administered] = scores
    return pd.DataFrame(responses.T, columns=index.item_names, copy=False)
