"""What an analysis relates to its scales, as the text of its arguments."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from proficio.analysis.engine.variables import VariableNames, resolve_variable
from proficio.data.study import Study


@dataclass(frozen=True, kw_only=True)
class AnalysisStructure:
    """The arguments that determine which population model an analysis needs.

    Attributes:
        outcomes: The scales, variables or expressions that are summarised.
        by: Those that define groups, or whose values are counted.
        terms: The right side of a regression's formula.
        cluster: The variable of a two-level model's clusters.
        random_terms: The terms that vary over `cluster`.
        is_joint: Whether `outcomes` are related to each other, and not summarised one by one.
        is_distributional: Whether the statistic depends on more than conditional means.
        depends_on_shape: Whether it depends on more than conditional means and covariances.
        stream: Selects the random numbers of a redraw. Analyses use 0, so draws that produce an
            analysis's input, such as an imputation, must use another.
        imputed: The variables that hold one imputation each. They stay out of the principal
            components, so that all imputations can share those.
    """

    outcomes: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    terms: str = "1"
    cluster: str | None = None
    random_terms: str = "1"
    is_joint: bool = False
    is_distributional: bool = False
    depends_on_shape: bool = False
    stream: int = 0
    imputed: tuple[str, ...] = ()


def list_texts(names: VariableNames | None, study: Study) -> tuple[str, ...]:
    """Return an argument such as `x` or `by` as a tuple, without evaluating it."""
    if names is None:
        return ()
    is_single = isinstance(names, str | pd.Series | pd.DataFrame) or not isinstance(names, Iterable)
    texts = (names,) if is_single else tuple(names)
    return tuple(
        text if isinstance(text, str) else resolve_variable(text, study).name  # type: ignore[arg-type]  # raises
        for text in texts
    )
