"""Items whose parameters are tied to another's, such as one item in two modes.

A tied item's responses are merged into the column of its reference item for the calibration, and
the reference item's parameters are copied back afterwards.
"""

from collections.abc import Mapping, Sequence

import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.names import CaseInsensitiveIndex


def find_tied_items(
    study: Study, same: Sequence[Sequence[str]], anchors: pd.DataFrame
) -> dict[str, str]:
    """Map each tied item to its reference item.

    The reference of a list in `same` is its first anchor, or else its first item. An anchor is
    never tied.
    """
    items = study.items
    assert items is not None
    item_index = CaseInsensitiveIndex(items["item"].unique(), "item")
    anchor_names = CaseInsensitiveIndex(anchors["item"], "item")
    listed = pd.Series([item_index.find(name) for names in same for name in names])
    if listed.duplicated().any():
        raise ProficioError(f"same lists {format_values(listed[listed.duplicated()])} twice.")
    references: dict[str, str] = {}
    for group in filter(None, same):
        names = sorted(map(item_index.find, group), key=lambda name: name not in anchor_names)
        if len({frozenset(items["scale"][items["item"] == name]) for name in names}) > 1:
            raise ProficioError(f"same lists {format_values(names)}, which differ in their scales.")
        reference, *others = map(study.variables.find, names)
        references |= {name: reference for name in others if name not in anchor_names}
    return references


def merge_tied_items(study: Study, references: Mapping[str, str]) -> Study:
    """Remove the tied items, and fill their reference items' empty cells with their responses."""
    data, items = study.data, study.items
    assert items is not None
    for name, reference in references.items():
        data[reference] = data[reference].astype(float).fillna(data[name].astype(float))
    return study.replace(data=data, items=items[~items["item"].isin(references)])


def append_tied_items(items: pd.DataFrame, references: Mapping[str, str]) -> pd.DataFrame:
    """Append a copy of each reference item's rows under its tied item's name."""
    copies = (
        items[items["item"] == reference].assign(item=name)
        for name, reference in references.items()
    )
    return pd.concat([items, *copies], ignore_index=True)
