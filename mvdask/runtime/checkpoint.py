"""Finished results, kept under a key made from all that they depend on."""

import hashlib
import io
import pickle
import zipfile
from typing import Any

import numpy as np

from mvdask import __version__
from mvdask.runtime import files, records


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


def url_of(folder: str, label: str, key: str) -> str:
    return f"{folder}/{label}-{key}.npz"


def save(url: str, value: Any) -> Any:
    files.write_bytes(url, records.dumps(value))
    return value


def load(url: str) -> Any:
    return records.loads(files.read_bytes(url))


def is_whole(url: str) -> bool:
    try:
        return zipfile.ZipFile(io.BytesIO(files.read_bytes(url))).testzip() is None
    except (zipfile.BadZipFile, OSError, EOFError, ValueError, NotImplementedError):
        return False
