"""Imports point one way."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import mvdask

PACKAGE = Path(mvdask.__file__).parent
# Each layer may import those before it, less what is forbidden to it.
LAYERS = ["errors", "linalg", "glm", "runtime", "cohort", "engine", "study", "models", "evaluation", "report", "cli"]
NUMERICS = {"mvdask.linalg", "mvdask.glm"}
SCHEDULING = {"dask", "distributed", "xarray", "zarr"}
FORBIDDEN = {
    "linalg": SCHEDULING,
    "glm": SCHEDULING,
    "runtime": NUMERICS,
    "cohort": NUMERICS,
    "study": {"mvdask.glm", "mvdask.engine"},
    "engine": {"nibabel"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_a_layer_imports_only_those_below_it(layer):
    banned = {f"mvdask.{above}" for above in LAYERS[LAYERS.index(layer) + 1 :]} | FORBIDDEN.get(layer, set())
    found = [(path.name, name) for path in (PACKAGE / layer).rglob("*.py") for name in imports(path)]
    assert found
    assert not [(file, name) for file, name in found if any(f"{name}.".startswith(f"{ban}.") for ban in banned)]


def test_no_modules_import_each_other():
    modules = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    needs = {name: set(imports(path)) & modules.keys() for name, path in modules.items()}
    assert len(list(TopologicalSorter(needs).static_order())) == len(modules)


def test_views_are_scaled_only_at_the_seam():
    def scales(path):
        calls = [node.func for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)]
        return any(getattr(call, "attr", "") in ("apply_into", "rough") for call in calls)

    modules = [path for layer in ("engine", "models", "evaluation") for path in (PACKAGE / layer).rglob("*.py")]
    assert {path.name for path in modules if scales(path)} == {"scaled_view.py", "set_passes.py"}


def test_help_loads_no_numerical_library():
    code = "import sys, mvdask.cli; sys.exit(bool({'numpy', 'dask', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_public_name_exists():
    assert all(getattr(mvdask, name).__doc__ for name in mvdask.__all__)
