"""What a subset keeps of the full sample: its PSU counts, and a fingerprint of its rows."""

from hashlib import blake2b

import numpy as np
import pandas as pd

from proficio.survey.columns import factorize_column

_FINGERPRINT_SHAPE = (64, 16)  # rows and columns of the grid of cells that is hashed


def count_psus(
    data: pd.DataFrame, sample: str | None, strata: str | None, psu: str | None
) -> dict[str, dict[str, int]]:
    """Return the number of PSUs by sample and stratum. Without `psu`, each row is one."""
    sample_index, sample_names = factorize_column(data, sample)
    stratum_index, stratum_names = factorize_column(data, strata)
    psu_index = factorize_column(data, psu)[0] if psu else np.arange(len(data))
    keys = pd.DataFrame({"sample": sample_index, "stratum": stratum_index, "psu": psu_index})
    psus = keys[(keys >= 0).all(axis=1)].drop_duplicates()
    counts: dict[str, dict[str, int]] = {}
    for (sample_code, stratum_code), count in psus.groupby(["sample", "stratum"]).size().items():
        counts.setdefault(sample_names[sample_code], {})[stratum_names[stratum_code]] = int(count)
    return counts


def compute_fingerprint(data: pd.DataFrame) -> str:
    """Hash the row count and an evenly spaced grid of the cells of `data`."""
    row_step = max(data.shape[0] // _FINGERPRINT_SHAPE[0], 1)
    column_step = max(data.shape[1] // _FINGERPRINT_SHAPE[1], 1)
    cells = data.iloc[::row_step, ::column_step].to_numpy(object).tolist()
    return blake2b(repr((len(data), cells)).encode(), digest_size=8).hexdigest()
