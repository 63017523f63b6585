"""`read` and `read_study`: dispatch to an agency's reader or to the plain table reader."""

from functools import partial
from inspect import signature

from proficio.data.deferred import DeferredStudy
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values, validate_choice
from proficio.io.atomic import PathLike
from proficio.io.options import PARSE_OPTIONS, get_options
from proficio.io.paths import get_extension, resolve_input_path
from proficio.io.read import TableSource, read_column_names
from proficio.names import CaseInsensitiveIndex
from proficio.readers.arguments import Paths, flatten_sources, is_path
from proficio.readers.overrides import apply_settings
from proficio.readers.recognition import (
    find_only_table,
    identify_iea_extract,
    identify_study,
    identify_study_by_columns,
    identify_study_by_variables,
)
from proficio.readers.registry import PLAIN_TABLE, READERS, STUDY_CHOICES
from proficio.readers.settings import (
    ResolvedSettings,
    merge_settings,
    normalize_setting_names,
    resolve_settings,
)
from proficio.readers.stored import STORED_STUDY_OPTIONS, find_stored_study
lazy from proficio.readers.plain_table import read_plain_table
lazy from proficio.readers.request import OptionalColumns
lazy from proficio.readers.study_file import load_settings


def read(source: TableSource | Paths, *more: Paths, **settings: object) -> Study:
    """Open an agency's files, a study file (TOML), a file that `Study.write` wrote, or a table.

    Args:
        source: A file, a directory of an agency's files, a list of those, or a frame.
        *more: Further files or directories of the same agency study.
        **settings: The settings of a study file. They override the file and the agency's
            conventions, and None leaves a setting unset.

            - `study`: the study of a file that is not recognized, such as `pisa`; or `table`, to
              read an agency's file as a plain one.
            - `columns`: the variables to read from an agency's file or a stored study.
            - `countries`: the codes or names of the countries to read from either.
            - `name`, `items`, `scales`, `id`, `missing`, `plausible`, `imputed`, `cuts`, `metrics`:
              as in `Study`. Lists of columns may use `*` and `?`.
            - `design`: a `Design`, or a mapping of the parts to change.
            - `keys`, `blank`, `scoring`: answer keys, and the options of `score_responses`.
            - `responses`: `file` and the options of `widen`, for responses in long format.
            - `join`: `file` and `on`, as in `Study.join`, or a list of such mappings.
            - `derive`: an expression for each new variable.
            - `categories`: the first levels of each variable that is to be categorical.
            - `subset`: an expression that selects rows.
            - `drawn`: by scale, the `formula` and `variables` of the model that drew its PVs.
            - `encoding`, `separator`, `decimal`, `header_row`, `last_row`, `multiline`,
              `pad_rows`: as in `TableFile`. `formats` holds those of the other tables.
            - Any option of the agency's reader, such as `year`.

    Returns:
        The study.

    Raises:
        ProficioError: If a file cannot be read, or a setting is unknown or does not apply.

    Examples:
        >>> import pandas as pd
        >>> import proficio as pf
        >>> data = pd.DataFrame({"w": [1, 3], "pv1": [400, 500], "pv2": [420, 520]})
        >>> data.to_csv("students.csv", index=False)
        >>> study = pf.read("students.csv", design={"weight": "w"}, plausible={"math": "pv*"})
        >>> study.plausible["math"], study.design.weight
        (('pv1', 'pv2'), 'w')
    """
    arguments = normalize_setting_names(settings)
    sources = flatten_sources(source, *more)
    if len(sources) == 1 and is_path(sources[0]) and get_extension(sources[0]) == ".toml":
        return read_study(sources[0], **arguments)
    if len(sources) == 1 and "study" not in arguments and (table := find_only_table(sources[0])):
        sources = [table]
    return _build_study(resolve_settings(sources, arguments))


def read_study(path: PathLike, **settings: object) -> Study:
    """Open the study that a TOML file describes.

    Args:
        path: The study file. The paths in it are relative to its directory.
        **settings: Settings that override the file's, as in `read`. A mapping for `design` changes
            only the parts that it names, and `subset` narrows the file's own subset.

    Returns:
        The study.

    Raises:
        ProficioError: If a file cannot be read, or a setting is unknown or has the wrong type.

    Examples:
        >>> from pathlib import Path
        >>> import pandas as pd
        >>> import proficio as pf
        >>> pd.DataFrame({"age": [14, 15, 16]}).to_csv("students.csv", index=False)
        >>> _ = Path("study.toml").write_text('data = "students.csv"')
        >>> len(pf.read_study("study.toml", subset="age > 14"))
        2
    """
    file_settings = load_settings(resolve_input_path(path, "study"))
    merged_settings = merge_settings(file_settings, normalize_setting_names(settings))
    sources = flatten_sources(merged_settings.pop("data", None))
    return _build_study(resolve_settings(sources, merged_settings))


def _build_study(settings: ResolvedSettings) -> Study:
    study = _dispatch_reader(settings)
    item_settings = (settings.items, settings.scales, settings.scoring)
    if isinstance(study, DeferredStudy) and all(each is None for each in item_settings):
        return study.apply_change(partial(apply_settings, settings=settings))
    return apply_settings(study, settings)


def _dispatch_reader(settings: ResolvedSettings) -> Study:
    """Open the data with the reader that `settings.study` names, or that the data identify."""
    if settings.study:
        name = validate_choice("study", settings.study, STUDY_CHOICES)
        if name == PLAIN_TABLE:
            return read_plain_table(settings, find_stored_study(settings.sources))
        return _read_agency_files(name, settings)

    if not settings.sources or not is_path(settings.sources[0]):
        return read_plain_table(settings, None)
    # A stored study may have an agency's file name. Only an option such as scoring= sends it to
    # that agency's reader.
    selects_only = STORED_STUDY_OPTIONS.issuperset(settings.agency_options)
    stored_file = find_stored_study(settings.sources)
    if selects_only and stored_file:
        return read_plain_table(settings, stored_file)
    if recognized := identify_study(settings.sources[0], inspect_variables=not settings.design):
        return _read_agency_files(recognized, settings)

    if settings.agency_options and not stored_file:
        path = resolve_input_path(settings.sources[0], "data")
        names = read_column_names(path, get_options(settings.sources[0]).encoding)
        variables = CaseInsensitiveIndex(names, "variable")
        if recognized := identify_study_by_columns(variables) or identify_study_by_variables(names):
            return _read_agency_files(recognized, settings)

    # Without a reader's option, a renamed text file is identified after reading: a separate pass
    # over the header would slow down every plain table.
    study = read_plain_table(settings, stored_file)
    is_described = settings.design or settings.responses is not None or study.design.columns
    if not is_described and (recognized := identify_study_by_columns(study.variables)):
        return _read_agency_files(recognized, settings)
    if not (is_described or settings.plausible or study.plausible or settings.items is not None):
        path = resolve_input_path(settings.sources[0], "data")
        if recognized := identify_iea_extract(path, study.variables):
            return _read_agency_files(recognized, settings)
    return study


def _read_agency_files(study: str, settings: ResolvedSettings) -> Study:
    read_files = READERS[study].load_function()
    options = dict(settings.agency_options)
    if settings.scoring is not None:
        options["scoring"] = "raw"
    elif settings.items is not None:
        options.setdefault("scoring", "proficiency")

    unsupported = [key for key in options if key not in signature(read_files).parameters]
    if settings.responses is not None:
        unsupported.append("responses")
    if unsupported:
        raise ProficioError(f"{study.upper()} files take no {format_values(unsupported)}.")

    parse_options = get_options(settings.sources[0] if settings.sources else None)
    for key in PARSE_OPTIONS:
        if key != "encoding" and getattr(parse_options, key):
            raise ProficioError(
                f"{study.upper()} files take no {key}. Pass study='{PLAIN_TABLE}' to read a plain "
                "table."
            )
    if parse_options.encoding:
        options["encoding"] = parse_options.encoding
    columns = settings.list_required_columns()
    if isinstance(columns, OptionalColumns) and settings.items is not None:
        columns = None  # The user's items may be variables that the reader would not select.
    return read_files(settings.sources, columns=columns, **options)
