"""Which data sources predict a disease, and how well: multi-view models out of core, on Dask."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `mvdask --help` does not wait for Dask and scikit-learn.
_HOMES = {
    "InputError": "errors",
    "StoreError": "errors",
    "ConvergenceError": "errors",
    "settings": "runtime.settings",
    "attach": "runtime.connect",
    "start": "runtime.background",
    "open_cohort": "cohort.store",
    "write_cohort": "cohort.writer",
    "simulate_cohort": "cohort.simulate",
    "ingest": "study",
    "check": "study",
    "Penalty": "glm.penalty",
    "StaPLRClassifier": "models.staplr.estimators",
    "StaPLRRegressor": "models.staplr.estimators",
    "ElasticNetClassifier": "models.elastic_net.classifier",
    "SMVCCA": "models.camcco.smvcca",
    "CaMCCoClassifier": "models.camcco.classifier",
    "evaluate": "evaluation",
    "load_evaluation": "evaluation",
    "plan": "models.planning",
    "load_model": "models.saving",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mvdask' has no attribute {name!r}")
    return getattr(import_module(f"mvdask.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
