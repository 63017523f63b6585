"""Loading a study file: a TOML description of the data, items, design and PVs."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from proficio.errors import ProficioError
from proficio.io.paths import wrap_read_errors
from proficio.options.run import RUN_TABLE_NAMES
from proficio.options.study import StudySettings
from proficio.options.toml import validate_table


def load_settings(path: Path) -> dict[str, Any]:
    """Return the validated `StudySettings` that the study file states, with resolved paths."""
    _, document = parse_study_file(path)
    return extract_read_settings(document, path)


def parse_study_file(path: Path) -> tuple[str, dict[str, Any]]:
    """Return the text of a study file, and its parsed TOML document without validation."""
    with wrap_read_errors(path, "UTF-8 text"):
        content = path.read_bytes()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ProficioError(
            f"{path.name} is not UTF-8 text, as TOML must be. Save it as UTF-8; encoding= applies "
            "only to the files that it names."
        ) from error
    try:
        return text.replace("\r\n", "\n"), tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ProficioError(
            f"{path.name} is not valid TOML: {error}. Put text in quotes, and write paths with /."
        ) from error


def extract_read_settings(document: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Validate the settings in the `document` of the study file `path`, except a run's tables."""
    table = {key: value for key, value in document.items() if key.lower() not in RUN_TABLE_NAMES}
    settings = validate_table(table, StudySettings, path.name, base_directory=path.parent)
    if not settings.get("data") and "file" not in settings.get("responses", {}):
        raise ProficioError(f'{path.name} names no data. Add a line such as data = "students.csv".')
    return settings
