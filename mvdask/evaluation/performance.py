"""Every outer prediction of an evaluation, and the tables of how well they predict."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mvdask.cohort.hierarchy import Hierarchy
from mvdask.cohort.ordering import natural_sorted
from mvdask.errors import InputError, some
from mvdask.evaluation import disclosure
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.intervals import Estimate
from mvdask.evaluation.metrics import CLASS_METRICS, IDEALS, LOSSES, METRICS, POOLED
from mvdask.evaluation.scoring import Scorer, classes_covered
from mvdask.evaluation.thresholds import Threshold
from mvdask.models.survival import ROLES


class Performance:
    """The part of an `Evaluation` that says how well the model and its comparisons predict."""

    def __init__(
        self,
        dataset: xr.Dataset,
        details: dict[str, dict[str, pd.DataFrame]],
        tables: dict[str, pd.DataFrame],
        record: dict[str, Any],
    ) -> None:
        self.dataset = dataset
        self.details = details
        self.tables = tables
        self.record = record
        self._estimates: dict[tuple[str, str, int | None], Estimate] = {}

    @property
    def predictions(self) -> xr.DataArray:
        """(repeat, subject, label): outer-fold probabilities; means; or log hazards, and the risks by `times`.

        It is NaN where a subject was not tested.
        """
        return self.dataset["predictions"]

    @property
    def kind(self) -> str:
        """The kind of outcome: "binary", "multiclass", "gaussian", "poisson" or "survival"."""
        return str(self.record["kind"])

    @property
    def labels(self) -> list[Hashable]:
        """The classes. Other outcomes have none."""
        return self.dataset["label"].to_numpy().tolist() if self.scorer.has_classes else []

    @property
    def cases(self) -> np.ndarray | None:
        """A mask of the subjects of the positive class, or of those with an event. Other outcomes have none."""
        if self.kind == "survival":
            return self.scorer.y["event"]
        return self.scorer.y == self.scorer.positive if self.kind == "binary" else None

    @property
    def weights(self) -> np.ndarray | None:
        """The sample weights, if there are any."""
        return self.scorer.sample_weight

    @property
    def threshold(self) -> Threshold | None:
        """The threshold behind accuracy, sensitivity and their like. Only two classes have one."""
        rule = self.scorer.threshold
        if self.kind != "binary":
            return None
        if isinstance(rule, str):
            return Threshold("prevalence", float(self.scorer.cuts.mean()))
        return Threshold("fixed", float(rule))

    @property
    def times(self) -> list[float]:
        """The times since entry at which a survival model's risks are judged."""
        return list(self.dataset.attrs.get("times", ()))

    @property
    def horizon(self) -> float:
        """The last of `times`, at which `metrics()` judges the risks. It is NaN for other outcomes."""
        return self.scorer.horizon

    @property
    def is_validation(self) -> bool:
        """Whether this is what `validate` found of a model that was fitted elsewhere."""
        return bool(self.record.get("validation"))

    @property
    def models(self) -> list[str]:
        """The name "model", then those of the comparisons."""
        return [MODEL, *self.dataset["model"].to_numpy().tolist()]

    @property
    def tested(self) -> np.ndarray:
        """A mask of the subjects who were tested at least once."""
        return self.scorer.fold.max(axis=0) >= 0

    @cached_property
    def hierarchy(self) -> Hierarchy:
        """The views and the branches above them."""
        return Hierarchy(self.tables["views"].index)

    @cached_property
    def scorer(self) -> Scorer:
        """The outcome and the folds, against which any predictions can be scored."""
        refitted = not self.is_validation and self.record["trained_on"] == self.dataset.sizes["subject"]
        return Scorer.of(self.dataset, self.kind, refitted)

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The outer folds.

        Returns
        -------
        list of (train, test)
            The subjects' positions in each outer fit, to pass as `cv` here or in scikit-learn.

        Examples
        --------
        >>> mvdask.evaluate(other_model, cohort, "diagnosis", cv=result.splits())
        """
        splits = []
        for fit, places in enumerate(self.dataset["trained"].to_numpy()):
            train = np.argsort(places)[np.count_nonzero(places == 0) :]
            test = np.flatnonzero((self.scorer.fold == fit).any(axis=0))
            splits.append((train, test))
        return splits

    def predictions_of(self, model: str = MODEL) -> np.ndarray:
        """The outer-fold predictions of the model or of a comparison.

        Parameters
        ----------
        model
            One of `models`.

        Returns
        -------
        ndarray of shape (repeats, subjects, labels)
            NaN where a subject was not tested.

        Examples
        --------
        >>> result.predictions_of("flat: views").mean(axis=0)
        """
        if model not in self.models:
            raise InputError(f"There is no model {model!r} in this evaluation. It has {some(self.models, 20)}.")
        return (self.predictions if model == MODEL else self.dataset["comparisons"].sel(model=model)).to_numpy()

    def _at(self, time: float | None, model: str) -> tuple[Scorer, np.ndarray]:
        """The scorer and a model's predictions, with one of `times` for the horizon."""
        if time is None:
            return self.scorer, self.predictions_of(model)
        if time not in self.times:
            known = f"It has {some(self.times, 10)}. Evaluate with times=[{time}]." if self.times else "Leave it out."
            raise InputError(f"This evaluation has no risks at the time {time!r}. {known}")
        return replace(self.scorer, horizon=time), self.predictions_of(model)[..., : 2 + self.times.index(time)]

    def prediction_table(self) -> pd.DataFrame:
        """The outer-fold predictions as a table.

        Returns
        -------
        DataFrame
            A row for each subject in each repeat that tested them: `repeat`, `fit`, `outcome`, and `prediction` or
            each class's probability. For survival, `time`, `event` and any `entry` stand for the outcome, and the
            log hazard in `prediction` is followed by the risk by each of `times`.

        Examples
        --------
        >>> result.prediction_table().groupby("subject")["p_AD"].mean()
        """
        repeat, subject = np.nonzero(self.scorer.fold >= 0)
        names = [f"p_{label}" for label in self.labels] or ["prediction", *self.dataset.indexes["label"][1:]]
        y = self.scorer.y if self.kind == "survival" else self.dataset["outcome"].to_numpy()
        outcome = {role: y[role] for role in ROLES if role in y.dtype.names} if y.dtype.names else {"outcome": y}
        columns = {
            "repeat": repeat,
            "fit": self.scorer.fold[repeat, subject],
            **{name: values[subject] for name, values in outcome.items()},
            **dict(zip(names, self.predictions_of()[repeat, subject].T)),
        }
        return pd.DataFrame(columns, self.dataset.indexes["subject"][subject])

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

    def _place_of(self, label: Hashable) -> int | None:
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
