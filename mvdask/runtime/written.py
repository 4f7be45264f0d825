"""Replace the files that mvdask wrote in a folder, and no others.

A file is mvdask's only while it has a checksum that was recorded for it. Once edited, it is the user's.
"""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePosixPath

from mvdask.errors import StoreError, some
from mvdask.runtime import files

# Each file's path within the folder, and its checksums: two while an old version gives way to a new one.
Manifest = Mapping[str, list[str]]
ANY_CONTENT = "unknown"  # stands for the checksum of a file that was recorded by name alone


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def manifest_of(contents: Mapping[str, bytes]) -> Manifest:
    return {path: [checksum(content)] for path, content in contents.items()}


def merged(first: Manifest, second: Manifest) -> Manifest:
    return {path: sorted({*first.get(path, []), *second.get(path, [])}) for path in (*first, *second)}


def drafted(write: Callable[[str], object]) -> dict[str, bytes]:
    """The files that `write` puts in the folder that it is given, by path. Nothing reaches a disk."""
    url = f"memory://mvdask-{uuid.uuid4().hex}"
    memory, root = files.filesystem(url)
    try:
        write(url)
        return {path.removeprefix(f"{root}/"): memory.cat_file(path) for path in memory.find(root)}
    finally:
        files.remove(url)


def check_replaceable(folder: str, paths: Iterable[str], manifest: Manifest) -> None:
    """Refuse to go on if writing these paths would destroy a file of the user's."""
    taken = [path for path in paths if files.exists(f"{folder}/{path}") and not _is_ours(folder, path, manifest)]
    if taken:
        raise StoreError(
            f"{folder} already holds {some(taken)}, which mvdask did not write, or which changed since. "
            "Move them, choose a new --out, or add --overwrite."
        )


def replace_files(folder: str, manifest: Manifest, contents: Mapping[str, bytes]) -> None:
    """Remove the recorded files that are unchanged, and write the new ones."""
    storage, root = files.filesystem(folder)
    for path in manifest:
        if _is_ours(folder, path, manifest):
            with contextlib.suppress(FileNotFoundError):
                storage.rm_file(f"{root}/{path}")  # `rm` would take a name with brackets for a pattern
            _remove_empty_parents(folder, path)
    for path, content in contents.items():
        files.write_bytes(f"{folder}/{path}", content)


def _is_ours(folder: str, path: str, manifest: Manifest) -> bool:
    leads_outside = ".." in path.replace("\\", "/").split("/")
    if path not in manifest or leads_outside:
        return False
    try:
        content = files.read_bytes(f"{folder}/{path}")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return False
    return not {checksum(content), ANY_CONTENT}.isdisjoint(manifest[path])


def _remove_empty_parents(folder: str, path: str) -> None:
    if files.is_local(folder):
        with contextlib.suppress(OSError):  # the first folder that holds something ends the climb
            for parent in PurePosixPath(path).parents[:-1]:
                os.rmdir(f"{folder}/{parent}")
