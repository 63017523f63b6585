"""A study's response times as the arrays of a model, counting the times that it cannot use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.estimation.measurement.base import MeasurementModel
from proficio.estimation.measurement.log_times import INTENSITY, LOG_SD, LogTimes
from proficio.estimation.parameters import Identification
from proficio.estimation.sample import ModelSample
from proficio.io.numeric_columns import convert_to_floats
from proficio.irt.item_columns import TIME_VARIABLE
from proficio.irt.responses import ResponsesByItem
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Floats, Ints, Mask
lazy from proficio.estimation.measurement.timed_items import TimedItemModel
lazy from proficio.irt.scales import SPEED_SUFFIX

# The item table's columns for the parameters of an item's time variable.
TIME_INTENSITY, TIME_SD = "time_intensity", "time_sd"
MIN_TIME_COUNT = 10  # of fitted students, for a variable with free parameters
_SPAN_TOLERANCE = 1e-9


@dataclass(frozen=True, kw_only=True)
class ResponseTimeData:
    """The time variables of a model, with their parameters.

    Attributes:
        column: The item table's column that names the variables.
        table: Each `variable` and its speed `scale`, with three counts of fitted students: `n` with
            a positive time, `n_zero` with a time of zero or less, and `n_missing` with a response
            but no time.
        log_times: All students' positive times.
        values: The intensities and log SDs, shape (2, variable_count). NaN before a fit, if free.
        is_free: Which variables' values the fit estimates.
    """

    column: str
    table: pd.DataFrame
    log_times: LogTimes
    values: Floats
    is_free: Mask

    @property
    def speed_scales(self) -> tuple[str, ...]:
        return tuple(self.table["scale"].unique())

    def with_estimates(self, parameters: Floats) -> ResponseTimeData:
        """Return the data with the free values set to a fit's auxiliary `parameters`."""
        values = self.values.copy()
        values[:, self.is_free] = parameters.reshape(2, -1)
        return replace(self, values=values)

    def build_fixed_model(self, item_model: MeasurementModel) -> TimedItemModel:
        """Return `item_model` with these times, at their current values."""
        return TimedItemModel(
            responses=item_model.responses,
            initial_items=item_model.initial_items,
            initial_parameters=item_model.initial_parameters,
            item_model=item_model,
            times=self.log_times,
            values=self.values,
            is_free=np.zeros_like(self.is_free),
            speed_sds=np.ones(len(self.log_times.sites)),
        )

    def build_free_model(self, item_model: MeasurementModel, sample: ModelSample) -> TimedItemModel:
        """Return `item_model` with these times, and starting values for their free parameters."""
        times = self.log_times
        values, speed_sds = times.estimate_start(self.values, self.is_free, sample.weights)
        items = item_model.identification or Identification.from_fixed_items(sample.scale_count)
        is_mean_fixed = items.is_mean_fixed.copy()
        # A fixed variable sets the origin of speed, and so do columns that span no constant.
        constant = sample.project_onto_basis(np.ones((1, sample.student_count)))
        if np.linalg.norm(constant) > (1 - _SPAN_TOLERANCE) * sample.weights.sum():
            fixed_counts = np.bincount(times.speed_of_variable, ~self.is_free)
            is_mean_fixed[list(times.sites)] = fixed_counts == 0
        return replace(
            self.build_fixed_model(item_model),
            initial_parameters=np.r_[item_model.initial_parameters, *values[:, self.is_free]],
            identification=replace(items, is_mean_fixed=is_mean_fixed),
            values=values,
            is_free=self.is_free,
            speed_sds=speed_sds,
        )

    def insert_estimates(self, item_table: pd.DataFrame, study: Study) -> pd.DataFrame:
        """Return `item_table` with the intensity and SD of each item's time variable."""
        rows = pd.Index(self.table["variable"]).get_indexer(
            pd.Index(_spell_variables(item_table, self.column, study))
        )
        values = np.where(rows >= 0, self.values[:, rows], np.nan)
        columns = {TIME_INTENSITY: values[INTENSITY], TIME_SD: np.exp(values[LOG_SD])}
        return item_table.assign(**columns)


def parse_time_column(response_times: object) -> str | None:
    """Return the item table's column from the `response_times` argument, or None for no times."""
    if response_times is None or isinstance(response_times, bool):
        return TIME_VARIABLE if response_times else None
    if not isinstance(response_times, str):
        raise ProficioError(
            "response_times is the column of the item table that names each item's time variable, "
            f"or True for {TIME_VARIABLE!r}; got {type(response_times).__name__}."
        )
    return response_times


def list_time_variables(study: Study, column: str) -> list[str]:
    """Return the variables of `study` that the item table's `column` names, if it has one."""
    if study.items is None or column not in CaseInsensitiveIndex(study.items.columns, "column"):
        return []
    names = _spell_variables(study.items, _find_column(study.items, column), study)
    return [name for name in names.dropna().unique() if name in study.variables]


def read_time_data(
    study: Study,
    column: str,
    *,
    item_table: pd.DataFrame,
    scales: Sequence[str],
    row_mask: Mask,
    weights: Floats,
    responses: ResponsesByItem,
    is_fixed_row: Mask | None = None,
) -> tuple[ResponseTimeData, dict[str, str]]:
    """Return the times of the items in `item_table`, and why each unused variable is left out.

    A variable that several items name counts once, on the first of their `scales`. Its parameters
    are fixed if a row of `item_table` has them, among the rows `is_fixed_row` if that is given.
    """
    column = _find_column(item_table, column)
    rows = pd.DataFrame(
        {
            "variable": _spell_variables(item_table, column, study),
            "scale": pd.Categorical(item_table["scale"], scales),
            "item": pd.Index(responses.item_names).get_indexer(pd.Index(item_table["item"])),
        }
    ).reset_index(drop=True)
    rows[["intensity", "log_sd"]] = _read_fixed_values(item_table, is_fixed_row).T
    rows = rows.dropna(subset="variable").sort_values("scale", kind="stable")
    items_by_variable: dict[str, list[int]] = {}
    for name, item in zip(rows["variable"].tolist(), rows["item"].tolist(), strict=True):
        items_by_variable.setdefault(name, []).append(item)
    variables = rows.groupby("variable", sort=False).first()

    times_by_variable = _read_times(study, variables.index, row_mask)
    dropped = dict.fromkeys(variables.index, "time variable not in the data")
    is_fitted, entries, counts, name_of_content = weights > 0, {}, [], dict[bytes, str]()
    for name, is_free in zip(variables.index, variables["intensity"].isna(), strict=True):
        if (times := times_by_variable.get(name)) is None:
            continue
        persons = np.flatnonzero(times > 0)
        fitted_times = times[persons[is_fitted[persons]]]
        original = name_of_content.setdefault(persons.tobytes() + fitted_times.tobytes(), name)
        if is_free and len(fitted_times) < MIN_TIME_COUNT:
            dropped[name] = f"under {MIN_TIME_COUNT} positive times"
        elif is_free and fitted_times.min() == fitted_times.max():
            dropped[name] = "its times do not vary"
        elif original != name and len(persons):
            dropped[name] = f"the same times as {original}"
        else:
            del dropped[name]
            entries[name] = persons, np.log(times[persons])
            missing_count = _count_missing(times, is_fitted, responses, items_by_variable[name])
            zero_count = np.count_nonzero((times <= 0) & is_fitted)
            counts.append((len(fitted_times), zero_count, missing_count))
    if not entries:
        raise ProficioError(_describe_absent_times(column, scales, dropped))

    variables = variables.loc[list(entries)]
    speed_of_variable, timed_scales = pd.factorize(variables["scale"].astype(str) + SPEED_SUFFIX)
    table = pd.DataFrame(counts, columns=["n", "n_zero", "n_missing"])
    table.insert(0, "variable", variables.index)
    table.insert(1, "scale", timed_scales[speed_of_variable])
    sites = tuple(range(len(scales), len(scales) + len(timed_scales)))
    values = np.ascontiguousarray(variables[["intensity", "log_sd"]].to_numpy(float).T)
    data = ResponseTimeData(
        column=column,
        table=table,
        log_times=_pack_entries(list(entries.values()), len(weights), sites, speed_of_variable),
        values=values,
        is_free=np.isnan(values[INTENSITY]),
    )
    return data, dropped


def extend_time_data(fitted: ResponseTimeData, study: Study, row_mask: Mask) -> ResponseTimeData:
    """Return the times of other students under the `fitted` parameters. Variables may be absent."""
    times_by_variable, entries = _read_times(study, fitted.table["variable"], row_mask), []
    for name in fitted.table["variable"]:
        times = times_by_variable.get(name, np.empty(0))
        persons = np.flatnonzero(times > 0)
        entries.append((persons, np.log(times[persons])))
    sites, speed_of_variable = fitted.log_times.sites, fitted.log_times.speed_of_variable
    log_times = _pack_entries(entries, int(row_mask.sum()), sites, speed_of_variable)
    return replace(fitted, log_times=log_times)


def _find_column(item_table: pd.DataFrame, column: str) -> str:
    columns = CaseInsensitiveIndex(item_table.columns, "column")
    if column not in columns:
        raise ProficioError(
            f"response_times={column!r} must be a column of the item table that names each item's "
            f"time variable; the table has {format_values(item_table.columns)}. Readers add "
            f"{TIME_VARIABLE!r} where the files have times and they are read."
        )
    return columns.find(column)


def _spell_variables(item_table: pd.DataFrame, column: str, study: Study) -> pd.Series:
    """Return each row's time variable as the study spells it, or NaN for an empty cell."""
    index = study.variables
    names = item_table[column].astype("str").str.strip()
    return names.map(
        lambda name: index.find(name) if name in index else name or None, na_action="ignore"
    )


def _read_fixed_values(item_table: pd.DataFrame, is_fixed_row: Mask | None) -> Floats:
    """Return each row's intensity and log SD, both NaN unless the row has both."""
    if TIME_INTENSITY not in item_table or TIME_SD not in item_table:
        return np.full((2, len(item_table)), np.nan)
    intensity, sd = (
        np.asarray(convert_to_floats(item_table[name], f"Column {name!r} of the item table"))
        for name in (TIME_INTENSITY, TIME_SD)
    )
    if (is_invalid := (sd <= 0) | np.isinf(sd) | np.isinf(intensity)).any():
        raise ProficioError(
            f"Item {format_values(item_table['item'][is_invalid])} needs a finite {TIME_INTENSITY} "
            f"and a {TIME_SD} above 0. Empty both to estimate them."
        )
    is_fixed = ~np.isnan(intensity + sd) & (True if is_fixed_row is None else is_fixed_row)
    return np.where(is_fixed, [intensity, np.log(sd)], np.nan)


def _read_times(study: Study, names: pd.Index | pd.Series, row_mask: Mask) -> dict[str, Floats]:
    """Return the times in `row_mask` of each of `names` that the study has."""
    present = [name for name in names if name in study.variables]
    rows = slice(None) if row_mask.all() else row_mask
    times_by_variable = {}
    for name, column in study.select_columns(present).items():
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        is_float = isinstance(column.dtype, np.dtype) and column.dtype.kind == "f"
        values = column if is_float else convert_to_floats(column, f"Time variable {name!r}")
        times_by_variable[str(name)] = times = np.asarray(values, float)[rows]
        if np.isinf(times).any():
            raise ProficioError(f"Time variable {name!r} has an infinite value. Empty it.")
    return times_by_variable


def _count_missing(
    times: Floats, is_fitted: Mask, responses: ResponsesByItem, items: list[int]
) -> int:
    """Return how many fitted students answered one of `items`, and have no time."""
    persons = np.concatenate([responses.get_item_responses(item)[0] for item in items])
    return len(set(persons[np.isnan(times[persons]) & is_fitted[persons]].tolist()))


def _pack_entries(
    entries: Sequence[tuple[Ints, Floats]],
    person_count: int,
    sites: tuple[int, ...],
    speed_of_variable: Ints,
) -> LogTimes:
    """`entries` has each variable's persons and log times."""
    persons, log_times = zip(*entries, strict=True)
    lengths = list(map(len, persons))
    return LogTimes(
        person_count=person_count,
        sites=sites,
        speed_of_variable=speed_of_variable,
        indptr=np.r_[0, np.cumsum(lengths)],
        cells=np.concatenate(persons) + np.repeat(speed_of_variable * person_count, lengths),
        log_times=np.concatenate(log_times),
    )


def _describe_absent_times(column: str, scales: Sequence[str], dropped: dict[str, str]) -> str:
    if not dropped:
        return f"Column {column!r} of the item table is empty for {format_values(scales)}."
    reasons = format_values((f"{name} ({reason})" for name, reason in dropped.items()), 3)
    return (
        f"Column {column!r} of the item table names no usable time variable for "
        f"{format_values(scales)}: {reasons}. It must hold the names of the data's time columns."
    )
