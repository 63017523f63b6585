"""Parsing the right of a formula into terms, whose factors are variables or expressions."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

lazy from formulaic import Formula, SimpleFormula
lazy from formulaic.errors import FormulaicError
lazy from formulaic.parser import DefaultFormulaParser
lazy from formulaic.parser.algos.sanitize_tokens import sanitize_python_code
lazy from formulaic.parser.types import ASTNode, Factor, Term, Token

from proficio.errors import ProficioError
from proficio.formulas.syntax import (
    Expression,
    Reference,
    abbreviate_text,
    parse_expression,
    parse_study_call,
)
from proficio.formulas.values import Column, VariableSource, read_variable
from proficio.limits import LIMITS, check_limit
lazy from proficio.formulas.factors import FACTOR_FUNCTIONS, check_factor

# Version 1 is the semantics of models that were saved without a version; see `legacy`.
FORMULA_VERSION = 2
# formulaic's rank reduction takes exponential time in the number of factors in a term.
MAX_INTERACTION_ORDER = 7
# formulaic expands `(a + b) ** k` by enumerating every k-tuple of terms.
_MAX_POWER_FACTORS = 500_000

_FACTOR_START = re.compile(r"`[^`]*`|(?P<start>(?<![\w.])[^\W\d][\w.]*\(|\{)")
_BRACKET = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|(?P<open>[({\[])|(?P<close>[)}\]])"""
)
_OFFSET = re.compile(r"offset\((\s*\S.*)\)", re.DOTALL)
_RANDOM_PART = re.compile(r"\+?\s*\(((?:[^()|]|\([^()|]*\))*)\|([^()|]*)\)")

# A dataclass evaluates its annotations, which would import formulaic. An alias is evaluated lazily.
type _ParsedTerms = SimpleFormula


class RandomPart(NamedTuple):
    """A formula's `(terms | cluster)`, as text."""

    terms: str
    cluster: str


@dataclass(frozen=True)
class Terms:
    """The right of a formula, with the variables that it reads as the formula spells them.

    Every factor of `parsed` is a lookup, of a variable or of a key of `expressions`. `templates`
    holds the levels and codebook entry of each variable that an expression reads.
    """

    text: str
    variables: tuple[str, ...]
    parsed: _ParsedTerms
    expressions: Mapping[str, Expression]
    version: int = FORMULA_VERSION
    templates: Mapping[str, Column] = field(default_factory=frozendict)

    @property
    def factors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for term in self.parsed for name in get_factors(term)))

    @property
    def expression_variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(n for each in self.expressions.values() for n in each.variables))

    def get_variables(self, factor: str) -> tuple[str, ...]:
        return self.expressions[factor].variables if factor in self.expressions else (factor,)

    def bind_source(self, source: VariableSource) -> Terms:
        """Return terms whose labels and codes are those of `source`, for any rows or new data."""
        templates = {name: read_variable(source, name) for name in self.expression_variables}
        return replace(self, templates=templates)


def get_factors(term: Term) -> list[str]:
    """Return the names of a term's factors, without numeric literals."""
    return [f.expr for f in term.factors if f.eval_method is Factor.EvalMethod.LOOKUP]


def split_formula(formula: str) -> tuple[str, str]:
    """Return the two sides of `outcome ~ predictors`. Without a `~` the right is the intercept."""
    if not isinstance(formula, str):
        raise ProficioError(
            f"A formula is text such as 'math ~ sex'; got {type(formula).__name__}."
        )
    left, tilde, right = (part.strip() for part in formula.partition("~"))
    if not left or (tilde and not right):
        raise ProficioError(f"{formula!r} needs both sides, as in 'math ~ sex' or 'math ~ 1'.")
    return left, right or "1"


def split_random_parts(text: str) -> tuple[str, list[RandomPart]]:
    """Return the fixed part of a formula's right side, and each `(terms | cluster)`.

    A `|` inside a function call is a logical or.
    """
    masked = list(text)
    for start, stop in _find_expressions(text):
        masked[start:stop] = "_" * (stop - start)
    matches = list(_RANDOM_PART.finditer("".join(masked)))
    parts = [
        RandomPart(text[m.start(1) : m.end(1)].strip(), text[m.start(2) : m.end(2)].strip())
        for m in matches
    ]
    for match in reversed(matches):
        text = text[: match.start()] + text[match.end() :]
    return text.strip().removeprefix("+").strip() or "1", parts


def split_offset(text: str) -> tuple[str, str | None]:
    """Return a formula's right side without its `offset(...)` terms, and their sum or None."""
    offsets: list[str] = []
    for start, stop in reversed(list(_find_expressions(text))):
        before, after = text[:start].rstrip(), text[stop:].lstrip()
        is_term = before[-1:] in ("", "+") and after[:1] in ("", "+", "-")
        if is_term and (match := _OFFSET.fullmatch(text, start, stop)):
            offsets.insert(0, match[1].strip())
            text = f"{before.removesuffix('+')}{after}"
    if len(offsets) > 1:
        offsets = [f"({each})" for each in offsets]
    return text.strip().removeprefix("+").strip() or "1", " + ".join(offsets) or None


@lru_cache(maxsize=64)
def parse_terms(text: str, version: int = FORMULA_VERSION) -> Terms:
    """Read the right of a formula, refusing any code beyond plain expressions."""
    check_limit("characters in a formula", len(text), "Use pf.condition for many variables.")
    if split_random_parts(text)[1]:
        raise ProficioError("A formula here takes no (1 | school). Pass cluster='school'.")
    skeleton, expressions = _extract_expressions(text, version)
    if "." in skeleton.split():
        raise ProficioError("A formula takes no '.'. Name the variables, or use pf.condition.")
    try:
        if version > 1 and re.search("[*:^]", skeleton):
            _check_expansion(DefaultFormulaParser().get_ast(skeleton), text)
        parsed = Formula(skeleton)
    except ProficioError:
        raise
    except (FormulaicError, SyntaxError, ValueError, TypeError, StopIteration) as error:
        reason = str(error).split("\n")[0]
        raise ProficioError(
            f"Cannot use the formula terms {abbreviate_text(text)}: {reason} Write arithmetic "
            "or a comparison inside I(), as in I(x > 0), and a variable name with spaces or "
            "brackets in `backticks`."
        ) from error
    if not isinstance(parsed, SimpleFormula):
        raise ProficioError(f"Cannot read {text!r}: a formula has one ~ and no |.")
    names = {placeholder: name for placeholder, (name, _) in expressions.items()}
    renamed = []
    for term in parsed:
        if any(f.eval_method is Factor.EvalMethod.PYTHON for f in term.factors):
            raise ProficioError(f"The term {str(term)!r} is not allowed in a formula.")
        factors = [
            Factor(names[f.expr], eval_method="lookup") if f.expr in names else f
            for f in term.factors
        ]
        renamed.append(Term(factors))
    used = {name for term in renamed for name in get_factors(term)}
    by_name = {
        name: expression
        for name, expression in expressions.values()
        if name in used and not parse_study_call(name)  # such a factor is a plain variable
    }
    terms = Terms(text, (), SimpleFormula(renamed, _ordering="none"), by_name, version)
    variables = (name for factor in terms.factors for name in terms.get_variables(factor))
    return replace(terms, variables=tuple(dict.fromkeys(variables)))


def _find_expressions(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each function call, with its method calls, and of each `{...}`."""
    position = 0
    while match := _FACTOR_START.search(text, position):
        position = match.end()
        if not match["start"]:
            continue
        depth = 1
        for bracket in _BRACKET.finditer(text, position):
            depth += bool(bracket["open"]) - bool(bracket["close"])
            position = bracket.end()
            if depth == 0 and not text.startswith((".", "(", "["), position):
                break
        yield match.start(), position


def _extract_expressions(text: str, version: int) -> tuple[str, dict[str, tuple[str, Expression]]]:
    """Replace each expression by a placeholder, since formulaic would parse it as Python.

    Returns the new text, and the factor name and expression of each placeholder.
    """
    pieces, position = [], 0
    placeholders: dict[str, str] = {}
    expressions = {}
    for start, stop in _find_expressions(text):
        source = text[start:stop]
        source = source[1:].removesuffix("}").strip() if source.startswith("{") else source
        expression = parse_expression(source, FACTOR_FUNCTIONS, python_precedence=version == 1)
        check_factor(expression)
        name = _format_factor_name(expression, version)
        placeholder = placeholders.setdefault(name, f"__factor_{len(placeholders)}")
        expressions[placeholder] = name, expression
        pieces += [text[position:start], f" {placeholder} "]
        position = stop
    return "".join([*pieces, text[position:]]), expressions


def _format_factor_name(expression: Expression, version: int) -> str:
    """Return the expression with normalized spacing, unless that would change its meaning."""
    match expression.instructions:
        case (Reference(call),) if parse_study_call(call):
            return call
    try:
        name: str = sanitize_python_code(expression.text)
        normalized = parse_expression(name, FACTOR_FUNCTIONS, python_precedence=version == 1)
    except SyntaxError, RecursionError, ProficioError:
        return expression.text
    return name if normalized.instructions == expression.instructions else expression.text


def _check_expansion(root: ASTNode | Token | None, text: str) -> None:
    """Refuse a formula whose operators give too many terms, before they are expanded."""
    nodes = [root]
    for node in nodes:
        nodes += node.args if isinstance(node, ASTNode) else ()
    sizes: dict[int, tuple[int, int]] = {}  # upper bounds of term count and interaction order
    remedy = "Join fewer variables by * or :, or write (a + b + c) ** 2 for all pairs."
    for node in reversed(nodes):
        sizes[id(node)] = 1, 1
        if not isinstance(node, ASTNode) or not node.args:
            continue
        (left, left_order), (right, right_order) = (sizes[id(node.args[k])] for k in (0, -1))
        order = left_order + right_order
        match node.operator.symbol:
            case "*":
                count = left + right + left * right
            case ":":
                count = left * right
            case "/" | "in":
                count = left + right
            case "**" | "^":
                power = _check_power(left, node.args[1], text)
                count = sum(math.comb(left, k) for k in range(1, power + 1))
                order = left_order * min(power, left)
            case "+" if len(node.args) == 2:
                count, order = left + right, max(left_order, right_order)
            case _:
                count, order = left, left_order
        if order > MAX_INTERACTION_ORDER:
            raise ProficioError(
                f"{abbreviate_text(text)} has an interaction of more than {MAX_INTERACTION_ORDER} "
                f"variables, which is the limit. {remedy}"
            )
        if count > 2 * LIMITS["columns in a model matrix"]:  # `count` includes duplicates
            check_limit("columns in a model matrix", count, remedy)
        sizes[id(node)] = count, order


def _check_power(term_count: int, exponent: object, text: str) -> int:
    """Return the exponent of `terms ** exponent`, which means interactions up to that order."""
    if term_count == 1:
        raise ProficioError(
            f"In {abbreviate_text(text)}, ** or ^ on one term has no effect. Write a power as "
            "I(x ** 2)."
        )
    power = int(str(exponent)) if str(exponent).isdecimal() else 0
    if not 0 < power <= MAX_INTERACTION_ORDER or power * term_count**power > _MAX_POWER_FACTORS:
        raise ProficioError(
            f"In {abbreviate_text(text)}, the exponent of ** must be an integer from 1 to "
            f"{MAX_INTERACTION_ORDER}, with exponent * terms ** exponent within the limit of "
            f"{_MAX_POWER_FACTORS:,}; got {exponent} for {term_count} terms."
        )
    return power
