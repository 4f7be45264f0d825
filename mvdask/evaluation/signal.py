"""Test each view and branch for signal, from one more product with each view's Gram."""

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import Hierarchy, is_within
from mvdask.engine.kernel_products import kernel_products
from mvdask.engine.workspace import Workspace
from mvdask.evaluation.comparisons import predict_from_table
from mvdask.evaluation.score_test import NullModel, adjusted_p_values, null_vectors, standardised
from mvdask.linalg.scaling import Standardize
from mvdask.models.analysis import Analysis, OuterFold
from mvdask.models.encoding import Encoding
from mvdask.runtime.graph import Ref

MOST_SITES = 200


def signal_table(
    analysis: Analysis, kind: str, standardize: Standardize, left_out: np.ndarray | None, seed: int
) -> pd.DataFrame:
    """The adjusted p-value of each view and branch. `left_out` holds each subject's fold, where folds are sites."""
    null = null_model(analysis, kind, left_out)
    space = Workspace(analysis.data)
    graph = space.graph
    readers = {path: view.reader for path, view in analysis.data.views.items()}
    # Views that the same subjects have share their shuffles, so the maximum allows for their correlation.
    alike: dict[bytes, list[str]] = {}
    for path, reader in readers.items():
        if reader.present.any():
            alike.setdefault(reader.present.tobytes(), []).append(path)
    products: dict[str, Ref] = {}
    for paths in alike.values():
        subjects = np.flatnonzero(readers[paths[0]].present)
        vectors = graph.add(null_vectors, null.take(subjects), null.draws, seed)
        count = null.draws * null.residuals.shape[1]
        products |= {path: kernel_products(space, readers[path], standardize, vectors, count) for path in paths}
    found = graph.compute(list(products.values()), "Testing the views")
    statistics = {path: standardised(each.reshape(-1, null.draws).sum(axis=0)) for path, each in zip(products, found)}
    return _adjusted(Hierarchy(readers), statistics, list(alike.values())).to_frame("p")


def _adjusted(hierarchy: Hierarchy, statistics: dict[str, np.ndarray], alike: list[list[str]]) -> pd.Series:
    """A branch carries signal if one of its views does, or if their evidence does when it is added up."""
    tests = list(statistics.items())
    nodes = pd.Index(hierarchy.walk(), name="node")
    for branch in nodes.difference(hierarchy.views):
        for paths in alike:
            under = [statistics[path] for path in paths if is_within(path, branch)]
            if len(under) > 1:
                tests.append((branch, standardised(np.sum(under, axis=0))))
    p = pd.Series(1.0, nodes)
    if tests:
        for (node, _), value in zip(tests, adjusted_p_values(np.array([statistic for _, statistic in tests]))):
            p[node] = min(p[node], value)
    for branch in hierarchy.branches_upward()[:-1]:
        p[branch] = p[[branch, *hierarchy.children[branch]]].min()
    return p


def null_model(analysis: Analysis, kind: str, left_out: np.ndarray | None) -> NullModel:
    """A lightly penalised GLM of the outcome on the covariates, the confounds and the sites that are left out."""
    n = len(analysis.y)
    groups = np.arange(n) if analysis.groups is None else analysis.groups
    terms = [np.ones((n, 1))]
    for table in (analysis.covariates, analysis.confounds):
        if table is not None:
            terms.append(Encoding.learn(table, np.zeros(n), "covariates and confounds").apply(table))
    if left_out is not None:
        sites = pd.factorize(left_out)[0]
        count = sites.max() + 1
        if count <= min(MOST_SITES, n // 4) and pd.Series(analysis.y).groupby(sites).nunique().mean() >= 1.5:
            terms.append(np.eye(count)[sites])
        else:  # these are persons or families, or hold one outcome each, so only whole ones can be compared
            groups = sites
    design = np.hstack(terms)

    def fit(y: np.ndarray, family: str) -> np.ndarray:
        return predict_from_table(pd.DataFrame(design), y, OuterFold(np.arange(n), np.arange(n)), family)

    if kind in ("binary", "multiclass"):
        y = pd.factorize(analysis.y, sort=True)[0]
        columns = slice(1, None) if kind == "binary" else slice(None)  # of two classes, one says it all
        fitted = fit(y, "classes")[:, columns]
        residuals = np.eye(y.max() + 1)[y][:, columns] - fitted
        return NullModel(design, fitted, residuals, fitted * (1 - fitted), np.ones(n), groups)
    y = analysis.y.astype(float)
    fitted = fit(y, kind)
    residuals = y[:, None] - fitted
    sizes = np.abs(residuals[:, 0])
    spread = fit(sizes / sizes.mean(), "poisson")[:, 0] if sizes.any() else np.ones(n)
    return NullModel(design, fitted, residuals, fitted if kind == "poisson" else np.ones((n, 1)), spread, groups)
