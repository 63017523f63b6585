"""The arguments of `condition`, resolved against the study before any group is fitted."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from proficio.conditioning.defaults import find_defaults
from proficio.data.column_patterns import expand_column_patterns, has_wildcard
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.formulas.terms import parse_terms
from proficio.irt.item_columns import has_parameters, is_excluded
from proficio.models.specification import ModelSpecification
from proficio.names import CaseInsensitiveIndex, as_names
from proficio.numerics.arrays import Mask
from proficio.options.conditioning import ConditioningOptions
lazy from proficio.formulas.expressions import expand_study_calls, list_expression_variables

type NameList = str | Sequence[str]
type Routing = NameList | Mapping[str, str] | None

# The default of an argument that is taken from the study. None means no variable.
AUTO = sentinel("AUTO")
STUDY_OPTIONS = ("variables", "direct", "by", "cluster")

_MIN_BACKGROUND = 5
_TERM_SYNTAX = re.compile(r"[(:+{`]")
_SEED_BOUND = 2**31  # short enough to type


@dataclass(frozen=True, kw_only=True)
class ConditioningConfig(ConditioningOptions):
    """The options with defaults filled in, patterns expanded and names spelled as in the study.

    Attributes:
        terms: The entries of `direct` that are formula terms.
        term_variables: The variables that the terms in `direct` and the entries of `group` read.
        defaulted: The options whose values were taken from the study.
    """

    scales: tuple[str, ...]
    # `field()` removes the inherited default.
    variables: tuple[str, ...] = field()
    direct: tuple[str, ...] = field()
    by: tuple[str, ...] = field()
    cluster: tuple[str, ...] = field()
    min_background: int = field()
    seed: int = field()
    terms: tuple[str, ...] = ()
    term_variables: tuple[str, ...] = ()
    defaulted: tuple[str, ...] = ()

    @property
    def direct_variables(self) -> tuple[str, ...]:
        """The entries of `direct` that are not formula terms."""
        return tuple(name for name in self.direct if name not in self.terms)

    @property
    def predictors(self) -> tuple[str, ...]:
        return (*self.direct, *self.variables, *self.process)

    @property
    def model_variables(self) -> tuple[str, ...]:
        """Every variable that the PVs are conditioned on."""
        predictors = (*self.direct_variables, *self.variables, *self.process)
        return (*self.by, *predictors, *self.term_variables, *self.cluster)

    @property
    def effective_min_background(self) -> int:
        """`min_background`, or 0 if there are too few variables for any student to reach it."""
        variable_count = len(self.direct_variables) + len(self.variables)
        return self.min_background if variable_count >= self.min_background else 0

    def to_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `condition` that repeat this model, as JSON values."""
        names = ["scales", *(option.name for option in fields(ConditioningOptions))]
        values = {name: getattr(self, name) for name in names}
        return {
            k: list(value) if isinstance(value, tuple) else value for k, value in values.items()
        }


def build_arguments(options: ConditioningOptions) -> dict[str, Any]:
    """Convert the options of a command or a study file to keyword arguments of `condition`.

    An unset list is omitted, and the single name `none` is an empty list. Commas outside brackets
    separate names.
    """
    arguments = {name: value for name, value in vars(options).items() if value is not None}
    for name in (*STUDY_OPTIONS, "process", "group"):
        if name in arguments:
            names = tuple(chain.from_iterable(map(_split_at_commas, arguments[name])))
            arguments[name] = () if [text.lower() for text in names] == ["none"] else names
    return arguments


def _split_at_commas(text: str) -> list[str]:
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def resolve_config(
    study: Study, scales: tuple[str, ...], arguments: Mapping[str, Any]
) -> tuple[ConditioningConfig, dict[str, str]]:
    """Resolve the arguments of `condition`. A default skips the variables that others name.

    Returns:
        The config, and the reason for each variable whose values exclude it from the default.
    """
    items = select_scale_items(study, scales)
    defaulted = tuple(name for name in STUDY_OPTIONS if arguments.get(name, AUTO) is AUTO)
    explicit = {
        name: () if name in defaulted else as_names(arguments.get(name))
        for name in (*STUDY_OPTIONS, "process", "group")
    }
    by, cluster = (
        tuple(dict.fromkeys(map(study.variables.find, explicit[name])))
        for name in ("by", "cluster")
    )
    terms = tuple(dict.fromkeys(text for text in explicit["direct"] if _is_term(text, study)))
    term_variables = [n for text in terms for n in expand_study_calls(parse_terms(text).variables)]
    for text in explicit["group"]:
        term_variables += [text] if text in study.variables else list_expression_variables(text)
    direct_names = [text for text in explicit["direct"] if text not in terms]
    direct = resolve_variables(direct_names, study, items, exclude=by)
    process = resolve_variables(explicit["process"], study, items, exclude=by + direct)
    variables = resolve_variables(explicit["variables"], study, items)
    rejected: dict[str, str] = {}
    if defaulted:
        defaults = find_defaults(study)
        # A column that the caller lists as a predictor is not the default country or school.
        predictors = {*direct, *process, *variables}
        if "by" in defaulted and predictors.isdisjoint(defaults.by):
            by = tuple(name for name in defaults.by if (name,) != cluster)
        # A random effect multiplies the time by up to 10, so a caller who names the questionnaire
        # gets one only on request.
        needs_cluster = "cluster" in defaulted and "variables" in defaulted
        if needs_cluster and {*predictors, *by}.isdisjoint(defaults.cluster):
            cluster = defaults.cluster
        reserved = {*by, *cluster, *process}
        if "direct" in defaulted:
            direct = tuple(name for name in defaults.direct if name not in reserved)
        if "variables" in defaulted:
            # Without a model for each country, the country is a background variable.
            candidates = (*defaults.variables, *defaults.by)
            variables = tuple(name for name in candidates if name not in reserved)
            rejected = {k: v for k, v in defaults.rejected.items() if k not in predictors}
    min_background, seed = arguments.get("min_background"), arguments.get("seed")
    if min_background is None:
        min_background = 0 if "variables" in defaulted else _MIN_BACKGROUND
    resolved = {
        "variables": tuple(name for name in variables if name not in {*by, *direct, *process}),
        "direct": direct + terms,
        "process": process,
        "by": by,
        "cluster": cluster,
        "group": tuple(dict.fromkeys(explicit["group"])),
        "min_background": min_background,
        "seed": generate_seed() if seed is None else seed,
        "terms": terms,
        "term_variables": resolve_variables(term_variables, study, items),
        "defaulted": defaulted,
    }
    return ConditioningConfig(scales=scales, **{**arguments, **resolved}), rejected


def _is_term(text: str, study: Study) -> bool:
    """Return whether an entry of `direct` is a formula term, and not a name or a pattern."""
    if text in study.variables:
        return False
    if _TERM_SYNTAX.search(text):
        return not has_wildcard(text) or not _matches_column(text, study)
    # `a*b` is an interaction if it is not a pattern that matches.
    factors = [factor.strip() for factor in text.split("*")]
    return all(name in study.variables for name in factors) and not _matches_column(text, study)


def _matches_column(pattern: str, study: Study) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for name in study.data)


def generate_seed() -> int:
    """Return a seed from the operating system's entropy."""
    return int(np.random.default_rng().integers(_SEED_BOUND))


def list_requested_scales(scales: NameList | None, study: Study) -> tuple[str, ...]:
    """Return the entries of `scales` as they are typed, or all the study's scales for None."""
    if not isinstance(study, Study):
        raise ProficioError(
            f"study must be a Study; got {type(study).__name__}. Use pf.Study(data, items=...)."
        )
    names = as_names(scales)
    if not names and study.items is None:
        names = tuple(study.plausible)[:1] or ("theta",)  # the error then names this scale
    elif not names and study.items is not None:
        names = tuple(study.items["scale"].unique())
    if any("~" in name for name in names):
        raise ProficioError(
            f"scales takes names without ~; got {scales!r}. Pass the predictors as variables=."
        )
    return names


def resolve_scales(scales: NameList | None, study: Study) -> tuple[str, ...]:
    """Return the scales in a name, `composite`, `a + b` or a list; or all of them for None."""
    names = list_requested_scales(scales, study)
    return ModelSpecification(formula=" + ".join(names)).resolve_scales(study)


def select_scale_items(study: Study, scales: Sequence[str]) -> pd.DataFrame:
    """Return all the item table's rows for the items that measure any of `scales`."""
    items = study.items
    assert items is not None
    return items[items["item"].isin(items["item"][items["scale"].isin(scales)])]


def require_parameters(items: pd.DataFrame) -> None:
    """Raise an error if an item that is not excluded lacks parameters."""
    lacks_parameters = ~has_parameters(items) & ~is_excluded(items)
    if lacks_parameters.any():
        raise ProficioError(
            f"Item {format_values(items['item'][lacks_parameters].unique())} has no parameters. "
            "Estimate them with pf.calibrate, and condition its .study."
        )


def resolve_variables(
    patterns: NameList | None, study: Study, items: pd.DataFrame, exclude: Sequence[str] = ()
) -> tuple[str, ...]:
    """Expand names and patterns to the study's column names, without those in `exclude`.

    A pattern does not match items, PVs, ids or the design's columns.
    """
    score_columns = CaseInsensitiveIndex(chain(items["item"], *study.plausible.values()), "column")
    design_columns = CaseInsensitiveIndex([*study.design.columns, *as_names(study.id)], "column")
    candidates = [
        name for name in study.data if name not in score_columns and name not in design_columns
    ]
    names = expand_column_patterns(list(as_names(patterns)), candidates)
    if invalid_names := [name for name in names if name in score_columns]:
        raise ProficioError(
            f"{format_values(invalid_names)} is an item or a plausible value, so conditioning on "
            "it would count the responses twice. Omit it."
        )
    stored_names = dict.fromkeys(str(study.column(name, keep_missing=True).name) for name in names)
    return tuple(name for name in stored_names if name not in exclude)


def get_routing_masks(routed: Routing, study: Study, scales: Sequence[str]) -> dict[str, Mask]:
    """Return, for each scale in `routed`, the rows that keep their PVs of it."""
    expressions = routed if isinstance(routed, Mapping) else dict.fromkeys(as_names(routed))
    masks = {}
    for name, expression in expressions.items():
        scale = CaseInsensitiveIndex(scales, "scale").find(name)
        if expression is None:
            masks[scale] = find_respondents(study, select_scale_items(study, [scale]))
        else:
            masks[scale] = study.data.index.isin(study.subset(expression).data.index)
    return masks


def find_respondents(study: Study, items: pd.DataFrame) -> Mask:
    """Return the rows with a response to any of `items`."""
    names = items["item"].unique()
    columns = [study.variables.find(name) for name in names if name in study.variables]
    return study.data[columns].notna().any(axis=1).to_numpy()
