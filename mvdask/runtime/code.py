"""What a class or a function does, as plain values, so that a checkpoint's key changes with a user's code.

Installed libraries count by name and version. Anything else counts by its bytecode, and by that of all that it refers
to: base classes, helper functions, and the values of globals. Comments and line numbers do not count.
"""

import contextlib
import dis
import functools
import importlib.util
import inspect
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType

import numpy as np

# Python's and scikit-learn's own bookkeeping on a class, which varies with what has been done to it.
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__slotnames__", "__firstlineno__", "_abc_impl"}


def is_mvdask(owner: object) -> bool:
    return _module_of(owner).partition(".")[0] == "mvdask"


def describe_code(subject: object) -> object:
    """A nest of lists, text, numbers and arrays that stands for a class, a function or another callable."""
    return _Description().of(subject)


class _Description:
    def __init__(self) -> None:
        self._open: list[int] = []  # the values being described, since one may refer to itself
        self._seen: dict[int, object] = {}  # the classes and functions that have been described once

    def of(self, value: object) -> object:
        if value is None or isinstance(value, str | bytes | int | float | np.generic):
            return value
        if id(value) in self._open or id(value) in self._seen:
            return getattr(value, "__qualname__", "itself")
        self._open.append(id(value))
        description = self._container(value)
        self._open.pop()
        return description

    def _container(self, value: object) -> object:
        if isinstance(value, list | tuple):
            return [self.of(item) for item in value]
        if isinstance(value, dict):
            return self.of(list(value.items()))
        if isinstance(value, set | frozenset):
            return self.of(sorted(value, key=repr))
        if isinstance(value, np.ndarray):
            return self.of(value.tolist()) if value.dtype.kind in "OT" else value
        return self._code(value)

    def _code(self, value: object) -> object:
        if isinstance(value, CellType):
            with contextlib.suppress(ValueError):  # a variable that is not yet assigned
                return self.of(value.cell_contents)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_names, self.of(value.co_consts)]
        if isinstance(value, MethodType):
            return self.of([value.__func__, value.__self__])
        if isinstance(value, functools.partial):
            return self.of([value.func, value.args, value.keywords])
        if isinstance(value, property):
            return self.of([value.fget, value.fset])
        if isinstance(value, functools.cached_property):
            return self.of(value.func)
        if isinstance(value, ModuleType):
            return [value.__name__, _version(value.__name__)]
        if isinstance(value, FunctionType) and not _is_installed(value.__globals__.get("__name__", "")):
            return self._function(value)
        if isinstance(value, type) and not _is_installed(value.__module__):
            return self._class(value)
        if not isinstance(value, type) and hasattr(value, "__wrapped__"):  # a decorator, such as Numba's
            return self.of(value.__wrapped__)
        if isinstance(value, type | np.ufunc) or inspect.isroutine(value):
            name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
            closure = value.__closure__ if isinstance(value, FunctionType) else None
            return [_module_of(value), name, _version(_module_of(value)), self.of(closure)]
        return self._instance(value)

    def _function(self, function: FunctionType) -> object:
        self._seen[id(function)] = function
        blocks = list(_blocks_in(function.__code__))
        names = sorted({name for block in blocks for name in block.co_names})
        outer = {name: function.__globals__[name] for name in names if name in function.__globals__}
        # `helpers.scale(x)` names a module and then its attribute.
        modules = [value for value in outer.values() if isinstance(value, ModuleType)]
        attributes = [found for module in modules for found in _attributes(module, names)]
        imported = [source for block in blocks for source in _imported_sources(block)]
        defaults = [function.__defaults__, function.__kwdefaults__]
        return self.of([function.__code__, defaults, function.__closure__, outer, attributes, imported])

    def _class(self, cls: type) -> object:
        self._seen[id(cls)] = cls
        members = {name: member for name, member in sorted(vars(cls).items()) if name not in _BOOKKEEPING}
        return self.of([cls.__qualname__, cls.__bases__, members])

    def _instance(self, value: object) -> object:
        if hasattr(value, "get_params") or not _is_installed(type(value).__module__):
            return self.of([type(value), getattr(value, "__dict__", None)])
        try:
            return pickle.dumps(value)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError):  # such as a lock or an open file
            return self.of(type(value))


def _blocks_in(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _blocks_in(constant)


def _imported_sources(code: CodeType) -> Iterator[bytes]:
    """The text of the user's modules that the code imports as it runs."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError, ValueError, OSError):  # it may be optional, or have no file
                spec = importlib.util.find_spec(instruction.argval)
                if spec is not None and spec.origin is not None and not _is_in_a_library(spec.origin):
                    yield Path(spec.origin).read_bytes()


def _attributes(module: ModuleType, names: list[str]) -> Iterator[object]:
    """What a function that uses these names may take from a user's module, or from its submodules."""
    if _is_installed(module.__name__):
        return
    for name in names:
        found = vars(module).get(name)
        if isinstance(found, ModuleType) and found.__name__.startswith(f"{module.__name__}."):
            yield from _attributes(found, names)
        elif found is not None:
            yield found


def _module_of(value: object) -> str:
    return getattr(value, "__module__", None) or "builtins"


def _version(module: str) -> str:
    return str(getattr(sys.modules.get(module.partition(".")[0]), "__version__", ""))


@functools.cache
def _is_installed(module: str) -> bool:
    package = module.partition(".")[0]
    if package == "mvdask" or package in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(module), "__file__", None)
    return package != "__main__" and file is not None and _is_in_a_library(file)


def _is_in_a_library(file: str) -> bool:
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(Path(file).is_relative_to(folder) for folder in libraries)
