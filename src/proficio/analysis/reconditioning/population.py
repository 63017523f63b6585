"""The population model that a redraw extends: that of our PVs, or the agency's questionnaire."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from proficio.analysis.engine.variables import resolve_variable
from proficio.analysis.reconditioning.columns import (
    build_indicators,
    build_term_columns,
    cross_codes,
    drop_terms,
    fill_missing_rows,
    fill_missing_values,
)
from proficio.data.cache import StudyCache
from proficio.data.provenance import PlausibleValueProvenance
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.formulas.expressions import list_expression_variables, quote_name
from proficio.formulas.syntax import parse_study_call
from proficio.formulas.terms import parse_terms, split_formula
from proficio.names import as_names
from proficio.numerics.arrays import Floats, Ints
from proficio.options.conditioning import ConditioningOptions
from proficio.options.models import Distribution
lazy from proficio.conditioning.contrasts import build_contrasts
lazy from proficio.conditioning.defaults import ConditioningDefaults, find_defaults
lazy from proficio.conditioning.encoding import encode_variable

_COMPONENTS_TERM = "principal components"
_NAME_FIELDS = (
    "scales",
    "terms",
    "shrunken",
    "direct",
    "background",
    "process",
    "by",
    "group",
    "cluster",
)


@dataclass(frozen=True, kw_only=True)
class PopulationRecipe:
    """A population model by the names of its variables; see `latent_regression` and `condition`.

    Attributes:
        scales: The left side of its formula.
        terms: Right sides of formulas.
        shrunken: The variables of `terms` that are in `background` instead.
        direct: Variables that are contrast-coded, and not shrunk.
        background: Variables that enter as shrunken principal components.
        process: As `background`, but in quintiles.
        by: Variables whose groups each have a separate model.
        group: Variables or expressions whose crossed levels each have a mean and a covariance.
        cluster: The variables of a random effect.
        random_terms: The terms that vary over `cluster`.
        distribution: The shape of the residuals.
        response_times: The item table's column of time variables, if the model has speed scales.
        overwritten: Variables that no longer have the values that the model was fitted to.
    """

    scales: tuple[str, ...]
    terms: tuple[str, ...] = ()
    shrunken: tuple[str, ...] = ()
    direct: tuple[str, ...] = ()
    background: tuple[str, ...] = ()
    process: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()
    random_terms: str = "1"
    distribution: Distribution = "normal"
    response_times: str | None = None
    overwritten: frozenset[str] = frozenset()
    explained: float = ConditioningOptions.explained
    cap: float = ConditioningOptions.cap
    min_responses: int = 1

    @classmethod
    def from_provenance(cls, provenance: PlausibleValueProvenance, study: Study) -> Self:
        """Return the model of our own PVs, without the variables that `study` no longer has."""
        options = provenance.options
        left, right = split_formula(provenance.formula)

        def list_present(names: object) -> tuple[str, ...]:
            return tuple(name for name in as_names(names) if name in study.variables)

        common: dict[str, Any] = {
            "scales": tuple(name.strip(" `") for name in left.split("+")),
            "group": as_names(options.get("group")),
            "cluster": list_present(options.get("cluster")),
            "random_terms": options.get("random_terms", cls.random_terms),
            "distribution": options.get("distribution", cls.distribution),
            "response_times": options.get("response_times"),
            "overwritten": provenance.overwritten,
            "min_responses": options.get("min_responses", 1),
        }
        if not right.endswith(_COMPONENTS_TERM):
            shrunken = list_present(options.get("shrink"))
            return cls(
                terms=(right,),
                shrunken=shrunken,
                background=shrunken,
                explained=1,
                cap=0.5,
                **common,
            )
        # Version 0.1 stored no options, but the formula lists the direct variables.
        direct = as_names(options.get("direct", right.split(" + ")[:-1]))
        background = options.get("variables", sorted(provenance.variables.difference(direct)))
        return cls(
            terms=tuple(text for text in direct if text not in study.variables),
            direct=list_present(direct),
            background=list_present(background),
            process=list_present(options.get("process")),
            by=list_present(options.get("by")),
            explained=options.get("explained", cls.explained),
            cap=options.get("cap", cls.cap),
            **common,
        )

    @classmethod
    def from_questionnaire(cls, scale: str, study: Study) -> Self:
        """Return the default model of `condition`, on the agency's variables only."""
        defaults = get_defaults(study)

        def list_internal(names: Iterable[str]) -> tuple[str, ...]:
            external = study.external_variables
            return tuple(n for n in names if study.get_source_variables([n]).isdisjoint(external))

        return cls(
            scales=(scale,),
            direct=list_internal(defaults.direct),
            background=list_internal(defaults.variables),
            by=as_names(defaults.by),
            cluster=as_names(defaults.cluster),
        )

    @classmethod
    def from_union(cls, recipes: Sequence[Self]) -> Self:
        """Return the smallest model that contains all `recipes`, with the first one's clusters."""
        names: dict[str, Any] = {
            field: tuple(dict.fromkeys(name for each in recipes for name in getattr(each, field)))
            for field in _NAME_FIELDS
        }
        clustered = next((each for each in recipes if each.cluster), recipes[0])
        names["cluster"] = clustered.cluster
        widest = max(recipes, key=lambda each: len(each.background))
        return cls(
            **names,
            random_terms=clustered.random_terms,
            distribution=recipes[0].distribution,
            response_times=next(filter(None, (each.response_times for each in recipes)), None),
            overwritten=frozenset().union(*(each.overwritten for each in recipes)),
            explained=widest.explained,
            cap=widest.cap,
            min_responses=min(each.min_responses for each in recipes),
        )


def get_defaults(study: Study) -> ConditioningDefaults:
    """Return the defaults of `condition`, which are kept with the study."""
    # The copy avoids a reference cycle through the cache.
    return study.cache.get_or_compute(
        "defaults", lambda: find_defaults(study.with_cache(StudyCache()))
    )


class PopulationColumns:
    """The unshrunken columns, groups and clusters of a recipe, evaluated in a study."""

    def __init__(self, recipe: PopulationRecipe, study: Study) -> None:
        self._study = study
        self._excluded = {name.casefold() for name in recipe.overwritten}
        shrunken = {name.casefold() for name in recipe.shrunken}
        self._blocks = [self._evaluate_terms(text, shrunken) for text in recipe.terms]
        self._direct = [
            encode_variable(study, name) for name in recipe.direct if self._is_usable(name)
        ]
        self.groups = self._number_levels(recipe.group)
        """Each row's residual covariance."""
        self.clusters = None
        """Each row's cluster, or -1."""
        if recipe.cluster and all(map(self._is_usable, recipe.cluster)):
            codes = (
                resolve_variable(quote_name(name), study).get_codes(0) for name in recipe.cluster
            )
            self.clusters = cross_codes(codes, len(study))
        self.slopes = fill_missing_values(self._evaluate_terms(recipe.random_terms, set()))
        """The columns whose coefficients vary over `clusters`."""

    def build_matrix(self, rows: Ints, min_level_size: int = 1) -> Floats:
        """Return the columns of `rows` without an intercept, with indicators of missing values."""
        direct = [variable.select_rows(rows) for variable in self._direct]
        contrasts = build_contrasts(
            direct, np.ones(len(rows), bool), min_level_size=min_level_size, drop_reference=True
        )
        blocks = [fill_missing_rows(block[rows]) for block in self._blocks]
        groups = build_indicators(np.unique(self.groups[rows], return_inverse=True)[1])
        return np.hstack([*blocks, contrasts.to_dense(), groups[:, 1:]], dtype=float)

    def _is_usable(self, name: str) -> bool:
        study = self._study
        if name not in study.variables and parse_study_call(name):
            return all(map(self._is_usable, list_expression_variables(name)))
        is_stored = name in study.variables and not study.find_scale(name)
        return is_stored and name.casefold() not in self._excluded

    def _evaluate_terms(self, text: str, shrunken: set[str]) -> Floats:
        try:
            terms = parse_terms(text)
            unusable = [
                name
                for name in terms.variables
                if not self._is_usable(name) or name.casefold() in shrunken
            ]
            return build_term_columns(drop_terms(terms, unusable), self._study)
        except ProficioError:
            # A formula of version 0.1 may no longer parse. A model without it spans less.
            return np.zeros((len(self._study), 0))

    def _number_levels(self, texts: Iterable[str]) -> Ints:
        """Number the crossed levels of `texts`, with a missing value as a level."""
        codes = []
        for text in texts:
            text = quote_name(text) if text in self._study.variables else text
            if all(map(self._is_usable, list_expression_variables(text))):
                codes.append(resolve_variable(text, self._study).get_codes(0) + 1)
        return cross_codes(codes, len(self._study))
