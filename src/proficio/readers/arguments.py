"""The argument types that the readers share."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeIs

import numpy as np
import pandas as pd

from proficio.io.atomic import PathLike
from proficio.io.read import TableSource

type Paths = PathLike | Sequence[PathLike]
type ColumnPatterns = str | Collection[str]
type Countries = str | int | Collection[str | int]
type ConstantsSource = TableSource | Mapping[str, tuple[float, float]]

_COLLECTION_TYPES = (list, tuple, set, frozenset, np.ndarray, pd.Index, pd.Series)


def as_list(values: object) -> list[Any]:
    """Return a collection as a list, and None as an empty one. A frame or mapping is one value."""
    if values is None:
        return []
    return list(values) if isinstance(values, _COLLECTION_TYPES) else [values]


def flatten_sources(*arguments: object) -> list[Any]:
    """Return the sources in `arguments`, each of which is one source or a collection of them."""
    return [source for argument in arguments for source in as_list(argument)]


def is_path(source: object) -> TypeIs[PathLike]:
    """Return whether `source` is a path, as opposed to a table in memory."""
    return isinstance(source, str | os.PathLike)
