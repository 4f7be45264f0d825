"""A view that was fitted by a learner other than a `Penalty`, and its predictions on any number of subjects."""

from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np

from mvdask.cohort.views import AnyReader, feature_blocks
from mvdask.engine.results import scaling_from_format_1
from mvdask.engine.scaled_view import ScaledView, finite
from mvdask.glm.estimators import Predictor, gives_probabilities, predict_mean
from mvdask.glm.forest import Trees
from mvdask.glm.gaussian_kernel import FourierModel
from mvdask.linalg.scaling import Scaling
from mvdask.runtime.cluster import resources
from mvdask.runtime.schemas import saved

BYTES_PER_BAND_CELL = 128  # a few bands are in flight, each with its copies

# The numerics know nothing of storage, so their records are declared here.
saved("Trees", "roots feature threshold children value")(Trees)
saved("FourierModel", "family axes frequencies coef intercept")(FourierModel)


@saved("EstimatorView", "scaling confound_slopes estimator", from_format_1=scaling_from_format_1)
@dataclass(frozen=True)
class EstimatorView:
    """The estimator sees Z - confounds @ confound_slopes."""

    scaling: Scaling
    confound_slopes: np.ndarray | None
    estimator: Predictor

    def features(self, reader: AnyReader, subjects: np.ndarray, confounds: np.ndarray | None) -> np.ndarray:
        scaled = finite(reader, ScaledView(reader, subjects, self.scaling).read(np.float64))
        if confounds is None or self.confound_slopes is None:
            return scaled
        return scaled - confounds @ self.confound_slopes

    def lazy_features(self, reader: AnyReader, subjects: np.ndarray, confounds: np.ndarray | None) -> da.Array:
        """`features`, in bands of rows that are read on the workers."""
        p = reader.n_features
        inputs = [dask.delayed(item, traverse=False) for item in (self, reader)]
        bands = []
        for band in feature_blocks(0, len(subjects), max(2, resources().task_bytes // (BYTES_PER_BAND_CELL * p))):
            own = None if confounds is None else confounds[band]
            rows = dask.delayed(EstimatorView.features)(*inputs, subjects[band], own)
            bands.append(da.from_delayed(rows, (len(subjects[band]), p), float))
        return da.concatenate(bands)

    def predict(self, reader: AnyReader, subjects: np.ndarray, confounds: np.ndarray | None) -> np.ndarray:
        """The subjects' predicted means, a band at a time."""
        if not len(subjects):
            return np.zeros(0)
        features = self.lazy_features(reader, subjects, confounds)
        if features.numblocks[0] == 1:  # importing dask-ml takes seconds
            return dask.delayed(predict_mean)(self.estimator, features).compute()
        from dask_ml.wrappers import ParallelPostFit

        wrapped = ParallelPostFit(self.estimator, predict_meta=np.zeros(1), predict_proba_meta=np.zeros((1, 2)))
        if gives_probabilities(self.estimator):
            return wrapped.predict_proba(features)[:, 1].compute()
        return wrapped.predict(features).compute()
