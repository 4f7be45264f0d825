"""A parameter's value as it is typed on the command line: Python's own spelling, read without running any of it."""

import argparse
import ast
import inspect
from collections.abc import Callable, Mapping

import mvdask
from mvdask.errors import InputError

_OWN_CLASSES = {name for name in dir(mvdask) if name.endswith(("Penalty", "Classifier", "Regressor", "Survival"))}
_WORDS = {"true": True, "false": False, "none": None}


def share(text: str) -> float:
    """A number between 0 and 1, which may be typed as a percentage."""
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = 0
    if not 0 < value < 1:
        raise argparse.ArgumentTypeError(f"give a number between 0 and 1, such as 0.9; not {text!r}")
    return value


def read_value(text: str) -> object:
    """A number, a word, a list, a dict, or an estimator such as `Penalty(l1_ratio=1)`. Text needs no quotes."""
    try:
        return _build(ast.parse(text.strip(), mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError):
        if set(text).isdisjoint("()[]{}"):  # such as one-hot, or a view's path
            return text
        raise InputError(
            f"Cannot read {text!r}. Write it as in Python, such as ['mri/thickness', 'csf'] or Penalty(l1_ratio=1), "
            "and quote the whole for the shell."
        ) from None


def _build(node: ast.expr | None) -> object:
    match node:
        case ast.Name(word):
            return _WORDS.get(word.lower(), word)
        case ast.List(items):
            return [_build(item) for item in items]
        case ast.Tuple(items):
            return tuple(_build(item) for item in items)
        case ast.Dict(keys, values):
            return {_build(key): _build(value) for key, value in zip(keys, values)}
        case ast.Call(ast.Name(name), arguments, keywords):
            named = {str(keyword.arg): _build(keyword.value) for keyword in keywords}
            return _construct(name, [_build(argument) for argument in arguments], named)
    return ast.literal_eval(node or "")


def _construct(name: str, arguments: list[object], named: Mapping[str, object]) -> object:
    constructor = getattr(mvdask, name) if name in _OWN_CLASSES else _scikit_learn().get(name)
    if constructor is None:
        raise InputError(f"{name} is not an estimator of mvdask or scikit-learn, nor a splitter. Check its spelling.")
    try:
        return constructor(*arguments, **named)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot make a {name}: {error}") from None


def _scikit_learn() -> dict[str, Callable[..., object]]:
    """Its estimators and splitters, by name. Finding them imports the whole library, so it waits until needed."""
    from sklearn import model_selection, pipeline, utils
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401

    members = vars(model_selection).items()
    splitters = {name: cls for name, cls in members if inspect.isclass(cls) and hasattr(cls, "split")}
    return {**dict(utils.all_estimators()), **splitters, "make_pipeline": pipeline.make_pipeline}
