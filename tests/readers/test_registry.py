"""One registry entry is enough for recognition, dispatch and messages."""

import inspect
import subprocess
import sys
import types
from dataclasses import fields

import pandas as pd
import pytest

import proficio as pf
from proficio.options.study import AgencySettings
from proficio.readers import api, recognition
from proficio.readers.registry import READERS, StudyReader


def read_example(paths, *, columns=None, year=None, scoring=None, encoding=None):
    return pf.Study(paths[0], name=f"Example {year}")


@pytest.fixture
def register_example(monkeypatch):
    module = types.ModuleType("example_reader")
    module.read_example = read_example
    monkeypatch.setitem(sys.modules, module.__name__, module)
    entry = StudyReader(
        entry_point="example_reader:read_example",
        matches_filename=lambda path: path.name.startswith("example"),
        marker_variable="EXAMPLEWT",
        marker_columns=("EXAMPLEWT",),
    )
    for user in (api, recognition):
        monkeypatch.setattr(user, "READERS", {**READERS, "example": entry})


@pytest.mark.usefixtures("register_example")
def test_a_new_entry_is_recognized_and_dispatched(tmp_path):
    data = pd.DataFrame({"EXAMPLEWT": [1, 2]})
    for name in ("example.csv", "renamed.csv"):
        data.to_csv(tmp_path / name, index=False)
    assert pf.read(tmp_path / "example.csv", year=2030).name == "Example 2030"
    assert pf.read(tmp_path / "renamed.csv").name == "Example None"
    assert recognition.identify_study(tmp_path, inspect_variables=False) == "example"
    assert recognition.identify_study_by_variables(["id", "ExampleWt"]) == "example"
    with pytest.raises(pf.ProficioError, match="EXAMPLE files take no grade"):
        pf.read(tmp_path / "example.csv", grade=4)
    with pytest.raises(pf.ProficioError, match=r"EXAMPLE file, not a NAEP one.*read_example"):
        pf.read_naep(tmp_path / "example.csv")


@pytest.mark.parametrize("study", READERS)
def test_each_reader_is_public_and_takes_its_defaults_from_the_settings(study):
    reader = READERS[study].load_function()
    assert getattr(pf, READERS[study].function_name) is reader
    assert pf.readers.conventions_of(study)["weight"]
    defaults = {setting.name: setting.default for setting in fields(AgencySettings)}
    defaults |= dict.fromkeys(["columns", "scoring", "encoding"])
    options = {
        name: parameter.default
        for name, parameter in inspect.signature(reader).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    assert options.items() <= defaults.items()
    assert options.keys() >= {"columns", "scoring", "encoding"}


def test_the_registry_imports_no_array_library():
    code = "import sys, proficio.readers.registry; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
