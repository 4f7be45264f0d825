"""Files on a local disk or behind any fsspec URL.

Only URLs travel in graphs. Each process finds its own credentials in its environment.
"""

import contextlib
import errno
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import fsspec
import google_crc32c
import numpy as np

from mvdask.errors import InputError, StoreError

T = TypeVar("T")
READ_PAUSES = (0.1, 0.5, 2.0)
CHECKSUM_BYTES = 4


class ChecksumError(Exception):
    """A file's bytes are not the ones that were written."""


def is_local(url: str) -> bool:
    return "://" not in url


def locate(path: str | os.PathLike[str]) -> str:
    """Spell a user's path so that it means the same on every worker."""
    url = os.fspath(path).removeprefix("file://")
    if re.search(r"://[^/]*:[^/]*@", url):
        raise InputError(
            "The URL holds a password, which would reach logs and saved files. "
            "Remove it, and give credentials through the environment."
        )
    return os.path.abspath(os.path.expanduser(url)) if is_local(url) else url.rstrip("/")


def filesystem(url: str) -> tuple[Any, str]:
    # Other processes write beside this one, so a cached listing would go stale.
    return fsspec.url_to_fs(url, use_listings_cache=False)


def exists(url: str) -> bool:
    fs, path = filesystem(url)
    return bool(fs.exists(path))


def names_in(url: str) -> list[str]:
    """The entries of a folder; none if it is absent."""
    fs, path = filesystem(url)
    try:
        return [entry.rstrip("/").rsplit("/", 1)[-1] for entry in fs.ls(path, detail=False)]
    except FileNotFoundError:
        return []


def make_private_folder(url: str) -> None:
    if is_local(url):
        os.makedirs(url, mode=0o700)


def free_bytes(url: str) -> float:
    """Room left where `url` is or would be. Object stores do not run out."""
    if not is_local(url):
        return float("inf")
    return shutil.disk_usage(url).free if os.path.exists(url) else free_bytes(os.path.dirname(url))


def remove(url: str) -> None:
    fs, path = filesystem(url)
    with contextlib.suppress(FileNotFoundError):
        fs.rm(path, recursive=True)


def move(source: str, target: str) -> None:
    if is_local(source):
        os.rename(source, target)
    else:
        fs, path = filesystem(source)
        objects, prefix = fs.find(path), filesystem(target)[1]  # a recursive move would try to copy the folders too
        fs.copy(objects, [prefix + name.removeprefix(path) for name in objects])
        fs.rm(objects)


def write_bytes(url: str, *parts: Any) -> None:
    """Write a file that appears whole or not at all."""
    try:
        if is_local(url):
            _write_local(url, parts)
        else:
            fs, path = filesystem(url)
            fs.pipe_file(path, b"".join(parts))
    except OSError as error:
        way_out = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Fix that"
        raise StoreError(
            f"Cannot write {url}: {error.strerror or error}. {way_out} and run the same command again."
        ) from None


def _write_local(path: str, parts: tuple[Any, ...]) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.{uuid.uuid4().hex}.partial"
    try:
        with open(draft, "wb") as file:
            file.writelines(parts)
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def _patiently(read: Callable[[], T]) -> T:
    """Outlast the passing errors of network storage."""
    for pause in READ_PAUSES:
        try:
            return read()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
            raise
        except OSError:
            time.sleep(pause)
    return read()


def read_bytes(url: str, start: int | None = None) -> bytes:
    fs, path = filesystem(url)
    return _patiently(lambda: fs.cat_file(path, start=start))


def announce(urls: Iterable[str]) -> None:
    """Have the kernel start reading local files that will be wanted soon, so that the disk works while we do."""
    for url in urls if hasattr(os, "posix_fadvise") else ():
        with contextlib.suppress(OSError), open(url, "rb", buffering=0) as file:  # the read itself reports errors
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)


def write_checked(url: str, array: np.ndarray) -> None:
    """Write an array's bytes, then their CRC-32C: a Zarr chunk with the `bytes` and `crc32c` codecs."""
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    write_bytes(url, raw.data, google_crc32c.value(raw).to_bytes(CHECKSUM_BYTES, "little"))


def read_checked(url: str, shape: tuple[int, ...], dtype: Any, room: np.ndarray | None = None) -> np.ndarray:
    """Read what `write_checked` wrote, without copying it. `room` is a byte array to read into, if large enough."""
    raw = _patiently(lambda: _read_local(url, room)) if is_local(url) else np.frombuffer(read_bytes(url), np.uint8)
    body, checksum = raw[:-CHECKSUM_BYTES], int.from_bytes(raw[-CHECKSUM_BYTES:].tobytes(), "little")
    if body.size != np.prod(shape) * np.dtype(dtype).itemsize or google_crc32c.value(body) != checksum:
        raise ChecksumError(url)
    return body.view(dtype).reshape(shape)


def _read_local(path: str, room: np.ndarray | None) -> np.ndarray:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        raw = np.empty(size, np.uint8) if room is None or len(room) < size else room[:size]
        return raw[: file.readinto(raw.data)]
