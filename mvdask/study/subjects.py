"""The subject table, less the excluded, with a family for each subject where relatives are listed."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mvdask.cohort.store import check_variable_names, fit_variable_name
from mvdask.errors import InputError, counted, some
from mvdask.study import cells, sheets, sources
from mvdask.study.columns import Header
from mvdask.study.findings import Findings
from mvdask.study.rows import Selection, batches, first_text, lookalikes
from mvdask.study.spec import SUBJECTS, Layout, SubjectSpec

MAX_VARIABLES = 2000
FAMILY = "family"
USUAL_OUTCOMES = ("outcome", "diagnosis")
_SUMMARY_ROWS = ("total", "totals", "sum", "mean", "average")


@dataclass(frozen=True)
class Subjects:
    variables: pd.DataFrame  # indexed by id
    written: pd.DataFrame  # the same cells as text, for path templates
    excluded: frozenset[str]
    id_name: str
    outcome: str | None
    url: str

    @property
    def ids(self) -> list[str]:
        return self.variables.index.tolist()


def read_subjects(spec: SubjectSpec) -> tuple[Subjects | None, Findings]:
    findings = Findings()
    excluded: set[str] = set()
    for url in spec.exclude:
        with findings.catching(SUBJECTS):
            excluded |= _read_id_list(url)
    with findings.catching(SUBJECTS):
        return _read_table(spec, excluded, findings), findings
    return None, findings


def _read_table(spec: SubjectSpec, excluded: set[str], findings: Findings) -> Subjects | None:
    sheet = sheets.open_sheet(spec.table.urls[0], spec.table.layout, spec.table.id)
    selection = Selection(Header(sheet), spec.table, None, excluded)
    if len(selection.names) > MAX_VARIABLES:
        raise InputError(
            f"{sheet.url} would give {len(selection.names):,} subject variables, and the limit is {MAX_VARIABLES:,}. "
            "Choose the outcome and covariates with 'columns' or 'fields'."
        )
    parts = [selection.rows(batch).columns for batch in batches(sheet, selection.needed)]
    for message in selection.unmet.values():
        findings.error(SUBJECTS, message)
    selection.report(SUBJECTS, findings)
    if not selection.seen:
        return None
    if selection.seen[-1].casefold().rstrip(":") in _SUMMARY_ROWS:
        findings.error(SUBJECTS, f"{sheet.url} ends with a row called {selection.seen[-1]!r}. Remove that row.")
    columns = [pa.chunked_array(pieces).combine_chunks() for pieces in zip(*parts)]
    variables, written = _variables(selection, columns, findings)
    once = ~variables.index.duplicated()  # an error already, but the views can still be checked
    variables, written = variables[once], written[once]
    excluded = excluded | selection.excluded_found
    counts = {"rows": selection.n_rows, **+selection.left_out, "included": len(variables)}
    if spec.exclude:
        _check_exclusions(excluded, selection, findings)
    if spec.kinship:
        with findings.catching(SUBJECTS):
            variables = _with_families(variables, spec.kinship, excluded, selection)
            counts["families"] = variables[FAMILY].nunique()
    findings.counts[SUBJECTS] = counts
    outcome = None
    with findings.catching(SUBJECTS):
        check_variable_names([fit_variable_name(name) for name in selection.names])
        outcome = _outcome(spec.outcome, list(variables))
    _check_labels(variables, outcome, findings)
    return Subjects(variables, written, frozenset(excluded), selection.id_name, outcome, sheet.url)


def _variables(selection: Selection, columns: list[Any], findings: Findings) -> tuple[pd.DataFrame, pd.DataFrame]:
    numbers = cells.Numbers(selection.spec.layout.decimal)
    typed, written = {}, {}
    for k, (name, column) in enumerate(zip(selection.names, columns)):
        if (stored := fit_variable_name(name)) != name:
            findings.warn(SUBJECTS, f"column {name!r} is stored as {stored!r}. Choose a name with 'rename'.")
        text = cells.without_blanks(cells.as_text(column))
        written[stored] = text.to_numpy(zero_copy_only=False)
        values = None if k in selection.levels else _as_numbers(selection, k, column, text, numbers, findings)
        typed[stored] = written[stored] if values is None else values
    with findings.catching(SUBJECTS):
        numbers.check(selection.url)
    index = pd.Index(selection.seen, object)
    return pd.DataFrame(typed, index), pd.DataFrame(written, index, dtype=object)


def _as_numbers(
    selection: Selection, k: int, column: Any, text: pa.Array, numbers: cells.Numbers, findings: Findings
) -> np.ndarray | None:
    """A column's numbers, or None if it is text. Codes such as 007 are text, since their zeros matter."""
    if not cells.is_numeric(column) and pc.any(pc.match_substring_regex(text, r"^(0\d+|\d{16,})$")).as_py():
        return None
    wrong = cells.Numbers(numbers.decimal).read([column])[1][:, 0]  # a trial: text says nothing of decimal marks
    if wrong.any():
        if 2 * wrong.sum() < len(text) - text.null_count:
            findings.warn(
                SUBJECTS,
                f"column {selection.names[k]!r} is mostly numbers, but is kept as text because of "
                f"{first_text(column, wrong, selection.seen)}. Declare such cells with 'missing' or 'replace'.",
            )
        return None
    values = numbers.read([column])[0]
    selection.blank_codes(values, [k])
    if np.isnan(values).any() or (values % 1).any() or np.abs(values).max() > 2**53:
        return values[:, 0]
    is_flag = pc.all(pc.is_in(pc.ascii_lower(text), pa.array(["true", "false"]))).as_py()
    return values[:, 0].astype(bool if is_flag else np.int64)


def _check_labels(variables: pd.DataFrame, outcome: str | None, findings: Findings) -> None:
    """A slip in typing the outcome would make a class of its own."""
    for name, column in variables.select_dtypes(exclude=["number", "bool"]).items():
        labels = pd.Series(column.dropna().unique(), dtype=object)
        loose = labels.map(lambda label: unicodedata.normalize("NFKC", label).casefold().rstrip("."))
        if len(twins := labels[loose.duplicated(keep=False)]):
            (findings.error if name == outcome else findings.warn)(
                SUBJECTS,
                f"column {name!r} has labels that look like one typed in two ways: {some(twins)}. "
                "Join them, or name them apart, with 'replace'.",
            )


def _outcome(declared: str | None, names: list[str]) -> str | None:
    by_case = {name.casefold(): name for name in names}
    if declared is None:
        return next((by_case[name] for name in USUAL_OUTCOMES if name in by_case), None)
    if declared.casefold() not in by_case:
        raise InputError(f"the outcome {declared!r} is not among the variables {some(names, 10)}. Correct its name.")
    return by_case[declared.casefold()]


def _read_id_list(url: str) -> set[str]:
    """One id a line. No line is taken for a header, which would keep its person in the study."""
    if sources.suffix(url) in sheets.WORKBOOKS:
        rows = sheets.workbook_rows(url, Layout())
    else:
        with sheets.text_lines(url, sheets.encoding_of(url), advice="Save it as UTF-8.") as lines:
            rows = [re.split(r"[,;\t]", line) for line in lines]
    filled = [{cell for raw in row if (cell := cells.tidy(raw).strip("\"'"))} for row in rows]
    if several := next((row for row in filled if len(row) > 1), None):
        raise InputError(f"{url} has a line with several cells: {some(sorted(several))}. Give one id a line.")
    return set().union(*filled)


def _check_exclusions(excluded: set[str], selection: Selection, findings: Findings) -> None:
    unmatched = sorted(excluded - selection.excluded_found)
    if alike := lookalikes(unmatched, selection.seen):
        report = findings.warn if selection.excluded_found else findings.error
        report(
            SUBJECTS,
            f"the exclusion list has {alike[0][0]!r} where the table has {alike[0][1]!r}, who is not excluded "
            f"({counted(len(alike), 'such id')}). Ids are matched as text: write them alike.",
        )
    elif unmatched and not selection.excluded_found:
        findings.warn(SUBJECTS, f"none of the ids on the exclusion list, such as {unmatched[0]!r}, is in the table.")


def _with_families(variables: pd.DataFrame, url: str, excluded: set[str], selection: Selection) -> pd.DataFrame:
    """Name each connected group of relatives after its first member in the table."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if FAMILY in map(str.casefold, variables):
        raise InputError(f"'kinship' makes the variable {FAMILY!r}, which the table has too. 'rename' or 'drop' that.")
    ids, known = variables.index, set(variables.index)
    pairs = [
        [name if name in known else selection.subject_id(name) for name in pair]
        for pair in _read_pairs(url)
        if excluded.isdisjoint(pair)
    ]
    relatives = [name for pair in pairs for name in pair]
    if known.isdisjoint(relatives) and (alike := lookalikes(relatives, known)):
        raise InputError(f"{url} has {alike[0][0]!r} where the table has {alike[0][1]!r}. Write the ids alike.")
    # People outside the table stay in the graph: two subjects may be related through one of them.
    nodes, people = pd.factorize(np.array([*ids, *relatives], object))
    links = nodes[len(ids) :].reshape(-1, 2).T
    groups = connected_components(coo_array((np.ones(len(pairs)), links), (len(people),) * 2), directed=False)[1]
    return variables.assign(**{FAMILY: ids.to_series().groupby(groups[: len(ids)]).transform("first")})


def _read_pairs(url: str) -> list[tuple[str, str]]:
    sheet = sheets.open_sheet(url, Layout())
    names = [name.lstrip("#").upper() for name in sheet.names]
    headed = next((pair for pair in (("IID1", "IID2"), ("ID1", "ID2")) if set(pair) <= set(names)), None)
    places = [names.index(name) for name in headed] if headed else [sheet.first, sheet.first + 1]
    if places[1] >= len(names):
        raise InputError(f"{url} needs two columns of ids, with a pair of relatives in each row.")
    pairs = [] if headed else [(sheet.names[places[0]], sheet.names[places[1]])]  # it may have no header
    for batch in batches(sheet, places):
        pairs += zip(*(cells.as_text(batch[j]).to_pylist() for j in places))
    return [pair for pair in pairs if all(pair)]
