"""Settings for the docstring examples, which pytest collects from the package."""

import pytest

pytest_plugins = ["conditioning_fixtures"]


@pytest.fixture(autouse=True)
def temporary_working_directory(request):
    """Run each docstring example in an empty directory, so that it may write files."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
