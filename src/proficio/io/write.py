"""Writing a table that is not a study, such as item parameters or scores, in a data format."""

from collections.abc import Mapping

import pandas as pd

from proficio.codebook import Variable
from proficio.io.atomic import PathLike
from proficio.io.stored.metadata import StudyMetadata
from proficio.io.stored.write import check_format, write_study

__all__ = ["check_format", "write_data"]


def write_data(data: pd.DataFrame, path: PathLike, codebook: Mapping[str, Variable]) -> None:
    """Write `data` in the format that the extension names. A CSV file gets no sidecar."""
    write_study(data, path, StudyMetadata(codebook=codebook))
