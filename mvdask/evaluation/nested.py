"""`evaluate`: plan the outer folds, have the model fit them all, and gather the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from mvdask.engine.staging import staged
from mvdask.errors import InputError, some
from mvdask.evaluation import gathering, outer_folds
from mvdask.evaluation.comparisons import MODEL, Comparisons, predict_from_table, read_comparisons, rival_analysis
from mvdask.evaluation.external import with_test_cohort
from mvdask.evaluation.outer_folds import OuterFolds
from mvdask.evaluation.permutation import permuted_outcomes
from mvdask.evaluation.result import Evaluation
from mvdask.evaluation.subgroups import breakdown_variables
from mvdask.models.analysis import Analysis, OuterFold
from mvdask.models.base import CohortEstimator
from mvdask.models.provenance import provenance
from mvdask.models.staplr.estimators import StaPLRClassifier, StaPLRRegressor
from mvdask.runtime.settings import current

FOLDS = 10
MOST_FITS = 100_000


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    cv: Any = FOLDS,
    repeats: int = 1,
    *,
    groups: Any = None,
    covariates: Any = None,
    confounds: Any = None,
    leave_out: Any = None,
    test: Any = None,
    compare: Any = None,
    ablate: bool = False,
    by: Any = None,
    permutations: int = 0,
    random_state: int = 0,
    part: tuple[int, int] | None = None,
) -> Any:
    """Measure a model by nested cross-validation, and return an `Evaluation`. `model` itself is not changed.

    Parameters
    ----------
    X, y, groups, covariates, confounds
        As for `model.fit`. No split, interval or permutation parts a group.
    cv, repeats
        The outer folds: a number of folds, drawn anew in each repeat; or a scikit-learn splitter; or a list of
        (train, test) positions.
    leave_out
        A subject variable, such as "site". Each of its values is one outer fold, in place of `cv`.
    test
        A separate cohort, or a pair (X, y), to test on in place of `cv`.
    compare
        Models to score on the same folds: "all", or a list of names from `model.comparisons`, "covariates",
        "availability", "staplr", "elastic-net" and "camcco", or a dict of name -> mvdask estimator.
    ablate
        Also find what is lost without each view or branch, and how few views are enough. StaPLR only.
    by
        Subject variables to break the results down by.
    permutations
        How many times to refit the first repeat on shuffled outcomes, for a p-value.
    random_state
        Seeds the outer folds, the permutations and the intervals.
    part
        (i, n): checkpoint the i-th of n shares of the work and return None. A call without it combines them.
    """
    if not isinstance(model, CohortEstimator):
        raise InputError(f"evaluate needs an mvdask estimator, such as StaPLRClassifier(), not {model!r}.")
    _check_counts(repeats=(repeats, 1), permutations=(permutations, 0), random_state=(random_state, 0))
    if (leave_out is not None) + (test is not None) + (repeats != 1 or not isinstance(cv, Integral) or cv != FOLDS) > 1:
        raise InputError("leave_out, test, and cv with repeats each set the outer folds. Give only one of them.")
    mine = None if part is None else _share(part, model)
    model = clone(model)
    analysis = model._analysis(X, y, groups, covariates, confounds)
    training = np.arange(len(analysis.y))
    if test is not None:
        given = {"y": y, "groups": groups, "covariates": covariates, "confounds": confounds}
        analysis = _same_outcome(model, with_test_cohort(model, analysis, test, given), len(training))
        folds = OuterFolds.of([[(training, np.arange(len(training), len(analysis.y)))]], "a separate test cohort")
    elif leave_out is not None:
        folds = outer_folds.leaving_out(analysis, leave_out)
    else:
        folds = outer_folds.cross_validation(analysis, cv, repeats, random_state, is_classifier(model))
    variables = breakdown_variables(analysis.data, by, leave_out)
    # A site that is left out is new to every fit, so a model of it alone could say nothing.
    learnable = variables.drop(columns=breakdown_variables(analysis.data, None, leave_out).columns)
    comparisons = read_comparisons(compare, model, analysis, learnable)
    shuffled = _shuffled(analysis, folds, permutations, random_state)
    study = _Study(model, analysis, training, folds, comparisons, bool(ablate), shuffled, variables, int(random_state))
    study.check()
    with staged(analysis.data) as data:
        study = replace(study, analysis=replace(analysis, data=data))
        return study.run() if mine is None else study.run_part(mine)


def _check_counts(**counts: tuple[Any, int]) -> None:
    for name, (value, least) in counts.items():
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number, at least {least}; not {value!r}.")
        if name != "random_state" and value > MOST_FITS:  # type: ignore[operator]
            raise InputError(f"{name} is {value:,}, and the limit is {MOST_FITS:,}. Ask for fewer.")


def _share(part: Any, model: Any) -> Callable[[int], bool]:
    if not (np.shape(part) == (2,) and all(isinstance(k, Integral) for k in part) and 1 <= part[0] <= part[1]):
        raise InputError(f"part must be (i, n), with i from 1 to n; not {part!r}.")
    if not isinstance(model.random_state, Integral):
        raise InputError("All parts must draw the same folds. Give the model a whole number as its random_state.")
    if current().checkpoint is None:
        raise InputError(
            "A part leaves its work in checkpoints, and there is no folder for them. "
            "Use mvdask.settings(checkpoint=...), or on the command line leave out --no-checkpoint."
        )
    return lambda piece: piece % part[1] == part[0] - 1


def _same_outcome(model: Any, analysis: Analysis, n_train: int) -> Analysis:
    if not is_classifier(model):
        model._check(analysis)
    elif unknown := set(analysis.y[n_train:].tolist()) - set(analysis.y[:n_train].tolist()):
        raise InputError(
            f"The test cohort has the classes {some(unknown)}, which the training cohort lacks. "
            "Use the same labels in both, or leave those subjects out."
        )
    return analysis


def _shuffled(analysis: Analysis, folds: OuterFolds, count: int, seed: int) -> list[np.ndarray]:
    return (
        permuted_outcomes(analysis.y, analysis.groups, folds.tested_by(len(analysis.y))[0], count, seed)
        if count
        else []
    )


@dataclass(frozen=True)
class _Study:
    model: Any
    analysis: Analysis
    training: np.ndarray  # the subjects of the one fit that is kept
    folds: OuterFolds
    comparisons: Comparisons
    ablate: bool
    shuffled: list[np.ndarray]
    variables: pd.DataFrame
    seed: int

    @property
    def rivals(self) -> dict[str, tuple[Any, Analysis]]:
        by_column = hasattr(self.model, "column_views_")
        return {name: (m, rival_analysis(m, self.analysis, by_column)) for name, m in self.comparisons.rivals.items()}

    @property
    def null_folds(self) -> list[OuterFold]:
        """The permutations of one split lie together, so that they share its Grams."""
        return [replace(fold, y=y) for fold in self.folds.first_repeat().splits for y in self.shuffled]

    def check(self) -> None:
        """Refuse now what would fail in some fold hours later."""
        labels = set(pd.unique(self.analysis.y)) if is_classifier(self.model) else set()
        for number, fold in enumerate(self.folds.splits, 1):
            try:
                if labels and (lacking := labels - set(pd.unique(self.analysis.y[fold.train]))):
                    raise InputError(f"No training subject has the class {some(lacking)}. Use other folds.")
                for model, analysis in [(self.model, self.analysis), *self.rivals.values()]:
                    model._check(analysis.take(fold.train))
            except InputError as error:
                raise InputError(f"In outer fold {number} of {len(self.folds.splits)}: {error}") from None

    def run_part(self, mine: Callable[[int], bool]) -> None:
        self.model._cross_fit(self.analysis, self.folds.splits, self.comparisons.own, self.ablate, mine)
        for rival, analysis in self.rivals.values():
            rival._cross_fit(analysis, self.folds.splits, mine=mine)
        if self.shuffled:
            self.model._cross_fit(self.analysis, self.null_folds, mine=mine)
        whole = self.analysis.take(self.training)
        if isinstance(self.model, StaPLRClassifier | StaPLRRegressor):  # its one fit can be shared out by view
            self.model._cross_fit(whole, [OuterFold(self.training, self.training[:0])], mine=mine)
        elif mine(len(self.folds.splits)):
            self.model._fit_analysis(whole)

    def run(self) -> Evaluation:
        model, analysis, folds, n = self.model, self.analysis, self.folds, len(self.analysis.y)
        scorer = gathering.scorer_for(model, analysis, folds, self.seed)
        family = "classes" if is_classifier(model) else scorer.kind
        simple = {
            name: [predict_from_table(table, scorer.y, fold, family) for fold in folds.splits]
            for name, table in self.comparisons.tables.items()
        }
        results = model._cross_fit(analysis, folds.splits, self.comparisons.own, self.ablate)
        rivals = {name: rival._cross_fit(own, folds.splits) for name, (rival, own) in self.rivals.items()}
        others = gathering.compared(results, rivals, simple)
        dataset = gathering.dataset(analysis, folds, scorer, results, others)
        if self.shuffled:
            null = model._cross_fit(analysis, self.null_folds)
            dataset["null"] = "permutation", gathering.null_scores(scorer, folds, self.shuffled, null)
        model._fit_analysis(analysis.take(self.training))
        about = {"kind": scorer.kind, "design": folds.description, "seed": self.seed}
        about |= {"fits": len(folds.splits), "grouped": analysis.groups is not None, "trained_on": len(self.training)}
        return Evaluation(
            dataset,
            {name: gathering.details(found) for name, found in {MODEL: results, **rivals}.items()},
            gathering.tables(analysis, self.variables) | gathering.ablations(scorer, folds, results, n),
            about | provenance(model, analysis),
            model,
        )
