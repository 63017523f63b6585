"""The population model that a user requested, as plain values that can be saved."""

import re
from dataclasses import dataclass
from numbers import Integral

import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.formulas.matrix import find_equal_numerals
from proficio.formulas.terms import (
    FORMULA_VERSION,
    Terms,
    parse_terms,
    split_formula,
    split_random_parts,
)
from proficio.limits import check_limit
from proficio.names import CaseInsensitiveIndex, as_names
from proficio.options.choices import parse_choice
from proficio.options.models import (
    Distribution,
    PopulationOptions,
    RegressionOptions,
    WeightScaling,
)
lazy from proficio.estimation.population.registry import POPULATION_MODELS
lazy from proficio.formulas.expressions import quote_name
lazy from proficio.irt.scales import COMPOSITE, SPEED_SUFFIX, get_composite_weights

_UNCORRELATED_PART = re.compile(r"(^|\+)\s*\([^()|]*\|\|[^()|]*\)")


@dataclass(frozen=True, kw_only=True)
class ModelSpecification(PopulationOptions):
    """A formula with the population options, validated. `latent_regression` documents them.

    Attributes:
        senate: Whether each level of `group` gets the same total weight.
        factors: Variables whose levels must each have a mean.
        variance_factors: Variables that are crossed with `group` to give the residual covariances.
        random_terms: The terms that vary over `cluster`. A random part of `formula`, such as
            `(1 + x | school)`, is moved into these two.
        formula_version: The rules by which `formula` is parsed; 1 for the oldest saved models.
    """

    formula: str
    min_responses: int = RegressionOptions.min_responses
    shrink: tuple[str, ...] = ()
    senate: bool = False
    factors: tuple[str, ...] = ()
    variance_factors: tuple[str, ...] = ()
    random_terms: str = "1"
    formula_version: int = FORMULA_VERSION

    def __post_init__(self) -> None:
        for name in ("cluster", "cluster_predictors", "shrink", "factors", "variance_factors"):
            object.__setattr__(self, name, as_names(getattr(self, name)))
        self._extract_random_part()
        if self.response_times:
            self._remove_speed_scales()
        distribution = parse_choice("distribution", self.distribution, Distribution)
        object.__setattr__(self, "distribution", distribution)
        object.__setattr__(self, "scaling", parse_choice("scaling", self.scaling, WeightScaling))
        if self.group is not None and not isinstance(self.group, str):
            raise ProficioError(
                f"group is one variable; got {self.group!r}. Combine several with study.assign."
            )
        if not isinstance(self.min_responses, Integral):
            raise ProficioError(
                f"min_responses must be a whole number; got {self.min_responses!r}."
            )
        if self.senate and not self.group:
            raise ProficioError("senate=True makes groups count equally, so it needs group= too.")
        if not self.cluster and (self.cluster_predictors or self.cluster_weight):
            raise ProficioError("cluster_predictors and cluster_weight need cluster= too.")
        if self.response_times and not self._supports_several_scales:
            raise ProficioError(
                f"distribution={self.distribution!r} takes one scale, and response_times= adds a "
                "speed scale. Omit one of them."
            )

    @property
    def has_random_slopes(self) -> bool:
        return self.random_terms != "1"

    @property
    def full_formula(self) -> str:
        """`formula` with its random part, if that has slopes."""
        if not self.has_random_slopes:
            return self.formula
        return f"{self.formula} + ({self.random_terms} | {':'.join(self.cluster)})"

    @property
    def group_variables(self) -> list[str]:
        """The variables whose crossed levels each have a residual covariance."""
        return list(dict.fromkeys(filter(None, [self.group, *self.variance_factors])))

    def resolve_scales(self, study: Study) -> tuple[str, ...]:
        """Return the scales on the left of the formula, with the composite expanded."""
        if (items := study.item_table) is None:
            raise ProficioError(
                "The study has no items. Give Study(items=...), or a reader's parameters=. To "
                "analyse published plausible values, use pf.regress."
            )
        available = list(dict.fromkeys(items["scale"].tolist()))
        scale_index = CaseInsensitiveIndex(available, "scale")
        scales: list[str] = []
        for text in split_formula(self.formula)[0].split("+"):
            name = text.strip(" `")
            if name.lower() == COMPOSITE and name not in scale_index:
                scales.extend(_list_composite_scales(study, available))
            else:
                scales.append(scale_index.find(name))
        scales = list(dict.fromkeys(scales))
        check_limit("scales in one model", len(scales), "Fit fewer at once.")
        if len(scales) > 1 and not self._supports_several_scales:
            raise ProficioError(
                f"distribution={self.distribution!r} takes one scale at a time; got "
                f"{format_values(scales)}."
            )
        return tuple(scales)

    def resolve_terms(self, study: Study) -> Terms:
        """Return the right of the formula, plus the variables that only other options name."""
        text = split_formula(self.formula)[1]
        written = CaseInsensitiveIndex(
            parse_terms(text, self.formula_version).variables, "variable"
        )
        factors = list(filter(None, [self.group, *self.factors]))
        added_terms = []
        for name in dict.fromkeys([*factors, *self.cluster_predictors, *self.shrink]):
            if name not in written:
                needs_coding = name in factors and _has_numeric_levels(study.column(name))
                added_terms.append(f"C({quote_name(name)})" if needs_coding else quote_name(name))
        terms = parse_terms(" + ".join([text, *added_terms]), self.formula_version)
        return terms.bind_source(study)

    def resolve_random_terms(self, study: Study) -> Terms | None:
        """Return the terms that vary over the clusters, or None for an intercept alone."""
        if not self.has_random_slopes:
            return None
        terms = parse_terms(self.random_terms, self.formula_version)
        if not terms.variables:
            raise ProficioError(f"The random part ({self.random_terms} | ...) has no term.")
        for name in terms.variables:
            if name not in study.variables and study.find_scale(name):
                raise ProficioError(
                    f"The scale {name} cannot have a random slope. Put it in the fixed part only."
                )
        return terms.bind_source(study)

    @property
    def _supports_several_scales(self) -> bool:
        return all(model.supports_several_scales for model in POPULATION_MODELS[self.distribution])

    def _remove_speed_scales(self) -> None:
        """Accept `math + math_speed` on the left, although `response_times` adds the second."""
        left, right = split_formula(self.formula)
        texts = [text.strip() for text in left.split("+")]
        speed_scales = {(text.strip("`") + SPEED_SUFFIX).casefold() for text in texts}
        kept = [text for text in texts if text.strip("`").casefold() not in speed_scales]
        if kept != texts:
            object.__setattr__(self, "formula", f"{' + '.join(kept)} ~ {right}")

    def _extract_random_part(self) -> None:
        left, right = split_formula(self.formula)
        fixed, parts = split_random_parts(right)
        if not parts and _UNCORRELATED_PART.search(right):
            raise ProficioError(
                "Random terms are always correlated here. Write (1 + x | school), with one bar."
            )
        if not parts:
            return
        if len(parts) > 1:
            raise ProficioError(
                f"A model takes one random part, as in (1 + x + z | school); got {len(parts)}."
            )
        terms, names = parts[0].terms or "1", parts[0].cluster
        cluster = tuple(name.strip(" `") for name in names.split(":"))
        if not all(cluster) or ("/" in names and "`" not in names):
            raise ProficioError(
                f"The random part needs one level of clusters, as in ({terms} | school) or "
                f"({terms} | country:school); got ({terms} | {names})."
            )
        if self.cluster and [*map(str.casefold, self.cluster)] != [*map(str.casefold, cluster)]:
            raise ProficioError(
                f"The formula's clusters are {names}, but cluster= names "
                f"{format_values(self.cluster)}. Omit cluster=."
            )
        object.__setattr__(self, "formula", f"{left} ~ {fixed}")
        object.__setattr__(self, "cluster", cluster)
        object.__setattr__(self, "random_terms", terms)


def _has_numeric_levels(column: pd.Series) -> bool:
    """Return whether a factor needs `C()`: it has numbers other than 0 and 1, or equal numerals."""
    if column.dtype.kind in "iuf" and set(column.dropna()) != {0, 1}:
        return True
    return bool(find_equal_numerals(column))


def _list_composite_scales(study: Study, available: list[str]) -> list[str]:
    scales = list(get_composite_weights(study.scales))
    if not scales:
        raise ProficioError(
            "The study has no composite. Give the scale table a 'weight' column, or name scales: "
            f"{format_values(available)}."
        )
    if missing := [scale for scale in scales if scale not in available]:
        raise ProficioError(f"The composite includes {format_values(missing)}, which has no items.")
    return scales
