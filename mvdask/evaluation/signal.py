"""Test each view and branch for signal, from one more product with each view's Gram."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from mvdask.cohort.hierarchy import Hierarchy, is_within
from mvdask.engine.kernel_products import kernel_products
from mvdask.engine.workspace import Workspace
from mvdask.evaluation.gathering import of_class
from mvdask.evaluation.metrics.risk_sets import RiskSets, cox_regression
from mvdask.evaluation.score_test import NullModel, adjusted_p_values, null_vectors, standardised
from mvdask.evaluation.simple_models import fit_table
from mvdask.linalg.scaling import Standardize
from mvdask.models.analysis import Analysis, OuterFold
from mvdask.models.encoding import Encoding
from mvdask.runtime.graph import Ref

MOST_SITES = 200


def signal_table(
    analysis: Analysis, kind: str, standardize: Standardize, left_out: np.ndarray | None, seed: int
) -> pd.DataFrame:
    """The adjusted p-value of each view and branch, and of three or more classes also for each against the rest.

    `left_out` holds each subject's fold, where folds are sites.
    """
    if analysis.weights is not None and not analysis.weights.all():
        counted = np.flatnonzero(analysis.weights)
        analysis = analysis.take(counted)
        left_out = None if left_out is None else left_out[counted]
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
    by_column = {path: each.reshape(-1, null.draws) for path, each in zip(products, found)}
    hierarchy = Hierarchy(readers)
    together = _tests(hierarchy, {path: rows.sum(axis=0) for path, rows in by_column.items()}, alike.values())
    table = _adjusted(hierarchy, {"p": together})
    if kind != "multiclass":
        return table
    by_class = {
        of_class("p", place): _tests(hierarchy, {path: rows[place] for path, rows in by_column.items()}, alike.values())
        for place in range(null.residuals.shape[1])
    }
    return table.join(_adjusted(hierarchy, by_class))


Tests = list[tuple[str, np.ndarray]]  # Nodes, each with a standardised statistic for each draw.


def _tests(hierarchy: Hierarchy, products: dict[str, np.ndarray], alike: Collection[list[str]]) -> Tests:
    """A test of each view, and for each branch one of its views' evidence when that is added up."""
    statistics = {path: standardised(values) for path, values in products.items()}
    tests = list(statistics.items())
    for branch in sorted(set(hierarchy.walk()) - set(hierarchy.views)):
        for paths in alike:
            under = [statistics[path] for path in paths if is_within(path, branch)]
            if len(under) > 1:
                tests.append((branch, standardised(np.sum(under, axis=0))))
    return tests


def _adjusted(hierarchy: Hierarchy, families: dict[str, Tests]) -> pd.DataFrame:
    """A column for each family, adjusted over all. A branch carries signal if it, or one of its views, passes."""
    statistics = [statistic for tests in families.values() for _, statistic in tests]
    values = iter(adjusted_p_values(np.array(statistics)) if statistics else ())
    columns = {}
    for name, tests in families.items():
        p = dict.fromkeys(hierarchy.walk(), 1.0)
        for node, _ in tests:
            p[node] = min(p[node], next(values))
        for branch in hierarchy.branches_upward()[:-1]:
            p[branch] = min(p[node] for node in (branch, *hierarchy.children[branch]))
        columns[name] = list(p.values())
    return pd.DataFrame(columns, pd.Index(hierarchy.walk(), name="node"))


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
        if count <= min(MOST_SITES, n // 4) and pd.Series(analysis.strata).groupby(sites).nunique().mean() >= 1.5:
            terms.append(np.eye(count)[sites])
        else:  # these are persons or families, or hold one outcome each, so only whole ones can be compared
            groups = sites
    null = _fitted(analysis, kind, np.hstack(terms), groups)
    if analysis.weights is None:
        return null
    # A subject keeps their weight, and gets another's residual.
    weight = analysis.weights / analysis.weights.mean()
    column = weight[:, None]
    return replace(null, residuals=null.residuals * column, weights=null.weights * column, spread=null.spread * weight)


def _fitted(analysis: Analysis, kind: str, design: np.ndarray, groups: np.ndarray) -> NullModel:
    n = len(design)

    def fit(y: np.ndarray, family: str) -> np.ndarray:
        everyone = OuterFold(np.arange(n), np.arange(n))
        return fit_table(pd.DataFrame(design), y, analysis.weights, everyone, family).predictions

    if kind == "survival":  # The score of a Cox model is the features' product with its martingale residuals.
        weights = None if analysis.weights is None else analysis.weights / analysis.weights.mean()
        centred = design - design.mean(axis=0)
        cox = cox_regression(RiskSets.of(analysis.y, weights), centred, ridge=1.0)
        expected = cox.expected[:, None]
        residuals = analysis.y["event"][:, None] - expected
        return NullModel(design, centred @ cox.coef[:, None], residuals, expected, np.ones(n), groups)
    if kind in ("binary", "multiclass"):
        y = pd.factorize(analysis.y, sort=True)[0]
        columns = slice(1, None) if kind == "binary" else slice(None)  # of two classes, one says it all
        fitted = fit(y, kind)[:, columns]
        residuals = np.eye(y.max() + 1)[y][:, columns] - fitted
        return NullModel(design, fitted, residuals, fitted * (1 - fitted), np.ones(n), groups)
    y = analysis.y.astype(float)
    fitted = fit(y, kind)
    residuals = y[:, None] - fitted
    sizes = np.abs(residuals[:, 0])
    spread = fit(sizes / sizes.mean(), "poisson")[:, 0] if sizes.any() else np.ones(n)
    return NullModel(design, fitted, residuals, fitted if kind == "poisson" else np.ones((n, 1)), spread, groups)
