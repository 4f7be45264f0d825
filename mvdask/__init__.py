"""Which data sources predict a disease, and how well: multi-view models out of core, on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# Editors read the imports. At run time each name loads on first use, so that `mvdask --help` does not wait for Dask
# and scikit-learn. A test keeps the two lists the same.
if TYPE_CHECKING:
    from mvdask.cohort.simulate import simulate_cohort as simulate_cohort
    from mvdask.cohort.store import open_cohort as open_cohort
    from mvdask.cohort.writer import write_cohort as write_cohort
    from mvdask.errors import ConvergenceError as ConvergenceError
    from mvdask.errors import InputError as InputError
    from mvdask.errors import MvdaskError as MvdaskError
    from mvdask.errors import StoreError as StoreError
    from mvdask.evaluation import Evaluation as Evaluation
    from mvdask.evaluation import evaluate as evaluate
    from mvdask.evaluation import load_evaluation as load_evaluation
    from mvdask.evaluation.feature_files import write_features as write_features
    from mvdask.evaluation.scan.result import Scan as Scan
    from mvdask.evaluation.scan.result import load_scan as load_scan
    from mvdask.evaluation.scan.running import scan as scan
    from mvdask.evaluation.validation import validate as validate
    from mvdask.glm.penalty import Penalty as Penalty
    from mvdask.models.camcco.classifier import CaMCCoClassifier as CaMCCoClassifier
    from mvdask.models.camcco.smvcca import SMVCCA as SMVCCA
    from mvdask.models.elastic_net.estimators import ElasticNetClassifier as ElasticNetClassifier
    from mvdask.models.elastic_net.estimators import ElasticNetRegressor as ElasticNetRegressor
    from mvdask.models.elastic_net.estimators import ElasticNetSurvival as ElasticNetSurvival
    from mvdask.models.planning import plan as plan
    from mvdask.models.saving import load_model as load_model
    from mvdask.models.staplr.estimators import StaPLRClassifier as StaPLRClassifier
    from mvdask.models.staplr.estimators import StaPLRRegressor as StaPLRRegressor
    from mvdask.models.staplr.estimators import StaPLRSurvival as StaPLRSurvival
    from mvdask.runtime.background import start as start
    from mvdask.runtime.connect import attach as attach
    from mvdask.runtime.settings import settings as settings
    from mvdask.study import check as check
    from mvdask.study import ingest as ingest
else:
    _HOMES = {
        "simulate_cohort": "cohort.simulate",
        "open_cohort": "cohort.store",
        "write_cohort": "cohort.writer",
        "ConvergenceError": "errors",
        "InputError": "errors",
        "MvdaskError": "errors",
        "StoreError": "errors",
        "Evaluation": "evaluation",
        "evaluate": "evaluation",
        "load_evaluation": "evaluation",
        "write_features": "evaluation.feature_files",
        "scan": "evaluation.scan.running",
        "Scan": "evaluation.scan.result",
        "load_scan": "evaluation.scan.result",
        "validate": "evaluation.validation",
        "Penalty": "glm.penalty",
        "CaMCCoClassifier": "models.camcco.classifier",
        "SMVCCA": "models.camcco.smvcca",
        "ElasticNetClassifier": "models.elastic_net.estimators",
        "ElasticNetRegressor": "models.elastic_net.estimators",
        "ElasticNetSurvival": "models.elastic_net.estimators",
        "plan": "models.planning",
        "load_model": "models.saving",
        "StaPLRClassifier": "models.staplr.estimators",
        "StaPLRRegressor": "models.staplr.estimators",
        "StaPLRSurvival": "models.staplr.estimators",
        "start": "runtime.background",
        "attach": "runtime.connect",
        "settings": "runtime.settings",
        "check": "study",
        "ingest": "study",
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'mvdask' has no attribute {name!r}")
        return getattr(import_module(f"mvdask.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
