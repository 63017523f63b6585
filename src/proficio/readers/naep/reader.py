"""`read_naep`: NAEP's fixed-width student files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.io.atomic import PathLike
from proficio.io.fixed_width import read_fixed_width
from proficio.io.paths import resolve_input_path
from proficio.io.raw_table import TableSelection
from proficio.irt.scales import COMPOSITE
from proficio.options.study import AgencySettings, NonresponseTreatment, ScoringMode
from proficio.readers.arguments import ColumnPatterns, Paths, flatten_sources
from proficio.readers.builder import StudyBuilder, add_column
from proficio.readers.conventions import conventions_of
from proficio.readers.naep.assessment import identify_assessment
from proficio.readers.naep.files import find_layout_file, find_naep_files, read_layout
from proficio.readers.naep.items import score_naep_items
from proficio.readers.naep.sample import (
    build_naep_design,
    check_single_mode,
    find_sample_columns,
    select_sample_rows,
)
from proficio.readers.request import ReadRequest

# The school id in a student file, and its name in the school file.
_SCHOOL_KEYS = frozendict(SCRPSU="SSCRPSU", SCHID="SSCHID")


def read_naep(
    path: Paths,
    *more: Paths,
    layout: PathLike | None = None,
    columns: ColumnPatterns | None = None,
    countries: None = None,
    reporting_sample: bool = AgencySettings.reporting_sample,
    subject: str | None = None,
    year: int | None = None,
    grade: int | None = None,
    accommodations: bool = AgencySettings.accommodations,
    sample: str | None = None,
    scoring: ScoringMode | None = None,
    omitted: NonresponseTreatment | None = None,
    not_reached: NonresponseTreatment | None = None,
    labels: bool = AgencySettings.labels,
    extract: bool = AgencySettings.extract,
    encoding: str | None = None,
    conventions: Mapping[str, object] | None = None,
) -> Study:
    """Open a NAEP student file, with its design, PVs, achievement levels and scored items.

    Args:
        path: The `.dat` file or its directory.
        *more: The school file, which is joined.
        layout: The `.fr2` or XML file. By default it is looked up beside the data and in
            `../select/parms`.
        columns: The variables to read beside the design, PVs and items; all by default.
        countries: Must be None, since NAEP has no countries.
        reporting_sample: Whether to keep only the students whom NAEP reports on.
        subject: The subject, for a file that does not have NCES's name.
        year: The year, likewise.
        grade: The grade, or the age in the long-term trend, likewise.
        accommodations: Which sample to read in a year that has two, with its weights, PVs and
            item parameters.
        sample: `combined` accepts a file that mixes paper and digital samples. Its standard errors
            lack the variance of the link between them.
        scoring: `raw` leaves the answers unscored. The default is `proficiency`.
        omitted: `wrong`, `missing` or `fractional`, to override NAEP's rule for omitted items.
        not_reached: The same for items that were not reached.
        labels: False keeps every variable as its codes.
        extract: Whether the file may have fewer students than its layout counts.
        encoding: The character encoding of the files; Latin-1 by default.
        conventions: Entries that replace those of `conventions_of("naep")`.

    Returns:
        The study, with NCES's item parameters and scale constants if they were published.

    Raises:
        ProficioError: If the layout cannot be found, a file is truncated, the assessment cannot be
            identified, or the file mixes modes without `sample`.

    Examples:
        >>> from pathlib import Path
        >>> import proficio as pf
        >>> fields = ["ORIGWT     1 20", "MRPCM1     3 51     Plausible NAEP math value #1"]
        >>> _ = Path("M36NT2PM.fr2").write_text("".join(f"{line:88} 0\\n" for line in fields))
        >>> _ = Path("M36NT2PM.dat").write_text("10 2755\\n20 2810\\n")
        >>> study = pf.read_naep("M36NT2PM.dat", scoring="raw")
        >>> study.name, study.values("composite").tolist()
        ('NAEP 2005 grade 8 mathematics', [[275.5], [281.0]])
    """
    if countries is not None:
        raise ProficioError("NAEP has no countries. Choose states with study.subset.")
    student_file, school_files = find_naep_files(flatten_sources(path, *more))
    layout_file = (
        find_layout_file(student_file) if layout is None else resolve_input_path(layout, "layout")
    )
    record_layout = read_layout(layout_file, encoding)
    assessment = identify_assessment(
        [student_file, layout_file],
        subject=subject,
        year=year,
        grade=grade,
        accommodations=accommodations,
    )
    cycle_conventions = conventions_of("naep", assessment.year, conventions)
    request = ReadRequest(
        columns=columns,
        encoding=encoding,
        scoring=scoring,
        omitted=omitted,
        not_reached=not_reached,
    )
    rule = request.resolve_scoring_rule(cycle_conventions, has_parameters=True)
    sample_columns = find_sample_columns(
        record_layout, cycle_conventions, accommodations=accommodations
    )
    plausible = sample_columns.plausible

    required = [cycle_conventions["reporting_sample"], cycle_conventions["mode"]]
    required += [*sample_columns.list_names(), *_SCHOOL_KEYS, *_SCHOOL_KEYS.values()]
    if rule or request.scoring == "raw":
        required += record_layout.keys
    selection = request.build_selection([], required_names=required)
    builder = StudyBuilder(read_fixed_width(student_file, record_layout.fields, selection), "NAEP")
    if len(builder.table) < record_layout.row_count and not extract:
        raise ProficioError(
            f"{student_file.name} is truncated: it has {len(builder.table):,} students, and its "
            f"layout counts {record_layout.row_count:,}. Copy it again, or pass extract=True if "
            "that is intended."
        )
    _assign_student_ids(
        builder, cycle_conventions["reporting_sample"], drop_unreported=reporting_sample
    )
    select_sample_rows(builder, sample_columns)
    check_single_mode(builder, cycle_conventions["mode"], sample)
    for school_file in school_files:
        _join_schools(builder, school_file, selection)
    builder.mark_identifiers(list(_SCHOOL_KEYS))
    if rule:
        score_naep_items(
            builder,
            record_layout,
            assessment,
            pv_scales=list(plausible),
            rule=rule,
            conventions=cycle_conventions,
        )

    school_column = builder.table.find_column(*_SCHOOL_KEYS)
    design = build_naep_design(builder, sample_columns, school_column, cycle_conventions)
    scales = [*plausible, *builder.list_reported_scales()]
    overall_scales = [COMPOSITE] if COMPOSITE in scales else scales
    cuts = assessment.get_cuts(cycle_conventions)
    return builder.build_study(
        request,
        name=str(assessment),
        design=design,
        plausible=plausible,
        id_columns=[builder.require_column("id")],
        cuts=dict.fromkeys(overall_scales, cuts) if cuts else {},
        metrics=assessment.get_metrics(cycle_conventions),
        labels=labels,
    )


def _assign_student_ids(builder: StudyBuilder, flag_column: str, *, drop_unreported: bool) -> None:
    """Add `id` and `line`. The reporting sample is numbered first, so no option changes an id."""
    table = builder.table
    flag = table.find_column(flag_column)
    is_reported = table.columns[flag] == 1 if flag else np.ones(len(table), dtype=bool)
    ids = np.argsort(np.argsort(~is_reported, kind="stable")) + 1
    add_column(table, "id", ids, "Student number, in file order within the reporting sample")
    add_column(table, "line", np.arange(1, len(ids) + 1), "Line in the data file")
    if drop_unreported and not is_reported.all():
        table.keep_rows(is_reported)
        builder.notes.append(
            f"Left out {np.sum(~is_reported):,} students outside the reporting sample."
        )


def _join_schools(builder: StudyBuilder, school_file: Path, selection: TableSelection) -> None:
    layout = read_layout(find_layout_file(school_file), selection.options.encoding)
    schools = read_fixed_width(school_file, layout.fields, selection)
    key = builder.require_column(list(_SCHOOL_KEYS))
    if school_key := schools.find_column(_SCHOOL_KEYS[key.upper()]):
        schools.columns[key] = schools.columns[school_key]
    builder.join_table(schools, [key], school_file.name)
