"""Finished results, kept under a key made from all that they depend on.

A result is a nest of arrays, numbers, lists, dicts and registered dataclasses. It is stored as a zip file, whose
checksums expose a torn write, and never as a pickle, since a shared folder must not be able to run code.
"""

import dataclasses
import hashlib
import io
import json
import pickle
import zipfile
from typing import Any, TypeVar

import numpy as np

from mvdask import __version__
from mvdask.runtime import files

T = TypeVar("T", bound=type)
_RECORDS: dict[str, Any] = {}


def storable(cls: T) -> T:
    """Let a dataclass be part of a stored result."""
    _RECORDS[cls.__name__] = cls
    return cls


def digest(*parts: Any) -> str:
    """A key that is equal for equal values, in any process."""
    hasher = hashlib.sha256(__version__.encode())
    stack = list(parts)
    while stack:
        part = stack.pop()
        hasher.update(type(part).__name__.encode())
        if isinstance(part, np.ndarray) and part.dtype != object:
            hasher.update(f"{part.dtype}{part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        elif isinstance(part, list | tuple | np.ndarray):
            stack += [*part, len(part)]
        elif isinstance(part, dict):
            stack += [*part.items(), len(part)]
        elif part is None or isinstance(part, str | bytes | int | float | np.generic | slice):
            hasher.update(repr(part).encode())
        elif hasattr(part, "__dict__") and not callable(part):
            stack.append(vars(part))
        else:
            hasher.update(pickle.dumps(part) if not callable(part) else _callable_bytes(part))
    return hasher.hexdigest()[:32]


def _callable_bytes(function: Any) -> bytes:
    from dask.tokenize import tokenize

    return tokenize(function).encode()


def dumps(value: Any) -> bytes:
    arrays: dict[str, Any] = {}

    def describe(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            name = str(len(arrays))
            arrays[name] = part
            return {"array": name}
        if dataclasses.is_dataclass(part):
            return {"record": type(part).__name__, "fields": {k: describe(v) for k, v in vars(part).items()}}
        if isinstance(part, dict):
            return {"fields": {k: describe(v) for k, v in part.items()}}
        if isinstance(part, list | tuple):
            return [describe(item) for item in part]
        return part.item() if isinstance(part, np.generic) else part

    outline = json.dumps(describe(value)).encode()
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, outline=np.frombuffer(outline, np.uint8), **arrays)
    return buffer.getvalue()


def loads(raw: bytes) -> Any:
    def build(part: Any) -> Any:
        if isinstance(part, list):
            return [build(item) for item in part]
        if not isinstance(part, dict):
            return part
        if "array" in part:
            return arrays[part["array"]]
        fields = {k: build(v) for k, v in part["fields"].items()}
        return _RECORDS[part["record"]](**fields) if "record" in part else fields

    with np.load(io.BytesIO(raw), allow_pickle=False) as arrays:
        return build(json.loads(arrays["outline"].tobytes()))


def save(url: str, value: Any) -> Any:
    files.write_bytes(url, dumps(value))
    return value


def load(url: str) -> Any:
    return loads(files.read_bytes(url))


def is_whole(url: str) -> bool:
    try:
        return zipfile.ZipFile(io.BytesIO(files.read_bytes(url))).testzip() is None
    except (zipfile.BadZipFile, OSError, EOFError, ValueError, NotImplementedError):
        return False
