"""Finished results, kept under a key made from all that they depend on."""

import functools
import hashlib
import inspect
import io
import pickle
import zipfile
from typing import Any, TypeVar

import numpy as np

from mvdask import __version__
from mvdask.errors import StoreError
from mvdask.runtime import files, records
from mvdask.runtime.code import describe_code, is_mvdask
from mvdask.runtime.trust import UntrustedError

T = TypeVar("T")


def digest(*parts: object) -> str:
    """A key that is equal for equal values, in any process. A learner or a function counts with its code."""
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
        elif isinstance(part, set | frozenset):  # text is ordered anew in each process
            stack.append(sorted(part, key=repr))
        elif _is_code(part):
            stack.append(describe_code(part))
        elif hasattr(part, "__dict__"):
            stack.append(vars(part))
            if not is_mvdask(type(part)):  # mvdask's own code counts through its version
                stack.append(describe_code(type(part)))
        else:
            hasher.update(pickle.dumps(part))
    return hasher.hexdigest()[:32]


def _is_code(part: object) -> bool:
    """Whether it is a class or a function of any kind, as against an object with state that can be called."""
    wraps = isinstance(part, type | functools.partial | np.ufunc) or hasattr(part, "__wrapped__")
    return callable(part) and (wraps or inspect.isroutine(part))


def url_of(folder: str, label: str, key: str) -> str:
    return f"{folder}/{label}-{key}.npz"


def save(url: str, value: T) -> T:
    files.write_bytes(url, records.dumps(value))
    return value


def load(url: str) -> Any:
    try:
        return records.loads(files.read_bytes(url))
    except (UntrustedError, records.DamageError):
        raise StoreError(f"The checkpoint {url} is not one that mvdask can trust. Delete it, and run again.") from None


def is_whole(url: str) -> bool:
    try:
        return zipfile.ZipFile(io.BytesIO(files.read_bytes(url))).testzip() is None
    except (OSError, *records.DAMAGE):
        return False
