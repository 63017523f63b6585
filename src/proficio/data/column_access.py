"""Finding the columns that a user's function reads."""

from typing import Any

import pandas as pd

from proficio.names import CaseInsensitiveIndex


def record_column_access(data: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return a copy of `data`, and a dict that gets each name read from it with its column.

    The copy accepts names in any letter case.
    """
    columns = CaseInsensitiveIndex(data.columns, "variable")
    accessed: dict[str, str] = {}

    class RecordingFrame(pd.DataFrame):
        @property
        def _constructor(self) -> type:
            return RecordingFrame  # so that derived frames record too

        def __getitem__(self, key: object) -> object:
            for name in key if isinstance(key, list) else [key]:
                if isinstance(name, str) and name in columns:
                    accessed[name] = columns.find(name)
                    if name not in self and accessed[name] in self:
                        self[name] = pd.DataFrame.__getitem__(self, accessed[name])
            return super().__getitem__(key)

        def __getattr__(self, name: str) -> Any:
            return self[name] if name in columns else super().__getattr__(name)

    return RecordingFrame(data), accessed
