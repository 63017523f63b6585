"""`read_piaac`: PIAAC's public use files of either cycle, in CSV or SPSS."""

import re
from collections.abc import Mapping

import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.io.raw_table import RawTable
from proficio.io.read import TableSource
from proficio.irt.metrics import AgencyMetrics
from proficio.options.study import AgencySettings, NonresponseTreatment, ScoringMode
from proficio.readers.arguments import (
    ColumnPatterns,
    ConstantsSource,
    Countries,
    Paths,
    flatten_sources,
)
from proficio.readers.builder import StudyBuilder
from proficio.readers.combine import stack_tables
from proficio.readers.conventions import conventions_of
from proficio.readers.credit_items import list_item_patterns
from proficio.readers.declared_codes import declare_missing_codes
from proficio.readers.parameters import read_user_constants, read_user_parameters
from proficio.readers.piaac.design import METHOD_COLUMN_PATTERN, build_piaac_design
from proficio.readers.piaac.files import (
    YEARS_BY_CYCLE,
    find_piaac_files,
    infer_cycle,
    read_piaac_table,
    reject_separate_samples,
)
from proficio.readers.piaac.items import list_response_patterns, score_piaac_items
from proficio.readers.piaac.labels import correct_labels, describe_variables, restore_codes
from proficio.readers.request import ReadRequest
from proficio.readers.stored import restore_stored_study

_ID_COLUMNS = ("CNTRYID", "SEQID")


@restore_stored_study
def read_piaac(
    path: Paths,
    *more: Paths,
    parameters: TableSource | None = None,
    constants: ConstantsSource | None = None,
    countries: Countries | None = None,
    columns: ColumnPatterns | None = None,
    cycle: int | None = None,
    sample: str | int | None = None,
    scoring: ScoringMode | None = None,
    omitted: NonresponseTreatment | None = None,
    not_reached: NonresponseTreatment | None = None,
    labels: bool = AgencySettings.labels,
    encoding: str | None = None,
    conventions: Mapping[str, object] | None = None,
) -> Study:
    """Open PIAAC files, with each country's own replication method, PVs and levels.

    Args:
        path: A file or a directory.
        *more: Further files or directories. Countries are stacked.
        parameters: An item table. Items are named as their score variables, such as C301C05S.
        constants: A scale table, or `{"literacy": (location, multiplier)}`.
        countries: Three-letter codes as in the file names, English names, or values of CNTRYID.
        columns: The variables to read beside the ids, design and PVs; all by default.
        cycle: 1 or 2, to select from a directory that holds both.
        sample: Selects among one country's files in a directory, by the end of the name: 2017 for
            `prgusap1_2017.csv`. By default it is the file whose name ends at the cycle.
        scoring: OECD's rule for `proficiency` (the default) or for `calibration`, or `raw` to
            leave the answers unscored.
        omitted: `wrong` or `missing`, to override OECD's rule for omitted items.
        not_reached: The same for items that were not reached.
        labels: False keeps every variable as its codes.
        encoding: The character encoding of the files, if it is not the default or declared one.
        conventions: Entries that replace those of `conventions_of("piaac")`.

    Returns:
        The study, with each country as an independent sample.

    Raises:
        ProficioError: If the files are of both cycles or hold two samples of a country, or lack a
            design column, a requested country or a requested column.

    Examples:
        >>> import pandas as pd
        >>> import proficio as pf
        >>> data = {"CNTRYID": 40, "SEQID": [1, 2], "PVLIT1": [250, 290], "VEMETHOD": "JK1"}
        >>> data |= {"VENREPS": 2, "SPFWT0": 1, "SPFWT1": [0, 2], "SPFWT2": [2, 0]}
        >>> pd.DataFrame(data).to_csv("prgautp1.csv", index=False)
        >>> study = pf.read_piaac("prgautp1.csv")
        >>> study.name, study.design.scheme, list(study.plausible)
        ('PIAAC cycle 1', 'jk1', ['literacy'])
    """
    paths, cycle, notes = find_piaac_files(flatten_sources(path, *more), cycle, sample)
    request = ReadRequest(
        columns=columns,
        countries=countries,
        encoding=encoding,
        scoring=scoring,
        omitted=omitted,
        not_reached=not_reached,
    )
    # The cycle of a renamed file is known only after reading, so either cycle's columns are read.
    candidates = {
        number: conventions_of("piaac", year, conventions)
        for number, year in YEARS_BY_CYCLE.items()
        if cycle in (None, number)
    }
    shared = next(iter(candidates.values()))
    rule = request.resolve_scoring_rule(shared, has_parameters=parameters is not None)
    parameter_table = (
        None if parameters is None else read_user_parameters(parameters, shared, notes)
    )
    required = [*_ID_COLUMNS, METHOD_COLUMN_PATTERN, shared["replicate_stem"] + r"\d+"]
    required += [shared[key] for key in ("weight", "strata", "psu", "pvs")]
    required += shared["cycle_2_markers"]
    item_patterns = []
    for each in candidates.values():
        required += request.select_totals(each).values()
        if rule or request.scoring:
            required += list_response_patterns(parameter_table, each)
            item_patterns += list_item_patterns(each)
    is_item = re.compile("|".join(item_patterns) or "(?!)").fullmatch
    tables = {file: read_piaac_table(file, request, required, shared, is_item) for file in paths}
    tables = {file: table for file, table in tables.items() if len(table)}
    request.check_countries()
    if not tables:
        raise ProficioError(f"{paths[0].name} has no rows.")
    cycle = cycle or infer_cycle(tables, shared)
    reject_separate_samples(tables)
    cycle_conventions = candidates[cycle]
    for table in tables.values():
        restore_codes(table, cycle_conventions)
        correct_labels(table, cycle_conventions)
        declare_missing_codes(table, cycle_conventions)

    builder = StudyBuilder(stack_tables(list(tables.values())), "PIAAC", notes)
    design = build_piaac_design(builder, cycle_conventions)
    totals = request.select_totals(cycle_conventions)
    builder.add_totals(totals, cycle_conventions["ticks_per_second"])
    builder.mark_process_data(cycle_conventions)
    if constants is not None:
        builder.scales = read_user_constants(constants)
    if rule:
        score_piaac_items(builder, parameter_table, rule, cycle_conventions)
    builder.mark_identifiers(_ID_COLUMNS)
    name = f"PIAAC cycle {cycle}"
    study = builder.build_study(
        request,
        name=name,
        design=design,
        plausible=builder.find_pv_columns(cycle_conventions),
        id_columns=_find_id_columns(builder.table),
        cuts=cycle_conventions["cuts"],
        metrics=AgencyMetrics("PIAAC", name, tuple(cycle_conventions["unlinked"])),
        labels=labels,
    )
    return describe_variables(study, cycle_conventions)


def _find_id_columns(table: RawTable) -> list[str]:
    """Return the columns that identify a person, or none if an extract lacks them."""
    country, person = table.find_column("CNTRYID", "country"), table.find_column("SEQID")
    if person is None:
        return []
    if country is None:
        return [person] if pd.Index(table.columns[person]).is_unique else []
    return [country, person]
