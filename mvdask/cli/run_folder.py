"""The folder that a command writes its results to, and resumes from.

A run leaves a claim there while it works, and `run.json` once its results are whole. Each request has a claim of its
own name, and looks for others only after writing it. So of two different runs at least one sees the other, on any
storage and without a lock, while the parts of one run share a claim.
"""

import argparse
import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from mvdask.cohort.maps import EXTENSIONS
from mvdask.errors import StoreError
from mvdask.runtime import files, written
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.headers import read_header, write_header
from mvdask.runtime.records import DamageError
from mvdask.runtime.settings import settings

FINISHED = "run.json"
CLAIM = "run.unfinished"  # how every claim's name begins
MANIFEST = ".mvdask-files.json"
TRAINED_ON = "subjects.json"  # the ids that `fit` trained on, which the model itself does not hold
TIE_SECONDS = 1  # for which one of two runs that start together waits for the other to withdraw

Request = dict[str, Any]  # the options that say what a command computes
_INCIDENTAL = {"run", "out", "overwrite", "checkpoint", "no_checkpoint"}
_INCIDENTAL |= {"scheduler", "workers", "memory", "progress", "part", "trust"}
_PATHS = {"cohort", "test", "subjects", "folder"}
_TAKE_A_SAVED_MODEL = ("validate", "explain")  # For the others, "model" is a method's name.
# What each command always writes. A user's file of such a name is noticed before the work, and any other after it.
_MODEL = ["model/model.npz", "model/model.json"]
_TABLES = ["metrics.csv", "comparison.csv", "importance.csv", "predictions.csv"]
_RESULTS = {
    "fit": [*_MODEL, "summary.csv"],
    "evaluate": [*_MODEL, "evaluation.npz", "evaluation.json", *_TABLES],
    "validate": [*_MODEL, "evaluation.npz", "evaluation.json", *_TABLES],
    "explain": ["explanations.csv"],
    "scan": ["scan.json", "scan.csv", "views.csv"],
}


def add_arguments(parser: argparse.ArgumentParser, resumes: bool = True) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--out", required=True, metavar="FOLDER", help="the run folder: a path or a URL")
    group.add_argument("--overwrite", action="store_true", help="replace a different run's results, or edited ones")
    if not resumes:
        parser.set_defaults(no_checkpoint=True)
        return
    group.add_argument("--checkpoint", metavar="FOLDER", help="seen by every worker (default: OUT/checkpoints)")
    group.add_argument("--no-checkpoint", action="store_true", help="keep nothing to resume from")


@contextlib.contextmanager
def opened(args: argparse.Namespace) -> Iterator["RunFolder"]:
    """Claim the folder for the block, with checkpoints on. A different run there is not replaced unasked."""
    folder = RunFolder(args)
    checkpoints = None if args.no_checkpoint else args.checkpoint or f"{folder.url}/checkpoints"
    try:
        folder.claim()
        with settings(checkpoint=checkpoints):
            yield folder
    finally:
        folder.release()


class RunFolder:
    def __init__(self, args: argparse.Namespace) -> None:
        self.url = files.locate(args.out)
        self._overwrite: bool = args.overwrite
        options = {name: value for name, value in vars(args).items() if name not in _INCIDENTAL}
        self._request = self._from_here(options)
        self._claim = f"{CLAIM}-{digest(self._request)[:12]}.json"
        self._replaceable: Request | None = None  # the finished run that --overwrite was meant for
        self._is_half_written = False

    def claim(self) -> None:
        """Refuse now, and not after hours, a folder that is taken or cannot be written."""
        manifest = self._manifest()
        if self._overwrite:
            self._replaceable = self._request_in(FINISHED)
        self._check_finished()
        if not self._overwrite:
            self._refuse(self._rivals())
            written.check_replaceable(self.url, [*_RESULTS.get(self._request["command"], []), *manifest], manifest)
        if manifest and not files.exists(f"{self.url}/{MANIFEST}"):  # the claim that implied it may be about to go
            self._record(manifest)
        if self._overwrite:
            self._remove_claims(set(self._claims()) - {self._claim})
        self._stake()

    def publish(self, write: Callable[[str], object], provenance: Mapping[str, object]) -> None:
        """Replace an earlier run's results with what `write` puts in the folder that it is given."""
        contents = written.drafted(write)
        self._stake()
        earlier = self._manifest()
        fresh = written.manifest_of(contents)
        both = written.merged(earlier, fresh)
        if not self._overwrite:
            written.check_replaceable(self.url, contents, both)
        self._is_half_written = True
        self._record(both)
        files.remove(f"{self.url}/{FINISHED}")
        self._remove_reports(earlier)
        # A header says that what it describes is whole, so headers go last, and the model's before the evaluation's.
        order = sorted(contents, key=lambda path: (path.endswith(".json"), "/" not in path))
        written.replace_files(self.url, earlier, {path: contents[path] for path in order})
        self._record(fresh)
        write_header(f"{self.url}/{FINISHED}", "run", {"request": self._request, **provenance})
        self._is_half_written = False
        self._remove_claims([name for name in self._claims() if self._request_in(name) == self._request])

    def release(self) -> None:
        """Withdraw the claim, unless it is all that says whose results these are."""
        if not self._is_half_written:
            with contextlib.suppress(OSError):  # the error that ended the run matters more
                self._remove_claims([self._claim])

    def _stake(self) -> None:
        write_header(f"{self.url}/{self._claim}", "run", {"request": self._request})
        rivals = self._rivals()
        if rivals and self._claim < min(rivals):
            time.sleep(TIE_SECONDS)
            rivals = self._rivals()
        self._refuse(rivals)
        self._check_finished()  # a rival records its run before it withdraws its claim

    def _check_finished(self) -> None:
        finished = self._request_in(FINISHED)
        if finished not in (None, self._request, self._replaceable):
            self._refuse({FINISHED: finished})

    def _refuse(self, others: Mapping[str, Request]) -> None:
        for name, other in others.items():
            changed = next(key for key in {**self._request, **other} if other.get(key) != self._request.get(key))
            run = "a run" if name == FINISHED else "a run, still going or stopped midway,"
            raise StoreError(
                f"{self.url} holds {run} with another {changed.replace('_', '-')}. "
                "Choose a new --out, or add --overwrite."
            )

    def _claims(self) -> list[str]:
        return [name for name in files.names_in(self.url) if name.startswith(CLAIM) and name.endswith(".json")]

    def _rivals(self) -> dict[str, Request]:
        """The claims of different runs, by name."""
        requests = {name: self._request_in(name) for name in self._claims()}
        return {name: request for name, request in requests.items() if request and request != self._request}

    def _remove_claims(self, names: Iterable[str]) -> None:
        for name in names:
            files.remove(f"{self.url}/{name}")

    def _remove_reports(self, earlier: written.Manifest) -> None:
        """Remove the run's report, and that of each evaluation within it."""
        within = [path.removesuffix("evaluation.json") for path in earlier if path.endswith("/evaluation.json")]
        for page in (f"{self.url}/{folder}report.html" for folder in ["", *within]):
            if files.exists(page):
                from mvdask.report.folder import remove_report  # its package loads Matplotlib

                remove_report(page)

    def _header(self, name: str, **expected: type) -> dict[str, Any] | None:
        try:
            return read_header(f"{self.url}/{name}", "run", **expected)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except DamageError as error:
            if self._overwrite:
                return None
            raise StoreError(
                f"The run in {self.url} is damaged ({error}). Choose a new --out, or add --overwrite."
            ) from None

    def _request_in(self, name: str) -> Request | None:
        header = self._header(name, request=dict)
        if header is None:
            return None
        if header["mvdask_run_format"] > 1:
            return header["request"]
        # Format 1 spelt out the default scaling, and kept paths as they were typed.
        defaults = {"standardize": None} if header["request"].get("standardize") else {}
        return self._from_here(header["request"] | defaults)

    def _from_here(self, options: Request) -> Request:
        """The options that are set, with local paths named from the run folder: the same from any directory."""
        request = {name: value for name, value in options.items() if value is not None}
        paths = _PATHS | ({"model"} if request.get("command") in _TAKE_A_SAVED_MODEL else set())
        for name in request.keys() & paths:
            store = files.locate(request[name])
            with contextlib.suppress(ValueError):  # on Windows, no path leads to another drive
                store = os.path.relpath(store, self.url) if files.is_local(store + self.url) else store
            request[name] = store if files.is_local(self.url) else request[name]
        return json.loads(json.dumps(request))

    def _record(self, manifest: written.Manifest) -> None:
        write_header(f"{self.url}/{MANIFEST}", "run", {"files": manifest})

    def _manifest(self) -> written.Manifest:
        header = self._header(MANIFEST, files=dict)
        if header is not None:
            return header["files"]
        record = self._header(FINISHED, request=dict) or self._header(f"{CLAIM}.json", request=dict)
        return {} if record is None else dict.fromkeys(self._implied_files(record), [written.ANY_CONTENT])

    def _implied_files(self, record: Mapping[str, Any]) -> Iterator[str]:
        """Format 1 listed no files, but they follow from the command, the model and its views."""
        command = record["request"].get("command")
        yield from _RESULTS.get(command, [])
        if command == "fit" and record["request"].get("model") == "staplr":
            yield "cv_predictions.csv"
        if record["request"].get("model") != "camcco":
            for view in record.get("fingerprints", {}).get("views", {}):
                # A view had one file, so a table beside its image is the user's.
                paths = [f"coefficients/{view}{extension}" for extension in (*EXTENSIONS.values(), ".csv")]
                yield from [path for path in paths if files.exists(f"{self.url}/{path}")][:1]
