"""Elastic nets on all views together, as two requests to the engine: the mixing values above zero, and the ridge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mvdask.cohort.hierarchy import ROOT
from mvdask.cohort.views import Data
from mvdask.engine.readers import EveryonesReader, members
from mvdask.engine.results import ViewFit, scaling_from_format_1
from mvdask.engine.runner import fit_views
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Request, Workspace
from mvdask.errors import InputError
from mvdask.glm.penalty import PenaltyGrid
from mvdask.glm.tuning import DevianceTable
from mvdask.glm.tuning.choice import TIE, first_best
from mvdask.linalg.scaling import Scaling
from mvdask.runtime.graph import Ref
from mvdask.runtime.schemas import Fields, saved


def _from_format_1(fields: Fields) -> Fields:
    return scaling_from_format_1(fields) | {"pattern": None}


@saved(
    "NetFit",
    "lambdas deviances best features scaling coef intercept covariate_weights confound_slopes empty_cells pattern",
    from_format_1=_from_format_1,
)
@dataclass(frozen=True)
class NetFit:
    """eta = intercept + Z[:, features] @ coef + covariates @ covariate_weights - confounds @ confound_slopes"""

    lambdas: np.ndarray  # (mixing values, lambdas), like `deviances`
    deviances: np.ndarray
    best: np.ndarray  # the chosen row and column
    features: np.ndarray  # those with a coefficient
    scaling: Scaling  # of those
    coef: np.ndarray
    intercept: float
    covariate_weights: np.ndarray
    confound_slopes: np.ndarray | None
    empty_cells: np.ndarray  # of each view
    pattern: np.ndarray | None  # of all features


@dataclass(frozen=True)
class TunedNet:
    """A training set's net, with the engine's request and answer for it. The answer's model is dropped."""

    net: NetFit
    request: Request
    fit: ViewFit

    @property
    def out_of_fold(self) -> np.ndarray:
        """The tuning fits' predictions at the chosen setting."""
        return self.fit.out_of_fold

    @property
    def test(self) -> np.ndarray:
        return self.fit.test


def all_views(data: Data) -> EveryonesReader:
    """A subject who lacks a view stands at its means."""
    return EveryonesReader(ROOT, members(data.joined(ROOT)))


def sparse_rows(grid: PenaltyGrid) -> PenaltyGrid | None:
    """The grid's mixing values above zero. Failing those, the one lasso that shows where a ridge's lambdas start."""
    if grid.l1_ratio:
        return PenaltyGrid(grid.l1_ratios[grid.l1_ratios > 0], grid.n_lambdas, grid.lambda_min_ratio, grid.lambdas)
    return PenaltyGrid(np.ones(1), 1, grid.lambda_min_ratio) if grid.lambdas is None else None


def ridge_row(grid: PenaltyGrid, entry: float = 1.0) -> PenaltyGrid | None:
    """The grid's ridge, if it has one. `entry` is the least lambda at which the lasso selects nothing."""
    if grid.l1_ratios[-1]:
        return None
    lambdas = grid.lambdas_below(entry)[-1] if grid.lambdas is None else np.asarray(grid.lambdas)
    return PenaltyGrid(np.zeros(1), grid.n_lambdas, grid.lambda_min_ratio, lambdas)


def fit_nets(space: Workspace, trainings: Sequence[TrainingSet], grid: PenaltyGrid) -> list[TunedNet]:
    """Each training set's net. The sets share their reads."""
    graph = space.graph
    rows: list[list[Ref]] = []
    entries = [1.0] * len(trainings)
    sparse = sparse_rows(grid)
    if sparse is not None:
        fits = graph.persist(_fit(space, trainings, [sparse] * len(trainings)), "Fitting the elastic net")
        tables = graph.compute([graph.add(table_of, fit, each.splitter.cv) for fit, each in zip(fits, trainings)])
        entries = [table.lambdas[0, 0] * sparse.l1_ratio for table in tables]
        rows += [fits] if grid.l1_ratio else []
    ridges = list(filter(None, (ridge_row(grid, entry) for entry in entries)))
    if ridges:
        rows.append(_fit(space, trainings, ridges))
    nets = [graph.add(best_net, list(fits), each.splitter.cv) for each, *fits in zip(trainings, *rows)]
    found = graph.compute(nets, "Fitting its ridge" if ridges else None)
    requests = [Request.of(space, all_views(space.data), grid, training) for training in trainings]
    return [TunedNet(net, request, fit) for (net, fit), request in zip(found, requests)]


def _fit(space: Workspace, trainings: Sequence[TrainingSet], grids: list[PenaltyGrid]) -> list[Ref]:
    reader = all_views(space.data)
    requests = [Request.of(space, reader, grid, training) for training, grid in zip(trainings, grids)]
    fits = fit_views(space, requests)
    return [fits[request.key] for request in requests]


def table_of(fit: ViewFit, cv: object) -> DevianceTable:
    if fit.table is None:
        raise InputError(
            f"cv={cv!r} leaves no fold with both classes, or an event or a count, to train on. Use other folds."
        )
    return fit.table


def best_net(fits: list[ViewFit], cv: object) -> tuple[NetFit, ViewFit]:
    """From the fits of a grid's rows, by falling mixing value. Ties go to the sparser model."""
    tables = [table_of(fit, cv) for fit in fits]
    deviances = np.vstack([table.deviances for table in tables])
    best = np.array(np.unravel_index(first_best(deviances.ravel(), 2 * TIE), deviances.shape))
    fit = fits[0] if best[0] < len(tables[0].deviances) else fits[1]
    [features] = fit.model.coef.nonzero()
    net = NetFit(
        lambdas=np.vstack([table.lambdas for table in tables]),
        deviances=deviances,
        best=best,
        features=features,
        scaling=fit.model.scaling.take(features),
        coef=fit.model.coef[features],
        intercept=fit.model.intercept,
        covariate_weights=fit.covariate_weights,
        confound_slopes=fit.model.confound_slopes,
        empty_cells=fit.empty_cells,
        pattern=fit.model.pattern,
    )
    return net, replace(fit, model=None, table=None)
