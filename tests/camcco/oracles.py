"""The methods written out plainly, on explicit covariances and with scikit-learn, and small cohorts to try them on."""

import numpy as np
import pandas as pd
import scipy.linalg
from sklearn.neighbors import NearestNeighbors

from mvdask.cohort.simulate_stages import simulate_stages


def stages(seed=0, n_subjects=90, **widths):
    views, subjects = simulate_stages(seed, n_subjects, {"mri": 120, "plasma": 12} | widths)
    return views, subjects["diagnosis"]


def coded_labels(views, y, labels, variances=None):
    """`variances` are the views' total variances, if they are to come from more rows than these."""
    one_hot = pd.get_dummies(y).to_numpy(float)
    if labels == "one-hot":
        return one_hot
    variances = variances or [view.var(axis=0).sum() for view in views]
    joined = np.hstack([view / np.sqrt(total) for view, total in zip(views, variances)])
    nearest = NearestNeighbors(n_neighbors=5).fit(joined).kneighbors(return_distance=False)
    return 0.51 * one_hot + 0.49 * one_hot[nearest].mean(axis=1)


def direct_mcca(blocks, shrinkage, count):
    """Eigenvalues, and each block's weights, of C w = rho D w."""
    covariance = np.cov(np.hstack(blocks), rowvar=False, bias=True)
    ends = np.cumsum([block.shape[1] for block in blocks])
    places = [slice(end - block.shape[1], end) for block, end in zip(blocks, ends)]
    own = [covariance[place, place] for place in places]
    targets = [np.trace(c) / np.linalg.matrix_rank(c, rtol=1e-10) * np.eye(len(c)) for c in own]
    shrunk = scipy.linalg.block_diag(*((1 - shrinkage) * c + shrinkage * t for c, t in zip(own, targets)))
    values, vectors = scipy.linalg.eigh(covariance - scipy.linalg.block_diag(*own), shrunk)
    weights = [vectors[place, ::-1][:, :count] for place in places]
    return values[::-1][:count], [w / np.sqrt(np.diag(w.T @ c @ w)) for w, c in zip(weights, own)]


def assert_equal_up_to_sign(found, expected, atol):
    np.testing.assert_allclose(found * np.sign(np.sum(found * expected, axis=0)), expected, atol=atol)
