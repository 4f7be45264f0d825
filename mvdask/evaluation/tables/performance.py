"""The tables of how well a model and its comparisons predict."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mvdask.cohort.ordering import natural_sorted
from mvdask.errors import InputError, some
from mvdask.evaluation import disclosure
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.intervals import Estimate
from mvdask.evaluation.metrics import CLASS_METRICS, IDEALS, LOSSES, METRICS, POOLED
from mvdask.evaluation.scoring import classes_covered
from mvdask.evaluation.tables.predictions import OuterPredictions


class Performance(OuterPredictions):
    """The part of an `Evaluation` that says how well the model and its comparisons predict."""

    @cached_property
    def _estimates(self) -> dict[tuple[str, str, int | None], Estimate]:
        return {}

    def estimate(self, model: str = MODEL, metric: str | None = None, place: int | None = None) -> Estimate:
        """One metric of one model, or of its class at `place`, with all that its intervals need."""
        name = self._metric_named(metric)
        key = (model, name, place)
        if key not in self._estimates:
            self._estimates[key] = self.scorer.score(self.predictions_of(model), [name], label=place)[name]
        return self._estimates[key]

    def _metric_named(self, metric: str | None) -> str:
        if metric is not None and metric not in METRICS[self.kind]:
            raise InputError(f"There is no metric {metric!r} here. Choose from {some(METRICS[self.kind], 20)}.")
        return metric or self.scorer.primary

    def metrics(self, model: str = MODEL) -> pd.DataFrame:
        """Every metric of the model, or of a comparison.

        Parameters
        ----------
        model
            One of `models`.

        Returns
        -------
        DataFrame
            A row for each metric, the leading one first: `mean` and `sd` over repeats, and the 95% interval from `low`
            to `high`. The interval is for the final model's score on new subjects, and includes refitting.

        Examples
        --------
        >>> result.metrics().iloc[0][["mean", "low", "high"]]
        """
        return table_of({metric: self.estimate(model, metric).row() for metric in METRICS[self.kind]}, "metric")

    def score(self, model: str = MODEL, metric: str | None = None) -> float:
        """One metric's mean over repeats.

        Parameters
        ----------
        model
            One of `models`.
        metric
            A row of `metrics()`. Default: the leading one, `fold_auc`, `fold_r2`, `fold_d2` or `fold_c`.

        Returns
        -------
        float

        Examples
        --------
        >>> result.score(), result.score(metric="auc")
        """
        return self.estimate(model, metric).mean

    def by_repeat(self, metric: str | None = None) -> pd.DataFrame:
        """One metric in each repeat.

        Parameters
        ----------
        metric
            A row of `metrics()`. Default: the leading one.

        Returns
        -------
        DataFrame
            A row for each repeat, and a column for each model.

        Examples
        --------
        >>> result.by_repeat("accuracy")["model"]
        """
        columns = {model: self.estimate(model, metric).by_repeat for model in self.models}
        return pd.DataFrame(columns).rename_axis("repeat")

    def class_metrics(self, model: str = MODEL) -> pd.DataFrame:
        """The metrics of each class against the rest.

        Parameters
        ----------
        model
            One of `models`.

        Returns
        -------
        DataFrame
            A row for each class and metric, with the columns of `metrics()`.

        Examples
        --------
        >>> result.class_metrics().loc["MCI", "sensitivity"]
        """
        predictions = self._class_predictions(model)
        rows = {}
        for place in classes_covered(predictions):
            for metric, estimate in self.scorer.score(predictions, CLASS_METRICS, label=place).items():
                rows[self.labels[place], metric] = estimate.row()
        return table_of(rows, ["label", "metric"])

    def confusion(self, model: str = MODEL) -> pd.DataFrame:
        """The confusion matrix.

        Parameters
        ----------
        model
            One of `models`.

        Returns
        -------
        DataFrame
            Subjects by true class (rows) and called class (columns), as the mean over repeats. Of two classes the
            `threshold` decides, and of more the greatest probability. Weights do not count here.

        Examples
        --------
        >>> result.confusion().loc["AD", "control"]
        """
        predictions = self._class_predictions(model)
        covered = classes_covered(predictions)
        counts = np.zeros((len(self.labels), len(self.labels)))
        for predicted, fold in zip(predictions[:, :, covered], self.scorer.fold):
            rows = ~np.isnan(predicted[:, 0])
            np.add.at(counts, (self.scorer.y[rows], covered[self.scorer.calls(predicted[rows], fold[rows])]), 1)
        table = pd.DataFrame(counts / len(predictions), self.labels, self.labels).iloc[covered, covered]
        return table.rename_axis(index="true", columns="predicted")

    def contrast(self, label: Hashable, against: Sequence[Hashable]) -> pd.DataFrame:
        """Each model's AUC for one class against some others, on their subjects alone.

        Parameters
        ----------
        label
            The class that counts as the case.
        against
            The classes that count as controls.

        Returns
        -------
        DataFrame
            A row for each model that knows these classes, with the columns of `metrics()`.

        Examples
        --------
        >>> result.contrast("AD", ["MCI"])
        """
        places = pd.Index(self.labels).get_indexer(pd.Index([label, *against]))
        if (places < 0).any() or len(set(places)) < max(len(places), 2):
            raise InputError(f"Name one class and at least one other, out of {some(self.labels, 20)}.")
        rows = {}
        for model in self.models:
            predictions = self.predictions_of(model)
            if np.isin(places, classes_covered(predictions)).all():
                rows[model] = self.scorer.contrast(predictions, places).row()
        return table_of(rows, "model")

    def place_of(self, label: Hashable) -> int | None:
        """The place of one of three or more classes. Of two, either says it all."""
        if label is not None and label not in self.labels:
            known = f"Choose from {some(self.labels, 20)}." if self.labels else "This outcome has none: leave it out."
            raise InputError(f"There is no class {label!r}. {known}")
        return self.labels.index(label) if label is not None and self.kind == "multiclass" else None

    def _class_predictions(self, model: str) -> np.ndarray:
        if not self.labels:
            raise InputError("This outcome has no classes. Use metrics().")
        return self.predictions_of(model)

    def comparison(self, metric: str | None = None) -> pd.DataFrame:
        """One metric of every model, paired with that of the evaluated one.

        Parameters
        ----------
        metric
            A row of `metrics()`. Default: the leading one.

        Returns
        -------
        DataFrame
            A row for each model: the columns of `metrics()`; its `difference` from the evaluated model, with an
            interval that is adjusted for all comparisons; `views_used`; and the `verdict` that follows from that
            interval, "better", "worse" or "unclear"; it is empty for the model itself. A model of only some
            classes is scored on their subjects, and has no difference.

        Examples
        --------
        >>> result.comparison().query("verdict == 'better'")
        """
        name = self._metric_named(metric)
        reference = self.estimate(MODEL, name)
        paired = [model for model in self.models if self._knows_every_class(model)]
        tests = max(len(paired) - 1, 1)
        rows = {}
        verdicts = dict.fromkeys(self.models, "unclear")
        for model in self.models:
            estimate = self.estimate(model, name)
            if model in paired:
                rows[model] = estimate.paired_row(reference, tests)
                verdicts[model] = _verdict(name, estimate, reference, tests)
            else:
                rows[model] = estimate.row()
        verdicts[MODEL] = ""
        return table_of(rows, "model").assign(views_used=self.views_used().mean(), verdict=pd.Series(verdicts))

    def _knows_every_class(self, model: str) -> bool:
        return len(classes_covered(self.predictions_of(model))) == self.dataset.sizes["label"]

    def views_used(self) -> pd.DataFrame:
        """How many views each outer fit used.

        Returns
        -------
        DataFrame
            A row for each outer fit, and a column for each model of which that is known.

        Examples
        --------
        >>> result.views_used().mean()
        """
        views = self.hierarchy.views
        used: dict[str, pd.Series | int] = {}
        for model, details in self.details.items():
            if "selected" in details:
                used[model] = details["selected"].reindex(columns=views, fill_value=False).sum(axis=1)
        own = self.details[MODEL]
        if "flat_view_weight" in own:
            branches = own["flat_branch_weight"]
            sizes = np.array([len(self.hierarchy.views_under(branch)) for branch in branches])
            used["flat: views"] = (own["flat_view_weight"] != 0).sum(axis=1)
            used["flat: branches"] = (branches != 0) @ sizes
        used |= {f"only {view}": 1 for view in views if f"only {view}" in self.models}
        return pd.DataFrame(used, pd.RangeIndex(self.record["fits"], name="fit")).astype(float)

    def breakdown(self, variable: str, metric: str | None = None, *, merge_small: bool = False) -> pd.DataFrame:
        """The score within each level of a subject variable.

        A level with fewer than ten subjects in each fold is ranked across the folds, as in leave-one-out.

        Parameters
        ----------
        variable
            One that was given as `by` or `leave_out`.
        metric
            A row of `metrics()`. Default: the leading one.
        merge_small
            Merge levels until no count is from one to four, as the report does. That may leave no row.

        Returns
        -------
        DataFrame
            A row for each level: its tested `subjects`, their number in each class or their `events`, and the columns
            of `metrics()`.

        Examples
        --------
        >>> result.breakdown("site")
        """
        name = self._metric_named(metric)
        rows = {}
        for level, members in self._levels(variable, merge_small).items():
            estimate = self.scorer.for_subgroup(members).score(self.predictions_of(), [name], members)[name]
            rows[level] = self._counts(members) | estimate.row()
        return table_of(rows, variable).reindex(columns=[*self._counts(self.tested), "mean", "sd", "low", "high"])

    def _levels(self, variable: str, merge_small: bool) -> dict[str, np.ndarray]:
        """A mask of the tested subjects of each level, in natural order."""
        if variable not in self.tables["variables"]:
            raise InputError(f"The results were not broken down by {variable!r}. Evaluate with by={variable!r}.")
        levels = self.tables["variables"][variable].where(self.tested)
        if merge_small:
            merged = disclosure.levels_to_merge(pd.crosstab(levels, self._strata))
            levels = levels.mask(levels.isin(merged), disclosure.MERGED)
            if disclosure.is_small(pd.crosstab(levels, self._strata)).any():
                return {}
        names = sorted(natural_sorted(levels.dropna().unique()), key=lambda level: level == disclosure.MERGED)
        return {level: (levels == level).to_numpy() for level in names}

    @property
    def _strata(self) -> np.ndarray:
        """Each subject's class number or event flag, whose counts may not be small. A number counts as one class."""
        if self.kind == "survival":
            return self.scorer.y["event"].astype(int)
        return self.scorer.y if self.labels else np.zeros(len(self.scorer.y), int)

    def _counts(self, members: np.ndarray) -> dict[str, int]:
        counts = np.bincount(self._strata[members], minlength=max(2, len(self.labels)))
        named = {"events": counts[1]} if self.kind == "survival" else {}
        return {"subjects": counts.sum(), **named, **{f"n_{label}": n for label, n in zip(self.labels, counts)}}

    @property
    def stored_metric(self) -> str:
        """The metric of the permutation test and the ablations. Release 0.1.0 stored those of the pooled one."""
        return str(self.dataset.attrs.get("metric", POOLED[self.kind]))

    @property
    def p_value(self) -> float:
        """The share of permutations, counting the true outcome as one, that scored as well in the first repeat."""
        if "null" not in self.dataset:
            raise InputError("This evaluation has no permutation test. Evaluate with permutations=999, say.")
        observed = self.scorer.point(self.predictions_of()[0], self.stored_metric)
        null = self.dataset["null"].to_numpy()
        return float((1 + np.sum(~(null < observed - 1e-12))) / (1 + len(null)))


def _verdict(metric: str, other: Estimate, reference: Estimate, tests: int) -> str:
    """Whether the other model is "better" or "worse" than the reference, or that is "unclear"."""
    gap = other.minus(reference, tests)
    if not (gap.low > 0 or gap.high < 0):
        return "unclear"
    higher_is_better = metric not in LOSSES
    if metric in IDEALS:
        intervals = [estimate.interval(tests) for estimate in (other, reference)]
        higher_is_better = all(interval.high < IDEALS[metric] for interval in intervals)
        if not higher_is_better and not all(interval.low > IDEALS[metric] for interval in intervals):
            return "unclear"
    return "better" if (gap.mean > 0) == higher_is_better else "worse"


def table_of(rows: Mapping[Any, Mapping[str, float]], index: str | list[str]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(dict(rows), orient="index").rename_axis(index)
