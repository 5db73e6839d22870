"""Every public callable has a NumPy-style docstring, and every example in the package runs."""

import doctest
import importlib
import inspect
import pkgutil
import re

import pytest
from matplotlib import pyplot

import jaxem
from jaxem.families.parameters import Parameterized

SECTION_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}$", re.MULTILINE)
# Users never call these constructors, whose parameters include internal state.
RETURNED_TYPES = (Warning, jaxem.Status, jaxem.Result, jaxem.CrossCheck, jaxem.CrossChecks)
PYTREE_METHODS = {"tree_flatten", "tree_flatten_with_keys", "tree_unflatten"}
MODULES = [jaxem, *(importlib.import_module(info.name) for info in pkgutil.walk_packages(jaxem.__path__, "jaxem."))]


def is_defined_in(value, module_name):
    return callable(value) and (getattr(value, "__module__", None) or "").startswith(module_name)


def list_public_methods(cls):
    """The methods of a family are hooks that the solver calls, so only its base classes document them."""
    if not inspect.isclass(cls) or issubclass(cls, Parameterized):
        return {}
    methods = inspect.getmembers(cls, lambda value: inspect.isroutine(value) and is_defined_in(value, "jaxem"))
    return {name: method for name, method in methods if not name.startswith("_") and name not in PYTREE_METHODS}


def list_public_callables():
    callables = {}
    for module in (jaxem, jaxem.plot, jaxem.sklearn, jaxem.testing):
        defined_names = [name for name, value in vars(module).items() if is_defined_in(value, module.__name__)]
        for name in getattr(module, "__all__", defined_names):
            value = getattr(module, name)
            if callable(value) and not name.startswith("_"):
                prefix = f"{module.__name__}.{name}"
                callables[prefix] = value
                callables |= {f"{prefix}.{key}": method for key, method in list_public_methods(value).items()}
    return callables


def parse_sections(docstring):
    _, *pieces = SECTION_HEADING.split(docstring)
    return dict(zip(pieces[::2], pieces[1::2], strict=True))


def list_documented_names(section):
    """Return the names on the unindented lines of a section, such as `a, b : int` or `**options`."""
    headers = [line.split(":")[0] for line in section.splitlines() if line[:1].strip()]
    return {name.strip(" *\\") for header in headers for name in header.split(",")}


def list_parameter_names(value):
    if inspect.isclass(value) and issubclass(value, RETURNED_TYPES):
        return set()
    return {name for name in inspect.signature(value).parameters if name != "self" and not name.startswith("_")}


PUBLIC_CALLABLES = list_public_callables()


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_docstring_has_parameters_and_example(name):
    value = PUBLIC_CALLABLES[name]
    # A class must not pass on the docstring of its base class.
    sections = parse_sections(inspect.cleandoc(value.__doc__ or ""))
    assert ">>>" in sections.get("Examples", "")
    documented_names = list_documented_names(sections.get("Parameters", ""))
    if inspect.isclass(value):  # the constructor of a result type takes its attributes
        documented_names |= list_documented_names(sections.get("Attributes", ""))
    assert not list_parameter_names(value) - documented_names


def find_doctests(module):
    return [test for test in doctest.DocTestFinder().find(module, globs={"__name__": "example"}) if test.examples]


@pytest.mark.parametrize("module", [module for module in MODULES if find_doctests(module)], ids=lambda m: m.__name__)
def test_docstring_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    for test in find_doctests(module):
        runner.run(test, out=report.append)
    pyplot.close("all")
    assert not runner.failures, "".join(report)
