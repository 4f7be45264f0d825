"""The elastic net on all views together: the benchmark of van Loon et al. (2022), section 2.3."""

from numpy.typing import ArrayLike

from mvdask.linalg.scaling import Standardize
from mvdask.models.base import FITTED, Folding, Label, Seed
from mvdask.models.classifier import FITTED_CLASSIFIER, CohortClassifier
from mvdask.models.elastic_net.fitted import net_from_format_1
from mvdask.models.elastic_net.model import ElasticNetModel
from mvdask.models.linear import FITTED_LINEAR
from mvdask.models.reading import ViewChoice
from mvdask.models.regressor import CohortRegressor, Family
from mvdask.models.survival_model import FITTED_SURVIVAL, CohortSurvival
from mvdask.runtime.schemas import saved

L1_RATIOS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_PARAMETERS = "views l1_ratios n_lambdas lambda_min_ratio lambdas cv standardize random_state"


@saved(
    "ElasticNetClassifier",
    f"{_PARAMETERS} pos_label",
    f"{FITTED_CLASSIFIER} {FITTED_LINEAR}",
    from_format_1=net_from_format_1,
)
class ElasticNetClassifier(ElasticNetModel, CohortClassifier):
    """One logistic elastic net on the features of all views, tuned by cross-validated deviance.

    With three or more classes, each is fitted against the rest, and their log-odds are recalibrated and joined by a
    softmax. The attributes then have an entry or a column for each class, and `for_class` gives one class's model.

    Parameters
    ----------
    views
        For one matrix X, each column's view path. For a cohort or a dict, the views or branches to use.
    l1_ratios
        The mixing values to choose from: 0 is ridge, 1 the lasso.
    n_lambdas, lambda_min_ratio
        Each mixing value gets this many lambdas, falling on a log scale from the least that selects nothing to
        that share of it.
    lambdas
        Values to choose from in place of those, the same for every mixing value.
    cv
        A number of folds or a scikit-learn splitter, for choosing the mixing value and lambda.
    standardize
        How each feature is scaled, on the rows given to `fit`. "robust" squashes heavy tails and bounds extreme
        cells before it standardises. True only standardises, as published. False only centres.
    random_state
        Seeds the folds.
    pos_label
        Of two classes, the case class. Default: the second of `classes_`, unless only that one has a usual name for
        controls, such as "control", "healthy" or "CN".

    Attributes
    ----------
    classes_, pos_label_
        The labels, sorted, and of two the one that is the case class.
    l1_ratio_, lambda_
        The setting that was chosen.
    cv_results_ : pandas.DataFrame
        The mean held-out `deviance` at each `l1_ratio` and `lambda`.
    intercept_, covariate_weights_
        The unpenalised coefficients.
    selected_views_
        The views with a non-zero coefficient.
    inputs_, failed_scans_
        How the inputs were read, and for each view the ids of the subjects who were treated as lacking it.

    Examples
    --------
    >>> net = ElasticNetClassifier(l1_ratios=[0.5, 1]).fit(cohort, "diagnosis")  # doctest: +SKIP
    >>> net.coefficients(net.selected_views_[0]).nlargest(5)  # doctest: +SKIP
    """

    def __init__(
        self,
        views: ViewChoice = None,
        *,
        l1_ratios: ArrayLike = L1_RATIOS,
        n_lambdas: int = 100,
        lambda_min_ratio: float = 0.01,
        lambdas: ArrayLike | None = None,
        cv: Folding = 10,
        standardize: Standardize = "robust",
        random_state: Seed = 0,
        pos_label: Label | None = None,
    ) -> None:
        self.views = views
        self.l1_ratios = l1_ratios
        self.n_lambdas = n_lambdas
        self.lambda_min_ratio = lambda_min_ratio
        self.lambdas = lambdas
        self.cv = cv
        self.standardize = standardize
        self.random_state = random_state
        self.pos_label = pos_label


@saved("ElasticNetRegressor", f"{_PARAMETERS} family", f"{FITTED} {FITTED_LINEAR}")
class ElasticNetRegressor(ElasticNetModel, CohortRegressor):
    """One elastic net for a number or a count on the features of all views, tuned by cross-validated deviance.

    Parameters
    ----------
    views
        For one matrix X, each column's view path. For a cohort or a dict, the views or branches to use.
    family
        "gaussian" for a number, or "poisson" for a count.
    l1_ratios
        The mixing values to choose from: 0 is ridge, 1 the lasso.
    n_lambdas, lambda_min_ratio
        Each mixing value gets this many lambdas, falling on a log scale from the least that selects nothing to
        that share of it.
    lambdas
        Values to choose from in place of those, the same for every mixing value.
    cv
        A number of folds or a scikit-learn splitter, for choosing the mixing value and lambda.
    standardize
        How each feature is scaled, on the rows given to `fit`. "robust" squashes heavy tails and bounds extreme
        cells before it standardises. True only standardises, as published. False only centres.
    random_state
        Seeds the folds.

    Attributes
    ----------
    l1_ratio_, lambda_
        The setting that was chosen.
    cv_results_ : pandas.DataFrame
        The mean held-out `deviance` at each `l1_ratio` and `lambda`.
    intercept_, covariate_weights_
        The unpenalised coefficients.
    selected_views_
        The views with a non-zero coefficient.
    inputs_, failed_scans_
        How the inputs were read, and for each view the ids of the subjects who were treated as lacking it.

    Examples
    --------
    >>> net = ElasticNetRegressor().fit(cohort, "age")  # doctest: +SKIP
    >>> net.predict(new_cohort)  # doctest: +SKIP
    """

    def __init__(
        self,
        views: ViewChoice = None,
        *,
        family: Family = "gaussian",
        l1_ratios: ArrayLike = L1_RATIOS,
        n_lambdas: int = 100,
        lambda_min_ratio: float = 0.01,
        lambdas: ArrayLike | None = None,
        cv: Folding = 10,
        standardize: Standardize = "robust",
        random_state: Seed = 0,
    ) -> None:
        self.views = views
        self.family = family
        self.l1_ratios = l1_ratios
        self.n_lambdas = n_lambdas
        self.lambda_min_ratio = lambda_min_ratio
        self.lambdas = lambdas
        self.cv = cv
        self.standardize = standardize
        self.random_state = random_state


@saved("ElasticNetSurvival", _PARAMETERS, f"{FITTED_SURVIVAL} {FITTED_LINEAR}")
class ElasticNetSurvival(ElasticNetModel, CohortSurvival):
    """One Cox elastic net on the features of all views, tuned by cross-validated partial likelihood.

    It maximises Breslow's partial likelihood. A competing event, such as death, counts as censoring.

    Parameters
    ----------
    views
        For one matrix X, each column's view path. For a cohort or a dict, the views or branches to use.
    l1_ratios
        The mixing values to choose from: 0 is ridge, 1 the lasso.
    n_lambdas, lambda_min_ratio
        Each mixing value gets this many lambdas, falling on a log scale from the least that selects nothing to
        that share of it.
    lambdas
        Values to choose from in place of those, the same for every mixing value.
    cv
        A number of folds or a scikit-learn splitter, for choosing the mixing value and lambda.
    standardize
        How each feature is scaled, on the rows given to `fit`. "robust" squashes heavy tails and bounds extreme
        cells before it standardises. True only standardises, as published. False only centres.
    random_state
        Seeds the folds.

    Attributes
    ----------
    baseline_
        The baseline cumulative `hazard`, at round `times` that each pool several events.
    n_events_, outcome_names_
        The number of events, and the names of the time, the event flag and any entry.
    l1_ratio_, lambda_
        The setting that was chosen.
    cv_results_ : pandas.DataFrame
        The mean held-out `deviance` at each `l1_ratio` and `lambda`.
    intercept_, covariate_weights_
        The constant that centres the log relative hazards, and each covariate's log hazard ratio.
    selected_views_
        The views with a non-zero coefficient.
    inputs_, failed_scans_
        How the inputs were read, and for each view the ids of the subjects who were treated as lacking it.

    Examples
    --------
    >>> net = ElasticNetSurvival().fit(cohort, ("years", "dementia"))  # doctest: +SKIP
    >>> 1 - net.predict_survival(new_cohort, times=[5, 10])  # doctest: +SKIP
    """

    def __init__(
        self,
        views: ViewChoice = None,
        *,
        l1_ratios: ArrayLike = L1_RATIOS,
        n_lambdas: int = 100,
        lambda_min_ratio: float = 0.01,
        lambdas: ArrayLike | None = None,
        cv: Folding = 10,
        standardize: Standardize = "robust",
        random_state: Seed = 0,
    ) -> None:
        self.views = views
        self.l1_ratios = l1_ratios
        self.n_lambdas = n_lambdas
        self.lambda_min_ratio = lambda_min_ratio
        self.lambdas = lambdas
        self.cv = cv
        self.standardize = standardize
        self.random_state = random_state
