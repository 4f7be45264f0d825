"""A section's features: those of one grid or of both hemispheres, or the connections between its regions."""

import hashlib
import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mvdask.cohort.anatomy import Anatomy, anatomy_of, atlas_anatomy, edge_names, parcel_labels, with_anatomy
from mvdask.cohort.maps import Space
from mvdask.errors import InputError
from mvdask.study.findings import Findings
from mvdask.study.images.formats import Grid
from mvdask.study.images.grids import Output, Picker, make_picker
from mvdask.study.spec.records import ImageSpec

MAX_REGIONS = 5000


@dataclass(frozen=True)
class Extractor:
    """Turns a scan into features."""

    pickers: list[Picker]  # One for each hemisphere.
    connectivity: str | None  # None unless the volumes are points in time.

    @property
    def n_features(self) -> int:
        n_picked = sum(picker.n_features for picker in self.pickers)
        return math.comb(n_picked, 2) if self.connectivity else n_picked

    def combine(self, picked: list[np.ndarray]) -> np.ndarray:
        """Join each hemisphere's (volumes, picked values) into (chosen volumes, features)."""
        values = picked[0] if len(picked) == 1 else np.hstack(picked)
        return connections(values, self.connectivity)[None] if self.connectivity else values


def connections(series: np.ndarray, kind: str) -> np.ndarray:
    """Return what lies above the diagonal of the connectivity matrix of a (time, regions) series.

    A region without signal has NaN for its connections. A time point with a gap, as after censoring, is left out.
    """
    has_signal = np.fmax.reduce(series) > np.fmin.reduce(series)
    signals = series[:, has_signal].astype(float)
    signals = signals[~np.isnan(signals).any(axis=1)]
    matrix = np.full((series.shape[1],) * 2, np.nan)
    if len(signals) >= 3 and has_signal.sum() >= 2:
        with np.errstate(invalid="ignore", divide="ignore"):
            correlate = _partial_correlation if kind == "partial" else _correlation
            matrix[np.ix_(has_signal, has_signal)] = correlate(signals)
    upper = matrix[np.triu_indices(len(matrix), 1)]
    return np.arctanh(np.clip(upper, -1 + 1e-7, 1 - 1e-7)) if kind == "fisher-z" else upper


def _correlation(signals: np.ndarray) -> np.ndarray:
    return np.corrcoef(signals, rowvar=False)


def _partial_correlation(signals: np.ndarray) -> np.ndarray:
    """Shrinkage keeps the covariance invertible when there are fewer time points than regions."""
    from sklearn.covariance import LedoitWolf

    standardised = np.nan_to_num((signals - signals.mean(axis=0)) / signals.std(axis=0))
    precision = LedoitWolf().fit(standardised).precision_
    scale = np.sqrt(np.diag(precision))
    return -precision / np.outer(scale, scale)


def make_extractor(spec: ImageSpec, grids: list[Grid], owner: str) -> tuple[Extractor, list[Output], Findings]:
    """Read a section's masks and atlases. `grids` has the grid of most files of each hemisphere."""
    findings = Findings()
    is_series = spec.source == "timeseries"
    if is_series and grids[0].format != "vector" and not spec.sides[0].atlas:
        raise InputError("its time series are of voxels or vertices. Name an 'atlas', whose regions to connect.")
    pickers = []
    by_side = []
    for side, grid in zip(spec.sides, grids):
        picker, outputs, warnings = make_picker(spec, side, grid)
        pickers.append(picker)
        by_side.append(outputs)
        for message in warnings:
            findings.warn(owner, message)
    outputs = by_side[0] if len(by_side) == 1 else _both_hemispheres(spec, pickers, by_side)
    if is_series:
        return Extractor(pickers, spec.connectivity), [_connections_of(outputs[0])], findings
    return Extractor(pickers, None), outputs, findings


def _both_hemispheres(spec: ImageSpec, pickers: list[Picker], by_side: list[list[Output]]) -> list[Output]:
    if spec.regions == "views":
        return [
            replace(output, name=f"{side.name}_{output.name}", columns=_shifted(output.columns, start))
            for side, outputs, start in zip(spec.sides, by_side, (0, pickers[0].n_features))
            for output in outputs
        ]
    (left,), (right,) = by_side
    are_surfaces = not any(picker.grid.affine is not None or picker.grid.format == "cifti" for picker in pickers)
    if left.features.dtype.kind != "i":
        names = [f"{side.name}_{name}" for side, out in zip(spec.sides, (left, right)) for name in out.features]
        atlases = "".join(out.space.get("atlas", "") for out in (left, right))
        space: Space = {"format": "vector", "shape": [len(names)]}
        if atlases:
            space = {"format": "regions", "atlas": hashlib.sha256(atlases.encode()).hexdigest()[:32]}
        if are_surfaces and "parcels" in anatomy_of(left.space):
            space = with_anatomy(space, _both_atlases(left, right, names))
        return [Output("", slice(None), pd.Index(names, object), space)]
    if not are_surfaces:
        raise InputError("'hemispheres' joins two surfaces, and these files are not. Give each its own view.")
    sizes = [picker.grid.shape[0] for picker in pickers]
    return [Output("", slice(None), left.features.append(right.features + sizes[0]), _two_surfaces(sizes))]


def _two_surfaces(sizes: list[int]) -> Space:
    """CIFTI is the one format that holds both hemispheres, so the view's maps are written in it."""
    models = [
        {"structure": f"CIFTI_STRUCTURE_CORTEX_{name}", "vertices": size, "indices": f"0-{size - 1}"}
        for name, size in zip(("LEFT", "RIGHT"), sizes)
    ]
    return {"format": "cifti", "models": models}


def _both_atlases(left: Output, right: Output, names: list[str]) -> Anatomy:
    first, second = (parcel_labels(anatomy_of(side.space)["parcels"]) for side in (left, right))
    places = np.r_[first, np.where(second < 0, -1, second + len(left.features))]
    labelled = np.flatnonzero(places >= 0)
    return atlas_anatomy(_two_surfaces([len(first), len(second)]), labelled, places[labelled], names)


def _shifted(columns: slice, by: int) -> slice:
    return slice(columns.start + by, columns.stop + by)


def _connections_of(regions: Output) -> Output:
    if not 2 <= len(regions.features) <= MAX_REGIONS:
        raise InputError(
            f"its time series have {len(regions.features):,} regions, and connectivity takes 2 to {MAX_REGIONS:,}. "
            "If each row is a region, say transpose = true."
        )
    nodes = regions.features.tolist()
    names = pd.Index(edge_names(nodes), object)
    atlas = {"atlas": regions.space["atlas"]} if "atlas" in regions.space else {}
    space = {"format": "matrix", "shape": [len(names)], **atlas}
    return Output("", slice(None), names, with_anatomy(space, {**anatomy_of(regions.space), "regions": nodes}))
