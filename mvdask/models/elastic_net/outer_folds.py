"""The elastic net on a whole cohort, or on many outer folds that share their reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mvdask.cohort.views import Data
from mvdask.engine.feature_tally import FeatureTally, tally_features
from mvdask.engine.workspace import Workspace
from mvdask.glm.penalty import PenaltyGrid
from mvdask.models.analysis import FoldResult, OuterFold
from mvdask.models.cross_fitting import Extras
from mvdask.models.elastic_net.fitted import FittedNet, spans_of
from mvdask.models.elastic_net.search import TunedNet, fit_nets
from mvdask.models.encoded_fold import EncodedFold, FoldFit, base_rate

NETS_AT_ONCE = 10


def fit_folds(space: Workspace, folds: Sequence[EncodedFold], grid: PenaltyGrid) -> list[FoldFit[TunedNet]]:
    nets = iter(fit_nets(space, [training for fold in folds for training in fold.trainings], grid))
    return [FoldFit(fold, [next(nets) for _ in fold.trainings]) for fold in folds]


def fitted_nets(fit: FoldFit[TunedNet], grid: PenaltyGrid, data: Data) -> list[FittedNet]:
    """For each response. `data` holds the training subjects."""
    trainings = fit.fold.trainings
    return [FittedNet.of(own.net, grid.l1_ratios, base_rate(t.target), data) for own, t in zip(fit.parts, trainings)]


@dataclass(frozen=True)
class NetFolds:
    """The elastic net's `CrossFit`. A unit is one outer fold."""

    space: Workspace
    grid: PenaltyGrid
    extras: Extras
    encode: Callable[[OuterFold], EncodedFold]
    n_responses: int

    def batch_size(self, folds: Sequence[OuterFold]) -> int:
        return max(1, NETS_AT_ONCE // self.n_responses)

    def units(self, folds: Sequence[OuterFold]) -> list[EncodedFold]:
        return [self.encode(fold) for fold in folds]

    def compute(self, units: Sequence[EncodedFold], title: str) -> list[FoldFit[TunedNet]]:
        return fit_folds(self.space.afresh(), units, self.grid)

    def assemble(self, folds: Sequence[OuterFold], computed: list[FoldFit[TunedNet]], title: str) -> list[FoldResult]:
        results = []
        for fold, fit in zip(folds, computed):
            nets = fitted_nets(fit, self.grid, self.space.data.take(fold.train))
            results.append(fit.result([net.details() for net in nets], {}, self.extras))
        if self.extras.features:
            results[0].features = self._tallies(computed)
        return results

    def _tallies(self, fits: list[FoldFit[TunedNet]]) -> dict[str, list[FeatureTally]]:
        by_response = zip(*(fit.parts for fit in fits))
        groups = [[(net.request, net.fit) for net in nets] for nets in by_response]
        tallies = [tally for tally in tally_features(self.space.afresh(), groups) if tally]
        spans = spans_of({path: view.reader.n_features for path, view in self.space.data.views.items()})
        return {path: [tally.take(span) for tally in tallies] for path, span in spans.items() if tallies}
