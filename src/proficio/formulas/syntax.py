"""Parsing an expression into postfix instructions.

Expressions are stored in study files and saved models, so only literals, variables, operators and
named functions are accepted, and nothing is passed to `eval`.
"""

import ast
import re
from collections.abc import Container
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeGuard

from proficio.errors import ProficioError
from proficio.limits import check_limit

type Literal = bool | int | float | str | None

_TOKEN = re.compile(
    r"""(?P<text>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|`(?P<name>[^`]*)`"""
    r"|(?P<logic>&&?|\|\|?|!(?!=))|(?P<space>\s+)"
)
# These read the study's weights, cuts or samples, so the study computes them. An expression refers
# to such a call as to a variable, whose name is the text of the call.
STUDY_FUNCTIONS = ("group_mean", "level", "ntile")
_STUDY_CALL = re.compile(rf"({'|'.join(STUDY_FUNCTIONS)})\(.*\)", re.DOTALL)
_QUOTED_NAME = re.compile(r"quoted_\d+_")
_LOGIC_KEYWORDS = {"&": " and ", "|": " or ", "!": " not "}
_OPERATORS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//"},
    **{ast.Mod: "%", ast.Pow: "**", ast.USub: "unary -", ast.UAdd: "unary +"},
    **{ast.And: "and", ast.BitAnd: "and", ast.Or: "or", ast.BitOr: "or"},
    **{ast.Not: "not", ast.Invert: "not", ast.In: "in", ast.NotIn: "not in"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
}


@dataclass(frozen=True)
class Constant:
    value: Literal


@dataclass(frozen=True)
class Reference:
    name: str


@dataclass(frozen=True)
class Call:
    """Pops `argument_count` values, of which the last are named by `keywords`.

    `function` is an operator, a function name, or a method name with a leading dot.
    """

    function: str
    argument_count: int
    keywords: tuple[str, ...] = ()


type Instruction = Constant | Reference | Call


@dataclass(frozen=True)
class Expression:
    """An expression tree in postfix order, so that its depth needs no recursion."""

    text: str
    instructions: tuple[Instruction, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        names = (step.name for step in self.instructions if isinstance(step, Reference))
        return tuple(dict.fromkeys(names))

    @property
    def functions(self) -> tuple[str, ...]:
        return tuple(step.function for step in self.instructions if isinstance(step, Call))


@dataclass(frozen=True)
class StudyCall:
    """A call of one of `STUDY_FUNCTIONS`, with the text of each argument."""

    function: str
    arguments: tuple[str, ...]
    keywords: frozendict[str, str]


def parse_expression(
    text: str, functions: Container[str], *, python_precedence: bool = False
) -> Expression:
    """Parse `text`, which may call `functions` only.

    As in R, `&`, `|` and `!` bind after comparisons, unless `python_precedence` is set.
    """
    root, quoted_names = _parse_tree(text, python_precedence)
    pending = [root]
    instructions: list[Instruction] = []
    while pending:
        node = pending.pop()
        if _is_study_call_node(node):
            instructions.append(Reference(_format_node(node, quoted_names)))
            continue
        instruction, operands = _translate_node(node, text, functions)
        if isinstance(instruction, Reference):
            instruction = Reference(quoted_names.get(instruction.name, instruction.name))
        instructions.append(instruction)
        pending += operands
    return Expression(text, tuple(reversed(instructions)))


@lru_cache(maxsize=4096)
def parse_study_call(name: str) -> StudyCall | None:
    """Return the call that the name of a `Reference` spells, or None for any other name."""
    if not _STUDY_CALL.fullmatch(name):
        return None
    try:
        node, quoted_names = _parse_tree(name, python_precedence=False)
    except ProficioError:
        return None
    if not _is_study_call_node(node):
        return None

    def format_argument(argument: ast.expr) -> str:
        match argument:
            case ast.Constant(value=str(variable)):  # no parameter takes text
                return f"`{variable}`"
            case ast.List(elts=elements) | ast.Tuple(elts=elements):
                return f"[{', '.join(map(format_argument, elements))}]"
        return _format_node(argument, quoted_names)

    return StudyCall(
        ast.unparse(node.func),
        tuple(map(format_argument, node.args)),
        frozendict({str(each.arg): format_argument(each.value) for each in node.keywords}),
    )


def _is_study_call_node(node: ast.expr) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) in STUDY_FUNCTIONS


def _format_node(node: ast.expr, quoted_names: dict[str, str]) -> str:
    """Return the text of `node` with normalized spacing, and its quoted names in backticks."""

    def restore_name(match: re.Match[str]) -> str:
        return f"`{quoted_names[match[0]]}`" if match[0] in quoted_names else match[0]

    try:
        return _QUOTED_NAME.sub(restore_name, ast.unparse(node))
    except RecursionError as error:
        raise ProficioError(
            f"An argument of {' or '.join(STUDY_FUNCTIONS)} has too many chained operations. "
            "Compute it first, with study.assign."
        ) from error


def _parse_tree(text: str, python_precedence: bool) -> tuple[ast.expr, dict[str, str]]:
    """Return Python's tree of `text`, and the quoted name behind each placeholder in it."""
    check_limit("characters in a formula", len(text), "Compute parts first, with study.assign.")
    quoted_names: dict[str, str] = {}

    def replace_token(match: re.Match[str]) -> str:
        if match["name"] is not None:
            quoted_names[f"quoted_{len(quoted_names)}_"] = match["name"]
            return f" {next(reversed(quoted_names))} "
        if match["logic"] and not python_precedence:
            return _LOGIC_KEYWORDS[match["logic"][0]]
        return " " if match["space"] else match[0]

    try:
        return ast.parse(_TOKEN.sub(replace_token, text).strip(), mode="eval").body, quoted_names
    except (RecursionError, MemoryError) as error:
        raise ProficioError(
            f"The expression {abbreviate_text(text)} has too many chained operations. Compute "
            "parts first, with study.assign."
        ) from error
    except (SyntaxError, ValueError) as error:
        raise ProficioError(
            f"Cannot read the expression {abbreviate_text(text)}. Compare with ==, put text in "
            "quotes, and put a variable name with spaces in `backticks`."
        ) from error


def abbreviate_text(text: str, max_length: int = 120) -> str:
    """Return `text` quoted for an error message, and truncated to `max_length` characters."""
    return repr(text if len(text) <= max_length else f"{text[:max_length]}...")


def _translate_node(
    node: ast.expr, text: str, functions: Container[str]
) -> tuple[Instruction, list[ast.expr]]:
    """Return the instruction for `node`, and its operands from left to right."""
    match node:
        case ast.Constant(value=bool() | int() | float() | str() | None as value):
            return Constant(value), []
        case ast.Attribute(value=ast.Name(id="np"), attr="nan"):
            return Constant(None), []
        case ast.Name(id=name) if not name.startswith("__"):
            return Reference(name), []
        case ast.List(elts=elements) | ast.Tuple(elts=elements):
            return Call("list", len(elements)), elements
        case ast.Dict(keys=keys, values=values) if all(keys):
            operands = [part for pair in zip(keys, values, strict=True) for part in pair if part]
            return Call("mapping", len(operands)), operands
        case ast.BinOp(op=ast.BitXor()):
            raise ProficioError(f"Write ** in place of ^ for a power in {abbreviate_text(text)}.")
        case ast.BinOp(op=operator) if type(operator) in _OPERATORS:
            return Call(_OPERATORS[type(operator)], 2), [node.left, node.right]
        case ast.UnaryOp(op=unary_operator):
            return Call(_OPERATORS[type(unary_operator)], 1), [node.operand]
        case ast.BoolOp(op=logic_operator, values=operands):
            return Call(_OPERATORS[type(logic_operator)], len(operands)), operands
        case ast.Compare(ops=operators):
            if any(type(each) not in _OPERATORS for each in operators):
                raise ProficioError("Use == or .isna() in place of 'is'.")
            # The operands alternate with the operators: a, "<", b, "<=", c.
            operands = [node.left]
            for each, operand in zip(operators, node.comparators, strict=True):
                operands += [ast.Constant(_OPERATORS[type(each)]), operand]
            return Call("comparison chain", len(operands)), operands
        case ast.Attribute(value=ast.Name(id="contr"), attr=name) if f"contr.{name}" in functions:
            return Call(f"contr.{name}", 0), []
        case ast.Call(func=ast.Name(id="factor")):
            raise ProficioError(f"Write C() in place of factor() in {abbreviate_text(text)}.")
        case ast.Call(func=ast.Name(id="offset")):
            raise ProficioError(
                f"{abbreviate_text(text)} must be a term of its own in pf.regress with "
                "family='poisson', as in 'absences ~ x + offset(log(days))'."
            )
        case ast.Call(func=callee) if all(keyword.arg for keyword in node.keywords):
            function, operands = _resolve_callee(callee)
            if function in functions:
                operands += [*node.args, *(keyword.value for keyword in node.keywords)]
                keywords = tuple(str(keyword.arg) for keyword in node.keywords)
                return Call(function, len(operands), keywords), operands
            raise _build_syntax_error(f"The function {function.lstrip('.')!r}", text)
    raise _build_syntax_error(f"The syntax {type(node).__name__}", text)


def _resolve_callee(callee: ast.expr) -> tuple[str, list[ast.expr]]:
    """Return the function name and, for a method, its receiver."""
    match callee:
        case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="np"), attr=name):
            return name, []
        case ast.Attribute(value=ast.Name(id="contr"), attr=name):
            return f"contr.{name}", []
        case ast.Attribute(value=receiver, attr=name):
            return f".{name}", [receiver]
    return f"<{type(callee).__name__}>", []


def _build_syntax_error(subject: str, text: str) -> ProficioError:
    return ProficioError(
        f"{subject} is not allowed in {abbreviate_text(text)}. An expression takes variables, "
        "arithmetic, comparisons and functions such as log, where, recode, ntile and scale; a "
        "formula also takes C, poly and bs. Compute anything else first, with study.assign. "
        "Put a variable name with brackets in `backticks`."
    )
