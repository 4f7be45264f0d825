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
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import TypeVar

import fsspec
import google_crc32c
import numpy as np
from fsspec.core import has_magic
from numpy.typing import DTypeLike

from mvdask.errors import InputError, StoreError, counted

T = TypeVar("T")
READ_PAUSES = (0.1, 0.5, 2.0)
CHECKSUM_BYTES = 4


class ChecksumError(Exception):
    """A file's bytes are not the ones that were written."""


class ReplacedError(ChecksumError):
    """A file is sound, but is not the one that the reader knew."""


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
    # Windows takes slashes too, so every path can be joined and split in one way.
    return os.path.abspath(os.path.expanduser(url)).replace(os.sep, "/") if is_local(url) else url.rstrip("/")


def filesystem(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return a URL's storage, and its path there."""
    protocol = "file" if is_local(url) else url.partition("://")[0]
    try:
        # Other processes write beside this one, so a cached listing would go stale.
        if not is_local(url) and ("::" not in url or re.search(r"::\w+://", url)):
            return fsspec.url_to_fs(url, use_listings_cache=False)
        # fsspec would take the :: in a view's name for a chain of URLs.
        fs = fsspec.filesystem(protocol, use_listings_cache=False)
        return fs, fs._strip_protocol(url)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"Cannot open {url} ({error}). mvdask comes with support for folders, s3:// and https://. "
            "Mount the storage as a folder, or install fsspec's package for it on every worker."
        ) from None


def is_http_error(error: BaseException | None) -> bool:
    return type(error).__module__.startswith("aiohttp")


@contextlib.contextmanager
def http_errors() -> Iterator[None]:
    """Raise a web server's refusals, such as status 503, as the OSErrors that they are on any other storage."""
    try:
        yield
    except Exception as error:
        # fsspec calls every failure to open a web address "not found", and keeps the real one as the cause.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) else error
        if not is_http_error(cause) or getattr(cause, "status", None) == 404:
            raise
        raise OSError(str(cause) or type(cause).__name__) from None


def exists(url: str) -> bool:
    """Return whether anything is there, even a link to nowhere. Storage that does not say raises its error.

    fsspec's own `exists` answers False to a folder without permission, and to a server that is down.
    """
    try:
        if is_local(url):
            _afresh(url, lambda: os.lstat(url))
        else:
            fs, path = filesystem(url)
            _patiently(lambda: fs.info(path))
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def names_in(url: str) -> list[str]:
    """List the entries of a folder. An absent folder has none."""
    fs, path = filesystem(url)
    try:
        entries = _afresh(url, lambda: _patiently(lambda: fs.ls(path, detail=False)))
    except FileNotFoundError:
        return []
    # A bucket's console makes a folder as an empty object, which is then listed within itself.
    return [entry.rstrip("/").rsplit("/", 1)[-1] for entry in entries if entry != f"{path}/"]


def behind_links(url: str) -> str:
    """Return where a local path really lies, which may be on another disk."""
    return locate(os.path.realpath(url)) if is_local(url) else url


def make_private_folder(url: str) -> None:
    if is_local(url):
        os.makedirs(url, mode=0o700)


def free_bytes(url: str) -> float:
    """Room left where `url` is or would be. Object stores do not run out."""
    if not is_local(url):
        return float("inf")
    return shutil.disk_usage(url).free if os.path.exists(url) else free_bytes(os.path.dirname(url))


def remove(url: str) -> None:
    """Delete a file or a folder, if it is there, and make sure that it is gone."""
    fs, path = filesystem(url)
    with contextlib.suppress(FileNotFoundError):
        if is_local(url) or not has_magic(path):
            fs.rm(path, recursive=True)
        else:  # `rm` would take the name for a pattern, and delete what that matches.
            for name in fs.find(path):
                fs.rm_file(name)
    # S3 reports the objects that it kept within a successful reply, and s3fs drops that report.
    left = [] if is_local(url) else fs.find(path)
    if left:
        raise StoreError(
            f"Cannot delete {url}: the storage kept {counted(len(left), 'object')}, such as {left[0]}. "
            "Get permission to delete them, or lift their lock, and run the same command again."
        )


def move(source: str, target: str) -> None:
    """Move a folder to a path where there is none."""
    if is_local(source):
        os.rename(source, target)
        return
    fs, path = filesystem(source)
    _, prefix = filesystem(target)
    objects = fs.find(path)  # A recursive move would try to copy the folders too.
    fs.copy(objects, [prefix + name.removeprefix(path) for name in objects])
    remove(source)


def write_bytes(url: str, *parts: bytes | memoryview) -> None:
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


def _write_local(path: str, parts: tuple[bytes | memoryview, ...]) -> None:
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
            with http_errors():
                return read()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
            raise
        except OSError:
            time.sleep(pause)
    with http_errors():
        return read()


def _afresh(url: str, read: Callable[[], T]) -> T:
    """Believe that a local file is absent only on a second look.

    NFS remembers "not found" for up to a minute, even once another machine has written the file. Opening a folder
    makes it ask the server again.
    """
    try:
        return read()
    except FileNotFoundError:
        if not is_local(url):
            raise
    for folder in reversed(PurePath(url).parents):
        with contextlib.suppress(OSError):
            os.scandir(folder).close()
    return read()


def read_bytes(url: str) -> bytes:
    fs, path = filesystem(url)
    return _afresh(url, lambda: _patiently(lambda: fs.cat_file(path)))


def announce(urls: Iterable[str]) -> None:
    """Have the kernel start reading local files that will be wanted soon, so that the disk works while we do."""
    for url in urls if hasattr(os, "posix_fadvise") else ():
        # The read itself reports errors.
        with contextlib.suppress(OSError), open(url, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)


def write_checked(url: str, array: np.ndarray) -> None:
    """Write an array's bytes, then their CRC-32C: a Zarr chunk with the `bytes` and `crc32c` codecs."""
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    write_bytes(url, raw.data, _checksum(raw))


def read_checked(
    url: str, shape: tuple[int, ...], dtype: DTypeLike, room: np.ndarray | None = None, expected: bytes = b""
) -> np.ndarray:
    """Read what `write_checked` wrote, without copying it.

    `room` is a byte array to read into, if it is large enough. `expected` is the checksum that the file must have.
    """
    if is_local(url):
        raw = _afresh(url, lambda: _patiently(lambda: _read_local(url, room)))
    else:
        raw = np.frombuffer(read_bytes(url), np.uint8)
    body = raw[:-CHECKSUM_BYTES]
    checksum = raw[-CHECKSUM_BYTES:].tobytes()
    if _checksum(body) != checksum:
        raise ChecksumError(url)
    if expected and checksum != expected:
        raise ReplacedError(url)
    if body.size != np.prod(shape) * np.dtype(dtype).itemsize:
        raise ChecksumError(url)
    return body.view(dtype).reshape(shape)


def read_checksums(folder: str, names: list[str], n_bytes: int) -> list[bytes | Exception]:
    """Read the checksum that `write_checked` put after each array of `n_bytes`, or return the error in its place."""
    fs, root = filesystem(folder)
    paths = [f"{root}/{name}" for name in names]
    # Azure does not take a range that is counted from the end.
    found = fs.cat_ranges(paths, [n_bytes] * len(paths), [n_bytes + CHECKSUM_BYTES] * len(paths))
    return [
        ChecksumError(path) if isinstance(checksum, bytes) and len(checksum) < CHECKSUM_BYTES else checksum
        for path, checksum in zip(paths, found)
    ]


def _checksum(raw: np.ndarray) -> bytes:
    return google_crc32c.value(raw).to_bytes(CHECKSUM_BYTES, "little")


def _read_local(path: str, room: np.ndarray | None) -> np.ndarray:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        raw = np.empty(size, np.uint8) if room is None or len(room) < size else room[:size]
        return raw[: file.readinto(raw.data)]
