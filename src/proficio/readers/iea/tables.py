"""Reading the files of one IEA sample, joining each country's, and stacking the countries."""

from dataclasses import replace

import numpy as np
import pandas as pd

from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values, warn_user
from proficio.io.options import ParseOptions
from proficio.io.raw_table import RawTable
from proficio.io.read import read_column_names, read_raw_table
from proficio.readers.builder import StudyBuilder, add_column, add_country_column, require_column
from proficio.readers.combine import stack_tables
from proficio.readers.conventions import Conventions
from proficio.readers.iea.files import INTERNATIONAL, MAIN_SAMPLE, IeaFile, SampleFiles
from proficio.readers.iea.missing_codes import declare_missing_codes
from proficio.readers.iea.rows import STUDENT_ROLES, WEIGHTED_STUDENT_ROLES, RowPlan
from proficio.readers.request import ReadRequest

COUNTRY_COLUMN = "IDCNTRY"
# The three-letter code, which some files have.
COUNTRY_CODE_COLUMNS = ("CNTRY", "CTY")
_COUNTRY_CODE_LENGTH = 3

type _Tables = list[tuple[IeaFile, RawTable]]


def read_iea_tables(
    sample: SampleFiles,
    plan: RowPlan,
    request: ReadRequest,
    required_patterns: list[str],
    conventions: Conventions,
) -> StudyBuilder:
    """Return a builder with the rows of the requested countries."""
    notes = [*sample.notes, *plan.notes]
    tables: _Tables = []
    file_count = len(request.countries or {file.country for file in plan.files})
    for file in plan.files:
        table = _read_file(file, request, required_patterns, conventions["encoding"], file_count)
        if table is not None and len(table):
            notes += declare_missing_codes(table, file.path, conventions)
            # Teachers and schools repeat their ids across samples, so no join may come first.
            is_filtered = plan.unit in ("teacher", "school")
            tables.append(
                (file, _select_subsample(table, file, sample, notes) if is_filtered else table)
            )
    request.check_countries()

    country_tables, baseless_countries = [], []
    for country, group in _group_by_country(tables).items():
        builder = _join_tables(group, plan, conventions["title"])
        if builder is None:
            baseless_countries.append(country)
            continue
        notes += builder.notes
        table = builder.table
        if plan.unit in ("student", "link"):
            table = _select_subsample(table, group[0][0], sample, notes)
        _add_country_code(table, [file for file, _ in group])
        country_tables.append(table)
    if baseless_countries:
        notes.append(f"Left out {format_values(baseless_countries)}: no {plan.unit} file.")
    if not any(map(len, country_tables)):
        raise ProficioError(f"The files have no {plan.unit} rows for the requested countries.")
    return StudyBuilder(stack_tables(country_tables), conventions["title"], notes)


def _read_file(
    file: IeaFile,
    request: ReadRequest,
    required_patterns: list[str],
    known_encoding: str,
    file_count: int,
) -> RawTable | None:
    """Read the requested countries' rows, or return None if the file's name excludes them."""
    key_column = ""
    if not (file.has_one_country and request.match_country(file.country)) and request.countries:
        are_codes = all(
            len(country) == _COUNTRY_CODE_LENGTH and not country.isdigit()
            for country in request.countries
        )
        if file.has_one_country and are_codes:
            return None
        key_column = COUNTRY_COLUMN
        if are_codes:
            names = set(map(str.upper, read_column_names(file.path, request.encoding)))
            key_column = next(filter(names.__contains__, COUNTRY_CODE_COLUMNS), COUNTRY_COLUMN)
    selection = request.build_selection(required_patterns, key_column)
    selection = replace(
        selection, keeps_missing_tags=file.role == "achievement", file_count=file_count
    )
    try:
        return read_raw_table(file.path, selection)
    except ProficioError:
        # The file's own declaration comes first, because a copy may have been converted.
        if request.encoding or not known_encoding:
            raise
        options = ParseOptions(encoding=known_encoding)
        return read_raw_table(file.path, replace(selection, options=options))


def _group_by_country(tables: _Tables) -> dict[str, _Tables]:
    """Group by the code in the files' names or, if that does not separate them, by IDCNTRY."""
    groups: dict[str, _Tables] = {}
    codes = {file.country for file, _ in tables}
    if codes == {INTERNATIONAL} or codes.isdisjoint(("", INTERNATIONAL)) or len(tables) == 1:
        for file, table in tables:
            groups.setdefault(file.country, []).append((file, table))
        return groups
    if not all(table.find_column(COUNTRY_COLUMN) for _, table in tables):
        return {"": tables}
    for file, table in tables:
        column = table.columns[require_column(table, COUNTRY_COLUMN, "IEA")]
        indices, countries = pd.factorize(column, use_na_sentinel=False)
        for index, country in enumerate(countries.tolist()):
            part = table if len(countries) == 1 else table.select_rows(indices == index)
            groups.setdefault(format_code(country), []).append((file, part))
    return groups


def _join_tables(tables: _Tables, plan: RowPlan, title: str) -> StudyBuilder | None:
    """Join one country's tables, or return None if none has the rows of `plan.unit`.

    A variable in several files is taken from the first in the order of joining.
    """
    base_roles = WEIGHTED_STUDENT_ROLES if plan.unit == "student" else (plan.unit,)
    if not (bases := [entry for entry in tables if entry[0].role in base_roles]):
        return None
    base_file, base = max(bases, key=lambda entry: len(entry[1]))
    builder = StudyBuilder(base, title)
    others = [entry for entry in tables if entry[0] is not base_file]
    if plan.unit == "link":
        # Unweighted links would otherwise be reported as unmatched to a teacher.
        _drop_unweighted_links(builder, plan.design["weight"])
        student_tables = [table for file, table in others if file.role in STUDENT_ROLES]
        builder.table = _drop_student_columns(builder.table, student_tables)
        others = _stack_teacher_tables(others)
    for file, table in others:
        builder.join_table(table, _find_join_keys(file, builder.table, table), file.path.name)
    return builder


def _stack_teacher_tables(tables: _Tables) -> _Tables:
    """Make one table of the teachers of several subjects, in the position of the first."""
    teachers = [(file, table) for file, table in tables if file.role == "teacher"]
    if len({file.kind for file, _ in teachers}) < 2:
        return tables
    first_file, stacked = teachers[0][0], stack_tables([table for _, table in teachers])
    return [
        (file, stacked if file is first_file else table)
        for file, table in tables
        if file is first_file or file.role != "teacher"
    ]


def _find_join_keys(file: IeaFile, left: RawTable, right: RawTable) -> list[str]:
    def is_shared(name: str) -> bool:
        return bool(left.find_column(name) and right.find_column(name))

    keys = [COUNTRY_COLUMN] if is_shared(COUNTRY_COLUMN) else []
    if file.role == "school":
        return [*keys, "IDSCHOOL"]
    if file.role in STUDENT_ROLES:
        return [*keys, "IDSTUD"]
    if is_shared("IDLINK"):
        return [*keys, *(["IDSTUD"] if file.role == "link" else []), "IDTEACH", "IDLINK"]
    return [*keys, "IDTEALIN" if right.find_column("IDTEALIN") else "IDTEACH"]


def _drop_student_columns(links: RawTable, student_tables: list[RawTable]) -> RawTable:
    """Return `links` without the variables, other than keys, that a student table has too."""
    shared = {name.upper() for table in student_tables for name in table.columns}
    shared -= {COUNTRY_COLUMN, "IDSTUD"}
    columns = {name: codes for name, codes in links.columns.items() if name.upper() not in shared}
    return RawTable(columns, links.codebook)


def _drop_unweighted_links(builder: StudyBuilder, weight_name: str) -> None:
    weight = require_column(builder.table, weight_name, "student-teacher link")
    has_weight = builder.table.get_valid_values(weight) > 0
    if not has_weight.all():
        builder.table = builder.table.select_rows(has_weight)
        builder.notes.append(
            f"Left out {np.sum(~has_weight):,} student-teacher links without a weight {weight}; "
            "choose with teachers=."
        )


def _select_subsample(
    table: RawTable, file: IeaFile, sample: SampleFiles, notes: list[str]
) -> RawTable:
    """Keep the rows of `sample`, if `file` holds several samples."""
    entry = file.subsamples
    if entry is None or file.role not in entry["roles"] or not entry["values"][sample.sample]:
        return table
    is_kept = np.ones(len(table), bool)
    rules = [{"column": entry["column"], "values": entry["values"][sample.sample]}]
    country = table.find_column(COUNTRY_COLUMN)
    if country and sample.sample == MAIN_SAMPLE:
        rules += [rule for rule in entry["exceptions"] if rule["grade"] == sample.grade]
    for rule in rules:
        rows = table.columns[country or ""] == rule["country"] if "country" in rule else is_kept
        name = table.find_column(rule["column"])
        if name and table.columns[name].dtype.kind in "iuf":
            is_kept = np.where(rows, np.isin(table.columns[name], rule["values"]), is_kept)
        elif rows.any():
            message = (
                f"{file.path.name} has no codes of {rule['column']}, which separate its samples. "
                "Its rows may be of several grades or levels."
            )
            warn_user(message)
            notes.append(message)
    if is_kept.all():
        return table
    notes.append(
        f"Left out {np.sum(~is_kept):,} of {len(table):,} rows of {file.path.name} by "
        f"{entry['column']}; choose with sample= ({', '.join(entry['values'])})."
    )
    return table.select_rows(is_kept)


def _add_country_code(table: RawTable, files: list[IeaFile]) -> None:
    """Add `country` in place, from a file's name or else from the file's own variable."""
    if codes := [file.country for file in files if file.has_one_country]:
        add_country_column(table, codes[0])
    elif name := table.find_column(*COUNTRY_CODE_COLUMNS):
        add_column(table, "country", table.columns[name], "Country")
