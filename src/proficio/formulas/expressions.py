"""Evaluating expressions over columns, with the semantics that docs/expressions.md states."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from proficio.errors import ProficioError
from proficio.formulas.functions import FUNCTIONS, CallContext, Function
from proficio.formulas.values import Column, Value
from proficio.numerics.arrays import Floats
lazy from proficio.formulas.syntax import (
    Call,
    Constant,
    Expression,
    Reference,
    abbreviate_text,
    parse_expression,
    parse_study_call,
)

type ExpressionState = dict[int, dict[str, Any]]  # by the index of each stateful instruction


def quote_name(name: str) -> str:
    """Return a variable's name as it is written in an expression or a formula."""
    return name if name.isidentifier() or parse_study_call(name) else f"`{name}`"


@lru_cache(maxsize=256)
def compile_expression(text: str) -> Expression:
    return parse_expression(text, FUNCTIONS)


def list_expression_variables(text: str) -> tuple[str, ...]:
    """Return the variables that an expression reads. Any other code is an error."""
    return expand_study_calls(compile_expression(text).variables)


def expand_study_calls(names: Iterable[str]) -> tuple[str, ...]:
    """Replace each name that spells a call, such as `ntile(x, 4)`, by the variables it reads."""
    variables: list[str] = []
    for name in names:
        if call := parse_study_call(name):
            for text in (*call.arguments, *call.keywords.values()):
                variables += list_expression_variables(text)
        else:
            variables.append(name)
    return tuple(dict.fromkeys(variables))


def evaluate_expression(
    expression: Expression,
    get_variable: Callable[[str], Column | pd.Series],
    get_weights: Callable[[], Floats | None] = lambda: None,
    state: ExpressionState | None = None,
    functions: Mapping[str, Function] = FUNCTIONS,
) -> Value:
    """Run the instructions of `expression`.

    Args:
        expression: The parsed expression.
        get_variable: Returns a variable by its name as typed.
        get_weights: Returns the row weights. Only weighted functions call it.
        state: Receives what `center` and `scale` estimate. Pass it again to evaluate new data.
        functions: The function table.
    """
    state = {} if state is None else state
    get_variable = cache(get_variable)
    stack: list[Any] = []
    for index, instruction in enumerate(expression.instructions):
        match instruction:
            case Constant(value):
                stack.append(value)
            case Reference(name):
                stack.append(get_variable(name))
            case Call(name, argument_count, keywords):
                function = functions[name]
                options = {keyword: stack.pop() for keyword in reversed(keywords)}
                arguments = [stack.pop() for _ in range(argument_count - len(keywords))][::-1]
                if function.needs_context:
                    arguments.insert(0, CallContext(get_weights, state.setdefault(index, {})))
                try:
                    with np.errstate(all="ignore"):
                        stack.append(function.apply(*arguments, **options))
                except (ValueError, TypeError, OverflowError) as error:
                    # Python's own messages name the implementation, not the called function.
                    reason = str(error).rpartition("() ")[2]
                    reason = str(error) if isinstance(error, ProficioError) else f"{name}: {reason}"
                    text = abbreviate_text(expression.text)
                    raise ProficioError(f"Cannot evaluate {text}: {reason}") from error
    result: Value = stack.pop()
    return result
