"""What acting on a model's risks would do: its thresholds, and its net benefit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mvdask.errors import InputError
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.disclosure import is_small
from mvdask.evaluation.metrics import Detection, Score, Survival
from mvdask.evaluation.metrics.score import mean
from mvdask.evaluation.scoring import Case
from mvdask.evaluation.tables.performance import Performance, table_of
from mvdask.evaluation.thresholds import EVEN, SPECIFICITIES, Rule
from mvdask.glm.penalty import as_numbers

POINT_METRICS = ("sensitivity", "specificity", "ppv", "npv")
CURVE_POINTS = 40


class ClinicalTables(Performance):
    """The part of an `Evaluation` that says what acting on its risks would do."""

    def operating_points(self, specificities: Sequence[float] = (0.8, 0.9, 0.95)) -> pd.DataFrame:
        """Sensitivity, specificity and predictive values at several thresholds, none of which saw a test subject.

        Each outer fit finds its own thresholds in cross-validated predictions of its training subjects. So the
        specificity that its test subjects show is close to the one that was asked for, but not equal.

        Parameters
        ----------
        specificities
            Each is rounded up to a multiple of 0.005.

        Returns
        -------
        DataFrame
            A row for each rule and metric: the mean `threshold` over the outer fits, and the columns of `metrics()`.
            The rules are 0.5, the evaluation's own threshold and "prevalence". Where the model gives predictions of
            its training subjects, as StaPLR and the elastic net do, "Youden" and each specificity follow.

        Examples
        --------
        >>> result.operating_points([0.9]).loc["specificity 0.9", "sensitivity"]
        """
        if self.kind != "binary":
            raise InputError("Operating points need an outcome of two classes. Use metrics().")
        rows = {}
        for name, rule in self._rules(specificities).items():
            scorer = replace(self.scorer, threshold=rule)
            for metric, estimate in scorer.score(self.predictions_of(), POINT_METRICS).items():
                rows[name, metric] = {"threshold": scorer.cuts.mean(), **estimate.row()}
        return table_of(rows, ["rule", "metric"])

    def _rules(self, specificities: Sequence[float]) -> dict[str, Rule | np.ndarray]:
        wanted = as_numbers(specificities).ravel()
        if len(wanted) != np.size(specificities) or not ((wanted > 0) & (wanted <= SPECIFICITIES[-1])).all():
            raise InputError(
                f"specificities must lie above 0 and at most at 0.995, as 0.9 does; not {specificities!r}."
            )
        fixed = [rule for rule in (EVEN, self.scorer.threshold) if isinstance(rule, float)]
        rules: dict[str, Rule | np.ndarray] = {f"{rule:g}": rule for rule in fixed}
        rules["prevalence"] = "prevalence"
        if "youden_cut" in self.dataset:
            rules["Youden"] = self.dataset["youden_cut"].to_numpy()
            for place in np.searchsorted(SPECIFICITIES, wanted - 1e-9):
                rules[f"specificity {SPECIFICITIES[place]:g}"] = self.dataset["specificity_cuts"].to_numpy()[:, place]
        return rules

    def decision_curve(
        self,
        thresholds: ArrayLike | None = None,
        model: str = MODEL,
        time: float | None = None,
        *,
        hide_small: bool = False,
    ) -> pd.DataFrame:
        """The net benefit of treating those whose risk is above a threshold (Vickers and Elkin, 2006).

        It is the share of all subjects who are true positives, less that of false positives times the threshold's
        odds. Treating no one has a net benefit of zero.

        Parameters
        ----------
        thresholds
            Risks between 0 and 1. Default: about 40 round ones, up to five times the share of cases.
        model
            One of `models`.
        time
            For survival, one of `times`. Default: the horizon.
        hide_small
            Blank the rows that would give away a count of one to four, as the report does.

        Returns
        -------
        DataFrame
            A row for each threshold: `net_benefit`, its 95% interval from `low` to `high`, and that of `treat_all`.

        Examples
        --------
        >>> result.decision_curve([0.05, 0.1, 0.2])
        """
        if self.kind not in ("binary", "survival"):
            raise InputError("A decision curve needs an outcome of two classes, or a survival outcome.")
        scorer, predictions = self._at(time, model)
        cases, scored = scorer.cases(predictions)
        decisions = [_Decisions(case) for case in cases]
        grid = _grid(decisions[0].prevalence) if thresholds is None else _checked(thresholds)
        rows = {}
        for threshold in grid:
            benefit = scorer.estimate("net_benefit", [each.net_benefit(threshold) for each in decisions], scored)
            treat_all = np.mean([(each.prevalence - threshold) / (1 - threshold) for each in decisions])
            rows[threshold] = dict(zip(["net_benefit", "low", "high"], benefit.interval())) | {"treat_all": treat_all}
        table = table_of(rows, "threshold")
        if hide_small:
            counts = np.mean([[each.counts(threshold) for threshold in grid] for each in decisions], axis=0)
            table.loc[is_small(counts).any(axis=1), ["net_benefit", "low", "high"]] = np.nan
            table["treat_all"] = table["treat_all"].mask(is_small(counts[:, :2] + counts[:, 2:]).any(axis=1))
        return table


class _Decisions:
    """One repeat's risks and outcomes. Those who were censored early are made up for by the others' weights."""

    def __init__(self, case: Case | None) -> None:
        assert isinstance(case, Detection | Survival)
        self.case = case.case
        self.risk = case.risk
        self.weight = case.weight * case.inverse_followed if isinstance(case, Survival) else case.weight
        self.prevalence = mean(self.case, self.weight).value

    def net_benefit(self, threshold: float) -> Score:
        gains = np.where(self.case, 1, -threshold / (1 - threshold))
        return mean(gains * (self.risk > threshold), self.weight)

    def counts(self, threshold: float) -> np.ndarray:
        """(4,): the true negatives, false negatives, false positives and true positives."""
        return np.bincount((2 * (self.risk > threshold) + self.case)[self.weight > 0], minlength=4)


def _grid(prevalence: float) -> np.ndarray:
    highest = np.clip(5 * prevalence, 0.004, 0.8)
    step = min(step for step in (1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.02) if step * CURVE_POINTS >= highest)
    return np.round(step * np.arange(1, round(highest / step) + 1), 4)


def _checked(thresholds: ArrayLike) -> np.ndarray:
    grid = np.unique(as_numbers(thresholds))
    if not len(grid) or not ((grid > 0) & (grid < 1)).all():
        raise InputError(f"thresholds must be risks between 0 and 1, such as [0.05, 0.1]; not {thresholds!r}.")
    return grid
