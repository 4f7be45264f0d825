"""CaMCCo's search, looped over cca-zoo's MCCA, for `camcco.py peer`."""

import time

import numpy as np
from cca_zoo.linear import MCCA
from harness import show, timed
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import mvdask
from mvdask.cohort.simulate_stages import simulate_stages
from mvdask.models.camcco.search import MOST_FUSED, MOST_PRINCIPAL, SHRINKAGES

FOLDS = 50
LIKE_PEER = {"selection": "ranked", "standardize": True}


class AnyWidthMCCA(MCCA):
    """cca-zoo refuses more components than the narrowest view has features, though its solver finds them."""

    def _setup_fit(self, *args):
        wanted, self.n_components = self.n_components, 1
        views = super()._setup_fit(*args)
        self.n_components = wanted
        return views


class PeerSearch:
    """CaMCCo's search on scikit-learn and cca-zoo. One fit serves every dimension, and labels serve every shrinkage."""

    def __init__(self, views, y, cv, shrinkages):
        self.views = {path: scale(view.to_numpy()) for path, view in views.items()}
        self.y, self.cv, self.shrinkages = y, cv, shrinkages
        self.fits, self.in_mcca, self.per_shrinkage = 0, 0.0, 0.0

    def run(self):
        """Each level's best AUC."""
        classes, best = list(np.unique(self.y)), []
        while len(classes) > 1:
            rows = np.flatnonzero(np.isin(self.y, classes))
            folds = [(rows[train], rows[test]) for train, test in self.cv.split(rows, self.y[rows])]
            asked = classes if len(classes) > 2 else classes[:1]
            alone = np.array([self.alone(view, asked, folds) for view in self.views.values()])
            first = alone.mean(axis=0).argmax()
            ranked = [list(self.views)[i] for i in np.argsort(-alone[:, first], kind="stable")]
            side = self.y == classes.pop(first)
            aucs = [[self.fused(ranked[:k], side, *fold) for fold in folds] for k in range(2, len(ranked) + 1)]
            best.append(np.mean(aucs, axis=1).max())
        return best

    def alone(self, view, labels, folds):
        aucs = []
        for train, test in folds:
            values, dimensions = view, [view.shape[1]]
            if view.shape[1] > len(view):
                values = PCA(MOST_PRINCIPAL, svd_solver="full").fit(view[train]).transform(view)
                dimensions = range(1, MOST_PRINCIPAL + 1)
            aucs.append([[auc(values[:, :d], self.y == label, train, test) for d in dimensions] for label in labels])
        return np.mean(aucs, axis=0).max(axis=1)

    def fused(self, paths, side, train, test):
        views, known = [self.views[path] for path in paths], np.isin(self.y, self.y[train])
        joined = np.hstack([view[train] / np.sqrt(view[known].var(axis=0).sum()) for view in views])
        nearest = NearestNeighbors(n_neighbors=5, algorithm="brute").fit(joined).kneighbors(return_distance=False)
        soft = (0.51 * side[train] + 0.49 * side[train][nearest].mean(axis=1))[:, None]
        views = [unit_spectrum(view, train) for view in views]
        blocks, aucs = [*(view[train] for view in views), unit_spectrum(soft, np.arange(len(train)))], []
        count = min(MOST_FUSED, sum(block.shape[1] for block in blocks))
        for shrinkage in self.shrinkages:
            start = time.perf_counter()
            weights = AnyWidthMCCA(count, shrinkage=shrinkage).fit(blocks).weights_
            self.fits, self.in_mcca = self.fits + 1, self.in_mcca + time.perf_counter() - start
            scores = [view @ matrix for view, matrix in zip(views, weights)]
            values = sum(part / np.maximum(part[train].std(axis=0), 1e-9) for part in scores)
            aucs += [auc(values[:, :d], side, train, test) for d in range(1, MOST_FUSED + 1)]
            self.per_shrinkage += time.perf_counter() - start
        return aucs


def unit_spectrum(view, train):
    """cca-zoo shrinks towards the identity, so make that the mean non-zero eigenvalue."""
    mean_eigenvalue = view[train].var(axis=0, ddof=1).sum() / min(view.shape[1], len(train) - 1)
    return (view - view[train].mean(axis=0)) / np.sqrt(mean_eigenvalue)


def auc(values, side, train, test):
    joint = GaussianNB().fit(values[train], side[train]).predict_joint_log_proba(values[test])
    return roc_auc_score(side[test], joint[:, 1] - joint[:, 0])


def against_peer(name, views, y, n_folds, shrinkages):
    """Both sides get one core; mvdask is also timed on all."""
    cv = StratifiedShuffleSplit(n_folds, test_size=0.2, random_state=0)
    same = mvdask.CaMCCoClassifier(cv=cv, shrinkage=shrinkages, **LIKE_PEER).fit(views, y).summary()["auc"]
    peer, missed = PeerSearch(views, y.to_numpy(str), cv, shrinkages), len(SHRINKAGES) / len(shrinkages)
    with threadpool_limits(1), mvdask.settings(workers=1):
        sampled, aucs = timed(peer.run)
        ours = timed(lambda: mvdask.CaMCCoClassifier(**LIKE_PEER).fit(views, y), 3)[0]
    whole = (sampled + (missed - 1) * peer.per_shrinkage) * FOLDS / n_folds
    in_mcca = peer.in_mcca * missed * FOLDS / n_folds
    return {
        "shape": name,
        "mvdask s": ours,
        "all cores s": timed(lambda: mvdask.CaMCCoClassifier(**LIKE_PEER).fit(views, y), 3)[0],
        "peer fits timed": f"{peer.fits} of {peer.fits * missed * FOLDS / n_folds:.0f}",
        "peer s (extrapolated)": round(whole),
        "of which MCCA.fit": round(in_mcca),
        "ratio": whole / ours,
        "ratio to MCCA.fit alone": in_mcca / ours,
        "AUC gap": np.abs(same - aucs).max(),
    }


def compare():
    views, subjects = simulate_stages()
    rows = [against_peer("paper", views, subjects["diagnosis"], 5, SHRINKAGES)]
    wide = dict.fromkeys(["adas_cog", "csf", "pet"], 20_000)
    views = {path: view for path, view in simulate_stages(widths=wide)[0].items() if path in wide}
    rows.append(against_peer("3 x 20,000", views, subjects["diagnosis"], 1, (0.5,)))
    show("A full fit, 149 subjects", rows)
