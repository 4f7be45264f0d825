"""Read the subject table: who is in the study, their variables, and who belongs with whom."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mvdask.cohort.variables import SubjectTable, as_categories, check_groups, check_variable_names, fit_variable_name
from mvdask.errors import InputError, counted, some
from mvdask.study.findings import Findings
from mvdask.study.follow_up import Derived
from mvdask.study.spec.records import FOLLOW_UP, SUBJECTS, SubjectSpec
from mvdask.study.subjects import Subjects
from mvdask.study.tables import cells, relatives, reshaping, sheets
from mvdask.study.tables.cell_screen import CellScreen
from mvdask.study.tables.columns import Header
from mvdask.study.tables.date_columns import DateColumns
from mvdask.study.tables.exclusions import ExclusionList, check_exclusions, read_id_lines
from mvdask.study.tables.header import Sheet
from mvdask.study.tables.relatives import FAMILY
from mvdask.study.tables.rows import Selection, batches, first_text, loosened

MAX_VARIABLES = 2000
USUAL_OUTCOMES = ("outcome", "diagnosis")
_SUMMARY_ROWS = ("total", "totals", "sum", "mean", "average")
_CODE = r"^(0\d+|\d{16,})$"  # As a number, it would lose its leading zeros or its last digits.
_PLAIN_NUMBER = r"^(0|[1-9]\d*)$"  # Two such ids are never one person's.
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


def read_subjects(spec: SubjectSpec, also_excluded: Collection[str]) -> tuple[Subjects | None, Findings]:
    """Return the subjects, unless their table is unusable, and what is wrong with it."""
    findings = Findings()
    exclusions = [ExclusionList("the store", list(also_excluded), [])] if also_excluded else []
    for url in spec.exclude:
        with findings.catching(SUBJECTS):
            exclusions.append(read_id_lines(url))
    with findings.catching(SUBJECTS):
        return _read_table(spec, exclusions, findings), findings
    return None, findings


def _read_table(spec: SubjectSpec, exclusions: list[ExclusionList], findings: Findings) -> Subjects | None:
    opened = [sheets.open_sheet(url, spec.table.layout, spec.table.id) for url in spec.table.urls]
    sheet = reshaping.joined(opened, spec.table.id)
    header = Header(sheet)
    listed = {entry for found in exclusions for entry in (*found.entries, *found.commented)}
    selection = Selection(header, spec.table, None, listed)
    if len(selection.names) > MAX_VARIABLES:
        raise InputError(
            f"{sheet.url} would give {len(selection.names):,} subject variables, and the limit is {MAX_VARIABLES:,}. "
            "Choose the outcome and covariates with 'columns' or 'fields'."
        )
    date_columns = None
    with findings.catching(FOLLOW_UP):
        date_columns = DateColumns(spec.follow_up, spec.table, header) if spec.follow_up else None
    dated = [Selection(header, date_columns.table_spec(), None, listed)] if date_columns else []
    columns, *date_cells = _read_columns(sheet, [selection, *dated])
    for message in () if spec.are_new else selection.unmet.values():
        findings.error(SUBJECTS, message)
    selection.report(SUBJECTS, findings)
    if not selection.seen:
        return None
    _check_ids(selection, findings)
    for found in exclusions:
        check_exclusions(found, selection, findings, should_match=not spec.are_new)
    excluded = frozenset(entry for found in exclusions for entry in found.entries) | selection.excluded_found

    reader = _VariableReader(spec, header, selection, findings)
    variables, written = reader.read(columns)
    counts = {"rows": selection.n_rows, **+selection.left_out, "included": len(variables)}
    findings.counts[SUBJECTS] = counts
    groups = None
    with findings.catching(SUBJECTS):
        variables, groups = _with_groups(spec, variables, excluded, selection)
    if groups is not None:
        counts["families" if spec.kinship else "groups"] = variables[groups].nunique()
    if counts.get("families") == len(variables):
        findings.warn(SUBJECTS, f"{spec.kinship} relates no two subjects. Check its first two columns, and its ids.")
    _screen_cells(variables, findings)
    derived = Derived(pd.DataFrame(index=variables.index), {})
    if date_columns is not None:
        with findings.catching(FOLLOW_UP):
            derived = date_columns.derive(_as_text(dated[0], date_cells[0]), list(variables), findings)
    variables = pd.concat([variables, derived.variables], axis=1)
    outcome = None
    with findings.catching(SUBJECTS):
        check_variable_names([fit_variable_name(name) for name in selection.names])
        outcome = _outcome(spec, list(variables))
    _check_labels(variables, outcome, findings)
    return Subjects(
        table=SubjectTable(variables, reader.numeric | set(derived.variables), groups),
        written=written,
        excluded=excluded,
        filtered_out=frozenset(selection.filtered_out).difference(selection.seen),
        id_name=selection.id_name,
        outcome=outcome,
        url=sheet.url,
        follow_up=derived.follow_up,
        outcome_columns=date_columns.outcome_spellings() if date_columns else [],
        are_new=spec.are_new,
    )


def _read_columns(sheet: Sheet, selections: list[Selection]) -> list[list[pa.Array]]:
    """Read the table once, and return the whole columns of each selection."""
    needed = [place for selection in selections for place in selection.needed]
    blocks = [[selection.rows(batch).block for selection in selections] for batch in batches(sheet, needed)]
    return [
        [pa.concat_arrays([cells.unchunked(block.column(k)) for block in own]) for k in range(len(selection.names))]
        for selection, own in zip(selections, zip(*blocks))
    ] or [[] for _ in selections]


def _as_text(selection: Selection, columns: list[pa.Array]) -> pd.DataFrame:
    """Return a selection's cells by id, with only the first row of an id that is repeated."""
    # The cells stay in Arrow's arrays, since a biobank's millions of Python strings would take most of the time.
    texts = (pd.array(cells.without_blanks(cells.as_text(column)), dtype="str") for column in columns)
    table = pd.DataFrame(dict(zip(selection.names, texts)), pd.Index(selection.seen, object))
    return table[~table.index.duplicated()]


def _check_ids(selection: Selection, findings: Findings) -> None:
    if selection.seen[-1].casefold().rstrip(":") in _SUMMARY_ROWS:
        findings.error(SUBJECTS, f"{selection.url} ends with a row called {selection.seen[-1]!r}. Remove that row.")
    if pc.all(pc.match_substring_regex(pa.array(selection.seen), _PLAIN_NUMBER)).as_py():
        return
    spellings = defaultdict(list)
    for name in dict.fromkeys(selection.seen):
        spellings[loosened(name)].append(name)
    twins = [names for names in spellings.values() if len(names) > 1]
    if twins:
        findings.warn(
            SUBJECTS,
            f"{counted(len(twins), 'id')} may be written in two ways, such as {some(twins[0])}. Each counts as "
            "another subject. If they are one person, keep one row.",
        )


class _VariableReader:
    """Turns the chosen columns into numbers, categories or text."""

    def __init__(self, spec: SubjectSpec, header: Header, selection: Selection, findings: Findings) -> None:
        self._header = header
        self._selection = selection
        self._findings = findings
        self._are_new = spec.are_new
        self._numbers = cells.Numbers(spec.table.layout.decimal, len(selection.names))
        self._names = [fit_variable_name(name) for name in selection.names]
        self.numeric = frozenset(name for selector in spec.numeric for name in self._declared_numeric(selector))

    def _declared_numeric(self, selector: str) -> list[str]:
        """Find the variables that an entry of `numeric` names, as in the file's header or as renamed."""
        selection = self._selection
        places = self._header.matching(selector)
        found = [k for k, name in enumerate(selection.names) if name == selector or selection.places[k] in places]
        if not found and not self._are_new:
            self._findings.error(SUBJECTS, _not_a_variable("numeric", selector, selection.names))
        for k in selection.levels.keys() & found:
            self._findings.error(SUBJECTS, f"{selection.names[k]!r} is both 'numeric' and 'categorical'. Choose one.")
        return [self._names[k] for k in found]

    def read(self, columns: list[pa.Array]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the variables, and the same cells as text."""
        typed = {}
        written = {}
        for k, column in enumerate(columns):
            name = self._names[k]
            if name != self._selection.names[k]:
                self._findings.warn(
                    SUBJECTS, f"column {self._selection.names[k]!r} is stored as {name!r}. Choose a name with 'rename'."
                )
            text = cells.without_blanks(cells.as_text(column))
            written[name] = cells.to_numpy(text)
            values = None if k in self._selection.levels else self._as_numbers(k, column, text)
            typed[name] = written[name] if values is None else values
        with self._findings.catching(SUBJECTS):
            self._numbers.check(self._selection.url)
        index = pd.Index(self._selection.seen, object)
        variables = pd.DataFrame(typed, index)
        for k, name in enumerate(self._names):
            if self._is_categorical(k):
                variables[name] = as_categories(variables[name])
        once = ~index.duplicated()  # That is an error already, but the views can still be checked.
        return variables[once], pd.DataFrame(written, index, dtype=object)[once]

    def _is_categorical(self, k: int) -> bool:
        field = self._header.fields.get(self._selection.places[k])
        is_coded = field is not None and field.number in CODED_FIELDS and self._names[k] not in self.numeric
        return is_coded or k in self._selection.levels

    def _as_numbers(self, k: int, column: pa.Array, text: pa.Array) -> np.ndarray | None:
        """Return a column's numbers, or None if it is text."""
        is_declared = self._names[k] in self.numeric
        if not is_declared and not cells.is_numeric(column) and cells.any_of(pc.match_substring_regex(text, _CODE)):
            return None
        # This is only a trial, since a column of text says nothing of the table's decimal mark.
        is_text = cells.Numbers(self._numbers.decimal).read([column]).is_text[:, 0]
        if is_text.any():
            name = self._selection.names[k]
            cell = first_text(column, is_text, self._selection.seen)
            way_out = "Declare such cells with 'missing' or 'replace'."
            if is_declared:
                self._findings.error(SUBJECTS, f"column {name!r} is 'numeric', but has {cell}. {way_out}")
            elif 2 * is_text.sum() < len(text) - text.null_count:
                self._findings.warn(
                    SUBJECTS, f"column {name!r} is mostly numbers, but is kept as text because of {cell}. {way_out}"
                )
            return None
        values = self._selection.without_codes(self._numbers.read([column], k).values, [k])
        if np.isnan(values).any() or (values % 1).any() or np.abs(values).max() > 2**53:
            return values[:, 0]
        is_flag = pc.all(pc.is_in(pc.ascii_lower(text), pa.array(["true", "false"]))).as_py()
        return values[:, 0].astype(bool if is_flag else np.int64)


def _with_groups(
    spec: SubjectSpec, variables: pd.DataFrame, excluded: frozenset[str], selection: Selection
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


def _check_labels(variables: pd.DataFrame, outcome: str | None, findings: Findings) -> None:
    """A slip in typing the outcome would make a class of its own."""
    for name, column in variables.select_dtypes(exclude=["number", "bool"]).items():
        labels = pd.Series(column.dropna().astype(str).unique(), dtype=object)
        loose = labels.map(lambda label: unicodedata.normalize("NFKC", label).casefold().rstrip("."))
        twins = labels[loose.duplicated(keep=False)]
        if len(twins):
            report = findings.error if name == outcome else findings.warn
            report(
                SUBJECTS,
                f"column {name!r} has labels that look like one typed in two ways: {some(twins)}. "
                "Join them, or name them apart, with 'replace'.",
            )


def _screen_cells(variables: pd.DataFrame, findings: Findings) -> None:
    numbers = variables.select_dtypes("number")
    screen = CellScreen(list(numbers))
    screen.add(numbers.to_numpy(float), numbers.index.tolist())
    for message in screen.messages():
        findings.warn(SUBJECTS, message)


def _outcome(spec: SubjectSpec, names: list[str]) -> str | None:
    derived = list(spec.follow_up.outcomes) if spec.follow_up else []
    if derived and spec.outcome in (None, *derived):
        name = spec.outcome or derived[0]
        return name if name in names else None  # Its dates may have been refused.
    if spec.outcome is not None:
        return _variable_named(spec.outcome, "outcome", names)
    return next((name for usual in USUAL_OUTCOMES for name in names if name.casefold() == usual), None)


def _variable_named(declared: str, key: str, names: list[str]) -> str:
    for name in names:
        if name.casefold() == declared.casefold():
            return name
    raise InputError(_not_a_variable(key, declared, names))


def _not_a_variable(key: str, declared: str, names: list[str]) -> str:
    return f"{key!r} names {declared!r}, which is not among the variables {some(names, 10)}. Correct its name."
