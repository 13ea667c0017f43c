"""Imports follow the layers in docs/architecture.md and form no cycle, deferred imports included."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import metier

PACKAGE_DIRECTORY = Path(metier.__file__).parent


@pytest.fixture(scope="module")
def layer_indices():
    """Each top-level package's row in the table. The public names may come from any layer."""
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
    rows = page.partition("| Under `src/metier/` |")[2].partition("\n\n")[0].splitlines()[2:]
    layers = [re.findall(r"`(\w+)(?:/|\.py)`", row.split("|")[1]) for row in rows]
    layers[0] += ["__init__", "__main__"]
    return {package: index for index, layer in enumerate(layers) for package in layer}


@pytest.fixture(scope="module")
def imports():
    """For each module, the modules of Metier that it imports."""
    paths = {get_module_name(path): path for path in PACKAGE_DIRECTORY.rglob("*.py")}
    return {
        module: {name if name in paths else name.rpartition(".")[0] for name in iter_imported_names(path)}
        & paths.keys()
        for module, path in paths.items()
    }


def get_module_name(path):
    return ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


def get_package_name(module):
    return [*module.split("."), "__init__"][1]


def iter_imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = get_module_name(path.with_name("__init__.py"))
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_the_table_lists_every_package(layer_indices, imports):
    assert set(layer_indices) == set(map(get_package_name, imports))


def test_packages_import_only_lower_layers(layer_indices, imports):
    violations = [
        f"{module} imports {imported}"
        for module, imported_modules in imports.items()
        for imported in imported_modules
        if (package := get_package_name(module)) != (imported_package := get_package_name(imported))
        and layer_indices[imported_package] <= layer_indices[package]
        and not {package, imported_package} & {"__init__", "__main__"}
    ]
    assert violations == []


def test_modules_form_no_import_cycle(imports):
    modules = np.array(sorted(imports))
    adjacency = np.array([[other in imports[module] for other in modules] for module in modules])
    _, components = connected_components(adjacency, connection="strong")
    cycles = [modules[components == index].tolist() for index in np.flatnonzero(np.bincount(components) > 1)]
    assert not cycles, "\n".join(map(" ".join, cycles))
