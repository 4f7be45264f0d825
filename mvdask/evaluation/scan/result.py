"""What `scan` returns."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain

import pandas as pd

from mvdask.errors import InputError, counted, some
from mvdask.evaluation.findings import absence_tells, telling_sites
from mvdask.evaluation.intervals import ALPHA
from mvdask.evaluation.result import Evaluation
from mvdask.evaluation.scan.saving import Failure, read_scan, save_scan
from mvdask.evaluation.scan.table import readable, scan_table, shareable
from mvdask.evaluation.wording import listed, summary_html

MOST_PRINTED = 30


class NoEvaluationError(InputError, KeyError):
    """A scan has no evaluation of this outcome."""

    __str__ = InputError.__str__  # KeyError's would quote the message


class Scan(Mapping[str, Evaluation]):
    """The result of `scan`: a table of all outcomes, and a mapping from each that was fitted to its `Evaluation`.

    Examples
    --------
    >>> scan = mvdask.scan(mvdask.StaPLRClassifier(), cohort, ["stroke", "diabetes"], cv=5)
    >>> scan.table().query("q < 0.05")
    >>> scan["stroke"].importance()
    """

    def __init__(self, results: Mapping[str, Evaluation | Failure]) -> None:
        self._results = results

    def __getitem__(self, outcome: str) -> Evaluation:
        if outcome not in self._results:
            raise NoEvaluationError(f"This scan has no outcome {outcome!r}. It has {some(self._results, 20)}.")
        result = self._results[outcome]
        if isinstance(result, Failure):
            raise NoEvaluationError(f"{outcome!r} could not be fitted. {result.reason}")
        return result

    def __iter__(self) -> Iterator[str]:
        return (name for name, result in self._results.items() if isinstance(result, Evaluation))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @cached_property
    def _table(self) -> pd.DataFrame:
        return scan_table(self._results)

    def table(self, *, hide_small: bool = False) -> pd.DataFrame:
        """Every outcome's score and test.

        Parameters
        ----------
        hide_small
            Blank counts of one to four, and withhold reasons that may name a subject, as the report does.

        Returns
        -------
        DataFrame
            A row for each outcome, in the order asked for, with these columns:

            - `kind`, `model`: how it was read, and the estimator's class.
            - `subjects`, `positive`, `cases`: how many were tested; of two classes, the positive one and its size.
              For survival, `cases` counts the events.
            - `metric`, `score`, `low`, `high`: the leading metric, and its 95% interval.
            - `gain`, `gain_low`, `gain_high`: with covariates, what the views add to their score.
            - `p_permutation`: with permutations, the evaluation's `p_value`.
            - `p`: whether the score beats chance, and the covariates alone. It is under 0.05 when the intervals do.
            - `q`: the least false-discovery rate at which the outcome is a finding, by Benjamini and Hochberg.
            - `reason`: why it could not be fitted, or NaN.

        Examples
        --------
        >>> scan.table().query("q < 0.05").sort_values("score")
        """
        return shareable(self._table, self._results) if hide_small else self._table.copy()

    def importance(self, column: str = "p") -> pd.DataFrame:
        """One column of every outcome's `Evaluation.importance`.

        Parameters
        ----------
        column
            Such as "p", "selected", "mrm" or "lost". `p` is adjusted for an outcome's views, not for the outcomes.

        Returns
        -------
        DataFrame
            A row for each outcome that was fitted, and a column for each view and branch. NaN where there is no value.

        Examples
        --------
        >>> scan.importance("selected").loc["stroke"]
        """
        known = dict.fromkeys(name for table in self._importances.values() for name in table)
        if known and column not in known:
            raise InputError(f"No outcome's importance has the column {column!r}. Choose from {some(known, 20)}.")
        rows = [table.reindex(columns=[column])[column] for table in self._importances.values()]
        table = pd.DataFrame(rows, pd.Index(list(self), name="outcome"), dtype=float)
        return table.rename_axis(columns="node")

    @cached_property
    def _importances(self) -> dict[str, pd.DataFrame]:
        return {name: result.importance() for name, result in self.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the scan, for `mvdask.load_scan`. It holds subject ids and outcomes.

        Parameters
        ----------
        path
            A folder or URL.

        Examples
        --------
        >>> scan.save("phenome")
        """
        save_scan(self._results, path)

    def describe(self) -> str:
        """The summary that `print` shows.

        Returns
        -------
        str
            The findings in plain words, then the outcomes with the strongest evidence.

        Examples
        --------
        >>> Path("summary.txt").write_text(scan.describe())
        """
        table = readable(self._table).head(MOST_PRINTED).to_string(index_names=False)
        return "\n".join([*scan_findings(self), *(["", table] if self else [])])

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        return summary_html(scan_findings(self), readable(self._table).head(MOST_PRINTED))


def scan_findings(scan: Scan) -> list[str]:
    """What came out, a sentence for each point."""
    table = scan.table()
    lines = []
    if scan:
        found = table[table["q"] < ALPHA].sort_values("p", kind="stable").index
        baseline = "chance and the covariates alone" if "gain" in table else "chance"
        lines.append(
            f"At a false-discovery rate of {ALPHA:.0%}, the views predict {len(found):,} of "
            f"{counted(len(scan), 'outcome')} better than {baseline}{': ' if len(found) else ''}{listed(found, 10)}."
        )
    lines += _cautions(scan)
    failed = table.index[table["reason"].notna()]
    if len(failed):
        lines.append(f"{counted(len(failed), 'outcome')} could not be fitted: {listed(failed)}.")
    return lines


def _cautions(scan: Scan) -> Iterator[str]:
    """What else may be behind the scores, as each outcome's own summary says."""
    sites = {name: telling_sites(result) for name, result in scan.items()}
    for site in dict.fromkeys(chain.from_iterable(sites.values())):
        outcomes = listed(name for name in sites if site in sites[name])
        yield (
            f"Caution: {site} predicts {outcomes} by itself, and is not adjusted for. The views may owe their scores "
            f"to it. Give {site} as a confound, or leave out one {site} at a time."
        )
    by_absence = [name for name, result in scan.items() if absence_tells(result)]
    if by_absence:
        yield f"Caution: which views are absent predicts {listed(by_absence)}. A score may rest on who was measured."


def load_scan(path: str | os.PathLike[str], trusted: Sequence[str] = ()) -> Scan:
    """Read a scan that `Scan.save` or `mvdask scan` wrote.

    Parameters
    ----------
    path
        Its folder or URL.
    trusted
        As for `load_model`.

    Returns
    -------
    Scan

    Examples
    --------
    >>> mvdask.load_scan("phenome").table()
    """
    return Scan(read_scan(path, trusted))
