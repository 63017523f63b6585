"""From the arguments of a public reader to a `Study`, for every study in IEA's layout."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from proficio.data.study import Study
from proficio.io.raw_table import RawTable
from proficio.io.read import TableSource
from proficio.irt.metrics import AgencyMetrics
from proficio.names import as_names
from proficio.options.study import NonresponseTreatment, ScoringMode, TeacherSubject
from proficio.readers.arguments import (
    ColumnPatterns,
    ConstantsSource,
    Countries,
    Paths,
    flatten_sources,
)
from proficio.readers.builder import StudyBuilder
from proficio.readers.conventions import Conventions, apply_changes, conventions_of
from proficio.readers.iea.design import DesignColumns, build_iea_design
from proficio.readers.iea.files import MAIN_SAMPLE, SampleFiles, select_sample_files
from proficio.readers.iea.items import score_iea_items
from proficio.readers.iea.rows import RowPlan, build_row_plan
from proficio.readers.iea.tables import COUNTRY_CODE_COLUMNS, COUNTRY_COLUMN, read_iea_tables
from proficio.readers.iea.workbook_set import WorkbookSet
from proficio.readers.iea.workbooks import WorkbookOrigin
from proficio.readers.request import ReadRequest

# The entries that a study's conventions may omit. An empty pattern matches no name.
_OPTIONAL_CONVENTIONS: Conventions = {
    **dict.fromkeys(["encoding", "questionnaire", "report_name"], ""),
    **dict.fromkeys(["digital", "unscaled", "constructed"], ""),
    **{key: {} for key in ("teachers", "markers", "keys", "scores", "totals", "domains", "cuts")},
    "series_by_grade": False,
}
_TEACHER_ID_COLUMNS = ("IDTEACH", "IDLINK", "IDTEALIN")
_IDENTIFIER_COLUMNS = (COUNTRY_COLUMN, "IDSCHOOL", "IDCLASS", "IDSTUD", *_TEACHER_ID_COLUMNS)
# The first column of each is the one without which the rows have no id.
_ID_COLUMNS_BY_UNIT = frozendict(
    student=("IDSTUD",),
    link=("IDSTUD", *_TEACHER_ID_COLUMNS),
    teacher=("IDTEACH",),
    school=("IDSCHOOL",),
)
_SUBJECT_ALIASES = frozendict(mathematics="math")


@dataclass(frozen=True, kw_only=True)
class IeaArguments:
    """The arguments of `read_timss` and of its siblings, which document them."""

    path: Paths
    more: tuple[Paths, ...]
    countries: Countries | None
    columns: ColumnPatterns | None
    year: int | None
    scoring: ScoringMode | None
    labels: bool
    encoding: str | None
    conventions: Mapping[str, object] | None
    parameters: TableSource | Paths | None = None
    constants: ConstantsSource | Paths | None = None
    information: TableSource | Paths | None = None
    grade: int | None = None
    subject: str | None = None
    sample: str | None = None
    teachers: bool | TeacherSubject = False
    omitted: NonresponseTreatment | None = None
    not_reached: NonresponseTreatment | None = None
    mode_shift: float | None = None
    subscales: bool = False


def read_iea_study(study: str, arguments: IeaArguments) -> Study:
    """Open the files of the study whose conventions are named `study`."""
    request = ReadRequest(
        columns=arguments.columns,
        countries=arguments.countries,
        encoding=arguments.encoding,
        scoring=arguments.scoring,
        omitted=arguments.omitted,
        not_reached=arguments.not_reached,
    )
    sample, conventions = _select_sample(study, arguments)
    plan = build_row_plan(
        sample.files, conventions, arguments.teachers, as_names(arguments.columns)
    )
    design_columns = DesignColumns.from_plan(plan, conventions)
    assessment = WorkbookOrigin(study, sample.year, sample.grade)
    required = [*_IDENTIFIER_COLUMNS, *design_columns.list_patterns()]
    required += _list_selection_columns(plan)

    plausible: dict[str, list[str]] = {}
    if plan.unit in ("student", "link"):
        workbooks = WorkbookSet(
            assessment=assessment,
            arguments={
                "parameters": arguments.parameters,
                "constants": arguments.constants,
                "information": arguments.information,
            },
            data_sources=flatten_sources(arguments.path, *arguments.more),
        )
        builder = _read_students(sample, plan, request, required, conventions, workbooks, arguments)
        plausible = builder.find_pv_columns(conventions)
    else:
        builder = read_iea_tables(sample, plan, request, required, conventions)

    builder.mark_identifiers(_IDENTIFIER_COLUMNS)
    if plan.unit == "link":
        builder.notes[:0] = _describe_links(builder.table, plan.design["weight"])
    series = conventions["title"]
    if conventions["series_by_grade"]:
        series += f" grade {sample.grade}"
    return builder.build_study(
        request,
        name=_format_name(assessment, sample, plan, conventions),
        design=build_iea_design(builder, design_columns, conventions, has_pvs=bool(plausible)),
        plausible=plausible,
        id_columns=_find_id_columns(builder, plan),
        cuts=_get_cuts([*plausible, *builder.list_reported_scales()], conventions),
        metrics=AgencyMetrics(series, str(assessment)),
        labels=arguments.labels,
    )


def _select_sample(study: str, arguments: IeaArguments) -> tuple[SampleFiles, Conventions]:
    """Return the sample's files, and the conventions of their cycle and population."""
    subject = arguments.subject and str(arguments.subject).lower()
    sample = select_sample_files(
        flatten_sources(arguments.path, *arguments.more),
        study,
        _OPTIONAL_CONVENTIONS | conventions_of(study, None, arguments.conventions),
        {
            "year": arguments.year,
            "grade": arguments.grade,
            "subject": subject and _SUBJECT_ALIASES.get(subject, subject),
            "sample": arguments.sample and str(arguments.sample).lower(),
        },
        arguments.encoding,
    )
    conventions = conventions_of(study, sample.year)
    file = sample.files[0]
    for entry in (
        conventions["cycles"].get(file.cycle, {}),
        conventions["populations"].get(file.population, {}),
    ):
        apply_changes(study, conventions, entry.get("changes"))
    return sample, _OPTIONAL_CONVENTIONS | apply_changes(study, conventions, arguments.conventions)


def _list_selection_columns(plan: RowPlan) -> list[str]:
    """List the columns that select a sample's rows, or name the country of a file with several."""
    names = [] if all(file.has_one_country for file in plan.files) else [*COUNTRY_CODE_COLUMNS]
    for file in plan.files:
        if file.subsamples:
            names += [rule["column"] for rule in (file.subsamples, *file.subsamples["exceptions"])]
    return list(dict.fromkeys(names))


def _read_students(
    sample: SampleFiles,
    plan: RowPlan,
    request: ReadRequest,
    required: list[str],
    conventions: Conventions,
    workbooks: WorkbookSet,
    arguments: IeaArguments,
) -> StudyBuilder:
    """Read the rows with their PVs and process totals, and score their items."""
    has_answers = any(file.role == "achievement" for file in plan.files)
    parameters: pd.DataFrame | None = None
    if (has_answers or arguments.parameters is not None) and request.scoring != "raw":
        parameters = workbooks.read_item_parameters(conventions)
    rule = request.resolve_scoring_rule(conventions, has_parameters=parameters is not None)
    totals = request.select_totals(conventions)
    required = [*required, conventions["pvs"], *totals.values()]
    if rule or request.scoring == "raw":
        required.append(conventions["items"])
    if parameters is not None:
        required += map(re.escape, parameters["item"])

    builder = read_iea_tables(sample, plan, request, required, conventions)
    if conventions["totals"]:
        builder.add_totals(totals, conventions["ticks_per_second"])
        builder.mark_process_data(conventions)
    if rule:
        score_iea_items(
            builder,
            workbooks,
            parameters,
            rule=rule,
            conventions=conventions,
            mode_shift=arguments.mode_shift,
            subscales=arguments.subscales,
            is_required=any((arguments.scoring, arguments.omitted, arguments.not_reached)),
        )
    if arguments.constants is not None and builder.scales is None:
        builder.scales = workbooks.read_constants(list(conventions["subjects"].values()), {"paper"})
    return builder


def _describe_links(table: RawTable, weight: str) -> list[str]:
    """Return a note if some students have several rows."""
    names = list(filter(None, map(table.find_column, (COUNTRY_COLUMN, "IDSTUD"))))
    if table.find_column("IDSTUD") is None:
        return []
    repeat_count = pd.DataFrame({name: table.columns[name] for name in names}).duplicated().sum()
    note = (
        f"The {len(table):,} rows link {len(table) - repeat_count:,} students to their teachers. "
        f"{weight} divides each student's weight among them, and n counts the links."
    )
    return [note] if repeat_count else []


def _find_id_columns(builder: StudyBuilder, plan: RowPlan) -> list[str]:
    """Return the columns that identify a row. An extract may have none."""
    table, names = builder.table, _ID_COLUMNS_BY_UNIT[plan.unit]
    columns = list(filter(None, map(table.find_column, (COUNTRY_COLUMN, *names))))
    if table.find_column(names[0]) is None:
        return []
    # Without the country or the teacher, the other ids of an extract can repeat.
    is_complete = table.find_column(COUNTRY_COLUMN) and (
        plan.unit != "link" or table.find_column("IDLINK", "IDTEALIN")
    )
    if is_complete:
        return columns
    return (
        [] if pd.DataFrame({n: table.columns[n] for n in columns}).duplicated().any() else columns
    )


def _get_cuts(scales: list[str], conventions: Conventions) -> dict[str, Mapping[str, float]]:
    """Return each scale's levels. `cuts` has a table for each scale, or one that all share."""
    cuts: dict[str, Any] = conventions["cuts"]
    if any(isinstance(levels, Mapping) for levels in cuts.values()):
        return {scale: cuts[scale] for scale in scales if scale in cuts}
    return dict.fromkeys(scales if cuts else (), cuts)


def _format_name(
    assessment: WorkbookOrigin, sample: SampleFiles, plan: RowPlan, conventions: Conventions
) -> str:
    name = f"{assessment} {sample.subject}" if sample.subject else str(assessment)
    if plan.unit == "teacher" and conventions["teacher"]:
        name += " teachers"
    return name if sample.sample == MAIN_SAMPLE else f"{name}, {sample.sample} sample"
