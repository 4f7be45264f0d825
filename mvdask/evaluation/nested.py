"""`evaluate`: plan the outer folds, have the model fit them all, and gather the result."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier

from mvdask.errors import InputError, some
from mvdask.evaluation import gathering, outer_folds
from mvdask.evaluation.comparisons import (
    MODEL,
    Compare,
    Comparisons,
    is_evaluable,
    is_stratified,
    read_comparisons,
    rival_analysis,
)
from mvdask.evaluation.external import GivenVariables, with_test_cohort
from mvdask.evaluation.features import stability_tables
from mvdask.evaluation.out_of_range import out_of_range_counts, out_of_range_table
from mvdask.evaluation.outer_folds import OuterCV, OuterFolds
from mvdask.evaluation.permutation import permuted_outcomes
from mvdask.evaluation.result import Evaluation
from mvdask.evaluation.scoring import Scorer
from mvdask.evaluation.signal import signal_table
from mvdask.evaluation.simple_models import fit_table
from mvdask.evaluation.sites import ignored_sites
from mvdask.evaluation.subgroups import breakdown_variables, described_variables, left_out_variable
from mvdask.evaluation.thresholds import ThresholdChoice, just_above
from mvdask.evaluation.times import with_risks
from mvdask.models.analysis import Analysis, FoldResult, Groups, OuterFold
from mvdask.models.base import CohortEstimator
from mvdask.models.cross_fitting import Extras, Part, cross_fit
from mvdask.models.inputs_text import groups_record
from mvdask.models.matching import PerSubject
from mvdask.models.preparation import prepared, sharing_grams
from mvdask.models.provenance import provenance
from mvdask.models.reading import CohortLike
from mvdask.models.screening import Screening, screen_training
from mvdask.runtime.settings import current

FOLDS = 10
MOST_FITS = 100_000


@overload
def evaluate(
    model: CohortEstimator,
    X: CohortLike,
    y: PerSubject,
    cv: OuterCV = ...,
    repeats: int = ...,
    *,
    groups: Groups = ...,
    covariates: PerSubject | None = ...,
    confounds: PerSubject | None = ...,
    sample_weight: PerSubject | None = ...,
    leave_out: PerSubject | None = ...,
    test: CohortLike | tuple[CohortLike, PerSubject] | None = ...,
    compare: Compare = ...,
    ablate: bool = ...,
    by: PerSubject | None = ...,
    threshold: ThresholdChoice = ...,
    times: ArrayLike | None = ...,
    permutations: int = ...,
    random_state: int = ...,
    part: None = ...,
) -> Evaluation: ...


@overload
def evaluate(*args: Any, part: tuple[int, int] | None, **options: Any) -> Evaluation | None: ...


def evaluate(  # type: ignore[misc]  # The second overload leaves out the arguments that the first lists.
    model: CohortEstimator,
    X: CohortLike,
    y: PerSubject,
    cv: OuterCV = FOLDS,
    repeats: int = 1,
    *,
    groups: Groups = None,
    covariates: PerSubject | None = None,
    confounds: PerSubject | None = None,
    sample_weight: PerSubject | None = None,
    leave_out: PerSubject | None = None,
    test: CohortLike | tuple[CohortLike, PerSubject] | None = None,
    compare: Compare = None,
    ablate: bool = False,
    by: PerSubject | None = None,
    threshold: ThresholdChoice = "auto",
    times: ArrayLike | None = None,
    permutations: int = 0,
    random_state: int = 0,
    part: tuple[int, int] | None = None,
) -> Evaluation | None:
    """Measure a model by nested cross-validation.

    Parameters
    ----------
    model
        A classifier, regressor or survival model of mvdask. It is not changed.
    X, y, groups, covariates, confounds
        As for `model.fit`. No split, interval or permutation parts a group.
    sample_weight
        As for `model.fit`. The weights also count in every metric and test, but never as further subjects.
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
    threshold
        For two classes, the risk above which a subject is called a case: a number, or "prevalence" for the share of
        cases among each fit's training subjects. "auto" is 0.5, or "prevalence" if a class is under a fifth.
    times
        For survival, the times since entry at which to judge absolute risks. Default: the event times' quartiles.
    permutations
        How many times to refit the first repeat on shuffled outcomes, for a p-value.
    random_state
        Seeds the permutations and the outer folds, also those of a splitter that has no seed of its own.
    part
        (i, n): only checkpoint the i-th of n shares of the work. A call without it combines them.

    Returns
    -------
    Evaluation
        Or None, with `part`.

    Examples
    --------
    >>> result = evaluate(StaPLRClassifier(), cohort, "diagnosis", confounds="site", by="sex")  # doctest: +SKIP
    >>> print(result.describe())  # doctest: +SKIP
    """
    if not is_evaluable(model):
        raise InputError(f"evaluate needs an mvdask estimator, such as StaPLRClassifier(), not {model!r}.")
    check_count("repeats", repeats, 1, MOST_FITS)
    check_count("permutations", permutations, 0, MOST_FITS)
    check_count("random_state", random_state, 0)
    sets_cv = repeats != 1 or not isinstance(cv, Integral) or cv != FOLDS
    if sum([leave_out is not None, test is not None, sets_cv]) > 1:
        raise InputError("leave_out, test, and cv with repeats each set the outer folds. Give only one of them.")
    share = None if part is None else read_part(part, model)
    model = clone(model)
    unprepared = model.read_analysis(X, y, groups, covariates, confounds, sample_weight)
    n_train = len(unprepared.y)
    if test is not None:
        given = GivenVariables(y, groups, covariates, confounds, sample_weight)
        unprepared = with_test_cohort(model, unprepared, test, given)
    with prepared(unprepared) as analysis:
        if test is not None:
            folds = outer_folds.separate_test(analysis, n_train)
        elif leave_out is not None:
            folds = outer_folds.leaving_out(analysis, leave_out)
        else:
            folds = outer_folds.cross_validation(analysis, cv, repeats, random_state, is_stratified(model))
        whole = analysis if test is None else analysis.take(np.arange(n_train))
        tested = np.concatenate([fold.test for fold in folds.splits])
        variables = breakdown_variables(analysis, by)
        left_out = left_out_variable(analysis, leave_out)
        # A site that is left out is new to every fit, so a model of it alone could say nothing.
        learnable = variables.drop(columns=list(left_out), errors="ignore")
        sites = {} if test is not None else ignored_sites(analysis, folds, left_out, not is_stratified(model))
        plan = _Plan(
            model=model,
            analysis=analysis,
            whole=whole,
            target=gathering.Target.of(model, whole, analysis.y[tested], threshold, times),
            folds=folds,
            leaves_out_sites=leave_out is not None,
            comparisons=read_comparisons(compare, model, analysis, learnable.assign(**sites)),
            ablate=bool(ablate),
            shuffled=_shuffled(analysis, folds, permutations, random_state),
            variables=variables.assign(**left_out),
            described=described_variables(analysis, by),
            ignored_sites=list(sites),
            seed=int(random_state),
        )
        plan.check()
        with sharing_grams(whole, model.screening_rule()):
            if share is None:
                return plan.run()
            plan.run_part(share)
        return None


def check_count(name: str, value: object, least: int, most: float = np.inf) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; not {value!r}.")
    if int(value) > most:
        raise InputError(f"{name} is {value:,}, and the limit is {most:,}. Ask for fewer.")


def read_part(part: tuple[int, int], model: CohortEstimator) -> Part:
    if not (np.shape(part) == (2,) and all(isinstance(k, Integral) for k in part) and 1 <= part[0] <= part[1]):
        raise InputError(f"part must be (i, n), with i from 1 to n; not {part!r}.")
    if not isinstance(model.random_state, Integral):
        raise InputError("All parts must draw the same folds. Give the model a whole number as its random_state.")
    if current().checkpoint is None:
        raise InputError(
            "A part leaves its work in checkpoints, and there is no folder for them. "
            "Use mvdask.settings(checkpoint=...), or on the command line leave out --no-checkpoint."
        )
    return Part(*part)


def _shuffled(analysis: Analysis, folds: OuterFolds, count: int, seed: int) -> list[np.ndarray]:
    if not count:
        return []
    return permuted_outcomes(analysis.y, analysis.groups, folds.tested_by(len(analysis.y))[0], count, seed)


@dataclass(frozen=True)
class _Plan:
    """An evaluation that is planned, on an analysis that is prepared."""

    model: CohortEstimator
    analysis: Analysis
    whole: Analysis  # Of the one fit that is kept. Its subjects come first among those of `analysis`.
    target: gathering.Target
    folds: OuterFolds
    leaves_out_sites: bool
    comparisons: Comparisons
    ablate: bool
    shuffled: list[np.ndarray]  # The outcome of each permutation.
    variables: pd.DataFrame  # Those that the results are broken down by.
    described: pd.DataFrame  # Those that describe the subjects.
    ignored_sites: list[str]
    seed: int

    @property
    def extras(self) -> Extras:
        own = tuple(sorted(self.comparisons.own))
        return Extras(
            own, self.ablate, training=self.target.kind in ("binary", "gaussian"), features=len(self.folds.splits) > 1
        )

    @property
    def rivals(self) -> dict[str, tuple[CohortEstimator, Analysis]]:
        return {name: (rival, rival_analysis(rival, self.analysis)) for name, rival in self.comparisons.rivals.items()}

    @property
    def null_folds(self) -> list[OuterFold]:
        """The permutations of one split lie together, so that they share its Grams."""
        return [replace(fold, y=y) for fold in self.folds.first_repeat().splits for y in self.shuffled]

    def check(self) -> None:
        """Refuse now what would fail in some fold hours later."""
        for number, fold in enumerate(self.folds.splits, 1):
            try:
                self._check_fold(fold)
            except InputError as error:
                raise InputError(f"In outer fold {number} of {len(self.folds.splits)}: {error}") from None

    def _check_fold(self, fold: OuterFold) -> None:
        if is_classifier(self.model):
            lacking = set(pd.unique(self.analysis.y)) - set(pd.unique(self.analysis.y[fold.train]))
            if lacking:
                raise InputError(f"No training subject has the class {some(lacking)}. Use other folds.")
        for model, analysis in [(self.model, self.analysis), *self.rivals.values()]:
            model.check_analysis(analysis.take(fold.train))

    def run_part(self, part: Part) -> None:
        """Leave a share of the work of `run` in checkpoints."""
        cross_fit(self.model, self.analysis, self.folds.splits, self.extras, part)
        for rival, analysis in self.rivals.values():
            cross_fit(rival, analysis, self.folds.splits, part=part)
        if self.shuffled:
            cross_fit(self.model, self.analysis, self.null_folds, part=part)
        cross_fit(self.model, self.whole, [OuterFold.whole(self.whole)], part=part)

    def run(self) -> Evaluation:
        design = gathering.design(self.analysis, self.folds, self.target)
        scorer = Scorer.of(design, self.target.kind, refitted=self.whole is self.analysis)
        splits = self.folds.splits
        simple = {name: self._simple_results(table, scorer) for name, table in self.comparisons.tables.items()}
        fitted = cross_fit(self.model, self.analysis, splits, self.extras)
        results = self._with_risks(fitted.results)
        rivals = {name: self._with_risks(cross_fit(*rival, splits).results) for name, rival in self.rivals.items()}
        others = gathering.compared(results, rivals, simple)
        dataset = gathering.with_predictions(design, self.folds, scorer, results, others)
        if self.shuffled:
            null = cross_fit(self.model, self.analysis, self.null_folds).results
            dataset["null"] = "permutation", gathering.null_scores(scorer, self.folds, self.shuffled, null)
        self.model.fit_analysis(self.whole)
        details = {name: gathering.details(found) for name, found in {MODEL: results, **rivals}.items()}
        tables = gathering.tables(self.analysis, self.variables, self.described)
        tables |= gathering.ablations(scorer, self.folds, fitted.results)
        tables |= stability_tables(self.model, fitted.features, scorer.test_to_train)
        tables |= self._tables_of_the_kept_fit(scorer, fitted.screenings)
        return Evaluation(dataset, details, tables, self._record(scorer, tables["out_of_range"]), self.model)

    def _simple_results(self, table: pd.DataFrame, scorer: Scorer) -> list[FoldResult]:
        weights = self.analysis.weights
        return self._with_risks([fit_table(table, scorer.y, weights, fold, scorer.kind) for fold in self.folds.splits])

    def _with_risks(self, results: list[FoldResult]) -> list[FoldResult]:
        outcomes = (self.analysis.y[fold.test] for fold in self.folds.splits)
        return [with_risks(result, y, self.target.times) for result, y in zip(results, outcomes)]

    def _tables_of_the_kept_fit(self, scorer: Scorer, screenings: list[Screening]) -> dict[str, pd.DataFrame]:
        whole = self.whole
        _, kept = screen_training(whole, self.model.screening_rule())
        judged = [(np.arange(len(whole.y)), kept), *zip((fold.test for fold in self.folds.splits), screenings)]
        screened = replace(whole, data=kept.without_failed(whole.data))
        sites = scorer.fold[0] if self.leaves_out_sites else None
        return {
            "signal": signal_table(screened, scorer.kind, self.model.standardize, sites, self.seed),
            "out_of_range": out_of_range_table(self.analysis.data.subjects, judged),
        }

    def _final_threshold(self, scorer: Scorer) -> float | None:
        """The risk above which the final model calls a case, for commands that read only the record."""
        rule = self.target.threshold
        if scorer.kind != "binary":
            return None
        return float(just_above(self.model.outcome_mean_[scorer.positive])) if isinstance(rule, str) else rule

    def _record(self, scorer: Scorer, out_of_range: pd.DataFrame) -> dict[str, Any]:
        return {
            "kind": scorer.kind,
            "design": self.folds.description,
            "seed": self.seed,
            "fits": len(self.folds.splits),
            "grouped": self.analysis.groups is not None,
            "trained_on": len(self.whole.y),
            "threshold": self._final_threshold(scorer),
            "ignored_sites": self.ignored_sites,
            "coding": self.model.inputs_["coding"],
            "groups": groups_record(self.analysis),
            **out_of_range_counts(out_of_range),
            **provenance(self.model, self.analysis),
            **self.whole.data.history.record(self.whole.outcome, len(self.whole.y)),
        }
