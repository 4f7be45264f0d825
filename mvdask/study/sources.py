"""Find and open users' files: local or behind a URL, plain, gzipped or inside a zip file."""

import contextlib
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

from bs4 import UnicodeDammit
from isal import igzip, isal_zlib

from mvdask.errors import InputError
from mvdask.runtime import files

_ZIP_MEMBER = re.compile(r"(.*?\.zip)/(.+)", re.IGNORECASE)
BROKEN: tuple[Any, ...] = (
    OSError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    isal_zlib.error,
    NotImplementedError,
)


def resolve(folder: str, path: str) -> str:
    """Where a path in a study file leads. Windows' backslashes count as slashes."""
    path = path.replace("\\", "/")
    if files.is_local(path) and not os.path.isabs(os.path.expanduser(path)):
        path = f"{folder}/{path}"
    return files.locate(path)


def decoded(raw: bytes) -> tuple[str, str]:
    """The text and its encoding, for what Windows and spreadsheets save: UTF-8, UTF-16 or Windows-1252."""
    found = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"])
    return found.unicode_markup or "", (found.original_encoding or "utf-8").removesuffix("le").removesuffix("be")


def is_gzipped(url: str) -> bool:
    return url.lower().endswith((".gz", ".mgz"))


def suffix(url: str) -> str:
    """A file's extension in lower case, without any `.gz`."""
    return os.path.splitext(url.lower().removesuffix(".gz"))[1]


def split_zip(url: str) -> tuple[str, str | None]:
    """The file and the member that a path such as `scans.zip/T1/T1.nii.gz` names."""
    found = _ZIP_MEMBER.fullmatch(url)
    return (found[1], found[2]) if found and not os.path.isdir(found[1]) else (url, None)


def _open(url: str) -> IO[bytes]:
    if files.is_local(url):
        return open(url, "rb")
    fs, path = files.filesystem(url)
    return fs.open(path, "rb")


class Archives(contextlib.ExitStack):
    """Keeps the last zip file open, since one may hold a member for every subject."""

    _last: tuple[str, zipfile.ZipFile] | None = None

    def get(self, url: str) -> zipfile.ZipFile:
        if self._last is None or self._last[0] != url:
            self.close()
            self._last = None
            self._last = url, self.enter_context(zipfile.ZipFile(self.enter_context(_open(url))))
        return self._last[1]


@contextlib.contextmanager
def reading(url: str) -> Iterator[None]:
    """Refuse by name a file that fails while it is read."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{url} does not exist, or the workers cannot see it. Check the path.") from None
    except BROKEN as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{url} cannot be read ({reason}). Check the path, or restore the file.") from None


@contextlib.contextmanager
def opened(url: str, archives: Archives | None = None) -> Iterator[Any]:
    """A file's bytes, decompressed. Checksums are tested only if it is read to its end."""
    container, member = split_zip(url)
    with reading(url), contextlib.ExitStack() as stack:
        if member is None:
            file = stack.enter_context(_open(url))
        else:
            archive = (archives or stack.enter_context(Archives())).get(container)
            try:
                file = stack.enter_context(archive.open(member))
            except KeyError:
                raise FileNotFoundError(url) from None
            except RuntimeError as error:  # it needs a password
                raise OSError(error) from None
        yield stack.enter_context(igzip.open(file)) if is_gzipped(url) else file


def stamp(url: str) -> tuple[int, str]:
    """The size of a file, or of the zip file around it, and a mark that changes when it is written again."""
    container = split_zip(url)[0]
    with reading(url):
        if files.is_local(container):
            status = os.stat(container)
            return status.st_size, str(status.st_mtime_ns)
        fs, path = files.filesystem(container)
        return fs.size(path), str(fs.ukey(path))
