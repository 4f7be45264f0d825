"""Stacked penalised regression on a hierarchy of views (van Loon et al., 2022)."""

from sklearn.base import BaseEstimator

from mvdask.linalg.scaling import Standardize
from mvdask.models.base import FITTED, Folding, Label, Seed
from mvdask.models.classifier import FITTED_CLASSIFIER, CohortClassifier
from mvdask.models.linear import FITTED_LINEAR
from mvdask.models.reading import ViewChoice
from mvdask.models.regressor import CohortRegressor, Family
from mvdask.models.staplr.fitted import staplr_from_format_1
from mvdask.models.staplr.learners import BaseChoice, MetaChoice
from mvdask.models.staplr.model import StackOn, StaPLRModel
from mvdask.models.survival_model import FITTED_SURVIVAL, CohortSurvival
from mvdask.runtime.schemas import saved


@saved(
    "StaPLRClassifier",
    "views base meta cv standardize stack_on imputer random_state pos_label",
    f"{FITTED_CLASSIFIER} {FITTED_LINEAR}",
    from_format_1=staplr_from_format_1,
)
class StaPLRClassifier(StaPLRModel, CohortClassifier):
    """Hierarchical StaPLR for classes: ridge in each view, stacked by the non-negative lasso.

    With three or more classes, each is fitted against the rest, and their log-odds are recalibrated and joined by a
    softmax. What is otherwise a Series then has a column for each class, and `for_class` gives one class's model.

    Parameters
    ----------
    views
        For one matrix X, each column's view path. For a cohort or a dict, the views or branches to use.
    base
        The views' learner: a `Penalty`, any scikit-learn estimator, a list of those, or "flexible" for ridge, an
        elastic net, trees and a Gaussian kernel. A dict sets it by path or depth. Default: ridge.
    meta
        The branches' learner: a `Penalty`, any scikit-learn estimator, or a dict of those by path or depth.
        Default: the non-negative lasso.
    cv
        A number of folds or a scikit-learn splitter, for stacking and for choosing lambda.
    standardize
        How each feature is scaled, on the rows given to `fit`. "robust" squashes heavy tails and bounds extreme
        cells before it standardises. True only standardises, as published. False only centres.
    stack_on
        What a branch gets from its children: "link", their log-odds; or "response", their probabilities, as published.
    imputer
        A scikit-learn imputer for the outputs of absent views. Default: their training mean.
    random_state
        Seeds the folds, and any learner that has no seed.
    pos_label
        Of two classes, the case class. Default: the second of `classes_`, unless only that one has a usual name for
        controls, such as "control", "healthy" or "CN".

    Attributes
    ----------
    classes_, pos_label_
        The labels, sorted, and of two the one that is the case class.
    selected_views_ : list of str
        The views that reach the prediction.
    weights_, lambdas_, intercepts_ : pandas.Series
        Each node's weight in its parent, its lambda and its intercept, by path.
    covariate_weights_ : pandas.Series
        Each covariate's coefficient, per unit.
    learner_shares_ : pandas.DataFrame
        For each view that has several learners, each one's share of its output.
    cv_predictions_ : pandas.DataFrame
        Each view's out-of-fold prediction for each training subject. It is not saved.
    inputs_, failed_scans_
        How the inputs were read, and for each view the ids of the subjects who were treated as lacking it.

    Examples
    --------
    >>> model = StaPLRClassifier(pos_label="AD").fit(cohort, "diagnosis", confounds="site")  # doctest: +SKIP
    >>> model.mrm().nlargest(5)  # doctest: +SKIP
    """

    def __init__(
        self,
        views: ViewChoice = None,
        *,
        base: BaseChoice = None,
        meta: MetaChoice = None,
        cv: Folding = 10,
        standardize: Standardize = "robust",
        stack_on: StackOn = "link",
        imputer: BaseEstimator | None = None,
        random_state: Seed = 0,
        pos_label: Label | None = None,
    ) -> None:
        self.views = views
        self.base = base
        self.meta = meta
        self.cv = cv
        self.standardize = standardize
        self.stack_on = stack_on
        self.imputer = imputer
        self.random_state = random_state
        self.pos_label = pos_label


@saved(
    "StaPLRRegressor",
    "views family base meta cv standardize stack_on imputer random_state",
    f"{FITTED} {FITTED_LINEAR}",
    from_format_1=staplr_from_format_1,
)
class StaPLRRegressor(StaPLRModel, CohortRegressor):
    """Hierarchical StaPLR for a number or a count: ridge in each view, stacked by the non-negative lasso.

    Parameters
    ----------
    views
        For one matrix X, each column's view path. For a cohort or a dict, the views or branches to use.
    family
        "gaussian" for a number, or "poisson" for a count.
    base
        The views' learner: a `Penalty`, any scikit-learn estimator, a list of those, or "flexible" for ridge, an
        elastic net, trees and a Gaussian kernel. A dict sets it by path or depth. Default: ridge.
    meta
        The branches' learner: a `Penalty`, any scikit-learn estimator, or a dict of those by path or depth.
        Default: the non-negative lasso.
    cv
        A number of folds or a scikit-learn splitter, for stacking and for choosing lambda.
    standardize
        How each feature is scaled, on the rows given to `fit`. "robust" squashes heavy tails and bounds extreme
        cells before it standardises. True only standardises, as published. False only centres.
    stack_on
        What a branch gets from its children: "link", log rates for counts; or "response", means, as published.
    imputer
        A scikit-learn imputer for the outputs of absent views. Default: their training mean.
    random_state
        Seeds the folds, and any learner that has no seed.

    Attributes
    ----------
    selected_views_ : list of str
        The views that reach the prediction.
    weights_, lambdas_, intercepts_ : pandas.Series
        Each node's weight in its parent, its lambda and its intercept, by path.
    covariate_weights_ : pandas.Series
        Each covariate's coefficient, per unit.
    learner_shares_ : pandas.DataFrame
        For each view that has several learners, each one's share of its output.
    cv_predictions_ : pandas.DataFrame
        Each view's out-of-fold prediction for each training subject. It is not saved.
    inputs_, failed_scans_
        How the inputs were read, and for each view the ids of the subjects who were treated as lacking it.

    Examples
    --------
    >>> model = StaPLRRegressor().fit(cohort, "age")  # doctest: +SKIP
    >>> model.predict(new_cohort)  # doctest: +SKIP
    """

    def __init__(
        self,
        views: ViewChoice = None,
        *,
        family: Family = "gaussian",
        base: BaseChoice = None,
        meta: MetaChoice = None,
        cv: Folding = 10,
        standardize: Standardize = "robust",
        stack_on: StackOn = "link",
        imputer: BaseEstimator | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.views = views
        self.family = family
        self.base = base
        self.meta = meta
        self.cv = cv
        self.standardize = standardize
        self.stack_on = stack_on
        self.imputer = imputer
        self.random_state = random_state


@saved("StaPLRSurvival", "views base meta cv standardize imputer random_state", f"{FITTED_SURVIVAL} {FITTED_LINEAR}")
class StaPLRSurvival(StaPLRModel, CohortSurvival):
    """Hierarchical StaPLR for the time to an event: Cox ridge in each view, stacked by the non-negative Cox lasso.

    It maximises Breslow's partial likelihood, and views pass up their log relative hazards. A competing event, such as
    death, counts as censoring.

    Parameters
    ----------
    views
        For one matrix X, each column's view path. For a cohort or a dict, the views or branches to use.
    base
        The views' learner: a `Penalty`, a scikit-learn regressor, a list of those, or "flexible" for ridge, an elastic
        net, trees and a Gaussian kernel. A dict sets it by path or depth. Default: ridge. A learner other than a
        `Penalty` fits the martingale residuals of the model without features.
    meta
        The branches' learner: a `Penalty`, a scikit-learn regressor, or a dict of those by path or depth.
        Default: the non-negative lasso.
    cv
        A number of folds, which are stratified by event, or a scikit-learn splitter; for stacking and for choosing
        lambda.
    standardize
        How each feature is scaled, on the rows given to `fit`. "robust" squashes heavy tails and bounds extreme
        cells before it standardises. True only standardises. False only centres.
    imputer
        A scikit-learn imputer for the outputs of absent views. Default: their training mean.
    random_state
        Seeds the folds, and any learner that has no seed.

    Attributes
    ----------
    baseline_
        The baseline cumulative `hazard`, at round `times` that each pool several events.
    n_events_, outcome_names_
        The number of events, and the names of the time, the event flag and any entry.
    selected_views_ : list of str
        The views that reach the prediction.
    weights_, lambdas_, intercepts_ : pandas.Series
        Each node's weight in its parent, its lambda and the constant that centres it, by path.
    covariate_weights_ : pandas.Series
        Each covariate's log hazard ratio, per unit.
    learner_shares_ : pandas.DataFrame
        For each view that has several learners, each one's share of its output.
    cv_predictions_ : pandas.DataFrame
        Each view's out-of-fold log relative hazard for each training subject. It is not saved.
    inputs_, failed_scans_
        How the inputs were read, and for each view the ids of the subjects who were treated as lacking it.

    Examples
    --------
    >>> model = StaPLRSurvival().fit(cohort, ("years", "dementia"), covariates=["age", "sex"])  # doctest: +SKIP
    >>> 1 - model.predict_survival(new_cohort, times=[5, 10])  # doctest: +SKIP
    """

    stack_on = "link"  # A relative hazard has no other scale.

    def __init__(
        self,
        views: ViewChoice = None,
        *,
        base: BaseChoice = None,
        meta: MetaChoice = None,
        cv: Folding = 10,
        standardize: Standardize = "robust",
        imputer: BaseEstimator | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.views = views
        self.base = base
        self.meta = meta
        self.cv = cv
        self.standardize = standardize
        self.imputer = imputer
        self.random_state = random_state
