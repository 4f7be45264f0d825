"""Find each subject's file from a path template such as `{site}/{subject}/anat/*_T1w.nii.gz`."""

import bisect
import functools
import itertools
import os
import re
import string
from collections.abc import Mapping

from mvdask.errors import InputError, some
from mvdask.runtime import files
from mvdask.study import sources
from mvdask.study.subjects import Subjects

# Only the template's own `*` and `?` are wildcards, so they become characters that no id or folder holds.
_ANY, _ONE = "\x01", "\x02"
_WILDCARD = re.compile(f"[{_ANY}{_ONE}]")
_EDGE = "\x03"  # marks where a filled-in value meets a wildcard
_IDLE_EDGE = re.compile(f"(?<![{_ANY}{_ONE}]){_EDGE}(?![{_ANY}{_ONE}])")


def fill_template(template: str, folder: str, subjects: Subjects) -> list[str | None]:
    """Each subject's path or pattern; None where a cell that the template needs is empty."""
    columns: dict[str, list[str | None]] = {name: column.tolist() for name, column in subjects.written.items()}
    columns |= {"subject": [*subjects.ids], subjects.id_name: [*subjects.ids]}
    pieces = _pieces(template, {name.casefold(): name for name in columns})
    paths: list[str | None] = []
    for i in range(len(subjects.variables)):
        path: str | None = ""
        for text, name, length in pieces:
            value = columns[name][i] if name else ""
            edge = _EDGE if name and length is None else ""
            path = None if path is None or value is None else f"{path}{text}{edge}{value[:length]}{edge}"
        paths.append(path and sources.resolve(folder, _IDLE_EDGE.sub("", path)))
    return paths


def _pieces(template: str, known: Mapping[str, str]) -> list[tuple[str, str | None, int | None]]:
    """The template as (fixed text, then a column, cut to a length)."""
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
        pieces.append((fixed, name and known[name.casefold()], int(cut[1:]) if cut else None))
    if not any(name for _, name, _ in pieces):
        raise InputError(f"the template {template!r} is the same for everyone. Put {{subject}} where the id stands.")
    return pieces


def readable(pattern: str) -> str:
    return pattern.replace(_ANY, "*").replace(_ONE, "?").replace(_EDGE, "")


class Finder:
    """Expands patterns, listing each folder once however many subjects it holds."""

    def __init__(self, archives: sources.Archives) -> None:
        self._archives = archives
        self._listing = functools.lru_cache(64)(self._list)

    def matches(self, pattern: str) -> list[str]:
        if not (wildcard := _WILDCARD.search(pattern)):
            return [pattern] if self._exists(pattern) else []
        start, end = pattern.rindex("/", 0, wildcard.start()), (pattern + "/").index("/", wildcard.start())
        folder, part, rest = pattern[:start], pattern[start + 1 : end], pattern[end:]
        names, fixed = self._listing(folder), re.split(f"[{_ANY}{_ONE}{_EDGE}]", part)
        onward = itertools.islice(names, bisect.bisect_left(names, fixed[0]), None)
        clue, regex = max(fixed, key=len), _as_regex(part)
        near = (name for name in itertools.takewhile(lambda name: name.startswith(fixed[0]), onward) if clue in name)
        found = (name for name in near if regex.fullmatch(name) and (fixed[0] or not name.startswith(".")))
        return [url for name in found for url in self.matches(f"{folder}/{name}{rest}")]

    def _list(self, folder: str) -> list[str]:
        container, member = sources.split_zip(f"{folder}/.")
        with sources.reading(container):
            if member is None:
                return sorted(files.names_in(folder)) if not os.path.isfile(folder) else []
            if not files.exists(container):
                return []
            prefix, members = member.removesuffix("."), self._archives.get(container).namelist()
        return sorted(
            {name.removeprefix(prefix).partition("/")[0] for name in members if name.startswith(prefix)} - {""}
        )

    def _exists(self, url: str) -> bool:
        container, member = sources.split_zip(url)
        # A link to nowhere counts, so that data not yet fetched is an error and not an absent view.
        if not (os.path.lexists(container) if files.is_local(container) else files.exists(container)):
            return False
        if member is None:
            return True
        with sources.reading(container):
            try:
                return bool(self._archives.get(container).getinfo(member))
            except KeyError:
                return False


def _as_regex(part: str) -> re.Pattern[str]:
    """A wildcard never continues a value's number or word: `{subject}*` for sub-1 must not find sub-10."""
    edge = r"(?:(?<![0-9])|(?![0-9]))(?:(?<![A-Za-z])|(?![A-Za-z]))"
    return re.compile(re.escape(part).replace(_ANY, ".*").replace(_ONE, ".").replace(_EDGE, edge))
