"""What a command prints: messages with its own flags in place of Python's names, on streams that may close early."""

import errno
import io
import re
import sys
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_FLAGS = {"pos_label": "--positive", "random_state": "--seed"}
# These parameters of a model have no flag of their own.
_SET_BY_NAME = ("fusion", "strategy", "selection", "adaptive", "relax", "metric", "l1_ratio", "imputer", "meta")
# Quoted text is matched only to be passed over, since it holds the user's own names.
_KEYWORD = re.compile(
    r"(?<!\w)'[^']*'"
    r"|(?<![\w/.=-])(?P<name>[a-z_1]+)=(?P<value>'[^']*'|True|False|\d+(\.\d+)?|(?=[.,]( |$)))(?P<flag> \(--[a-z-]+\))?"
)
_PHRASES = {
    "ask to overwrite it": "add --overwrite",
    "mvdask.settings(checkpoint=...) or ": "",
    "Use mvdask.settings(checkpoint=...), or on the command line leave": "Leave",
    "cohort.sel(subject=...) or on the command line with ": "",
    "in load_model(path, trusted=[...]), or on the command line ": "",
    "as `groups`": "with --groups",
    " or write_cohort": "",
    "`save` or ": "",
    "or use StaPLRSurvival": "or name the time to the event with --time",
    "pass trained_on=False": "add --other-people",
    "Pass it as entry=": "Name a variable with --entry",
}


def with_flags(message: str, flags: Collection[str]) -> str:
    """Reword the library's advice, such as groups=False, with the flags that this command has."""

    def reworded(found: re.Match[str]) -> str:
        name = found["name"]
        if name is None:
            return found[0]
        if found["flag"]:
            return found["flag"].strip(" ()")
        value = found["value"].strip("'")
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        if name == "cv":  # It may be the inner or the outer folds.
            return f"{value}-fold splitting" if value.isdecimal() else found[0]
        if value == "False" and f"--no{flag[1:]}" in flags:
            return f"--no{flag[1:]}"
        if flag in flags:
            return flag if value in ("True", "") else f"{flag} {value}"
        return f"--set {name}={value}" if name in _SET_BY_NAME and "--set" in flags else found[0]

    phrases = _PHRASES | ({"say absent = true": "name it in --without"} if "--without" in flags else {})
    for python, command in phrases.items():
        message = message.replace(python, command)
    if "--times" in flags:
        message = re.sub(r"^times ", "--times ", message)
    return _KEYWORD.sub(reworded, message)


class _Pipe(io.FileIO):
    """Drops what is written after its reader, such as `head`, has gone."""

    def write(self, content: "ReadableBuffer") -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives the second.
                raise
            return memoryview(content).nbytes


def prepare_streams() -> None:
    """Let a command finish, with its own exit status, whatever becomes of its output."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if not isinstance(stream, io.TextIOWrapper):
            continue
        # A log in a Windows code page cannot hold every name.
        stream.reconfigure(errors="backslashreplace")
        if stream is getattr(sys, f"__{name}__") and not stream.isatty():
            pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True))
