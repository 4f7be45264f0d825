"""Find each subject's file from a path template such as `{site}/{subject}/anat/*_T1w.nii.gz`."""

import bisect
import functools
import itertools
import os
import re
import string
from collections.abc import Mapping
from typing import NamedTuple

from mvdask.errors import InputError, some
from mvdask.runtime import files
from mvdask.study import sources
from mvdask.study.subjects import Subjects

# Only the template's own `*` and `?` are wildcards, so they become characters that no id or folder holds.
_ANY = "\x01"
_ONE = "\x02"
_WILDCARD = re.compile(f"[{_ANY}{_ONE}]")
_EDGE = "\x03"  # It marks where a filled-in value meets a wildcard.
_IDLE_EDGE = re.compile(f"(?<![{_ANY}{_ONE}]){_EDGE}(?![{_ANY}{_ONE}])")


class _Piece(NamedTuple):
    """Fixed text, and then a subject's value in a column, cut to a length."""

    text: str
    column: str | None
    length: int | None


def fill_template(template: str, folder: str, subjects: Subjects) -> list[str | None]:
    """Return each subject's path or pattern, or None where a cell that the template needs is empty."""
    columns: dict[str, list[str | None]] = {name: column.tolist() for name, column in subjects.written.items()}
    columns |= {"subject": [*subjects.ids], subjects.id_name: [*subjects.ids]}
    pieces = _pieces(template, {name.casefold(): name for name in columns})

    def filled(subject: int) -> str | None:
        path = ""
        for piece in pieces:
            value = columns[piece.column][subject] if piece.column else ""
            if value is None:
                return None
            edge = _EDGE if piece.column and piece.length is None else ""
            path += f"{piece.text}{edge}{value[: piece.length]}{edge}"
        return sources.resolve(folder, _IDLE_EDGE.sub("", path))

    return [filled(subject) for subject in range(len(subjects))]


def _pieces(template: str, known: Mapping[str, str]) -> list[_Piece]:
    try:
        parsed = list(string.Formatter().parse(template))
    except ValueError:
        raise InputError(f"the template {template!r} has an unpaired brace. Write it as {{subject}}.") from None
    pieces = []
    for text, name, cut, _ in parsed:
        if name is not None and (name.casefold() not in known or not re.fullmatch(r"(\.\d{1,3})?", cut or "")):
            raise InputError(
                f"the template {template!r} has an unknown part in braces. Use {{subject}}, its first letters as in "
                f"{{subject:.2}}, or a column of the subject table: {some(known.values(), 10)}."
            )
        fixed = re.sub(r"\*+", _ANY, text).replace("?", _ONE)
        pieces.append(_Piece(fixed, name and known[name.casefold()], int(cut[1:]) if cut else None))
    if not any(piece.column for piece in pieces):
        raise InputError(f"the template {template!r} is the same for everyone. Put {{subject}} where the id stands.")
    return pieces


def readable(pattern: str) -> str:
    """Spell a pattern as the user would."""
    return pattern.replace(_ANY, "*").replace(_ONE, "?").replace(_EDGE, "")


class Finder:
    """Expands patterns, listing each folder once however many subjects it holds."""

    def __init__(self, archives: sources.Archives) -> None:
        self._archives = archives
        self._listing = functools.lru_cache(64)(self._list)

    def find(self, pattern: str) -> list[str]:
        """Return the files that fit a pattern, with ses-2 before ses-10. What cannot be read is an error."""
        return sorted(self._matches(pattern), key=lambda url: re.sub(r"\d+", lambda number: number[0].zfill(20), url))

    def _matches(self, pattern: str) -> list[str]:
        wildcard = _WILDCARD.search(pattern)
        if not wildcard:
            return [pattern] if sources.exists(pattern, self._archives) else []
        start = pattern.rindex("/", 0, wildcard.start())
        end = (pattern + "/").index("/", wildcard.start())
        folder = pattern[:start]
        names = _fitting(self._listing(folder), pattern[start + 1 : end])
        return [url for name in names for url in self._matches(f"{folder}/{name}{pattern[end:]}")]

    def _list(self, folder: str) -> list[str]:
        container, member = sources.split_zip(f"{folder}/.")
        with sources.reading(folder):
            if member is None:
                is_folder = not os.path.isfile(folder) and (not files.is_local(folder) or files.exists(folder))
                return sorted(files.names_in(folder)) if is_folder else []
            members = self._archives.get(container).namelist() if files.exists(container) else []
        prefix = member.removesuffix(".")
        names = {name.removeprefix(prefix).partition("/")[0] for name in members if name.startswith(prefix)}
        return sorted(names - {""})


def _fitting(names: list[str], part: str) -> list[str]:
    """Find the sorted names that fit one part of a pattern. Plain text narrows them down before the regex runs."""
    fixed = re.split(f"[{_ANY}{_ONE}{_EDGE}]", part)
    prefix = fixed[0]
    longest = max(fixed, key=len)
    regex = _as_regex(part)
    onward = itertools.islice(names, bisect.bisect_left(names, prefix), None)
    near = (name for name in itertools.takewhile(lambda name: name.startswith(prefix), onward) if longest in name)
    return [name for name in near if regex.fullmatch(name) and (prefix or not name.startswith("."))]


def _as_regex(part: str) -> re.Pattern[str]:
    """A wildcard never continues a value's number or word: `{subject}*` for sub-1 must not find sub-10."""
    edge = r"(?:(?<![0-9])|(?![0-9]))(?:(?<![A-Za-z])|(?![A-Za-z]))"
    return re.compile(re.escape(part).replace(_ANY, ".*").replace(_ONE, ".").replace(_EDGE, edge))
