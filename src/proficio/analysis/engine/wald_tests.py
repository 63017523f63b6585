"""Wald tests within each block of a result's rows."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from proficio.analysis.engine.contrasts import format_labels, split_rows
from proficio.errors import ProficioError
from proficio.numerics.arrays import Floats
from proficio.survey.inference import compute_wald_test
from proficio.survey.pooling import PooledEstimates

# From the estimates' labels to the matrix R and the vector r of the hypothesis R b = r.
type RestrictionBuilder = Callable[[Sequence[str]], tuple[Floats, Floats]]


def build_equality_restrictions(labels: Sequence[str]) -> tuple[Floats, Floats]:
    """Return the restrictions that all estimates are equal."""
    identity = np.eye(len(labels))
    matrix = identity[1:] - identity[:1]
    return matrix, np.zeros(len(matrix))


def build_zero_restrictions(
    is_selected: Callable[[str], bool], labels: Sequence[str]
) -> tuple[Floats, Floats]:
    """Return the restrictions that the selected estimates are zero."""
    matrix = np.eye(len(labels))[[index for index, name in enumerate(labels) if is_selected(name)]]
    return matrix, np.zeros(len(matrix))


def run_wald_tests(
    keys: pd.DataFrame,
    pooled: PooledEstimates,
    within: Sequence[str],
    build_restrictions: RestrictionBuilder,
) -> tuple[pd.DataFrame, list[str]]:
    """Test a hypothesis in each block of estimates that agree in the columns `within` of `keys`.

    Returns:
        One row for each block, and notes on the blocks that cannot be tested.

    Raises:
        ProficioError: If no block can be tested.
    """
    labels = format_labels(keys.drop(columns=list(within)), ":")
    blocks = split_rows(keys, within)
    tests: list[dict[str, float]] = []
    errors = []
    for block in blocks:
        indices = block[~np.isnan(pooled.estimate[block])]
        try:
            matrix, target = build_restrictions([labels[index] for index in indices])
            tests.append(_run_wald_test(pooled.select_estimates(indices), matrix, target))
        except ProficioError as error:
            tests.append({})
            errors.append(error)
    if len(errors) == len(blocks):
        raise errors[0]
    block_keys = keys[list(within)].iloc[[block[0] for block in blocks]].reset_index(drop=True)
    notes = list(dict.fromkeys(f"Some tests are missing. {error}" for error in errors))
    return pd.concat([block_keys, pd.DataFrame(tests)], axis=1), notes


def _run_wald_test(pooled: PooledEstimates, matrix: Floats, target: Floats) -> dict[str, float]:
    if not len(matrix):
        raise ProficioError("There are too few estimates for this test.")
    contrasts = pooled.combine_linearly(matrix)
    return compute_wald_test(
        contrasts.estimate - target, contrasts.compute_covariance(), contrasts.compute_joint_dof()
    )
