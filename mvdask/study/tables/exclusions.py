"""Lists of subjects to leave out. A line that may be meant for someone, and excludes no one, is an error."""

import re
from dataclasses import dataclass

from mvdask.errors import InputError, counted, some
from mvdask.study import sources
from mvdask.study.findings import Findings
from mvdask.study.spec.records import SUBJECTS, Layout
from mvdask.study.tables import cells, delimited, sheets
from mvdask.study.tables.rows import Selection, lookalikes

_COMMENT = re.compile(r"(^|[\s,;])\"?#.*")
_BETWEEN_CELLS = re.compile(r"[,;\t]")
_BETWEEN_WORDS = re.compile(r"[\s#:|()\[\]\"'`*\u200b\ufeff]+")
_WAY_OUT = "Give one id a line, and put # before any comment."


@dataclass(frozen=True)
class ExclusionList:
    url: str
    entries: list[str]  # One for each line that is more than a comment.
    commented: list[str]  # The whole of each line with a comment, in case the # is part of an id.


def read_id_lines(url: str) -> ExclusionList:
    """Read one id a line. No line is taken for a header, which would keep its person in the study."""
    if sources.suffix(url) in sheets.WORKBOOKS:
        lines = ["\t".join(row) for row in sheets.workbook_rows(url, Layout())]
    else:
        with delimited.text_lines(url, sources.file_encoding(url), advice="Save it as UTF-8.") as source:
            lines = list(source)
    entries = []
    for line in lines:
        filled = {_bare(cell) for cell in _BETWEEN_CELLS.split(_COMMENT.sub("", line))} - {""}
        if len(filled) > 1:
            raise InputError(f"{url} has a line with several cells: {some(sorted(filled))}. {_WAY_OUT}")
        for entry in filled:
            words = set(entry.split())
            entries.append(words.pop() if len(words) == 1 else entry)  # PLINK's lists give each id twice.
    return ExclusionList(url, entries, [_bare(line) for line in lines if _COMMENT.search(line)])


def _bare(cell: str) -> str:
    return cells.tidy(cell).strip("\"'")


def check_exclusions(listed: ExclusionList, selection: Selection, findings: Findings, should_match: bool) -> None:
    """Report on the lines that excluded no one from the subject table, which `selection` has read."""
    unmatched = [entry for entry in listed.entries if entry not in selection.excluded_found]
    included = set(selection.seen)
    words = {word: entry for entry in unmatched for word in _BETWEEN_WORDS.split(entry) if word}
    hidden = [word for word in words if word in included or selection.subject_id(word) in included]
    alike = lookalikes(unmatched, selection.seen)
    if hidden:
        findings.error(
            SUBJECTS,
            f"{listed.url} has the line {words[hidden[0]]!r}, which names {hidden[0]!r} but excludes no one "
            f"({counted(len(hidden), 'such id')}). {_WAY_OUT}",
        )
    elif alike:
        findings.error(
            SUBJECTS,
            f"{listed.url} has {alike[0].written!r} where the table has {alike[0].known!r}, who is not excluded "
            f"({counted(len(alike), 'such id')}). Write them alike, or if that is someone else, remove the line.",
        )
    elif should_match and unmatched and len(unmatched) == len(listed.entries):
        findings.warn(SUBJECTS, f"none of the ids in {listed.url}, such as {unmatched[0]!r}, is in the table.")
    elif not listed.entries and selection.excluded_found.isdisjoint(listed.commented):
        findings.warn(SUBJECTS, f"the exclusion list {listed.url} is empty. Check that it is the current one.")
