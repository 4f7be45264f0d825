"""Find and open users' files: local or behind a URL, plain, gzipped or inside a zip file."""

import contextlib
import gzip
import io
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

import chardet
from isal import igzip, isal_zlib

from mvdask.errors import InputError, is_s3_error
from mvdask.runtime import files

_ZIP_MEMBER = re.compile(r"(.*?\.zip)/(.+)", re.IGNORECASE)
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252"]  # What Windows and spreadsheets save.
ENCODING_BYTES = 2**20
HEADER_BLOCK_BYTES = 2**14
_UNREAD_FORMATS = {
    "an R data file": (".rds", ".rda", ".rdata"),
    "a Python pickle": (".pkl", ".pickle", ".joblib"),
    "a NumPy archive": (".npz",),
    "a NumPy array": (".npy",),
    "an HDF5 file": (".h5", ".hdf5", ".loom"),
    "a genotype file": (".bed", ".bgen", ".pgen", ".vcf", ".bcf"),
    "a file of sequencing reads": (".bam", ".cram", ".fastq", ".fq"),
    "a raw array or cytometry file": (".idat", ".cel", ".fcs"),
    "a DICOM file": (".dcm", ".ima"),
    "an ITK image": (".nrrd", ".mha", ".mhd"),
    "a picture": (".png", ".jpg", ".jpeg", ".tif", ".tiff"),
    "a document": (".pdf", ".doc", ".docx", ".numbers"),
    "a JSON or XML file": (".json", ".xml"),
    "a BIOM or QIIME file": (".biom", ".qza"),
    "a database": (".sqlite", ".db", ".mdb", ".accdb"),
    "an Arrow file": (".feather", ".arrow"),
    "an archive": (".zip", ".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst"),
}
_READ_ERRORS: tuple[type[Exception], ...] = (  # type: ignore[assignment]  # The stubs of isal are wrong.
    OSError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    isal_zlib.error,
    NotImplementedError,
)


class LayoutError(ValueError):
    """A text file is sound, but its cells are not the numbers that were asked for."""


def resolve(folder: str, path: str) -> str:
    """Return where a path in a study file leads. Windows' backslashes count as slashes."""
    path = path.replace("\\", "/")
    if files.is_local(path) and not os.path.isabs(os.path.expanduser(path)):
        path = f"{folder}/{path}"
    return files.locate(path)


def encoding_of(raw: bytes) -> str:
    """Return chardet's choice among the usual encodings. ASCII, which it finds quickly, counts as UTF-8."""
    found = chardet.detect(raw, max_bytes=ENCODING_BYTES, include_encodings=ENCODINGS)["encoding"]
    return "utf-8" if found in ("ascii", None) else str(found)


def decoded(raw: bytes) -> str:
    """Return a whole file's text, with plain line ends."""
    return io.TextIOWrapper(io.BytesIO(raw), encoding_of(raw)).read()


def file_encoding(url: str) -> str:
    with opened(url) as file:
        return encoding_of(file.read(ENCODING_BYTES))


def is_gzipped(url: str) -> bool:
    return url.lower().endswith((".gz", ".bgz", ".mgz"))


def suffix(url: str) -> str:
    """Return a file's extension in lower case, without any `.gz` or `.bgz`."""
    return os.path.splitext(re.sub(r"\.b?gz$", "", url.lower()))[1]


def refuse_unread_format(url: str) -> None:
    """Name a well-known format that is not read, which would otherwise seem to be damaged text."""
    own = suffix(url)
    for name, suffixes in _UNREAD_FORMATS.items():
        if own in suffixes:
            way_out = "Unpack it, or name a member as in a.zip/b.csv" if name == "an archive" else "Convert it"
            raise InputError(
                f"{url} is {name}, which mvdask does not read here. {way_out}. "
                "CSV and Parquet serve for tables, and NIfTI for images."
            )


def split_zip(url: str) -> tuple[str, str | None]:
    """Return the file and the member that a path such as `scans.zip/T1/T1.nii.gz` names."""
    found = _ZIP_MEMBER.fullmatch(url)
    return (found[1], found[2]) if found and not os.path.isdir(found[1]) else (url, None)


def _open(url: str, headers_only: bool = False) -> IO[bytes]:
    if files.is_local(url):
        return open(url, "rb")
    fs, path = files.filesystem(url)
    # A bucket would send 50 MB at the first read. A web server may be unable to send a part.
    is_partial = headers_only and not url.startswith("http")
    return fs.open(path, "rb", block_size=HEADER_BLOCK_BYTES if is_partial else None)


class Archives(contextlib.ExitStack):
    """Keeps the last zip file open, since one may hold a member for every subject.

    With `headers_only`, remote files are fetched in small blocks.
    """

    def __init__(self, headers_only: bool = False) -> None:
        super().__init__()
        self.headers_only = headers_only
        self._last: tuple[str, zipfile.ZipFile] | None = None

    def get(self, url: str) -> zipfile.ZipFile:
        if self._last is None or self._last[0] != url:
            self.close()
            self._last = None
            file = self.enter_context(_open(url, self.headers_only))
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


@contextlib.contextmanager
def damage_named(url: str) -> Iterator[None]:
    """Refuse by name a file that a library cannot parse."""
    try:
        with reading(url):
            yield
    except (InputError, MemoryError):
        raise
    except LayoutError as error:
        raise InputError(f"{url} cannot be read as numbers ({error}). Correct it, with NA for a gap.") from None
    except Exception as error:  # Parsers of damaged files raise errors of every type.
        raise InputError(f"{url} is damaged or of another format ({str(error)[:200]}). Restore it.") from None


def is_read_error(error: Exception) -> bool:
    """Return whether an error comes from storage or from decompression, and not from what a file holds."""
    return isinstance(error, _READ_ERRORS) or is_s3_error(error) or files.is_http_error(error)


@contextlib.contextmanager
def opened(url: str, archives: Archives | None = None) -> Iterator[IO[bytes]]:
    """Open a file's bytes, decompressed. Checksums are tested only if it is read to its end."""
    container, member = split_zip(url)
    headers_only = archives is not None and archives.headers_only
    with reading(url), contextlib.ExitStack() as stack:
        if member is None:
            file = stack.enter_context(_open(url, headers_only))
        else:
            archive = (archives or stack.enter_context(Archives())).get(container)
            try:
                file = stack.enter_context(archive.open(member))
            except KeyError:
                raise FileNotFoundError(url) from None
            except RuntimeError as error:  # It needs a password.
                raise OSError(error) from None
        if is_gzipped(url):
            # ISA-L is faster, but reads half a megabyte ahead.
            unpack = gzip.open if headers_only and not files.is_local(url) else igzip.open
            file = stack.enter_context(unpack(file))  # type: ignore[arg-type]
        yield file


@contextlib.contextmanager
def on_disk(urls: list[str]) -> Iterator[str]:
    """Give a library that needs a local path the first of some files, with those of the others that exist."""
    if files.is_local(urls[0]) and split_zip(urls[0])[1] is None:
        stamp(urls[0])
        yield urls[0]
        return
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{url.rpartition('/')[2].removesuffix('.gz')}" for url in urls]
        for url, path in zip(urls, paths):
            if url == urls[0] or exists(url):
                with opened(url) as source, open(path, "wb") as target:
                    shutil.copyfileobj(source, target)
        yield paths[0]


def exists(url: str, archives: Archives | None = None) -> bool:
    """Return whether a file or a zip file's member is there. What cannot be read is an error."""
    container, member = split_zip(url)
    with reading(container), contextlib.ExitStack() as stack:
        # A link to nowhere counts, so that data not yet fetched is an error and not an absent view.
        if not files.exists(container):
            return False
        try:
            return member is None or bool((archives or stack.enter_context(Archives())).get(container).getinfo(member))
        except KeyError:
            return False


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
