"""Opening data that are not an agency's: a table, long responses, or a stored study."""

from collections.abc import Callable
from fnmatch import translate
from pathlib import Path

from proficio.data.column_patterns import expand_column_patterns, has_wildcard
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.io.options import get_options
from proficio.io.paths import get_extension, resolve_input_path
from proficio.io.read import R_EXTENSIONS, READSTAT_EXTENSIONS, read_column_names, read_table
from proficio.io.stored.read import StoredFile
from proficio.options.study import LongFormatSettings
from proficio.readers.arguments import as_list, is_path
from proficio.readers.recognition import IDENTIFYING_COLUMNS
from proficio.readers.settings import ResolvedSettings
from proficio.readers.stored import STORED_STUDY_OPTIONS, read_stored_study
from proficio.survey.design import Design
lazy from proficio.data.answer_keys import build_key_table
lazy from proficio.data.long_format import widen
lazy from proficio.readers.request import ReadRequest


def read_plain_table(settings: ResolvedSettings, stored_file: StoredFile | None) -> Study:
    """Read the one table in `settings.sources`, and any long responses.

    `stored_file` is the result of `find_stored_study`.
    """
    if settings.agency_options.keys() - (STORED_STUDY_OPTIONS if stored_file else set()):
        raise ProficioError(
            f"{format_values(settings.agency_options)} is for an agency's files, and this is read "
            "as a plain table. If it is an agency's file under another name, say which with study=."
        )
    widen_options = dict(settings.responses or {})
    response_file = widen_options.pop("file", None)
    if len(settings.sources) > 1 or (not settings.sources and response_file is None):
        raise ProficioError(
            f"Pass one plain table; got {len(settings.sources)}. Add another table's variables "
            "with a join."
        )
    if settings.responses is None:
        return _read_student_table(settings, stored_file)

    default_id = LongFormatSettings.id if settings.id is None else settings.id
    id_columns = widen_options.setdefault("id", default_id)
    if response_file is None:
        return Study(widen(settings.sources[0], **widen_options), id=id_columns)
    if not settings.sources:
        return Study(widen(response_file, **widen_options), id=id_columns)
    responses = widen(response_file, **widen_options)
    study = _read_student_table(settings, stored_file).join(responses, on=id_columns)
    # The responses are part of the assessment, not outside variables.
    return study.replace(joined=frozenset())


def _read_student_table(settings: ResolvedSettings, stored_file: StoredFile | None) -> Study:
    if stored_file:
        has_design = any(
            isinstance(design, Design) or "weight" in design for design in settings.design
        )
        columns = settings.list_required_columns() if settings.items is None else None
        countries = settings.agency_options.get("countries")
        study = read_stored_study(stored_file, columns, countries=countries, has_design=has_design)
        if study is not None:
            return study
    return _read_table_source(settings)


def _read_table_source(settings: ResolvedSettings) -> Study:
    """Read a table, typing each column by the role that `settings` give it."""
    source = settings.sources[0]
    identifiers = settings.list_identifier_columns() + settings.list_item_group_columns()
    item_columns = settings.list_item_columns()
    has_value_labels = (
        is_path(source) and get_extension(source) in READSTAT_EXTENSIONS + R_EXTENSIONS
    )
    if item_columns and has_value_labels:
        names = read_column_names(resolve_input_path(source, "data"), get_options(source).encoding)
        item_columns = expand_column_patterns(item_columns, names)

    undecoded_columns = [*as_list(settings.id), *settings.list_design_columns()]
    answer_columns = []
    if settings.scoring is None:
        undecoded_columns += item_columns
    else:
        answer_columns = list(build_key_table(settings.get_keys(settings.items))["item"])
    data, codebook = read_table(
        source,
        "data",
        undecoded_columns,
        answer_columns,
        identifiers=identifiers,
        column_filter=_build_column_filter(settings),
    )
    return Study(data, codebook=codebook, name=Path(source).name if is_path(source) else "")


def _build_column_filter(settings: ResolvedSettings) -> Callable[[list[str]], list[str]] | None:
    columns = settings.list_required_columns()
    if columns is None or settings.responses is not None:
        return None
    item_patterns = map(translate, filter(has_wildcard, settings.list_item_columns()))
    selection = ReadRequest(columns=columns).build_selection(
        (f"(?i:{pattern})" for pattern in item_patterns),
        required_names=[*settings.list_item_columns(), *IDENTIFYING_COLUMNS],
    )
    # Without a match, the whole table lets the error about an unknown name list the known ones.
    return lambda names: selection.select_columns(names) or names
