"""Open other libraries' objects, such as scikit-learn learners, without letting a file choose what runs.

A name is trusted only in full. A prefix would not do: a module also holds everything that it imports.
"""

from collections.abc import Collection

from mvdask.errors import InputError, some

# skops itself trusts scikit-learn's public estimators. These are the other parts of fitted ones, by module.
_PARTS = {
    "numpy": "dtype mean",
    "numpy.random.mtrand": "RandomState",
    "numpy.random._generator": "Generator",
    "scipy._lib.array_api_compat.numpy._aliases": "asarray",
    "scipy.interpolate._bsplines": "BSpline",
    "scipy.sparse._csc": "csc_array csc_matrix",
    "scipy.sparse._csr": "csr_array csr_matrix",
    "sklearn._loss.loss": "HalfTweedieLoss HalfTweedieLossIdentity",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif mutual_info_regression",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_regression r_regression",
    "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels": (
        "CompoundKernel ConstantKernel DotProduct ExpSineSquared Exponentiation Matern PairwiseKernel Product RBF "
        "RationalQuadratic Sum WhiteKernel"
    ),
    "sklearn.impute._iterative": "IterativeImputer _ImputerTriplet",
    "sklearn.metrics._classification": "accuracy_score balanced_accuracy_score brier_score_loss f1_score log_loss",
    "sklearn.metrics._dist_metrics": "ChebyshevDistance64 EuclideanDistance64 ManhattanDistance64 MinkowskiDistance64",
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score",
    "sklearn.metrics._regression": (
        "mean_absolute_error mean_poisson_deviance mean_squared_error r2_score root_mean_squared_error"
    ),
    "sklearn.metrics._scorer": "_CurveScorer _PassthroughScorer _Scorer",
    "sklearn.model_selection._search_successive_halving": "HalvingGridSearchCV HalvingRandomSearchCV",
    "sklearn.model_selection._split": (
        "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut LeavePOut PredefinedSplit "
        "RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold StratifiedKFold "
        "StratifiedShuffleSplit TimeSeriesSplit"
    ),
    "sklearn.multiclass": "_ConstantPredictor",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
}
TRUSTED = frozenset(f"{module}.{name}" for module, names in _PARTS.items() for name in names.split())


class UntrustedError(InputError):
    """A file names a class or a function that nobody has vouched for."""


def load_foreign(raw: bytes, trusted: Collection[str]) -> object:
    """Build what skops stored. `trusted` holds the full names that the user vouches for."""
    import skops.io  # slow to import, and most files do not need it

    names = skops.io.get_untrusted_types(data=raw)
    unknown = sorted(set(names) - TRUSTED - set(trusted))
    if unknown:
        raise UntrustedError(
            f"The file holds classes or functions that could run any code: {some(unknown, 20)}. If you trust its "
            "source, list them in load_model(path, trusted=[...]), or on the command line after --trust."
        )
    return skops.io.loads(raw, trusted=names)
