"""Checks that the responses determine every free parameter of an `ItemDesign`."""

import re

import numpy as np
from scipy.linalg import orth
from scipy.sparse import coo_array

from proficio.errors import ProficioError, format_values
from proficio.irt.families import SLOPE
from proficio.models.calibration.identification import choose_generic_point, remove_projection
from proficio.models.calibration.item_design import ItemDesign
from proficio.models.calibration.table_columns import is_anchor
from proficio.models.calibration.testlets import check_testlet_identification
from proficio.models.model_data import ModelData
from proficio.numerics.arrays import Ints
from proficio.numerics.graphs import label_components
from proficio.numerics.matrices import unvech

MIN_GROUP_SIZE = 10
# A subsample of about this many students nearly always proves that all items are linked.
_LINK_SUBSAMPLE_SIZE = 2000
_MAX_LISTED_COUNT = 4
_NULL_EIGENVALUE, _MIN_CONTRAST = 1e-7, 1e-4
# Thresholds, and the intercepts of nominal items.
_LOCATION_PATTERN = re.compile(r"b\d*|c\d+")


def check_identification(model_data: ModelData, design: ItemDesign) -> None:
    """Raise `ProficioError` for the first reason why the model is not identified."""
    _check_item_counts(model_data, design)
    _check_response_counts(model_data, design)
    _check_group_sizes(model_data, design)
    _check_loadings(model_data, design)
    check_testlet_identification(model_data, design)
    for scale in range(len(model_data.item_scales)):
        _check_item_links(model_data, design, scale)


def _check_item_counts(model_data: ModelData, design: ItemDesign) -> None:
    """Require an item on each scale, another for a free origin, and a third for a free unit."""
    item_index, identification = model_data.item_index, design.identification
    item_counts = np.count_nonzero(item_index.loadings[item_index.site_of_item], axis=0)
    min_counts = 1 + identification.is_mean_fixed.astype(int)
    # With several scales, their covariances replace the third item.
    if len(model_data.item_scales) == 1:
        min_counts += identification.is_variance_fixed
    for name, count, min_count in zip(
        model_data.item_scales, item_counts, min_counts, strict=False
    ):
        if count < min_count:
            raise ProficioError(
                f"Scale {name!r} has {count} usable items, and this model needs at least "
                f"{min_count}."
            )


def _check_response_counts(model_data: ModelData, design: ItemDesign) -> None:
    """Reject free items when no student has two responses, which separate theta from error."""
    counts = model_data.item_responses.response_counts[model_data.sample.weights > 0]
    if counts.max() < 2 and design.identification.is_mean_fixed.any():
        raise ProficioError(
            "No student has more than one response, so the variance of proficiency is not "
            "identified. Rate some students twice, or fix the item parameters."
        )


def _check_group_sizes(model_data: ModelData, design: ItemDesign) -> None:
    """Reject a group that is too small to set the unit or to have a histogram."""
    sample, labels = model_data.sample, model_data.group_labels
    is_small = np.bincount(sample.group_index[sample.weights > 0]) < MIN_GROUP_SIZE
    is_parametric = model_data.specification.distribution == "normal"
    if is_small.any() and not is_parametric:
        raise ProficioError(
            f"Group {format_values(labels[is_small])} has under {MIN_GROUP_SIZE} students, too few "
            "for a histogram. Merge it with another, or leave it out."
        )
    if sample.group_count > 1 and is_small[0] and design.identification.is_variance_fixed.any():
        raise ProficioError(
            f"The first group sets the scale's unit, but {labels[0]} has under {MIN_GROUP_SIZE} "
            "students. Merge it with another, or put another level first."
        )


def _check_loadings(model_data: ModelData, design: ItemDesign) -> None:
    """Reject loadings under which other covariances and slopes give the same likelihood.

    Responses determine the covariance between sites, up to the unit of each site whose slopes are
    all free. The derivatives of that matrix by the free covariances and by those units must be
    linearly independent.
    """
    item_index, scale_count = model_data.item_index, len(model_data.item_scales)
    if not model_data.sample.has_combined_sites:
        return
    site_of_version = item_index.site_of_item[item_index.item_of_version]
    sites = np.unique(site_of_version)
    loadings = item_index.loadings[sites, :scale_count]
    covariance_basis = unvech(np.eye(scale_count * (scale_count + 1) // 2), scale_count)
    derivatives = [
        loadings @ direction @ loadings.T
        for direction in covariance_basis
        if not direction.diagonal() @ design.identification.is_variance_fixed[:scale_count]
    ]

    # The rank is the same at almost every covariance, so a random one suffices.
    root = np.random.default_rng(0).normal(size=(scale_count, 2 * scale_count))
    site_covariance = loadings @ root @ root.T @ loadings.T
    is_free = design.parameterization.free_value_mask
    is_slope_free = is_free[:, SLOPE] | is_free[:, model_data.items.step_slope_columns].any(axis=1)
    for site, indicator in zip(sites, np.eye(len(sites)), strict=True):
        if is_slope_free[site_of_version == site].all():
            derivatives.append(site_covariance * (indicator + indicator[:, None]))
    if np.linalg.matrix_rank(np.reshape(derivatives, (len(derivatives), -1))) < len(derivatives):
        raise ProficioError(
            "With free slopes, the loading pattern does not identify "
            f"{format_values(model_data.scales)}. Give each scale some items of its own, or use "
            "model='rasch'."
        )


def _label_vertices(model_data: ModelData, design: ItemDesign) -> Ints:
    """Return 0 for each version with a fixed difficulty, and else 1 plus its first tied version."""
    version_count = len(design.owner)
    is_located = is_anchor(model_data.item_index.version_table).copy()
    is_located[[row for row, name in design.fixed_cells if _LOCATION_PATTERN.fullmatch(name)]] = (
        True
    )
    edges = [(0, 1 + version) for version in np.flatnonzero(is_located).tolist()]
    edges += [(1 + version, 1 + owner) for version, owner in enumerate(design.owner.tolist())]
    for (first, name), *others in design.equal_cells:
        if _LOCATION_PATTERN.fullmatch(name):
            edges += [(1 + first, 1 + row) for row, _ in others]
    starts, ends = np.transpose(edges)
    return label_components(starts, ends, 1 + version_count)[1:]


def _has_confounded_sets(
    model_data: ModelData,
    design: ItemDesign,
    sets: Ints,
    persons: Ints,
    person_sets: Ints,
    version_sets: Ints,
) -> bool:
    """Whether the person and the item parameters can both shift unlinked `sets` against each other.

    `person_sets` has the set of each of `persons`, and `version_sets` that of each version.
    """
    parameterization, sample = design.parameterization, model_data.sample
    point = choose_generic_point(design.initial_parameters)
    items = parameterization.compute_items(point)
    shifts = np.zeros((*items.values.shape, len(sets)))
    step_slopes = items.values[:, SLOPE, None] * items.step_slopes / np.abs(items.slope).mean()
    shifts[:, items.intercept_columns] = (
        step_slopes[..., None] * (version_sets[:, None] == sets)[:, None]
    )
    # The items of other scales do not restrict this one's.
    cells = np.repeat(version_sets >= 0, items.values.shape[1])
    jacobian = parameterization.compute_jacobian(point)[cells]
    residuals = remove_projection(shifts.reshape(-1, len(sets))[cells], jacobian)

    basis = orth(sample.model_matrix[persons])
    indicators = coo_array(
        (np.ones(len(persons)), (np.searchsorted(sets, person_sets), np.arange(len(persons))))
    )
    projections = indicators @ basis
    person_gram = np.diag(indicators.sum(axis=1)) - projections @ projections.T
    # A common shift of all sets is the origin of the scale, which is fixed separately.
    contrasts = np.eye(len(sets)) - 1 / len(sets)
    eigenvalues, eigenvectors = np.linalg.eigh(residuals.T @ residuals + person_gram)
    return bool(
        np.abs(contrasts @ eigenvectors[:, eigenvalues < _NULL_EIGENVALUE]).max(initial=0)
        > _MIN_CONTRAST
    )


def _check_item_links(model_data: ModelData, design: ItemDesign, scale: int) -> None:
    """Reject a scale whose items form several sets that no student connects.

    The vertices of the graph are those of `_label_vertices`.
    """
    sample, item_index = model_data.sample, model_data.item_index
    fitted = np.flatnonzero(sample.weights > 0)
    max_response_count = np.diff(model_data.responses.indptr[:: len(sample.loadings)])[fitted].max()
    if max_response_count == len(design.owner) and not len(model_data.responses.entry_weights):
        return  # one student answered every version
    vertex_of_version = _label_vertices(model_data, design)
    vertex_of_category = vertex_of_version[model_data.items.item_of_category]
    sites = np.flatnonzero(sample.loadings[:, scale]).tolist()
    is_on_scale = np.isin(item_index.site_of_item[item_index.item_of_version], sites)
    scale_vertex_count = len(np.unique(vertex_of_version[is_on_scale]))
    vertex_names = np.array(["anchors", *item_index.version_table["item"]])

    def link_responses(person_indices: Ints) -> tuple[Ints, Ints, Ints]:
        """Return each response's vertex, each vertex's component, and each person's responses."""
        responses = model_data.responses.select_persons(person_indices).select_sites(sites)
        vertices = vertex_of_category[responses.category_rows]
        person_indptr = responses.indptr[:: len(sites)]
        response_counts = np.diff(person_indptr)
        # An edge joins each response to the same person's first response.
        first_vertices = vertices[np.repeat(person_indptr[:-1], response_counts)]
        components = label_components(first_vertices, vertices, len(vertex_names))
        return vertices, components, response_counts

    subsample = fitted[:: 1 + len(fitted) // _LINK_SUBSAMPLE_SIZE]
    vertices, component_of_vertex, _ = link_responses(subsample)
    observed = np.unique(vertices)
    if len(observed) == scale_vertex_count and len(np.unique(component_of_vertex[observed])) == 1:
        return
    vertices, component_of_vertex, response_counts = link_responses(fitted)
    observed = np.unique(vertices)
    components = np.unique(component_of_vertex[observed])
    if len(components) == 1:
        return
    if design.predictors is not None:
        # Item predictors link the sets through the assumption of one population.
        is_measured = response_counts > 0
        first_vertices = vertices[(np.cumsum(response_counts) - response_counts)[is_measured]]
        person_sets = component_of_vertex[first_vertices]
        version_sets = np.where(is_on_scale, component_of_vertex[vertex_of_version], -1)
        if not _has_confounded_sets(
            model_data, design, components, fitted[is_measured], person_sets, version_sets
        ):
            return

    group_of_response = np.repeat(sample.group_index[fitted], response_counts)
    descriptions = []
    for component in components[:_MAX_LISTED_COUNT]:
        names = vertex_names[observed[component_of_vertex[observed] == component]]
        description = f"({format_values(names, _MAX_LISTED_COUNT)})"
        if sample.group_count > 1:
            groups = np.unique(group_of_response[component_of_vertex[vertices] == component])
            labels = model_data.group_labels[groups]
            description += f" in group {format_values(labels, _MAX_LISTED_COUNT)}"
        descriptions.append(description)
    if design.predictors is not None:
        raise ProficioError(
            f"The terms of difficulty= cannot be separated from the groups or predictors of "
            f"{model_data.scales[scale]!r}: no student links the item sets "
            f"{' and '.join(descriptions)}. Rate some students in two sets, or remove one term."
        )
    raise ProficioError(
        f"The items of {model_data.scales[scale]!r} fall into {len(components)} sets that share no "
        f"link: {' and '.join(descriptions)}. No student answered items of two sets, so they "
        "cannot be put on one scale. Calibrate them separately, or fix anchors in each."
    )
