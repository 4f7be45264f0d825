"""What `evaluate` returns: every outer prediction, and the tables that follow from them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mvdask.cohort.hierarchy import Hierarchy
from mvdask.errors import InputError, some
from mvdask.evaluation import wording
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.metrics import CLASS_METRICS, METRICS
from mvdask.evaluation.saving import read_evaluation, save_evaluation
from mvdask.evaluation.scoring import Estimate, Scorer, classes_covered


class Evaluation:
    """In its tables, `mean` and `sd` are over repeats, and `low` to `high` is a 95% interval that resamples subjects.

    Attributes
    ----------
    dataset
        The predictions of the model and of its comparisons, the outcome and the folds, as an `xarray.Dataset`.
    details
        For "model", and each estimator that it was compared with: name -> a table with a row for each outer fit.
    record
        Settings, seeds, versions and input fingerprints.
    model
        One fit on all subjects, or on all training subjects if there was a test cohort.
    """

    def __init__(
        self,
        dataset: xr.Dataset,
        details: dict[str, dict[str, pd.DataFrame]],
        tables: dict[str, pd.DataFrame],
        record: dict[str, Any],
        model: Any,
    ) -> None:
        self.dataset, self.details, self.tables, self.record, self.model = dataset, details, tables, record, model
        self._estimates: dict[tuple[str, str], Estimate] = {}

    @property
    def predictions(self) -> xr.DataArray:
        """(repeat, subject, label): outer-fold probabilities, or means. NaN where a subject was not tested."""
        return self.dataset["predictions"]

    @property
    def kind(self) -> str:
        """Of the outcome: "binary", "multiclass", "gaussian" or "poisson"."""
        return str(self.record["kind"])

    @property
    def labels(self) -> list[Any]:
        """The classes; none for a numeric outcome."""
        return self.dataset["label"].to_numpy().tolist() if self.dataset.sizes["label"] > 1 else []

    @property
    def models(self) -> list[str]:
        """The name "model", then those of the comparisons."""
        return [MODEL, *self.dataset["model"].to_numpy().tolist()]

    @property
    def tested(self) -> np.ndarray:
        """Which subjects were tested at least once."""
        return self.scorer.fold.max(axis=0) >= 0

    @cached_property
    def scorer(self) -> Scorer:
        data, outcome = self.dataset, self.dataset["outcome"].to_numpy()
        y = pd.Index(self.labels).get_indexer(outcome) if self.labels else outcome.astype(float)
        sampling = data["tested_by"].to_numpy(), data["group"].to_numpy(), self.record["seed"]
        return Scorer(self.kind, y, data.attrs["positive"], *sampling)

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The (train, test) positions of each outer fit, to pass as `cv` here or in scikit-learn."""
        return [
            (
                np.argsort(trained)[np.count_nonzero(trained == 0) :],
                np.flatnonzero((self.scorer.fold == fit).any(axis=0)),
            )
            for fit, trained in enumerate(self.dataset["trained"].to_numpy())
        ]

    def predictions_of(self, model: str = MODEL) -> np.ndarray:
        if model not in self.models:
            raise InputError(f"There is no model {model!r} in this evaluation. It has {some(self.models, 20)}.")
        return (self.predictions if model == MODEL else self.dataset["comparisons"].sel(model=model)).to_numpy()

    def prediction_table(self) -> pd.DataFrame:
        """A row for each subject in each repeat that tested them."""
        repeat, subject = np.nonzero(self.scorer.fold >= 0)
        names = [f"p_{label}" for label in self.labels] or ["prediction"]
        columns = {"repeat": repeat, "fit": self.scorer.fold[repeat, subject]}
        columns |= {"outcome": self.dataset["outcome"].to_numpy()[subject]}
        columns |= zip(names, self.predictions_of()[repeat, subject].T)
        return pd.DataFrame(columns, self.dataset.indexes["subject"][subject])

    def _estimate(self, model: str, metrics: Sequence[str]) -> dict[str, Estimate]:
        if unknown := [metric for metric in metrics if metric not in METRICS[self.kind]]:
            raise InputError(f"There is no metric {some(unknown)} here. Choose from {some(METRICS[self.kind], 20)}.")
        if new := [metric for metric in metrics if (model, metric) not in self._estimates]:
            self._estimates |= {(model, m): e for m, e in self.scorer.score(self.predictions_of(model), new).items()}
        return {metric: self._estimates[model, metric] for metric in metrics}

    def metrics(self, model: str = MODEL) -> pd.DataFrame:
        """Every metric of the model, or of a comparison."""
        return _table({m: e.row() for m, e in self._estimate(model, METRICS[self.kind]).items()}, "metric")

    def score(self, model: str = MODEL, metric: str | None = None) -> float:
        """One metric's mean over repeats. Default: AUC, R² or D²."""
        name = metric or self.scorer.primary
        return float(self._estimate(model, [name])[name].row()["mean"])

    def by_repeat(self, metric: str | None = None) -> pd.DataFrame:
        """One metric, with a row for each repeat and a column for each model. Default: AUC, R² or D²."""
        name = metric or self.scorer.primary
        return pd.DataFrame({m: self._estimate(m, [name])[name].by_repeat for m in self.models}).rename_axis("repeat")

    def class_metrics(self, model: str = MODEL) -> pd.DataFrame:
        """Each class against the rest."""
        predictions = self._class_predictions(model)
        rows: dict[tuple[Any, str], dict[str, float]] = {}
        for place in classes_covered(predictions):
            scores = self.scorer.score(predictions, CLASS_METRICS, label=place)
            rows |= {(self.labels[place], metric): estimate.row() for metric, estimate in scores.items()}
        return _table(rows, ["label", "metric"])

    def confusion(self, model: str = MODEL) -> pd.DataFrame:
        """Subjects by true class (rows) and most probable class (columns), as the mean over repeats."""
        predictions = self._class_predictions(model)
        covered, counts = classes_covered(predictions), np.zeros((len(self.labels),) * 2)
        for predicted in predictions[:, :, covered]:
            rows = ~np.isnan(predicted[:, 0])
            np.add.at(counts, (self.scorer.y[rows], covered[predicted[rows].argmax(axis=1)]), 1)
        table = pd.DataFrame(counts / len(predictions), self.labels, self.labels).iloc[covered, covered]
        return table.rename_axis(index="true", columns="predicted")

    def contrast(self, label: Any, against: Sequence[Any]) -> pd.DataFrame:
        """Each model's AUC for one class against some others, on their subjects alone."""
        places = pd.Index(self.labels).get_indexer([label, *against])
        if (places < 0).any() or len(set(places)) < max(len(places), 2):
            raise InputError(f"Name one class and at least one other, out of {some(self.labels, 20)}.")
        scorer = replace(self.scorer, kind="binary", y=(self.scorer.y == places[0]).astype(int), positive=1)
        rows, among = {}, np.isin(self.scorer.y, places)
        for model in self.models:
            if np.isin(places, classes_covered(predictions := self.predictions_of(model))).all():
                shares = predictions[..., places] + np.finfo(float).tiny
                risk = shares[..., 0] / shares.sum(axis=-1)
                rows[model] = scorer.headline(np.stack([1 - risk, risk], axis=-1), among).row()
        return _table(rows, "model")

    def _class_predictions(self, model: str) -> np.ndarray:
        if not self.labels:
            raise InputError("The outcome is a number, so it has no classes. Use metrics().")
        return self.predictions_of(model)

    def comparison(self, metric: str | None = None) -> pd.DataFrame:
        """One metric of every model, with its paired `difference` from the evaluated one.

        A model of only some classes is scored on their subjects, and has no difference.
        """
        name, rows = metric or self.scorer.primary, {}
        reference = self._estimate(MODEL, [name])[name]
        for model in self.models:
            estimate = self._estimate(model, [name])[name]
            whole = len(classes_covered(self.predictions_of(model))) == self.dataset.sizes["label"]
            rows[model] = estimate.paired_row(reference) if whole else estimate.row()
        return _table(rows, "model").assign(views_used=self.views_used().mean())

    def views_used(self) -> pd.DataFrame:
        """How many views each outer fit used, for the models of which that is known."""
        views, used = self.tables["views"].index, {}
        for model, details in self.details.items():
            if "selected" in details:
                used[model] = details["selected"].reindex(columns=views, fill_value=False).sum(axis=1)
        if "flat_view_weight" in (own := self.details[MODEL]):
            hierarchy, branches = Hierarchy(views), own["flat_branch_weight"]
            used["flat: views"] = (own["flat_view_weight"] != 0).sum(axis=1)
            used["flat: branches"] = (branches != 0) @ np.array([len(hierarchy.views_under(b)) for b in branches])
        used |= {f"only {view}": 1 for view in views if f"only {view}" in self.models}
        return pd.DataFrame(used, pd.RangeIndex(self.record["fits"], name="fit")).astype(float)

    def importance(self) -> pd.DataFrame:
        """For each view and branch: the share of outer fits that used it, its median weight and MRM, its score
        `alone`, and the score `lost` if it is never collected. Columns that were not computed are left out.
        """
        views, own = self.tables["views"], self.details[MODEL]
        hierarchy = Hierarchy(views.index)
        table = views.reindex(pd.Index(hierarchy.walk(), name="node"))
        table["features"] = [views["features"][hierarchy.views_under(node)].sum() for node in table.index]
        if "selected" in own:
            table["selected"] = own["selected"].astype(float).mean()
        for name in ("weight", "mrm", "nonzero", "l2_norm"):
            if name in own:
                table[name] = own[name].median()
        if "branch_mrm" in own:
            table["mrm"] = table["mrm"].fillna(own["branch_mrm"].median())
        if alone := [node for node in table.index if f"only {node}" in self.models]:
            table["alone"] = pd.Series({node: self.score(f"only {node}") for node in alone})
        if "without" in self.tables:
            lost = 0 - self.tables["without"]
            table = table.assign(lost=lost["difference"], lost_low=lost["difference_high"])
            table["lost_high"] = lost["difference_low"]
        return table

    def leading_views(self) -> pd.DataFrame:
        """The score with only the 1, 2, ... views that led in each fit's own training rows."""
        if "leading" not in self.tables:
            raise InputError("This evaluation has no ablation. Evaluate a StaPLR model with ablate=True.")
        return self.tables["leading"].copy()

    def smallest_set(self, tolerance: float = 0.01) -> list[str]:
        """The fewest views that score within `tolerance` of the whole model: those that most often led."""
        curve, rank = self.leading_views(), self.details[MODEL]["rank"]
        enough = curve.index[curve["difference"] >= -tolerance]
        count = enough[0] if len(enough) else curve.index[-1]
        votes = pd.DataFrame({"often": (rank <= count).mean(), "early": -rank.mean()})
        return list(votes[votes["often"] > 0].nlargest(count, ["often", "early"]).index)

    def breakdown(self, variable: str, metric: str | None = None) -> pd.DataFrame:
        """For each level of a variable given as `by` or `leave_out`: its tested subjects by class, and one metric."""
        variables, name = self.tables["variables"], metric or self.scorer.primary
        if variable not in variables:
            raise InputError(f"The results were not broken down by {variable!r}. Evaluate with by={variable!r}.")
        self._estimate(MODEL, [name])
        codes, levels = pd.factorize(variables[variable].where(self.tested), sort=True)
        rows = {}
        for code, level in enumerate(levels):
            among = codes == code
            counts = {f"n_{label}": np.sum(self.scorer.y[among] == k) for k, label in enumerate(self.labels)}
            score = self.scorer.score(self.predictions_of(), [name], among)[name]
            rows[level] = {"subjects": among.sum(), **counts, **score.row()}
        return _table(rows, variable)

    @property
    def p_value(self) -> float:
        """The share of permutations, counting the true outcome as one, that scored as well in the first repeat."""
        if "null" not in self.dataset:
            raise InputError("This evaluation has no permutation test. Evaluate with permutations=999, say.")
        observed, null = self.scorer.point(self.predictions_of()[0]), self.dataset["null"].to_numpy()
        return float((1 + np.sum(~(null < observed - 1e-12))) / (1 + len(null)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write to a folder or URL, for `mvdask.load_evaluation`. It holds subject ids and outcomes."""
        save_evaluation(self, path)

    def describe(self) -> str:
        """The findings and the metrics, as text."""
        table = wording.readable(self.metrics()).to_string(index_names=False)
        return "\n".join([*wording.findings(self), "", table])

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        findings = "".join(f"<li>{escape(line)}</li>" for line in wording.findings(self))
        return f"<div><ul>{findings}</ul>{wording.readable(self.metrics()).to_html(index_names=False)}</div>"


def _table(rows: dict[Any, dict[str, Any]], index: Any) -> pd.DataFrame:
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(index)


def load_evaluation(path: str | os.PathLike[str], trusted: Sequence[str] = ()) -> Evaluation:
    """Read the `Evaluation` that `save` or `mvdask evaluate` wrote. `trusted` is as for `load_model`."""
    return Evaluation(*read_evaluation(path, trusted))
