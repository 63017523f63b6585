"""The options that configure the reader, and opening a command's input with them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

import proficio as pf
from proficio.cli.parsing import split_assignment, split_values, to_arguments
from proficio.errors import ProficioError
from proficio.options.study import (
    BlankTreatment,
    DecimalMark,
    NonresponseTreatment,
    SchemeName,
    ScoringMode,
    SinglePsuRule,
    TeacherSubject,
)
from proficio.readers.registry import StudyChoice
lazy from proficio.data.scoring_rules import NONRESPONSE_COUNT_COLUMNS
lazy from proficio.readers.request import OptionalColumns

_FORMAT = Parameter(group=Group("File format"))
_DESIGN = Parameter(group=Group("Sample design"))
_AGENCY = Parameter(group=Group("Agency files"))
# The options that go into the reader's `design` setting under their own names.
_DESIGN_OPTIONS = (
    "weight",
    "strata",
    "psu",
    "single_psu",
    "replicates",
    "scheme",
    "factor",
    "rho",
    "zone",
    "unit",
    "sampling_pvs",
)


@Parameter(name="*", group=Group("Study"))
@dataclass(frozen=True, kw_only=True)
class StudyArguments:
    """Settings of `pf.read`. One that is set overrides the agency's or the study file's value."""

    items: Path | None = None
    """Item table."""
    keys: Path | None = None
    """Table of item and key, which scores raw answers. A sheet is 'exam.xlsx#Key'."""
    scales: Path | None = None
    """Table of reporting scales."""
    id: tuple[str, ...] = ()
    """Columns that identify a student."""
    plausible: tuple[str, ...] = ()
    """PV columns of a scale, as math=pv1,pv2,pv3 or 'math=pv*math'."""
    missing: tuple[str, ...] = ()
    """Codes or labels that count as missing."""
    blank: BlankTreatment | None = None
    """The meaning of an empty response, if --keys has no column block."""
    imputed: tuple[str, ...] = ()
    """Columns of a variable's imputations, as books=books1,books2 or 'books=books_imp*'."""
    derive: tuple[str, ...] = ()
    """New variables, as 'quarter=ntile(escs, 4)'."""
    subset: str | None = None
    """Read only the rows where this expression is true."""
    join: tuple[Path, ...] = ()
    """Tables of further variables."""
    on: tuple[str, ...] = ()
    """The columns that --join matches on, or ID=COLUMN; by default the id columns that it has.

    With several tables, give one value for each, and join its columns with +.
    """

    encoding: Annotated[str | None, _FORMAT] = None
    """Character encoding of the input files, such as cp1252."""
    separator: Annotated[str | None, _FORMAT] = None
    """The character between the data's cells, or 'tab'."""
    decimal: Annotated[DecimalMark | None, _FORMAT] = None
    """The data's decimal mark."""
    header_row: Annotated[int | None, _FORMAT] = None
    """The line or sheet row with the column names, from 1."""
    last_row: Annotated[int | None, _FORMAT] = None
    """The last line or sheet row of the data."""
    multiline: Annotated[bool, _FORMAT] = False
    """Let a quoted cell span lines that look like rows."""
    pad_rows: Annotated[bool, _FORMAT] = False
    """Read a row with too few cells as omitting its last, empty ones."""

    weight: Annotated[str | None, _DESIGN] = None
    """Column of sampling weights."""
    strata: Annotated[str | None, _DESIGN] = None
    """Column of strata."""
    psu: Annotated[str | None, _DESIGN] = None
    """Column of primary sampling units."""
    single_psu: Annotated[SinglePsuRule | None, _DESIGN] = None
    """What a stratum with one PSU adds to a Taylor variance."""
    replicates: Annotated[tuple[str, ...], _DESIGN] = ()
    """Columns of replicate weights, or a pattern such as 'srwt*'."""
    scheme: Annotated[SchemeName | None, _DESIGN] = None
    """How the replicates were made; half or full builds a jackknife from --zone and --unit."""
    factor: Annotated[float | None, _DESIGN] = None
    """Multiplies the replicates' sum of squares, instead of the scheme's own factor."""
    rho: Annotated[float | None, _DESIGN] = None
    """Fay's coefficient."""
    zone: Annotated[str | None, _DESIGN] = None
    """Column of jackknife zones."""
    unit: Annotated[str | None, _DESIGN] = None
    """Column of jackknife units (0/1)."""
    independent: Annotated[str | None, _DESIGN] = None
    """Column, such as the country, whose values were sampled independently."""
    sampling_pvs: Annotated[int | None, _DESIGN] = None
    """The number of PVs that the sampling variance is averaged over."""

    agency: Annotated[StudyChoice | None, _AGENCY] = None
    """The reader to use, if the file is not recognised; table reads it as a plain table."""
    also: Annotated[tuple[Path, ...], _AGENCY] = ()
    """More files of the same study, to join or stack."""
    countries: Annotated[tuple[str, ...], _AGENCY] = ()
    """Countries to read."""
    year: Annotated[int | None, _AGENCY] = None
    """The cycle, in a directory with several."""
    cycle: Annotated[int | None, _AGENCY] = None
    """The PIAAC cycle, in a directory with several."""
    grade: Annotated[int | None, _AGENCY] = None
    """The grade, in a directory with several."""
    sample: Annotated[str | None, _AGENCY] = None
    """The sample, in a directory or file with several: such as bridge, financial or 2017."""
    subject: Annotated[str | None, _AGENCY] = None
    """The subject of TIMSS Advanced, or of a renamed NAEP file."""
    teachers: Annotated[TeacherSubject | None, _AGENCY] = None
    """Join the teachers of a subject."""
    parameters: Annotated[Path | None, _AGENCY] = None
    """Workbook or table of item parameters, or a directory of workbooks."""
    constants: Annotated[Path | None, _AGENCY] = None
    """Workbook or table of scale constants."""
    information: Annotated[Path | None, _AGENCY] = None
    """Workbook of item information."""
    mode_shift: Annotated[float | None, _AGENCY] = None
    """Added to paper items' b, so that they serve for digital answers."""
    subscales: Annotated[bool, _AGENCY] = False
    """Put TIMSS or PIRLS items on their content domains."""
    scoring: Annotated[ScoringMode | None, _AGENCY] = None
    """Which of the agency's scoring rules to use."""
    omitted: Annotated[NonresponseTreatment | None, _AGENCY] = None
    """The score of an omitted item."""
    not_reached: Annotated[NonresponseTreatment | None, _AGENCY] = None
    """The score of a not-reached item."""
    layout: Annotated[Path | None, _AGENCY] = None
    """NAEP's .fr2 layout."""
    syntax: Annotated[Path | None, _AGENCY] = None
    """SPSS syntax of a fixed-width PISA file."""


def open_study(
    path: Path,
    options: StudyArguments,
    columns: Iterable[str] | None = None,
    *,
    needs_responses: bool = True,
    item_columns: Sequence[str] = (),
) -> pf.Study:
    """Open an agency's file or directory, a study file or a plain table.

    Args:
        path: The command's input.
        options: The command's study options.
        columns: The variables that the command may use, so that a large file is read in part.
            None reads all.
        needs_responses: With `columns`, whether to read the items that have no parameters.
        item_columns: The items' columns or patterns, instead of an item table.
    """
    if options.on and not options.join:
        raise ProficioError("--on names the key columns of --join, so it needs --join too.")
    settings = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in to_arguments(options).items()
        if value is not None and value is not False and value != ()
    }
    more_paths = settings.pop("also", ())
    design = {name: settings.pop(name) for name in _DESIGN_OPTIONS if name in settings}
    if options.independent is not None:
        design["sample"] = settings.pop("independent")
    if design:
        settings["design"] = design
    if options.agency is not None:
        settings["study"] = settings.pop("agency")
    if options.join:
        settings["join"] = _pair_join_keys(options.join, settings.pop("on", []))
    if options.missing:
        settings["missing"] = list(options.missing)  # A label may contain a comma.
    for name, texts in (("plausible", options.plausible), ("imputed", options.imputed)):
        if texts:
            settings[name] = dict(_parse_columns(text, f"--{name}") for text in texts)
    if options.derive:
        pairs = (split_assignment(text, "--derive", "NAME=EXPRESSION") for text in options.derive)
        settings["derive"] = {name.strip(): expression for name, expression in pairs}
    if item_columns:
        settings["items"] = list(item_columns)
    if columns is not None:
        # A reader scores all items if the counts of non-response are requested.
        count_columns = NONRESPONSE_COUNT_COLUMNS if needs_responses else ()
        settings["columns"] = OptionalColumns([*columns, *count_columns])
    return pf.read(path, *more_paths, **settings)


def _parse_columns(text: str, option: str) -> tuple[str, list[str]]:
    scale, columns = split_assignment(text, option, "math=pv1,pv2,pv3 or 'math=pv*'")
    return scale.strip(), list(split_values([columns]))


def _pair_join_keys(files: Sequence[Path], keys: list[str]) -> list[dict[str, object]]:
    """Return the setting `join`, in which each file has its part of `--on`."""
    if len(files) == 1 or not keys:
        return [{"file": file, "on": keys or None} for file in files]
    if len(keys) != len(files):
        raise ProficioError(
            f"--join has {len(files)} tables, so --on needs as many values; got {len(keys)}. "
            "Write the keys of one table as CNT+CNTSCHID."
        )
    return [{"file": file, "on": text.split("+")} for file, text in zip(files, keys, strict=True)]
