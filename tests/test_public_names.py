"""An editor sees each public name, although none is imported until it is used."""

from pathlib import Path

import jedi
import pytest

import mvdask

ROOT = Path(mvdask.__file__).parents[1]


def editor(code):
    return jedi.Script(f"import mvdask\n{code}", project=jedi.Project(ROOT), environment=jedi.InterpreterEnvironment())


def test_an_editor_finds_each_public_name_where_python_does():
    offered = {item.name for item in editor("mvdask.").complete() if item.type != "module"}
    public = {name for name in offered if not name.startswith("_")} - {"import_module", "TYPE_CHECKING"}
    assert public == set(mvdask.__all__)
    for name in mvdask.__all__:
        [found] = editor(f"mvdask.{name}").goto(follow_imports=True)
        assert found.module_name == getattr(mvdask, name).__module__
    assert (ROOT / "mvdask/py.typed").exists()


@pytest.mark.parametrize(
    ("call", "member"),
    [("load_evaluation('run')", "importance"), ("start(print)", "cancel"), ("StaPLRClassifier()", "mrm")],
)
def test_an_editor_knows_what_a_call_returns(call, member):
    assert member in {item.name for item in editor(f"mvdask.{call}.").complete()}


def test_every_error_has_the_exported_base():
    errors = (mvdask.InputError, mvdask.StoreError, mvdask.ConvergenceError)
    assert all(issubclass(error, mvdask.MvdaskError) for error in errors)
