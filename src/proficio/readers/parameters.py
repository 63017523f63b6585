"""Item parameters and scale constants that the user passes to a reader."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.io.numeric_columns import convert_to_floats
from proficio.io.read import TableSource, read_frame
from proficio.irt.item_columns import TEXT_COLUMNS, list_step_columns
from proficio.irt.item_table import build_item_table, mask_trailing_zeros
from proficio.readers.arguments import ConstantsSource, is_path
from proficio.readers.conventions import Conventions
from proficio.readers.parameter_sheets import has_item_table_header, parse_parameter_sheets
from proficio.readers.sheets import load_sheets
lazy from proficio.irt.scales import build_scale_table

# Published steps sum to 0 up to rounding.
_MAX_STEP_SUM = 0.02
# A step that equals b to more decimals than this was copied from it.
_MAX_COINCIDENT_DECIMALS = 3
_DESCRIPTIVE_COLUMNS = ["scale_score", "codes", "scoring"]


def read_user_parameters(
    source: TableSource, conventions: Conventions, notes: list[str], grade: int | None = None
) -> pd.DataFrame:
    """Read an agency's table, or an item table with the study's D and its sign of the steps.

    Items with miscopied steps are dropped, with a note appended to `notes`. The result has the
    column `scale` only if `source` does. `grade` selects among the sheets of a workbook.
    """
    table = apply_step_conventions(read_printed_table(source, grade), conventions, notes)
    items = build_item_table(table, step_model="gpcm")  # No agency uses the graded response model.
    items["item"] = items["item"].str.upper()
    return items if "scale" in table else items.drop(columns="scale")


def read_printed_table(source: TableSource, grade: int | None = None) -> pd.DataFrame:
    """Return the parameters under the item table's column names, with their values as printed."""
    sheets = load_sheets(source, "parameters")
    if sheets and not has_item_table_header(sheets):
        filename = Path(source).name if is_path(source) else "The table"
        table = parse_parameter_sheets(sheets, filename, grade)
        if not table.empty:
            return table
        if is_path(source):
            raise ProficioError(
                f"{filename} has no item parameters under the headings Slope and Location or "
                "Difficulty. Pass the agency's table, or one with the columns item, a, b, c."
            )
    table = read_frame(source, "parameters", text=TEXT_COLUMNS)
    table = table.rename(columns=lambda name: str(name).strip())
    table = table.rename(columns=lambda name: name if name == "D" else name.lower())
    if "item_name" in table:
        table = table.drop(columns="item", errors="ignore").rename(columns={"item_name": "item"})
    # ICILS's table also has thresholds on the reporting scale, and a description of the scoring.
    return table.drop(columns=_DESCRIPTIVE_COLUMNS, errors="ignore")


def apply_step_conventions(
    table: pd.DataFrame, conventions: Conventions, notes: list[str]
) -> pd.DataFrame:
    """Return `table` with the study's D, steps of the form b - dk, and no miscopied item."""
    if "D" not in table and "d" not in table:
        table = table.assign(D=conventions["D"])
    step_columns = list_step_columns(table, "d")
    if "item" not in table or not step_columns or not set(step_columns) <= set(table):
        return table
    steps = np.column_stack(
        [convert_to_floats(table[name], f"Column {name!r}") for name in step_columns]
    )
    if step_columns == ["d1"]:  # The steps sum to 0, so a report may omit the last.
        step_columns, steps = ["d1", "d2"], np.column_stack([steps, -steps])
    # Zeros pad the rows of items with fewer steps. The item table's step_sign is -1.
    offsets = -conventions.get("step_sign", -1) * mask_trailing_zeros(steps)
    table = table.assign(**dict(zip(step_columns, offsets.T, strict=True)))
    location = np.abs(convert_to_floats(table.get("b", table["d1"] * np.nan), "Column 'b'"))
    repeats_location = (np.abs(steps[:, 0]) == location) & (
        location.round(_MAX_COINCIDENT_DECIMALS) != location
    )
    is_miscopied = repeats_location | (np.abs(np.nansum(steps, axis=1)) > _MAX_STEP_SUM)
    if is_miscopied.any():
        names = format_values(table["item"][is_miscopied])
        notes.append(f"Left out {names}: miscopied steps, which repeat b or do not sum to 0.")
    return table[~is_miscopied]


def read_user_constants(source: ConstantsSource) -> pd.DataFrame:
    """Read a scale table from a table, or from `{"math": (location, multiplier)}`."""
    if not isinstance(source, Mapping):
        return build_scale_table(source)
    pairs = cast(Mapping[str, tuple[float, float]], source)
    try:
        rows = [(scale, location, multiplier) for scale, (location, multiplier) in pairs.items()]
    except (TypeError, ValueError) as error:
        raise ProficioError(
            f"Pass constants as {{'math': (location, multiplier)}}; got {repr(source)[:80]}."
        ) from error
    return build_scale_table(pd.DataFrame(rows, columns=["scale", "location", "multiplier"]))


def select_items_in_data(
    parameters: pd.DataFrame | None, subjects: Mapping[str, str], description: str
) -> pd.DataFrame:
    """Return the item table for the data's item columns, with their spelling.

    Args:
        parameters: An item table with upper-case names. If None, every column is an item.
        subjects: The subject of each item column. It is the scale, unless `parameters` has one.
        description: Names the file with the answers in the error message.
    """
    if parameters is None:
        return pd.DataFrame({"item": list(subjects), "scale": list(subjects.values())})
    spellings = {name.upper(): name for name in subjects}
    items = parameters[parameters["item"].isin(list(spellings))]
    if items.empty:
        available = f", which has {format_values(subjects, 3)}" if subjects else ""
        raise ProficioError(
            f"None of the items with parameters ({format_values(parameters['item'], 3)}) is in the "
            f"data{available}. Pass the {description} file with the answers, and the parameters of "
            "its cycle."
        )
    items = items.assign(item=items["item"].map(spellings))
    if "scale" not in items:
        items.insert(1, "scale", items["item"].map(subjects))
    return items
