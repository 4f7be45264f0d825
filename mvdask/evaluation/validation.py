"""`validate`: measure a fitted model on a new cohort, with nothing refitted."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from mvdask.cohort.inputs import as_text
from mvdask.errors import InputError, counted, some
from mvdask.evaluation import gathering, outer_folds
from mvdask.evaluation.comparisons import MODEL, is_evaluable, is_stratified
from mvdask.evaluation.disclosure import SMALLEST_SHOWN
from mvdask.evaluation.external import with_classes
from mvdask.evaluation.findings import AS_GIVEN
from mvdask.evaluation.gathering import Lessons, Target
from mvdask.evaluation.nested import FOLDS, check_count
from mvdask.evaluation.out_of_range import out_of_range_counts, out_of_range_table
from mvdask.evaluation.outer_folds import OuterFolds
from mvdask.evaluation.recalibration import Recalibration
from mvdask.evaluation.result import Evaluation
from mvdask.evaluation.scoring import Scorer
from mvdask.evaluation.subgroups import breakdown_variables, described_variables
from mvdask.evaluation.thresholds import ThresholdChoice, check_threshold, rule_for
from mvdask.evaluation.times import follow_up, read_times, with_risks
from mvdask.models.analysis import Analysis, FoldResult, Groups
from mvdask.models.base import CohortEstimator
from mvdask.models.classifier import CohortClassifier
from mvdask.models.inputs_text import groups_record
from mvdask.models.matching import PerSubject
from mvdask.models.preparation import prepared
from mvdask.models.provenance import provenance
from mvdask.models.reading import CohortLike, ReadViews
from mvdask.models.survival import entry_of
from mvdask.models.survival_model import CohortSurvival


def validate(
    model: CohortEstimator | Evaluation,
    X: CohortLike,
    y: PerSubject | None = None,
    *,
    groups: Groups = None,
    covariates: PerSubject | None = None,
    confounds: PerSubject | None = None,
    sample_weight: PerSubject | None = None,
    by: PerSubject | None = None,
    threshold: ThresholdChoice = "auto",
    times: ArrayLike | None = None,
    recalibrate: bool | Literal["intercept"] = False,
    trained_on: Iterable[object] | Literal[False] | None = None,
    random_state: int = 0,
) -> Evaluation:
    """Measure a fitted model on new subjects. Nothing is refitted, and no training data is needed.

    Parameters
    ----------
    model
        A fitted or loaded estimator, or an `Evaluation` for its final model. An evaluation also brings what its
        subjects taught: thresholds, the bias that `gaps` removes, and who they were. Its `threshold` and `times`
        are the defaults here.
    X, covariates, confounds
        As for `model.predict`.
    y
        The outcome, as for `model.fit`. Default: the variables that the model was fitted on.
    groups, sample_weight, by, threshold, times
        As for `evaluate`. The prevalence is that of the model's training subjects, unless it is recalibrated.
    recalibrate
        True fits an intercept and a slope to these subjects, and "intercept" only the first. Each tenth of them is
        scored with a recalibration that was learnt from the others. The model itself is the comparison "as given".
    trained_on
        Further ids of training subjects. X is refused if it shares any, or if it is the very training cohort. A saved
        model knows no ids. False turns the check off, for different people with the same ids.
    random_state
        Seeds the folds of the recalibration.

    Returns
    -------
    Evaluation
        Its intervals are for this model in the new cohort's population.

    Examples
    --------
    >>> result = validate(load_model("model"), other_cohort, "diagnosis", by="site")  # doctest: +SKIP
    >>> print(result.describe())  # doctest: +SKIP
    """
    earlier = model if isinstance(model, Evaluation) else None
    fitted = _fitted(model.model if isinstance(model, Evaluation) else model)
    if recalibrate not in (True, False, "intercept"):
        raise InputError(f"recalibrate must be True, False or 'intercept'; not {recalibrate!r}.")
    check_count("random_state", random_state, 0)
    check_threshold(threshold)
    new = fitted.read_new(X, y, groups, sample_weight, covariates, confounds)
    if isinstance(fitted, CohortClassifier):
        new = with_classes(new, fitted.classes_)
    # The model has decided how its variables are read, so `prepared` is not asked whether they are codes.
    with prepared(replace(new, covariates=None, confounds=None)) as ready:
        analysis = replace(ready, covariates=new.covariates, confounds=new.confounds)
        if trained_on is not False:
            _refuse_training_subjects(fitted, analysis, [_subjects_of(earlier), trained_on])
        times = _default_times(earlier, analysis) if times is None else times
        if recalibrate:
            _check_enough(fitted, analysis)
            target = Target.of(fitted, analysis, analysis.y, threshold, times)
        else:
            target = _target(fitted, analysis, _default_threshold(earlier) if threshold == "auto" else threshold, times)
        variables = breakdown_variables(analysis, by)
        found = fitted.prediction(ReadViews(analysis.data, None), analysis.covariates, analysis.confounds)
        everyone = np.arange(len(analysis.y))
        tables = gathering.tables(analysis, variables, described_variables(analysis, by))
        tables["out_of_range"] = out_of_range_table(found.data.subjects, [(everyone, found.screening)])
        record = _record(fitted, analysis, tables["out_of_range"]) | {"kind": target.kind, "seed": int(random_state)}
    found.flags.warn()
    given = FoldResult(found.values, baseline=fitted.baseline_ if isinstance(fitted, CohortSurvival) else None)
    if recalibrate:
        folds = outer_folds.cross_validation(analysis, FOLDS, 1, random_state, is_stratified(fitted))
        folds = replace(folds, description=f"a separate cohort, with a recalibration in {folds.description}")
        dataset, recalibration = _recalibrated(analysis, folds, target, given, fits_slope=recalibrate != "intercept")
        tables |= recalibration.tables(target.labels)
    else:
        folds = OuterFolds.of([[(everyone[:0], everyone)]], "a separate cohort")
        dataset = _as_given(analysis, folds, target, given, fitted.outcome_mean_)
        dataset = dataset.assign(gathering.by_fit(_lessons(earlier)))
    record |= {"design": folds.description, "fits": len(folds.splits), "recalibrated": recalibrate}
    return Evaluation(dataset, {MODEL: {}}, tables, record, fitted)


def _fitted(model: CohortEstimator) -> CohortEstimator:
    if not is_evaluable(model):
        raise InputError(f"validate needs a fitted model of mvdask, or an Evaluation; not {model!r}. See load_model.")
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise InputError("validate needs a model that is fitted. To measure this one, use evaluate.") from None
    return model


def _subjects_of(earlier: Evaluation | None) -> pd.Index | None:
    """The ids of an evaluation's training subjects. Row numbers are none."""
    if earlier is None or earlier.is_validation:
        return None
    subjects = earlier.dataset.indexes["subject"][: earlier.record["trained_on"]]
    return None if subjects.equals(pd.RangeIndex(len(subjects))) else subjects


def _refuse_training_subjects(model: CohortEstimator, analysis: Analysis, known: list[Iterable[object] | None]) -> None:
    if any(isinstance(ids, str) or not isinstance(ids, Iterable | None) for ids in known):
        raise InputError("trained_on must list the ids of the training subjects, or be False.")
    subjects = analysis.data.subjects
    for ids in (*known, model.training_subjects_):
        if ids is not None and analysis.data.labelled:
            shared = subjects[as_text(subjects).isin(as_text(pd.Index(list(ids))))]
            if len(shared):
                raise InputError(
                    f"The model was trained on {counted(len(shared), 'subject')} of this cohort: {some(shared)}. "
                    "Leave them out. If they are different people with the same ids, pass trained_on=False."
                )
    if model.was_fitted_on(analysis):
        raise InputError(
            "This looks like the cohort that the model was trained on, so its scores would be far too good. Give new "
            "subjects, or measure the model on these with evaluate. If they are new, pass trained_on=False."
        )


def _default_threshold(earlier: Evaluation | None) -> ThresholdChoice:
    return "auto" if earlier is None else earlier.dataset.attrs.get("threshold", "auto")


def _default_times(earlier: Evaluation | None, analysis: Analysis) -> list[float] | None:
    """Those of the evaluation that this cohort's follow-up reaches, so that the two can be compared."""
    if earlier is None or not earlier.times:
        return None
    return [time for time in earlier.times if time <= follow_up(analysis.y).max()] or None


def _target(model: CohortEstimator, analysis: Analysis, threshold: ThresholdChoice, times: ArrayLike | None) -> Target:
    if isinstance(model, CohortClassifier):
        classes = model.classes_
        rule = rule_for(threshold, model.outcome_mean_)
        return Target(
            model.outcome_kind(classes), classes, model.positive_place(classes), rule, read_times(times, analysis.y)
        )
    has_end = isinstance(model, CohortSurvival) and entry_of(analysis.y) is None
    chosen = read_times(times, analysis.y, model.baseline_.end if has_end else np.inf)
    return Target.of_number(model.outcome_kind(analysis.y), analysis.outcome, threshold, chosen)


def _record(model: CohortEstimator, analysis: Analysis, out_of_range: pd.DataFrame) -> dict[str, Any]:
    return {
        "validation": True,
        "grouped": analysis.groups is not None,
        "trained_on": model.n_subjects_,
        "coding": model.inputs_["coding"],
        "groups": groups_record(analysis),
        **out_of_range_counts(out_of_range),
        **provenance(model, analysis),
    }


def _as_given(
    analysis: Analysis, folds: OuterFolds, target: Target, given: FoldResult, training_mean: np.ndarray
) -> xr.Dataset:
    design = gathering.design(analysis, folds, target)
    if not target.times:
        design["training_mean"] = ("fit", "label"), training_mean[None]
    scorer = Scorer.of(design, target.kind, refitted=False)
    return gathering.with_predictions(design, folds, scorer, [with_risks(given, analysis.y, target.times)], {})


def _lessons(earlier: Evaluation | None) -> list[Lessons]:
    """What the final model's training subjects taught, through their cross-validated predictions."""
    if earlier is None or earlier.is_validation:
        return []
    scorer = earlier.scorer
    if not scorer.refitted:  # Its one outer fit is the final model.
        return [{name: earlier.dataset[name].to_numpy()[0] for name in gathering.LESSONS if name in earlier.dataset}]
    repeat, subject = np.nonzero(scorer.fold >= 0)
    return [gathering.learn_from(scorer, subject, earlier.predictions_of()[repeat, subject])]


def _check_enough(model: CohortEstimator, analysis: Analysis) -> None:
    """Refuse a recalibration that a fold would have too few subjects for."""
    counts = pd.Series(analysis.strata[analysis.counts]).value_counts()
    if isinstance(model, CohortClassifier):
        what = "subjects of each class"
        least = counts.reindex(model.classes_, fill_value=0).min()
    elif isinstance(model, CohortSurvival):
        what = "events"
        least = counts.get(True, 0)
    else:
        what = "subjects"
        least = counts.sum()
    if least < SMALLEST_SHOWN:
        raise InputError(f"Recalibration needs at least {SMALLEST_SHOWN} {what}. Leave it out, or add subjects.")


def _recalibrated(
    analysis: Analysis, folds: OuterFolds, target: Target, given: FoldResult, fits_slope: bool
) -> tuple[xr.Dataset, Recalibration]:
    """The dataset of a cross-validated recalibration, and the recalibration that all subjects give."""
    design = gathering.design(analysis, folds, target)
    scorer = Scorer.of(design, target.kind, refitted=False)
    predicted = given.predictions
    results = []
    for fold in folds.splits:
        learnt = Recalibration.learn(scorer, fold.train, predicted[fold.train], fits_slope)
        result = FoldResult(
            predictions=learnt.apply(predicted[fold.test]),
            comparisons={AS_GIVEN: predicted[fold.test]},
            training=learnt.apply(predicted[fold.train]),
            baseline=learnt.baseline,
            baselines={} if given.baseline is None else {AS_GIVEN: given.baseline},
        )
        results.append(with_risks(result, analysis.y[fold.test], target.times))
    dataset = gathering.with_predictions(design, folds, scorer, results, gathering.compared(results, {}, {}))
    return dataset, Recalibration.learn(scorer, np.arange(len(predicted)), predicted, fits_slope)
