"""Display text for variables, expressions, values and model terms."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from textwrap import shorten
from typing import NamedTuple

import numpy as np
import pandas as pd

from proficio.codebook import Variable, format_code
from proficio.data.study import Study
from proficio.errors import ProficioError
lazy from proficio.formulas.matrix import INTERCEPT

type LabelOverrides = Mapping[str, str | Mapping[object, str]]

TIMES = "\N{MULTIPLICATION SIGN}"
COMPONENT_TERM = re.compile(r"(var|cov)\(.*\)|ICC(\(.*\))?")
# The keys of results whose values are themselves names of variables.
_VARIABLE_KEYS = ("variable", "scale", "outcome", "x", "y")
_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_TOKEN = re.compile(rf"{_QUOTED}|.", re.DOTALL)
_NAME_OR_TEXT = re.compile(rf"{_QUOTED}|(?<![\w.])[^\W\d]\w*+(?![(.])")
_CALL_OR_NAME = re.compile(rf"\w+\((?:{_QUOTED}|[^()])*+\)|{_NAME_OR_TEXT.pattern}")
_TITLE_WORDS = frozenset({"Mean", "Percent", "Percentiles", "level", "average", "by", "of", "at"})
_CALL = re.compile(r"(?:np\.)?(\w+)\((.*)\)", re.DOTALL)
_POWER = re.compile(r"(\w+|`[^`]*`) ?\*\* ?([23])")
_LEVEL_END = re.compile(r"\]:|\]$")
_CHANGED_REFERENCE = re.compile(r"(?: \([^()]*(?:\([^()]*\)[^()]*)* from .*\))$", re.DOTALL)
# IEA's files have descriptions such as `GEN\SEX OF TEACHER` and `*STUDENTS LIKE READING/IDX*`.
_DESCRIPTION_MARKUP = re.compile(r"^\*|^[A-Z]{3,4}\\|(?:/(?:IDX|SCL)(?: T)?)?\*$|/(?:IDX|SCL)$")
_MAX_ANNOTATION_LENGTH = 45
_NTILE_NAMES = frozendict({"3": "third", "4": "quarter", "5": "fifth", "10": "tenth"})
_ORDINALS = ("Second", "Third", "Fourth", "Fifth", "Sixth", "Seventh", "Eighth", "Ninth")
_FUNCTION_TEMPLATES = frozendict(
    log="Log of {}",
    center="{}, centred",
    scale="{}, standardised",
    standardize="{}, standardised",
    level="{} level",
    cut="{}",
    recode="{}",
    group_mean="{}, group mean",
)


class TermFactor(NamedTuple):
    """One factor of a model term.

    Attributes:
        expression: The variable or expression, without an enclosing `C()` or `I()`.
        level: The category or basis column, or None for a numeric factor.
        has_reference: Whether the level is contrasted with a reference level.
    """

    expression: str
    level: str | None = None
    has_reference: bool = False


class ParsedTerm(NamedTuple):
    """The factors of a term, and its remark about a changed reference level, if any."""

    factors: tuple[TermFactor, ...]
    remark: str = ""


class Labeler:
    """Looks labels up in the user's overrides, and then in the study's codebook.

    Args:
        study: The study with the codebook, or None.
        overrides: Text by variable, expression, term or value. A value of one variable is
            written `"sex[1]"` or `{"sex": {1: "Male"}}`.
    """

    def __init__(self, study: Study | None = None, overrides: LabelOverrides | None = None) -> None:
        if not isinstance(overrides, Mapping | None):
            raise ProficioError(f"labels must map names to text; got {overrides!r}.")
        self._study = study
        self._overrides: dict[str, str] = {}
        self._parsed_terms: dict[str, ParsedTerm] = {}
        for name, label in (overrides or {}).items():
            if isinstance(label, Mapping):
                for value, text in label.items():
                    self._overrides[_normalize_key(f"{name}[{format_code(value)}]")] = str(text)
            else:
                self._overrides[_normalize_key(format_code(name))] = str(label)

    def get_override(self, name: str) -> str | None:
        """Return the user's label of `name`, in any letter case and spacing."""
        return self._overrides.get(_normalize_key(name))

    def format_variable(self, text: str) -> str:
        """Return the label of a variable, a scale or an expression."""
        if (label := self.find_label(text)) is not None:
            return label
        if power := _POWER.fullmatch(text):
            return f"{self.format_variable(power[1])}, {'squared' if power[2] == '2' else 'cubed'}"
        function, arguments = _parse_call(text)
        if function in ("C", "I"):
            return self.format_variable(arguments[0])
        if function == "ntile" and len(arguments) == 2 and arguments[1] in _NTILE_NAMES:
            return f"{self.format_variable(arguments[0])} ({_NTILE_NAMES[arguments[1]]}s)"
        if function in _FUNCTION_TEMPLATES:
            return _FUNCTION_TEMPLATES[function].format(self.format_variable(arguments[0]))
        return _NAME_OR_TEXT.sub(lambda name: self.find_label(name[0]) or name[0], text)

    def replace_names(self, sentence: str) -> str:
        """Return a result's title with labels in place of its variables and function calls."""

        def replace_name(match: re.Match[str]) -> str:
            return match[0] if match[0] in _TITLE_WORDS else self.format_variable(match[0])

        return _CALL_OR_NAME.sub(replace_name, sentence)

    def format_keys(self, variable: str, values: Iterable[object]) -> dict[object, str]:
        """Return `format_key` of each value. Labels that would be equal get the value appended."""
        return _make_labels_unique({value: self.format_key(variable, value) for value in values})

    def format_values(self, variable: str, values: Iterable[object]) -> dict[object, str]:
        """Return `format_value` of each value, made distinct as in `format_keys`."""
        return _make_labels_unique({value: self.format_value(variable, value) for value in values})

    def find_reference(self, variable: str, levels: Collection[str | None]) -> str | None:
        """Return the label of a variable's only value that is not among `levels`, if any."""
        if self._study is None or not self._is_variable(variable):
            return None
        values = self._study.column(variable).dropna().unique()
        unused = [each for each in values if {str(each), format_code(each)}.isdisjoint(levels)]
        return self.format_value(variable, unused[0]) if len(unused) == 1 else None

    def format_variables(self, texts: Iterable[str]) -> dict[str, str]:
        """Return the label of each text. Labels that would be equal get the text appended."""
        return _make_labels_unique({text: self.format_variable(text) for text in texts})

    def format_value(self, variable: str, value: object) -> str:
        """Return the label of one value of `variable`."""
        return self.find_value_label(variable, value) or _format_plain_value(value)

    def format_key(self, variable: str, value: object) -> str:
        """Return a value's label, after that of `variable` if the value says nothing alone."""
        if variable == "term":
            return self.format_term(str(value))
        if variable in _VARIABLE_KEYS and not self._is_variable(variable):
            return self.format_variable(str(value))
        if label := self.find_value_label(variable, value):
            return label.capitalize() if variable == "component" and label.islower() else label
        return f"{self.format_variable(variable)}: {_format_plain_value(value)}"

    def find_value_label(self, variable: str, value: object) -> str | None:
        """Return the label of a value, or None for an unlabelled number or boolean."""
        code = format_code(value)
        is_text = isinstance(value, str) and not _is_literal(value)
        label = self.get_override(f"{variable}[{code}]") or (is_text and self.get_override(code))
        if label:
            return label
        label = self.find_code_label(variable, value) or _label_ntiles(variable).get(code)
        return label or (self._label_difference(variable, code) if is_text else None)

    def _label_difference(self, variable: str, text: str) -> str:
        """Return a difference of two labelled values, such as `2 - 1`, by their labels."""
        parts = text.split(" - ")
        if len(parts) != 2 or text in self._get_entry(variable).values.values():
            return text
        return " - ".join(self.find_value_label(variable, part) or part for part in parts)

    def find_code_label(self, variable: str, value: object) -> str | None:
        """Return the codebook's label of a code, or None if `value` has none or is a label."""
        labels, code = self._get_entry(variable).values, format_code(value)
        if value in labels.values():
            return None
        matches = (text for each, text in labels.items() if code in (format_code(each), str(each)))
        return next(matches, None)

    def format_term(self, term: str) -> str:
        """Return a model term as one line, such as `Sex: Female` or a product of such parts."""
        if (label := self.get_override(term)) is not None:
            return label
        if term == "total" and not self._is_variable(term):
            return "Total"
        factors, remark = self.parse_term(term)
        parts = [
            self.format_variable(expression)
            + ("" if level is None else f": {self.format_value(expression, level)}")
            for expression, level, _ in factors
        ]
        return f" {TIMES} ".join(parts) + remark

    def parse_term(self, term: str) -> ParsedTerm:
        """Split a model column's name, such as `x:C(sex)[T.2]`, into its factors."""
        if term not in self._parsed_terms:
            self._parsed_terms[term] = self._split_term(term)
        return self._parsed_terms[term]

    def _split_term(self, term: str) -> ParsedTerm:
        remark = ""
        if not self._is_variable(term) and (match := _CHANGED_REFERENCE.search(term)):
            head = term[: match.start()]
            if head.count("[") == head.count("]"):
                term, remark = head, match[0]
        factors, start = [], 0
        while start < len(term):
            stop = self._find_factor_end(term, start)
            expression = self._unwrap_factor(term[start:stop])
            if term.startswith("[", stop):
                if (end := self._find_level_end(term, stop)) is None:
                    return ParsedTerm((TermFactor(term),), remark)
                level = term[stop + 1 : end]
                factors.append(TermFactor(expression, level.removeprefix("T."), level[:2] == "T."))
                stop = end + 1
            else:
                factors.append(TermFactor(expression))
            start = stop + 1
        return ParsedTerm(tuple(factors), remark)

    def _find_factor_end(self, term: str, start: int) -> int:
        """Return the index of the `:` or `[` that ends the factor at `start`."""
        delimiters = [*(m.start() for m in re.finditer(r"[:\[]", term)), len(term)]
        # A variable's own name may contain either character.
        for stop in reversed(delimiters):
            if stop > start and self._is_variable(term[start:stop]):
                return stop
        return next((start + i for i in _find_top_level(term[start:], ":[")), len(term))

    def _find_level_end(self, term: str, start: int) -> int | None:
        """Return the index of the `]` that precedes the next factor or the end of the term."""
        for bracket in _LEVEL_END.finditer(term, start):
            following = term[bracket.end() : self._find_factor_end(term, bracket.end())]
            is_factor = self.find_label(following) is not None or _parse_call(following)[0]
            if bracket[0] == "]" or is_factor or self._study is None:
                return bracket.start()
        return None

    def _unwrap_factor(self, text: str) -> str:
        if self._is_variable(text):
            return text
        function, arguments = _parse_call(text)
        return arguments[0] if function in ("C", "I") else text

    def _is_variable(self, name: str) -> bool:
        return self._study is not None and name in self._study.variables

    def find_label(self, text: str) -> str | None:
        """Return the label of a name, or None if it is no variable, scale or override."""
        name = text.strip("`")
        if (label := self.get_override(name)) is not None:
            return label
        if self._study is not None and (scale := self._study.find_scale(name)):
            return scale[:1].upper() + scale[1:].replace("_", " ") if scale.islower() else scale
        if self._is_variable(name):
            return _normalize_description(self._get_entry(name).label.strip()) or name
        return None

    def _get_entry(self, name: str) -> Variable:
        name = name.strip("`")
        if self._study is None or not self._is_variable(name):
            return Variable()
        return self._study.codebook.get(self._study.variables.find(name), Variable())


def annotate_codes(table: pd.DataFrame, keys: Iterable[str], study: Study) -> pd.DataFrame:
    """Return `table` with the codebook's label after each bare code in the columns `keys`."""
    labeler = Labeler(study)

    def annotate_value(key: str, value: object) -> object:
        levels = [(key, value)]
        if key == "term":
            levels = [factor[:2] for factor in labeler.parse_term(str(value)).factors]
        labels = [
            shorten(label, _MAX_ANNOTATION_LENGTH, placeholder="...")
            for name, code in levels
            if _is_literal(format_code(code)) and (label := labeler.find_code_label(name, code))
        ]
        return f"{format_code(value)} ({', '.join(labels)})" if labels else value

    annotated = {
        key: {value: annotate_value(key, value) for value in table[key].dropna().unique().tolist()}
        for key in keys
    }
    return table.assign(
        **{
            key: [values.get(value, value) for value in table[key].tolist()]
            for key, values in annotated.items()
            if any(text != value for value, text in values.items())
        }
    )


def is_slope_term(term: str) -> bool:
    """Return whether a term is neither the intercept nor a variance component."""
    return term.partition(" (")[0] != INTERCEPT and not COMPONENT_TERM.fullmatch(term)


def _normalize_description(description: str) -> str:
    """Return a description without IEA's markup, and in sentence case if it had any."""
    text = _DESCRIPTION_MARKUP.sub("", description)
    if text == description or not text.isupper():
        return description
    return text.replace("\\", ": ").strip().capitalize()


def _make_labels_unique[Key](labels: dict[Key, str]) -> dict[Key, str]:
    uses = Counter(labels.values())
    return {key: f"{text} ({key})" if uses[text] > 1 else text for key, text in labels.items()}


def _label_ntiles(text: str) -> dict[str, str]:
    """Return labels such as `Bottom quarter` if `text` is a call of `ntile`."""
    function, arguments = _parse_call(text)
    if function != "ntile" or len(arguments) != 2 or arguments[1] not in _NTILE_NAMES:
        return {}
    ranks = ["Bottom", *_ORDINALS[: int(arguments[1]) - 2], "Top"]
    name = _NTILE_NAMES[arguments[1]]
    return {str(code): f"{rank} {name}" for code, rank in enumerate(ranks, 1)}


def _normalize_key(name: str) -> str:
    return "".join(name.split()).casefold()


def _is_literal(text: str) -> bool:
    """Return whether `text` spells a number or a boolean, as the levels in term names do."""
    return bool(re.fullmatch(r"True|False|-?\d+(\.\d+)?", text))


def _format_plain_value(value: object) -> str:
    if isinstance(value, bool | np.bool_) or value in ("True", "False"):
        return "Yes" if str(value) == "True" else "No"
    return f"{value:.10g}" if isinstance(value, float) else str(value).removesuffix(".0")


def _find_top_level(text: str, characters: str) -> list[int]:
    """Return the indices of `characters` that are outside parentheses and quotes."""
    indices, depth = [], 0
    for token in _TOKEN.finditer(text):
        if depth == 0 and token[0] in characters:
            indices.append(token.start())
        depth += (token[0] == "(") - (token[0] == ")")
    return indices


def _parse_call(text: str) -> tuple[str | None, list[str]]:
    """Return the function and arguments of a text that is one call, or else None."""
    call = _CALL.fullmatch(text)
    if not call or _find_top_level(call[2], ")"):
        return None, []
    bounds = [-1, *_find_top_level(call[2], ","), len(call[2])]
    return call[1], [call[2][bounds[i] + 1 : stop].strip() for i, stop in enumerate(bounds[1:])]
