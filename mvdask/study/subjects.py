"""The subject table, less the excluded, with a family for each subject where relatives are listed."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mvdask.cohort.variables import SubjectTable, as_categories, check_groups, check_variable_names, fit_variable_name
from mvdask.errors import InputError, counted, some
from mvdask.study import cells, relatives, sheets, sources
from mvdask.study.columns import Header
from mvdask.study.findings import Findings
from mvdask.study.relatives import FAMILY
from mvdask.study.rows import Selection, batches, first_text, lookalikes
from mvdask.study.spec import SUBJECTS, Layout, SubjectSpec

MAX_VARIABLES = 2000
USUAL_OUTCOMES = ("outcome", "diagnosis")
_SUMMARY_ROWS = ("total", "totals", "sum", "mean", "average")
# UK Biobank fields whose numbers are codes for more than two categories.
CODED_FIELDS = {
    52: "month of birth",
    54: "assessment centre",
    55: "month of attending",
    1647: "country of birth",
    1707: "handedness",
    6138: "qualifications",
    6142: "employment status",
    20116: "smoking status",
    20117: "alcohol drinker status",
    21000: "ethnic background",
    22000: "genotype batch",
}


@dataclass(frozen=True)
class Subjects:
    table: SubjectTable
    written: pd.DataFrame  # the same cells as text, for path templates
    excluded: frozenset[str]
    id_name: str
    outcome: str | None
    url: str

    @property
    def variables(self) -> pd.DataFrame:
        return self.table.variables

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
    header = Header(sheet)
    selection = Selection(header, spec.table, None, excluded)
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
    numeric = _declared_numeric(spec, header, selection, findings)
    variables, written = _variables(selection, columns, numeric, findings)
    for name, place in zip(variables, selection.places):
        is_coded = place in header.fields and header.fields[place].number in CODED_FIELDS
        if is_coded and name not in numeric:
            variables[name] = as_categories(variables[name])
    once = ~variables.index.duplicated()  # an error already, but the views can still be checked
    variables, written = variables[once], written[once]
    excluded = excluded | selection.excluded_found
    counts = {"rows": selection.n_rows, **+selection.left_out, "included": len(variables)}
    if spec.exclude:
        _check_exclusions(excluded, selection, findings)
    groups = None
    with findings.catching(SUBJECTS):
        variables, groups = _with_groups(spec, variables, excluded, selection)
    if groups is not None:
        counts["families" if spec.kinship else "groups"] = variables[groups].nunique()
    findings.counts[SUBJECTS] = counts
    outcome = None
    with findings.catching(SUBJECTS):
        check_variable_names([fit_variable_name(name) for name in selection.names])
        outcome = _outcome(spec.outcome, list(variables))
    _check_labels(variables, outcome, findings)
    table = SubjectTable(variables, numeric, groups)
    return Subjects(table, written, frozenset(excluded), selection.id_name, outcome, sheet.url)


def _declared_numeric(spec: SubjectSpec, header: Header, selection: Selection, findings: Findings) -> frozenset[str]:
    """Find the variables that the key `numeric` names, as in the file's header or as renamed."""
    numeric = set()
    for selector in spec.numeric:
        places = header.matching(selector)
        found = [k for k, name in enumerate(selection.names) if name == selector or selection.places[k] in places]
        if not found:
            findings.error(SUBJECTS, _not_a_variable("numeric", selector, selection.names))
        for k in found:
            if k in selection.levels:
                findings.error(SUBJECTS, f"{selection.names[k]!r} is both 'numeric' and 'categorical'. Choose one.")
            numeric.add(fit_variable_name(selection.names[k]))
    return frozenset(numeric)


def _with_groups(
    spec: SubjectSpec, variables: pd.DataFrame, excluded: set[str], selection: Selection
) -> tuple[pd.DataFrame, str | None]:
    """Return the variables, with `family` if there is a kinship file, and the name of the default groups."""
    groups = None if spec.groups is None else _variable_named(spec.groups, "groups", list(variables))
    if groups is not None:
        check_groups(variables[groups])
    if spec.kinship is None:
        return variables, groups
    if FAMILY in map(str.casefold, variables):
        raise InputError(f"'kinship' makes the variable {FAMILY!r}, which the table has too. 'rename' or 'drop' that.")
    pairs = relatives.read_relatives(spec.kinship, variables.index, excluded, selection)
    if groups is not None:
        pairs += relatives.pairs_within(variables[groups])
    return variables.assign(**{FAMILY: relatives.families(variables.index, pairs)}), FAMILY


def _variables(
    selection: Selection, columns: list[Any], numeric: frozenset[str], findings: Findings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    numbers = cells.Numbers(selection.spec.layout.decimal)
    typed, written = {}, {}
    for k, (name, column) in enumerate(zip(selection.names, columns)):
        if (stored := fit_variable_name(name)) != name:
            findings.warn(SUBJECTS, f"column {name!r} is stored as {stored!r}. Choose a name with 'rename'.")
        text = cells.without_blanks(cells.as_text(column))
        written[stored] = text.to_numpy(zero_copy_only=False)
        if k in selection.levels:
            typed[stored] = pd.Categorical(written[stored])
            continue
        values = _as_numbers(selection, k, column, text, numbers, stored in numeric, findings)
        typed[stored] = written[stored] if values is None else values
    with findings.catching(SUBJECTS):
        numbers.check(selection.url)
    index = pd.Index(selection.seen, object)
    return pd.DataFrame(typed, index), pd.DataFrame(written, index, dtype=object)


def _as_numbers(
    selection: Selection,
    k: int,
    column: Any,
    text: pa.Array,
    numbers: cells.Numbers,
    declared: bool,
    findings: Findings,
) -> np.ndarray | None:
    """A column's numbers, or None if it is text. Codes such as 007 are text, since their zeros matter."""
    if (
        not declared
        and not cells.is_numeric(column)
        and pc.any(pc.match_substring_regex(text, r"^(0\d+|\d{16,})$")).as_py()
    ):
        return None
    wrong = cells.Numbers(numbers.decimal).read([column])[1][:, 0]  # a trial: text says nothing of decimal marks
    if wrong.any():
        if declared:
            findings.error(
                SUBJECTS,
                f"column {selection.names[k]!r} is 'numeric', but has {first_text(column, wrong, selection.seen)}. "
                "Declare such cells with 'missing' or 'replace'.",
            )
        elif 2 * wrong.sum() < len(text) - text.null_count:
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
        labels = pd.Series(column.dropna().astype(str).unique(), dtype=object)
        loose = labels.map(lambda label: unicodedata.normalize("NFKC", label).casefold().rstrip("."))
        if len(twins := labels[loose.duplicated(keep=False)]):
            (findings.error if name == outcome else findings.warn)(
                SUBJECTS,
                f"column {name!r} has labels that look like one typed in two ways: {some(twins)}. "
                "Join them, or name them apart, with 'replace'.",
            )


def _outcome(declared: str | None, names: list[str]) -> str | None:
    if declared is not None:
        return _variable_named(declared, "outcome", names)
    return next((name for usual in USUAL_OUTCOMES for name in names if name.casefold() == usual), None)


def _variable_named(declared: str, key: str, names: list[str]) -> str:
    for name in names:
        if name.casefold() == declared.casefold():
            return name
    raise InputError(_not_a_variable(key, declared, names))


def _not_a_variable(key: str, declared: str, names: list[str]) -> str:
    return f"{key!r} names {declared!r}, which is not among the variables {some(names, 10)}. Correct its name."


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
