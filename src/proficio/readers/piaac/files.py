"""Locating PIAAC's files, and reading one with its missing-value letters resolved."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values, validate_choice
from proficio.io.atomic import PathLike
from proficio.io.raw_table import RawTable
from proficio.io.read import read_raw_table
from proficio.readers.builder import add_country_column, require_column
from proficio.readers.conventions import Conventions
from proficio.readers.declared_codes import (
    is_missing_label,
    list_missing_markers,
    parse_marked_column,
)
from proficio.readers.discovery import find_data_files
from proficio.readers.filenames import PIAAC_FILENAME, is_piaac_file, match_filename
from proficio.readers.recognition import reject_other_studies
from proficio.readers.request import ReadRequest

YEARS_BY_CYCLE = frozendict({1: 2012, 2: 2023})
# The sample of a file whose name ends at the cycle, as prgusap1 does.
_MAIN_SAMPLE = "main"


def find_piaac_files(
    sources: list[PathLike], cycle: int | None, sample: str | int | None
) -> tuple[list[Path], int | None, list[str]]:
    """Return one cycle's files, its number if it is known yet, and a note on files not read."""
    if cycle is not None:
        cycle = int(validate_choice("cycle", cycle, map(str, YEARS_BY_CYCLE)))
    explicit, discovered = find_data_files(sources, "PIAAC", is_piaac_file)
    reject_other_studies(explicit, "piaac")
    discovered = [path for path in discovered if cycle in (None, _get_cycle(path))]
    cycles = set(filter(None, (cycle, *map(_get_cycle, explicit + discovered))))
    if len(cycles) > 1 or not (explicit or discovered):
        raise ProficioError("Pass the files of one PIAAC cycle, or choose one with cycle=1 or 2.")
    if sample is not None:
        sample = validate_choice(
            "sample", sample, dict.fromkeys(map(_get_sample, explicit + discovered))
        )
    paths = explicit + _select_samples(discovered, sample)
    notes = []
    if skipped := [path for path in discovered if path not in paths]:
        notes.append(
            f"Not read: {format_values(path.name for path in skipped)}. Other samples, for "
            f"sample=: {format_values(dict.fromkeys(map(_get_sample, skipped)))}."
        )
    return paths, min(cycles, default=None), notes


def _select_samples(paths: list[Path], sample: str | None) -> list[Path]:
    """Keep one file for each country: that of `sample`, or else the main or only one."""
    paths_by_country: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in paths:
        paths_by_country[_get_country(path)][_get_sample(path)] = path
    selected = []
    for country, samples in paths_by_country.items():
        choices = [name for name in (sample, _MAIN_SAMPLE) if name in samples]
        if not choices and len(samples) > 1:
            raise ProficioError(
                f"{country} has separate samples, each with its own weights: "
                f"{format_values(samples)}. Choose one with sample=."
            )
        selected.append(samples[next(iter(choices or samples))])
    return selected


def _get_cycle(path: Path) -> int | None:
    match = match_filename(PIAAC_FILENAME, path)
    return int(match["cycle"]) if match else None


def _get_country(path: Path) -> str:
    match = match_filename(PIAAC_FILENAME, path)
    return match["country"].upper() if match else ""


def _get_sample(path: Path) -> str:
    match = match_filename(PIAAC_FILENAME, path)
    return (match and match.string[match.end("cycle") :].strip("_- ")) or _MAIN_SAMPLE


def infer_cycle(tables: dict[Path, RawTable], conventions: Conventions) -> int:
    """Return the cycle of renamed files, by their variables."""
    markers = conventions["cycle_2_markers"]
    cycles = {2 if table.find_column(*markers) else 1 for table in tables.values()}
    if len(cycles) > 1:
        raise ProficioError(
            f"Only some of {format_values(path.name for path in tables)} have "
            f"{' or '.join(markers)}. Pass the files of one PIAAC cycle, or state it with cycle=."
        )
    return cycles.pop()


def reject_separate_samples(tables: dict[Path, RawTable]) -> None:
    """Reject two files of one country, whose weights would add up to twice its population."""
    first_paths: dict[str, Path] = {}
    for path, table in tables.items():
        column = table.find_column("CNTRYID")
        codes = pd.Series(table.columns[column]).dropna().unique().tolist() if column else []
        for country in filter(None, [_get_country(path), *map(format_code, codes)]):
            if (other := first_paths.setdefault(country, path)) != path:
                raise ProficioError(
                    f"{other.name} and {path.name} are separate samples of country {country}, "
                    "each weighted to the whole population. Read them one at a time."
                )


def read_piaac_table(
    path: Path,
    request: ReadRequest,
    required_patterns: list[str],
    conventions: Conventions,
    is_item: Callable[[str], object],
) -> RawTable:
    """Read the requested countries' rows of one file. The table is empty if it has none.

    Items, for whose upper-case names `is_item` is true, keep their letters for scoring.
    """
    country = _get_country(path)
    known_names = {code: name for code, (_, name) in conventions["countries"].items()}
    reads_all_rows = bool(country) and request.match_country(country, known_names.get(country))
    # A country that is requested by number, or by another name, is only in the column CNTRYID.
    known_spellings = {name.casefold() for name in known_names.values()}
    is_request_by_code = all(
        (len(name) == 3 and name.isalpha()) or name.casefold() in known_spellings
        for name in request.countries
    )
    if country and not reads_all_rows and is_request_by_code:
        return RawTable({})
    letters = tuple(conventions["missing_letters"])

    def get_markers(name: str) -> tuple[str, ...]:
        if is_item(name.upper()):
            return ()
        has_letters = re.fullmatch(conventions["letter_variables"], name.upper())
        return list_missing_markers(letters, include_bare=not has_letters)

    selection = request.build_selection(required_patterns, "" if reads_all_rows else "CNTRYID")
    selection = replace(selection, missing_markers=get_markers, keeps_missing_tags=True)
    table = read_raw_table(path, selection)
    require_column(table, conventions["weight"], "PIAAC")
    for name, column in table.columns.items():
        if variable := table.codebook.get(name):
            missing = [code for code, label in variable.values.items() if is_missing_label(label)]
            missing = list(dict.fromkeys([*variable.missing, *missing]))
            table.codebook[name] = replace(variable, missing=tuple(missing))
        if column.dtype == object and not (variable and variable.values) and get_markers(name):
            parsed = parse_marked_column(column, table.get_variable(name), get_markers(name))
            table.columns[name], table.codebook[name] = parsed
    if country:
        add_country_column(table, country)
    return table
