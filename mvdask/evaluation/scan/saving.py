"""Saved scans: a folder with `scan.json`, and under `outcomes/` a saved evaluation for each outcome that was fitted."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass

from mvdask.errors import StoreError
from mvdask.evaluation.result import Evaluation, load_evaluation
from mvdask.runtime import files, written
from mvdask.runtime.headers import read_header, write_header
from mvdask.runtime.records import DamageError

HEADER = "scan.json"
LONGEST_NAME = 60
_EVALUATION_FILES = ("evaluation.json", "evaluation.npz", "model/model.json", "model/model.npz")


@dataclass(frozen=True)
class Failure:
    """An outcome that could not be fitted."""

    subjects: int  # Those who have it.
    reason: str
    is_public: bool  # Whether the reason is sure to hold no subject's id or value, and no small count.


def is_scan(path: str | os.PathLike[str]) -> bool:
    return files.exists(f"{files.locate(path)}/{HEADER}")


def outcome_folders(names: Collection[str]) -> dict[str, str]:
    """Each outcome's folder within a scan's. A name that some file system would not keep apart gains a checksum."""
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", name)[:LONGEST_NAME] or "_" for name in names}
    uses = Counter(text.lower() for text in plain.values())
    folders = {}
    for name, text in plain.items():
        suffix = "" if text == name and uses[text.lower()] == 1 else f".{written.checksum(name.encode())[:8]}"
        folders[name] = f"outcomes/{text}{suffix}"
    return folders


def save_scan(results: Mapping[str, Evaluation | Failure], path: str | os.PathLike[str]) -> None:
    url = files.locate(path)
    _remove_earlier(url)
    for name, folder in outcome_folders(results).items():
        result = results[name]
        if isinstance(result, Evaluation):
            result.save(f"{url}/{folder}")
    failures = {name: asdict(result) for name, result in results.items() if isinstance(result, Failure)}
    # The header is written last, so half a save is never taken for a whole one.
    write_header(f"{url}/{HEADER}", "scan", {"outcomes": list(results), "failures": failures})


def _remove_earlier(url: str) -> None:
    """An earlier scan's evaluations hold subjects' data, which must not linger beside the new ones."""
    if is_scan(url):
        paths = [HEADER]
        with contextlib.suppress(DamageError):
            folders = outcome_folders(read_header(f"{url}/{HEADER}", "scan", outcomes=list)["outcomes"]).values()
            paths += [f"{folder}/{name}" for folder in folders for name in _EVALUATION_FILES]
        written.replace_files(url, dict.fromkeys(paths, [written.ANY_CONTENT]), {})


def read_scan(path: str | os.PathLike[str], trusted: Sequence[str]) -> dict[str, Evaluation | Failure]:
    url = files.locate(path)
    if not is_scan(url):
        raise StoreError(f"There is no scan in {url}. Give the folder that `save` or `mvdask scan` wrote.")
    try:
        header = read_header(f"{url}/{HEADER}", "scan", outcomes=list, failures=dict)
        failures = {name: Failure(**fields) for name, fields in header["failures"].items()}
        folders = outcome_folders(header["outcomes"])
    except (DamageError, TypeError) as error:
        raise StoreError(f"The scan in {url} is damaged ({error}). Restore it, or run it again.") from None
    return {name: failures.get(name) or load_evaluation(f"{url}/{folder}", trusted) for name, folder in folders.items()}
