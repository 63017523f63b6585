"""`calibrate(testlet=)`: the testlets' rows of the item table, their identification and report."""

import numpy as np
import pandas as pd
from scipy import sparse

from proficio.errors import ProficioError, format_values
from proficio.irt.families import SLOPE
from proficio.irt.item_checks import check_testlets
from proficio.irt.item_columns import (
    NO_TESTLET,
    TESTLET,
    TESTLET_PARAMETERS,
    TESTLET_SLOPE,
    TESTLET_VARIANCE,
    get_families,
    get_parameter,
    has_testlet_effect,
    index_testlets,
    is_excluded,
    is_group_specific,
    list_parameter_columns,
)
from proficio.irt.item_index import format_level
from proficio.irt.item_rows import ItemTable, convert_to_text
from proficio.irt.probabilities import EFFECT_SLOPE, ItemParameters
from proficio.models.calibration.identification import choose_generic_point
from proficio.models.calibration.item_design import ItemDesign
from proficio.models.calibration.metric import infer_metric
from proficio.models.calibration.settings import CalibrationSettings
from proficio.models.calibration.table_columns import is_parameter_fixed
from proficio.models.calibration.ties import find_item_property
from proficio.models.model_data import ModelData
from proficio.numerics.arrays import Floats, Mask

# Starting values on the standard metric: a testlet's SD, and an item's logits for one SD of effect.
_INITIAL_SD, _INITIAL_EFFECT_SLOPE = 0.5, 0.6
_NULL_EIGENVALUE, _MIN_NULL_COMPONENT = 1e-10, 1e-6
_PERSONS_PER_CHUNK = 8192


def assign_testlets(
    table: ItemTable, settings: CalibrationSettings, model_data: ModelData
) -> tuple[ItemTable, list[str]]:
    """Return `table` with the testlets' labels and starting values, and notes.

    Fixed testlet parameters stay. Without `testlet=`, all others are removed.
    """
    columns = {
        name: np.where(is_parameter_fixed(table, name), get_parameter(table, name), np.nan)
        for name in TESTLET_PARAMETERS
    }
    table = table.with_columns(removed=TESTLET_PARAMETERS)
    is_fixed = ~np.isnan(np.fmax(*columns.values()))
    if settings.testlet is None and not is_fixed.any():
        return table, []
    labels = find_item_property(table, settings.testlet or TESTLET, "testlet")
    labels = labels.astype(object).map(format_level, na_action="ignore").astype("str")
    if (study_items := model_data.study.items) is not None:
        # The study keeps its other scales' testlets, which must not merge with these.
        _, taken = index_testlets(study_items[~study_items["scale"].isin(model_data.scales)])
        labels = labels.mask(labels.isin(taken), f"{model_data.scales[0]} " + labels)
    notes, is_free = [], np.zeros(len(table), bool)
    if settings.testlet is not None:
        item_counts = table.get_series("item").groupby(labels).transform("nunique").to_numpy(float)
        is_free = (item_counts > 1) & ~is_fixed & ~is_excluded(table)
        if not (is_free | is_fixed).any():
            raise ProficioError(
                f"testlet={settings.testlet!r} gives no two items the same label. Name the column "
                "that says which items share a stimulus."
            )
        if (is_single := (item_counts == 1) & ~is_fixed).any():
            names = format_values(labels[is_single].unique())
            notes.append(f"Testlet {names} has one item, and so no effect of its own.")
    unit = infer_metric(table).unit
    if settings.testlet_model == "testlet":
        variances = pd.Series(columns[TESTLET_VARIANCE]).groupby(labels).transform("first")
        columns[TESTLET_VARIANCE][is_free] = variances.fillna((_INITIAL_SD * unit) ** 2)[is_free]
    else:
        # A nominal item's slope on the effect is relative to its slopes on theta.
        slopes = _INITIAL_EFFECT_SLOPE / get_parameter(table, "D", 1.0)
        slopes[get_families(table).has_step_slopes] = _INITIAL_SD * unit
        columns[TESTLET_SLOPE][is_free] = slopes[is_free]
    columns = {name: values for name, values in columns.items() if not np.isnan(values).all()}
    names = table.columns.tolist()
    end = 1 + max(map(names.index, list_parameter_columns(table)))
    columns = {TESTLET: convert_to_text(labels)} | columns
    table = table.with_columns(columns, leading=[*names[:end], *columns])
    check_testlets(table)
    return table, notes


def check_testlet_identification(model_data: ModelData, design: ItemDesign) -> None:
    """Reject testlet parameters that other parameters can replace.

    The responses determine the covariance of the logits of any two items that a student answered,
    and the logits' covariance with the predictors. The derivatives of those covariances by the free
    parameters must be linearly independent, at a generic point.
    """
    items = model_data.items
    if items.testlets is None:
        return
    jacobian, effect_jacobian = _differentiate_covariances(model_data, design)
    gram = (jacobian.T @ jacobian).toarray()
    norms = np.sqrt(np.diag(gram))
    is_used = (norms > 0) | (abs(effect_jacobian).sum(axis=0) > 0)
    norms = np.where(norms > 0, norms, 1)[is_used]
    eigenvalues, eigenvectors = np.linalg.eigh(
        gram[np.ix_(is_used, is_used)] / np.outer(norms, norms)
    )
    null_space = eigenvectors[:, eigenvalues < _NULL_EIGENVALUE]
    changes = np.abs(effect_jacobian[:, is_used].sign() @ null_space).max(axis=1, initial=0)
    is_undetermined = changes > _MIN_NULL_COMPONENT
    if is_undetermined.any():
        raise ProficioError(_explain_unidentified(model_data, is_undetermined))


def tabulate_testlets(item_table: pd.DataFrame) -> pd.DataFrame | None:
    """Return the table of `Calibration.testlets`, from the item table with standard errors."""
    rows = item_table[has_testlet_effect(item_table) & ~is_group_specific(item_table)]
    if rows.empty:
        return None
    rows = rows.drop_duplicates("item")
    items = ItemParameters.from_table(rows)
    by_testlet = rows.assign(
        variance=get_parameter(rows, TESTLET_VARIANCE),
        se=get_parameter(rows, f"se_{TESTLET_VARIANCE}"),
        specific=items.effect_slope**2,
        common=items.effect_slope**2 + items.slope**2,
    ).groupby(TESTLET, sort=False)
    table = by_testlet.agg(
        scale=("scale", "first"),
        n=("item", "size"),
        variance=("variance", "first"),
        se=("se", "first"),
    )
    table["share"] = by_testlet["specific"].sum() / by_testlet["common"].sum()
    return table.reset_index()


def _find_observed_pairs(model_data: ModelData) -> Mask:
    """Return whether a fitted student answered both of two versions."""
    items, responses = model_data.items, model_data.responses
    version_count, fitted = len(items.values), np.flatnonzero(model_data.sample.weights > 0)
    counts = np.zeros((version_count, version_count), np.float32)
    for persons in np.array_split(fitted, 1 + len(fitted) // _PERSONS_PER_CHUNK):
        chunk = responses.select_persons(persons)
        rows = np.repeat(np.arange(len(persons)), np.diff(chunk.indptr[:: chunk.site_count]))
        indicators = np.zeros((len(persons), version_count), np.float32)
        indicators[rows, items.item_of_category[chunk.category_rows]] = 1
        counts += indicators.T @ indicators
    return counts > 0


def _differentiate_covariances(
    model_data: ModelData, design: ItemDesign
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the Jacobian of the logits' covariances, and that of each version's effect slope.

    The columns are the item parameters, the free covariances between scales, and the coefficient of
    a predictor on each scale.
    """
    parameterization, index = design.parameterization, model_data.item_index
    point = choose_generic_point(design.initial_parameters)
    items, jacobian = (
        parameterization.compute_items(point),
        sparse.csr_array(parameterization.compute_jacobian(point)),
    )
    version_count, value_count = items.values.shape
    cells = np.arange(version_count) * value_count
    slopes, effects = items.values[:, SLOPE], items.values[:, EFFECT_SLOPE]
    by_slope, by_effect = jacobian[cells + SLOPE], jacobian[cells + value_count - 1]
    effect_jacobian = by_effect
    if items.has_step_slopes:
        # The first step of a nominal item stands for all.
        is_nominal, column = items.families.has_step_slopes, items.step_slope_columns.start
        factors, by_factor = (
            np.where(is_nominal, items.values[:, column], 1),
            jacobian[cells + column],
        )
        by_slope = by_slope * factors[:, None] + by_factor * slopes[:, None]
        by_effect = by_effect * factors[:, None] + by_factor * effects[:, None]
        slopes, effects = slopes * factors, effects * factors
    by_slope, by_effect = sparse.csr_array(by_slope), sparse.csr_array(by_effect)

    scale_count, generator = len(model_data.scales), np.random.default_rng(1)
    root = generator.normal(size=(scale_count, 2 * scale_count)) * design.metric.unit
    loadings = index.loadings[index.site_of_item[index.item_of_version]]
    first, second = np.nonzero(np.triu(_find_observed_pairs(model_data), 1))
    site_covariance = ((loadings @ root @ root.T)[first] * loadings[second]).sum(axis=1)
    assert items.testlets is not None
    is_shared = (items.testlets[first] == items.testlets[second]) & (
        items.testlets[first] != NO_TESTLET
    )

    def differentiate_product(
        values: Floats, rows: sparse.csr_array, factor: Floats | Mask
    ) -> sparse.csr_array:
        pair_indices = np.tile(np.arange(len(first)), 2)
        partners = np.r_[values[second] * factor, values[first] * factor]
        shape = len(first), version_count
        return sparse.csr_array((partners, (pair_indices, np.r_[first, second])), shape) @ rows

    by_items = differentiate_product(slopes, by_slope, site_covariance)
    by_items += differentiate_product(effects, by_effect, is_shared)
    general = sparse.csr_array(loadings * slopes[:, None])
    left, right = np.triu_indices(scale_count)
    is_free = (left != right) | ~design.identification.is_variance_fixed[left]
    left, right = left[is_free], right[is_free]
    by_covariance = general[first][:, left] * general[second][:, right]
    by_covariance += general[first][:, right] * general[second][:, left]
    has_predictors = float(model_data.sample.basis_count > 1)
    by_mean = by_slope * (has_predictors * loadings @ generator.normal(size=scale_count))[:, None]
    blocks = [[by_items, by_covariance, None], [by_mean, None, general * has_predictors]]
    padding = sparse.csr_array((version_count, len(left) + scale_count))
    return sparse.block_array(blocks, format="csr"), sparse.hstack(
        [effect_jacobian, padding], format="csr"
    )


def _explain_unidentified(model_data: ModelData, is_undetermined: Mask) -> str:
    table = model_data.item_index.version_table.frame
    testlets, labels = index_testlets(table)
    rows = table[is_undetermined]
    undetermined = labels[np.unique(testlets[is_undetermined & (testlets != NO_TESTLET)])]
    sizes = table[testlets != NO_TESTLET].groupby(TESTLET)["item"].nunique()[undetermined]
    is_bifactor = not np.isnan(get_parameter(rows, TESTLET_SLOPE)).all()
    scale_rows = table["scale"] == rows["scale"].iloc[0]
    if is_bifactor and len(pairs := sizes.index[sizes < 3]):
        return (
            f"The bifactor model is not identified: testlet {format_values(pairs)} has two "
            "items, which determine only the product of their testlet slopes. Use "
            f"testlet_model='testlet', leave their label blank, or tie their {TESTLET_SLOPE}."
        )
    if (testlets[scale_rows] != NO_TESTLET).all() and len(set(testlets[scale_rows])) < 3:
        return (
            f"The model is not identified: testlet {format_values(undetermined)} covers every item "
            f"of {rows['scale'].iloc[0]!r}, so the general scale cannot be separated from the "
            "testlet effects. It needs three testlets, or items outside them."
        )
    return (
        f"The effect of testlet {format_values(undetermined)} is not identified: too few of its "
        "items are answered together, or beside items outside it. Leave its label blank, or fix "
        "or tie its parameters."
    )
