"""Find and open users' files: local or behind a URL, plain, gzipped or inside a zip file."""

import contextlib
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

import chardet
from isal import igzip, isal_zlib

from mvdask.errors import InputError, is_s3_error
from mvdask.runtime import files

_ZIP_MEMBER = re.compile(r"(.*?\.zip)/(.+)", re.IGNORECASE)
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]  # What Windows and spreadsheets save.
ENCODING_BYTES = 2**20
_READ_ERRORS: tuple[type[Exception], ...] = (  # type: ignore[assignment]  # The stubs of isal are wrong.
    OSError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    isal_zlib.error,
    NotImplementedError,
)


def resolve(folder: str, path: str) -> str:
    """Return where a path in a study file leads. Windows' backslashes count as slashes."""
    path = path.replace("\\", "/")
    if files.is_local(path) and not os.path.isabs(os.path.expanduser(path)):
        path = f"{folder}/{path}"
    return files.locate(path)


def encoding_of(raw: bytes) -> str:
    """Return chardet's choice among the usual encodings. ASCII counts as UTF-8."""
    return chardet.detect(raw, max_bytes=ENCODING_BYTES, include_encodings=ENCODINGS)["encoding"] or "utf-8"


def decoded(raw: bytes) -> str:
    return raw.decode(encoding_of(raw))


def file_encoding(url: str) -> str:
    with opened(url) as file:
        return encoding_of(file.read(ENCODING_BYTES))


def is_gzipped(url: str) -> bool:
    return url.lower().endswith((".gz", ".mgz"))


def suffix(url: str) -> str:
    """Return a file's extension in lower case, without any `.gz`."""
    return os.path.splitext(url.lower().removesuffix(".gz"))[1]


def split_zip(url: str) -> tuple[str, str | None]:
    """Return the file and the member that a path such as `scans.zip/T1/T1.nii.gz` names."""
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
            file = self.enter_context(_open(url))
            self._last = url, self.enter_context(zipfile.ZipFile(file))
        return self._last[1]


@contextlib.contextmanager
def reading(url: str) -> Iterator[None]:
    """Refuse by name a file that fails while it is read."""
    try:
        with files.http_errors():
            yield
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{url} does not exist, or the workers cannot see it. Check the path.") from None
    except Exception as error:
        if not is_read_error(error):
            raise
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{url} cannot be read ({reason}). Check your access to it, or restore it.") from None


def is_read_error(error: Exception) -> bool:
    """Return whether an error comes from storage or from decompression, and not from what a file holds."""
    return isinstance(error, _READ_ERRORS) or is_s3_error(error) or files.is_http_error(error)


@contextlib.contextmanager
def opened(url: str, archives: Archives | None = None) -> Iterator[IO[bytes]]:
    """Open a file's bytes, decompressed. Checksums are tested only if it is read to its end."""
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
            except RuntimeError as error:  # It needs a password.
                raise OSError(error) from None
        yield stack.enter_context(igzip.open(file)) if is_gzipped(url) else file


class Stamp(NamedTuple):
    size: int
    version: str  # It changes when the file is written again.


def stamp(url: str) -> Stamp:
    """Look up a file, or the zip file around it."""
    container, _ = split_zip(url)
    with reading(url):
        if files.is_local(container):
            status = os.stat(container)
            return Stamp(status.st_size, str(status.st_mtime_ns))
        fs, path = files.filesystem(container)
        return Stamp(fs.size(path), str(fs.ukey(path)))
