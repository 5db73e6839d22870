import ast
import sys

import pytest

import jaxem
from jaxem.extras import require_extra
from tests.common import ROOT_DIRECTORY, run_python

PACKAGE_DIRECTORY = ROOT_DIRECTORY / "jaxem"
# A module may import from its own package, and from those on earlier lines.
LAYERS = [
    "status limits tuning extras",
    "device",
    "numerics",
    "data",
    "families",
    "latent",
    "model",
    "em bayesian",
    "execution",
    "results",
    "api",
    "plot sklearn testing",
]
LAYER_INDICES = {name: index for index, names in enumerate(LAYERS) for name in names.split()}


def list_imports(path):
    """Return the dotted name of everything that the module at `path` imports."""
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def is_import_allowed(importer, imported_name):
    root, subpackage, *_ = *imported_name.split("."), None
    if subpackage == "_src":
        return False
    if root != "jaxem" or importer in (subpackage, "__init__"):
        return True
    return LAYER_INDICES.get(subpackage, len(LAYERS)) < LAYER_INDICES[importer]


def test_packages_import_only_earlier_layers():
    violations = []
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        relative_path = path.relative_to(PACKAGE_DIRECTORY)
        importer = relative_path.parts[0].removesuffix(".py")
        violations += [(relative_path, name) for name in list_imports(path) if not is_import_allowed(importer, name)]
    assert not violations


@pytest.mark.parametrize("directory", ["jaxem", "tests", "benchmarks", "examples"])
def test_syntax_is_valid_on_python_3_12(directory):
    for path in (ROOT_DIRECTORY / directory).rglob("*.py"):
        ast.parse(path.read_text(), path, feature_version=(3, 12))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="__lazy_modules__ has no effect before Python 3.15")
def test_import_loads_no_heavy_dependency():
    loaded_modules = run_python("-c", "import sys, jaxem; print(*sys.modules)").split()
    assert not {"matplotlib", "sklearn", "pandas", "arviz", "numpyro"} & set(loaded_modules)


@pytest.mark.parametrize("imports", ["jaxem, arviz", "arviz, jaxem"])
def test_numpyro_loads_when_arviz_defers_it_too(imports):
    code = "print(jaxem.fit(jaxem.Mixture(jaxem.Poisson(), 1), [1, 2]).sample(3)[0].shape)"
    output = run_python("-c", f"import {imports}; {code}")
    assert output.strip() == "(3,)"


def test_missing_extra_names_package_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"), require_extra("plot"):
        import matplotlib  # noqa: F401


def test_api_page_lists_every_export():
    page = (ROOT_DIRECTORY / "docs" / "api.md").read_text()
    assert not [name for name in jaxem.__all__ if f"`{name}" not in page]
