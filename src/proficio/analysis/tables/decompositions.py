"""The rows that a table adds to a decomposition of a gap."""

import numpy as np
import pandas as pd

from proficio.analysis.engine.estimates import Estimates, convert_estimates
from proficio.reporting.labels import Labeler

# The level of the row that sums a factor's other levels.
SUM_LEVEL = "All categories"


def append_factor_sums(decomposition: Estimates) -> Estimates:
    """Add each factor's sum over its levels, which is the part that papers report."""
    labeler, rows = Labeler(decomposition.sources[0].request.study), decomposition.rows

    def get_sum_term(term: str) -> str | None:
        factors = labeler.parse_term(term).factors
        is_level = len(factors) == 1 and factors[0].has_reference
        return f"{factors[0].expression}[{SUM_LEVEL}]" if is_level else None

    sum_rows = rows.assign(term=rows["term"].map(get_sum_term)).reset_index(drop=True)
    groups = sum_rows.groupby(decomposition.keys, sort=False).indices.values()
    groups = [indices for indices in groups if len(indices) > 1]
    if not groups:
        return decomposition
    matrix = np.vstack([np.eye(len(rows)), *(np.isin(range(len(rows)), each) for each in groups)])
    return convert_estimates(
        decomposition,
        Estimates,
        rows=pd.concat([rows, sum_rows.iloc[[each[0] for each in groups]]], ignore_index=True),
        pooled=decomposition.pooled.combine_linearly(matrix),
    )
