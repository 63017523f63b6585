import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pytest

from proficio.errors import ProficioError
from proficio.options.toml import validate_table

type Credit = Literal["wrong", "not_presented"]


@dataclass(frozen=True)
class JoinTable:
    file: Path
    on: tuple[str, ...] | dict[str, str] = ()


@dataclass(frozen=True)
class Settings:
    row_count: int = 1
    share: float = 0.5
    codes: list[str | int | float] = field(default_factory=list)
    credit: Credit | None = None
    fixed: bool | Path | tuple[str, ...] = True
    joins: tuple[JoinTable, ...] = field(default=(), metadata={"key": "join"})


def validate_text(text):
    return validate_table(tomllib.loads(text), Settings, "a.toml", Path("base"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("Row-Count = 3", {"row_count": 3}),
        ("share = 1", {"share": 1.0}),
        ("codes = 9", {"codes": [9]}),
        ("codes = ['9', 9, 9.5]", {"codes": ["9", 9, 9.5]}),
        ("credit = 'Not presented'", {"credit": "not_presented"}),
        ("fixed = false", {"fixed": False}),
        ("fixed = 'items.csv'", {"fixed": Path("base/items.csv")}),
        ("fixed = '~/items.csv'", {"fixed": Path("~/items.csv")}),
        ("fixed = ['a', 'b']", {"fixed": ("a", "b")}),
        ("[join]\nfile = 'x'\non = 'id'", {"joins": ({"file": Path("base/x"), "on": ("id",)},)}),
        (
            "[[join]]\nFILE = 'x'\non = {Id = 'b'}",
            {"joins": ({"file": Path("base/x"), "on": {"Id": "b"}},)},
        ),
    ],
)
def test_stated_settings_are_normalized(text, expected):
    assert repr(validate_text(text)) == repr(expected)  # `repr` distinguishes 1 from 1.0.


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shar = 1", "Unknown setting in a.toml, 'shar'. Did you mean share?"),
        ("row_count = true", "row_count in a.toml must be an integer; got True."),
        ("row_count = 1.5", "row_count in a.toml must be an integer; got 1.5."),
        ("share = '1'", "share in a.toml must be a number; got '1'."),
        ("codes = [[1]]", "codes in a.toml must be a string or an integer or a number; got [1]."),
        ("credit = 'right'", "credit in a.toml must be one of wrong, not_presented; got 'right'."),
        ("join = 3", "join in a.toml must be a table; got 3."),
        ("join.file = 3", "file in join in a.toml must be a path; got 3."),
        ("join.on = 'id'", "The setting file is required in join in a.toml."),
    ],
)
def test_errors_name_the_key_and_the_value(text, message):
    with pytest.raises(ProficioError) as error:
        validate_text(text)
    assert str(error.value) == message
