"""Variables and subsets that are kept as expressions, because no single column can hold them.

`ntile(x, 4)` has other values under each replicate weight, and `level(math)` for each PV.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pandas as pd

lazy from proficio.formulas.expressions import compile_expression
lazy from proficio.formulas.syntax import parse_study_call


@dataclass(frozen=True)
class Definition:
    """An expression from `Study.assign`.

    Attributes:
        text: The expression.
        scope: How many of `Definitions.conditions` select the rows that it ranks or averages.
        is_weighted: Whether it calls `ntile` or `group_mean`, directly or through a definition.
    """

    text: str
    scope: int = 0
    is_weighted: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Definitions:
    """What an analysis needs to recompute a study's variables and rows.

    Attributes:
        variables: The definitions, by name. One that reads no scale also has a stored column.
        conditions: The subsets since the first weighted expression. Each is an expression, or
            the index labels of the rows that it kept.
        all_rows: The rows before `conditions`. It is None in the result of `Study.restore_rows`,
            whose data has all rows.
        country: The column within which `ntile` ranks, if the design names no `sample`.
    """

    variables: Mapping[str, Definition] = frozendict()
    conditions: tuple[str | pd.Index, ...] = ()
    all_rows: pd.DataFrame | None = None
    country: str | None = None

    @classmethod
    def from_texts(cls, texts: Mapping[str, str]) -> Self:
        """Return the definitions in the result of `list_storable`."""
        variables: dict[str, Definition] = {}
        for name, text in texts.items():
            variables[name] = cls(variables=variables).define_variable(text)
        return cls(variables=frozendict(variables))

    def define_variable(self, text: str) -> Definition:
        """Return the definition of a new variable, in the rows that all `conditions` select."""
        return Definition(text, len(self.conditions), self._is_weighted(text))

    def _is_weighted(self, text: str) -> bool:
        weighted = {name.casefold() for name, each in self.variables.items() if each.is_weighted}
        for name in compile_expression(text).variables:
            if (call := parse_study_call(name)) is None:
                if name.casefold() in weighted:
                    return True
            elif call.function != "level" or any(
                map(self._is_weighted, (*call.arguments, *call.keywords.values()))
            ):
                return True
        return False

    def list_storable(self) -> dict[str, str]:
        """Return the expressions that give the same values without the rows in `all_rows`."""
        return {
            name: each.text
            for name, each in self.variables.items()
            if not each.is_weighted or each.scope == len(self.conditions)
        }
