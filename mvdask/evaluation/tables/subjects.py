"""Who was studied, as text that may be shared: their characteristics, and their flow from the subject table."""

import numpy as np
import pandas as pd

from mvdask.cohort.ordering import natural_sorted
from mvdask.evaluation import disclosure
from mvdask.evaluation.disclosure import SMALLEST_SHOWN, is_small
from mvdask.evaluation.subgroups import MISSING
from mvdask.evaluation.tables.performance import Performance
from mvdask.evaluation.times import follow_up

ALL = "All"
FEW = f"<{SMALLEST_SHOWN}"


class SubjectTables(Performance):
    """The part of an `Evaluation` that describes its subjects."""

    def characteristics(self) -> pd.DataFrame:
        """The subjects' characteristics, as a paper's first table gives them. Weights do not count here.

        Levels are merged, and columns left out, until no count is from one to four or can be worked out to be.

        Returns
        -------
        DataFrame
            Text. A row for each variable and level: the outcome, covariates, confounds, the variables of `by` and
            `leave_out`, and who has every view. A column for all subjects, and one for each class, for those with and
            without an event, or for the training and the test cohort.

        Examples
        --------
        >>> result.characteristics().to_csv("table1.csv")
        """
        column_of = self._columns()
        sizes = column_of.value_counts(sort=False)
        if is_small(sizes).any() or sizes.gt(0).sum() < 2:
            column_of = pd.Series(pd.Categorical([ALL] * len(column_of)))
        members = {ALL: np.ones(len(column_of), bool)}
        members |= {name: (column_of == name).to_numpy() for name in column_of.cat.categories}
        rows = {("Subjects", ""): {name: _count_text(mask.sum()) for name, mask in members.items()}}
        for name, values in self._described().items():
            describe = _number_rows if pd.api.types.is_float_dtype(values) else _level_rows
            rows |= {(name, level): row for level, row in describe(values, column_of, members).items()}
        return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["variable", "level"]))

    @property
    def _has_test_cohort(self) -> bool:
        return not self.scorer.refitted and not self.is_validation

    def _columns(self) -> pd.Series:
        """Each subject's column."""
        if self._has_test_cohort:
            return pd.Series(pd.Categorical.from_codes(self.tested.astype(int), ["Training", "Test"]))
        names = ["No event", "Event"] if self.kind == "survival" else list(map(str, self.labels)) or [ALL]
        if self.labels and ALL in names:
            names = [f"Class {name}" for name in names]
        return pd.Series(pd.Categorical.from_codes(self._strata, names))

    def _described(self) -> dict[str, pd.Series]:
        """The variables, as floats or as text. A variable that is cut into quartiles for `by` keeps its numbers."""
        name = self.record["outcome"]
        y = self.scorer.y
        outcome: dict[str, np.ndarray] = {}
        if self.kind == "survival":
            outcome["follow-up"] = follow_up(y)
            outcome |= {"entry": y["entry"]} if "entry" in self.dataset else {}
        if self.kind in ("gaussian", "poisson"):
            outcome[name] = y
        elif self._has_test_cohort:
            outcome[name] = np.array(list(map(str, self.labels)) or ["no event", "event"], object)[self._strata]
        variables = dict(self.tables.get("characteristics", pd.DataFrame()).items())
        levels = {key: values for key, values in self.tables["variables"].items() if key not in variables}
        return {key: pd.Series(values) for key, values in outcome.items()} | variables | levels

    def flow(self) -> pd.DataFrame:
        """The subjects' flow, from the study's subject table to those who were tested.

        A step that left out one to four is merged with a neighbour. If there is none, the counts up to it are bounds.

        Returns
        -------
        DataFrame
            Text. A row for each step, with the number that it `left_out` and the number `remaining`.

        Examples
        --------
        >>> result.flow().to_csv("flow.csv")
        """
        n = self.record["trained_on"] if self._has_test_cohort else self.dataset.sizes["subject"]
        first, *later = self.record.get("flow") or [{"step": "in the cohort", "remaining": n}]
        steps = {step["step"]: step["left_out"] for step in later}
        start = first["remaining"]
        if not self._has_test_cohort and not self.tested.all():
            steps["used only for training"] = np.count_nonzero(~self.tested)
        counts = pd.Series(steps, dtype=int)
        rows = [(first["step"], "", _count_text(start))]
        if is_small(counts.sum()):
            rows = [(first["step"], "", f"<{start - counts.sum() + SMALLEST_SHOWN:,}")]
        remaining = start
        for _, merged in counts.groupby(disclosure.merged_bins(counts.to_numpy()[:, None])):
            remaining -= merged.sum()
            rows.append(("; or ".join(merged.index), _count_text(merged.sum()), _count_text(remaining)))
        last = "tested, in a separate cohort" if self._has_test_cohort else "tested"
        rows.append((last, "", _count_text(self.tested.sum())))
        return pd.DataFrame(rows, columns=["step", "left_out", "remaining"]).set_index("step")


Rows = dict[str, dict[str, str]]  # By level, and then by column.


def _count_text(count: int) -> str:
    return FEW if is_small(count) else f"{count:,}"


def _number_rows(values: pd.Series, column_of: pd.Series, members: dict[str, np.ndarray]) -> Rows:
    """A flag or a short scale is shown by level, since its mean would give its counts away."""
    if values.nunique() <= 3:
        return _level_rows(values.map("{:g}".format, na_action="ignore"), column_of, members)
    known = values.notna()
    is_safe = not is_small(known.groupby(column_of, observed=True).sum()).any()
    shown = {name: mask for name, mask in members.items() if (is_safe or name == ALL) and not is_small(known.sum())}
    rows = {"mean (SD)": {name: _mean_text(values[shown[name]]) if name in shown else "" for name in members}}
    if not known.all():
        gaps = {name: int((~known[mask]).sum()) for name, mask in members.items()}
        if is_small(list(gaps.values())).any() or not is_safe:
            rows[MISSING] = dict.fromkeys(members, "") | {ALL: disclosure.part_of(gaps[ALL], len(values))}
        else:
            rows[MISSING] = {name: _share_text(gaps[name], mask.sum()) for name, mask in members.items()}
    return rows


def _mean_text(values: pd.Series) -> str:
    if not values.count():
        return ""
    decimals = max(0, 1 - int(np.floor(np.log10(values.std() or 1))), int(values.abs().max() < 1000))
    return f"{values.mean():z,.{decimals}f} ({values.std():,.{decimals}f})"


def _level_rows(values: pd.Series, column_of: pd.Series, members: dict[str, np.ndarray]) -> Rows:
    levels = values.astype(object).fillna(MISSING)
    merged = disclosure.levels_to_merge(pd.crosstab(levels, column_of))
    levels = levels.mask(levels.isin(merged), disclosure.MERGED)
    if (levels == disclosure.MERGED).all():
        return {}
    names = sorted(natural_sorted(levels.unique()), key=lambda level: level in (MISSING, disclosure.MERGED))
    return {
        level: {name: _share_text((levels[mask] == level).sum(), mask.sum()) for name, mask in members.items()}
        for level in names
    }


def _share_text(count: int, total: int) -> str:
    return FEW if is_small(count) else f"{count:,} ({count / max(total, 1):.0%})"
