"""The weights of a multilevel model: from the caller's columns to each group's nested weights."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal, Self

import numpy as np
import pandas as pd

from proficio.analysis.engine.request import Subpopulation
from proficio.analysis.engine.variables import AnalysisVariable, resolve_variable
from proficio.analysis.regression.absorbed_factors import is_nested
from proficio.analysis.regression.cluster_levels import ClusterLevel, is_country_level
from proficio.analysis.regression.nested_models import NestedWeights
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.formulas.expressions import quote_name
from proficio.numerics.arrays import Floats, Ints
from proficio.options.models import WeightScaling
from proficio.survey.clusters import (
    compute_within_weights,
    extract_cluster_weights,
    number_clusters,
)
from proficio.survey.columns import read_weight_column
from proficio.survey.weighting import InestimableError

type WeightName = str | Literal[1]
type ClusterWeightNames = WeightName | Sequence[WeightName] | Mapping[str, WeightName]

# The school weights of the IEA's studies, and of PISA since 2015 and before.
_SCHOOL_WEIGHT_NAMES = ("SCHWGT", "W_SCHGRNRABWT", "W_FSCHWT")


@dataclass(frozen=True, kw_only=True)
class _LevelColumns:
    """Each row's cluster at one level, and that cluster's weight if a column has it."""

    name: str
    index: Ints
    ids: pd.DataFrame
    weight_name: str | None
    weights: Floats


@dataclass(frozen=True, kw_only=True)
class LevelWeights:
    """A study's clusters, and the rule that gives the weights at every level in any group.

    Attributes:
        levels: From inner to outer.
        conditional: Whether the weights of the rows, and of each level, are conditional already.
        scaling: What the weights within a cluster sum to.
        required: What a row must have.
        description: A sentence for results.
    """

    levels: Sequence[_LevelColumns]
    conditional: Sequence[bool]
    scaling: WeightScaling
    required: list[AnalysisVariable]
    description: str

    @classmethod
    def from_study(
        cls,
        study: Study,
        levels: Sequence[ClusterLevel],
        *,
        cluster_weight: ClusterWeightNames | None,
        conditional: bool,
        scaling: WeightScaling,
    ) -> Self:
        """Read the clusters and the columns that `cluster_weight` names."""
        required = [
            replace(resolve_variable(quote_name(name), study), name=name) for name in levels[0].keys
        ]
        columns = []
        for level, name in zip(levels, _assign_weights(cluster_weight, levels, study), strict=True):
            weights: Floats = np.ones(len(study))
            if name:
                weights = read_weight_column(study.select_columns([name]), name)
                # These rows are reported as "missing or zero <name>".
                positive_values = pd.Series(np.where(weights > 0, weights, np.nan))
                required.append(AnalysisVariable(f"or zero {name}", [positive_values]))
            index, ids = number_clusters(study.data[list(level.keys)])
            columns.append(
                _LevelColumns(
                    name=level.name, index=index, ids=ids, weight_name=name, weights=weights
                )
            )
        names = [study.design.weight, *(each.weight_name for each in columns)]
        flags = [conditional or name is None for name in names]
        description = _describe_weights(names, flags, [level.name for level in levels], scaling)
        return cls(
            levels=columns,
            conditional=flags,
            scaling=scaling,
            required=required,
            description=description,
        )

    def compute_weights(self, group: Subpopulation) -> NestedWeights:
        """Return the weights of the group's rows and clusters, which are numbered from 0."""
        parents: list[Ints] = []
        raw_weights, rows = [group.weights.full_weights], group.rows
        for level in self.levels:
            row_index, clusters = pd.factorize(level.index[group.rows])
            if len(clusters) < 2 or len(clusters) == len(rows):
                member = self.levels[0].name if parents else "rows"
                raise InestimableError(
                    f"it needs at least two clusters of {level.name}, and one with two {member}"
                )
            ids, name = level.ids.iloc[clusters], level.weight_name or "1"
            raw_weights.append(
                extract_cluster_weights(level.weights[group.rows], row_index, ids, name)
            )
            parents.append(pd.Index(clusters).get_indexer(level.index[rows]))
            rows = np.empty(len(clusters), dtype=np.intp)  # one row of each cluster
            rows[row_index] = group.rows

        weights, overall = [raw_weights[-1]], raw_weights[-1]
        for parent, raw, is_conditional in zip(
            parents[::-1], raw_weights[-2::-1], self.conditional[-2::-1], strict=True
        ):
            scaled = compute_within_weights(
                raw, parent, overall, scaling=self.scaling, conditional=is_conditional
            )
            weights.insert(0, scaled)
            overall = raw * overall[parent] if is_conditional else raw
        return NestedWeights(parents, weights)


def _assign_weights(
    cluster_weight: ClusterWeightNames | None, levels: Sequence[ClusterLevel], study: Study
) -> list[str | None]:
    """Return the column of each level's weights, or None where they are equal."""
    values: list[object] = [None] * len(levels)
    if isinstance(cluster_weight, Mapping):
        names = [level.name for level in levels]
        for key, value in cluster_weight.items():
            if key not in study.variables or study.variables.find(key) not in names:
                raise ProficioError(
                    f"cluster_weight has the key {key!r}, but the levels are "
                    f"{format_values(names)}."
                )
            values[names.index(study.variables.find(key))] = value
    elif isinstance(cluster_weight, list | tuple):
        if len(cluster_weight) != len(levels):
            raise ProficioError(
                f"cluster_weight needs one entry for each of {len(levels)} levels of clusters; got "
                f"{cluster_weight!r}."
            )
        values = [cluster_weight[level.position] for level in levels]
        # Whatever the order of the list, only one weight can vary within the outer clusters.
        if len(levels) == 2 and not _is_outer_weight(values[1], levels[1], study):
            values = values[::-1] if _is_outer_weight(values[0], levels[1], study) else values
    else:
        is_outer = len(levels) == 2 and not is_country_level(levels[1], study)
        values[is_outer and _is_outer_weight(cluster_weight, levels[1], study)] = cluster_weight

    for entry in values:
        if not (isinstance(entry, str | None) or (isinstance(entry, Real) and entry == 1)):
            raise ProficioError(
                f"cluster_weight must name a column, or be 1; got {reprlib.repr(entry)}."
            )
    needs_weight = study.design.weight and not is_country_level(levels[0], study)
    if needs_weight and all(each is None for each in values):
        candidates = [name for name in _SCHOOL_WEIGHT_NAMES if name in study.variables]
        example = f"{study.variables.find(candidates[0])!r}" if candidates else ""
        raise ProficioError(
            f"Level 2 ({levels[0].name}) lacks a weight. Name the column with "
            f"cluster_weight={example}, or give cluster_weight=1 if all clusters had the same "
            "chance of selection."
        )
    return [study.variables.find(each) if isinstance(each, str) else None for each in values]


def _is_outer_weight(value: object, outer: ClusterLevel, study: Study) -> bool:
    """Return whether a weight has one value in each of the outer clusters."""
    if not isinstance(value, str):
        return True
    data = study.select_columns(
        list(dict.fromkeys([*outer.keys, study.variables.find(value)]))
    ).dropna()
    index = number_clusters(data[list(outer.keys)])[0]
    return data.empty or is_nested(index, pd.factorize(data.iloc[:, -1])[0])


def _describe_weights(
    names: Sequence[str | None], conditional: Sequence[bool], levels: Sequence[str], scaling: str
) -> str:
    """Describe the weight columns in `names`, those of the rows and then of each of `levels`."""
    parts, divisor = [f"{names[-1] or 1} for each {levels[-1]}"], names[-1]
    for index in reversed(range(len(levels))):
        name = names[index] or "1"
        quotient = f"{name} / {divisor}" if divisor and not conditional[index] else name
        parts.append(f"{quotient}{f' for each {levels[index - 1]}' * bool(index)} within it")
        divisor = names[index] or divisor
    scaled = "unscaled" if scaling == "none" else f"scaled ({scaling})"
    return f"Weights: {'; '.join(parts)}, {scaled}."
