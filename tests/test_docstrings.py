"""Every public name has a complete docstring, a precise signature and an example that runs."""

import doctest
import inspect
import re
from annotationlib import Format

import pytest

import proficio as pf


def is_method(member):
    return inspect.isfunction(member) or inspect.ismethod(member)


PUBLIC_OBJECTS = {name: getattr(pf.readers, name) for name in pf.readers.__all__}
PUBLIC_OBJECTS |= {name: getattr(pf, name) for name in pf.__all__}
PUBLIC_FUNCTIONS = {name: each for name, each in PUBLIC_OBJECTS.items() if inspect.isfunction(each)}
PUBLIC_METHODS = {
    method.__qualname__: method
    for each in PUBLIC_OBJECTS.values()
    if inspect.isclass(each)
    for name, method in inspect.getmembers(each, is_method)
    if not name.startswith("_") and getattr(method, "__module__", "").startswith("proficio")
}


def get_parameters(function):
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    return [parameter for parameter in parameters.values() if parameter.name != "self"]


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_examples_give_their_printed_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Examples:" in inspect.getdoc(PUBLIC_OBJECTS[name])
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for example in doctest.DocTestFinder().find(PUBLIC_OBJECTS[name], name, globs={}):
        runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_functions_document_every_parameter_and_their_result(name):
    docstring = inspect.getdoc(PUBLIC_FUNCTIONS[name])
    documented = re.findall(r"^    \*{0,2}(\w+):", docstring, re.MULTILINE)
    names = [parameter.name for parameter in get_parameters(PUBLIC_FUNCTIONS[name])]
    assert [name for name in names if name not in documented] == []
    assert re.search(r"^(Returns|Yields):", docstring, re.MULTILINE)


def test_public_methods_have_docstrings():
    assert [name for name, method in PUBLIC_METHODS.items() if not inspect.getdoc(method)] == []


def test_no_public_parameter_is_untyped():
    untyped = [
        f"{name}({parameter.name})"
        for name, function in (PUBLIC_FUNCTIONS | PUBLIC_METHODS).items()
        for parameter in get_parameters(function)
        if parameter.annotation is parameter.empty or parameter.annotation == "Any"
    ]
    assert untyped == []
