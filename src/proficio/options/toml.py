"""Validation of a parsed TOML table against an options dataclass.

msgspec checks and converts the values. This module adds what a hand-written file needs: keys and
choices in any letter case, one value in place of an array, paths relative to the file, and
messages that name the key.
"""

from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

lazy import msgspec

from proficio.errors import ProficioError
from proficio.names import CaseInsensitiveIndex
from proficio.options.choices import parse_choice

_MAX_VALUE_LENGTH = 60
_TYPE_DESCRIPTIONS = frozendict(
    {
        str: "a string",
        Path: "a path",
        int: "an integer",
        float: "a number",
        bool: "true or false",
        dict: "a table",
    }
)


def validate_table(
    table: Mapping[str, Any], schema: type, location: str, base_directory: Path = Path()
) -> dict[str, Any]:
    """Validate `table` against the dataclass `schema`, and return its settings by field name.

    The result has only the keys that `table` states. Nested tables are dictionaries too.

    A field's type is built from `str`, `int`, `float`, `bool`, `Path`, `Literal`, `Any`, nested
    dataclasses, `tuple[X, ...]`, `list[X]`, `dict[str, X]` and unions. A field's TOML key is its
    name, or `metadata["key"]` if it has one.

    Args:
        table: A table as `tomllib` returns it.
        schema: The dataclass.
        location: The table's name in error messages, such as the file's name.
        base_directory: The directory that `Path` values are relative to. A path that starts
            with `~` is left as it is.

    Raises:
        ProficioError: If a key is unknown or missing, or a value has the wrong type.
    """
    annotations = get_type_hints(schema)
    fields_by_key = {field.metadata.get("key", field.name): field for field in fields(schema)}
    keys = CaseInsensitiveIndex(fields_by_key, f"setting in {location},")
    values = {}
    for spelling, value in table.items():
        key = keys.find(spelling.replace("-", "_"))
        name = fields_by_key[key].name
        values[name] = _decode_value(
            value, annotations[name], f"{key} in {location}", base_directory
        )
    for key, field in fields_by_key.items():
        if field.name not in values and field.default is field.default_factory is MISSING:
            raise ProficioError(f"The setting {key} is required in {location}.")
    return values


def _decode_value(value: Any, annotation: Any, location: str, base_directory: Path) -> Any:
    """Convert `value` to the first alternative of `annotation` that accepts its TOML type."""
    alternatives = _list_alternatives(annotation)
    array_types = [option for option in alternatives if get_origin(option) in (tuple, list)]
    choices = tuple(
        choice
        for option in alternatives
        if get_origin(option) is Literal
        for choice in get_args(option)
    )
    for option in alternatives:
        if isinstance(value, dict) and is_dataclass(option) and isinstance(option, type):
            return validate_table(value, option, location, base_directory)
        if isinstance(value, dict) and get_origin(option) is dict:
            entry_type = get_args(option)[1]
            return {
                key: _decode_value(entry, entry_type, f"{key} in {location}", base_directory)
                for key, entry in value.items()
            }
        if isinstance(value, str) and option is Path:
            return Path(value) if value.startswith("~") else base_directory / value
        if option in (str, int, float, bool, dict, Any):
            try:
                return msgspec.convert(value, option)
            except msgspec.ValidationError:
                continue
    if choices:
        return parse_choice(location, value, Literal[choices])  # type: ignore[arg-type]
    if array_types:
        element_type = get_args(array_types[0])[0]
        return get_origin(array_types[0])(
            _decode_value(element, element_type, location, base_directory)
            for element in (value if isinstance(value, list) else [value])
        )
    expected = dict.fromkeys(_TYPE_DESCRIPTIONS.get(option, "a table") for option in alternatives)
    raise ProficioError(
        f"{location} must be {' or '.join(expected)}; got {repr(value)[:_MAX_VALUE_LENGTH]}."
    )


def _list_alternatives(annotation: Any) -> list[Any]:
    """Flatten aliases and unions. `None` is dropped, because TOML has no null."""
    if isinstance(annotation, TypeAliasType):
        return _list_alternatives(annotation.__value__)
    if get_origin(annotation) is Union:
        return [option for member in get_args(annotation) for option in _list_alternatives(member)]
    return [] if annotation is type(None) else [annotation]
