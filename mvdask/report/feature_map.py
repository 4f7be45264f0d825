"""What a figure of one view's features draws: a value for each, which of them to show, and where they lie."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize

from mvdask.cohort import anatomy
from mvdask.cohort.maps import Space, n_places
from mvdask.errors import InputError
from mvdask.evaluation.feature_files import Fitted, feature_table, model_of
from mvdask.models.base import Label
from mvdask.report.scales import feature_unit

Show = Literal["pattern", "weight"]
Layout = Literal["volume", "surface", "markers", "connectome", "matrix", "ranked"]
LEAST_Z = 2
TOP_SHARE_OF_VOXELS = 0.05
TOP_SHARE_OF_REGIONS = 0.25
MOST_EDGES = 40
MOST_LISTED = 10_000


@dataclass(frozen=True)
class FeatureMap:
    view: str
    label: Label | None  # The class, if each has its own features.
    table: pd.DataFrame  # By feature, as `Evaluation.features` gives it.
    column: Show
    title: str  # Of the scale.
    space: Space
    top: float | None  # The share of the features to show, if the user chose it.

    @staticmethod
    def of(
        result: Fitted, view: str, show: Show | None = None, label: Label | None = None, top: float | None = None
    ) -> "FeatureMap":
        """By default it shows patterns. A model that release 0.1.0 saved has only weights."""
        model = model_of(result)
        table = feature_table(result, view, label)
        if show not in (None, "pattern", "weight"):
            raise InputError(f"show must be 'pattern' or 'weight', not {show!r}.")
        if top is not None and not 0 < top <= 1:
            raise InputError(f"top is the share of the features to show, above 0 and at most 1, not {top!r}.")
        if show == "pattern" and show not in table:
            raise InputError("mvdask 0.1.0 fitted this model, and kept no patterns. Fit it again.")
        if show == "weight" and show not in table:
            raise InputError(f"View {view!r} has several learners, and so no one set of weights. Show patterns.")
        column: Show = show or ("pattern" if "pattern" in table else "weight")
        title = "Pattern" if column == "pattern" else f"Weight {feature_unit(model.standardize)}"
        return FeatureMap(view, label, table, column, title, model.features_[view].space or {}, top)

    @property
    def values(self) -> pd.Series:
        return self.table[self.column].fillna(0)

    @property
    def template(self) -> str | None:
        return anatomy.anatomy_of(self.space).get("template")

    @property
    def parcels(self) -> anatomy.Parcels | None:
        """The atlas, if the features are its regions."""
        return None if self.edges else anatomy.anatomy_of(self.space).get("parcels")

    @property
    def grid(self) -> Space:
        """The space of the voxels or vertices to paint."""
        return self.parcels["space"] if self.parcels else self.space

    @cached_property
    def edges(self) -> anatomy.Edges | None:
        return anatomy.edges_of(self.table.index, self.space)

    @cached_property
    def coordinates(self) -> pd.DataFrame | None:
        return anatomy.coordinates_of(anatomy.anatomy_of(self.space))

    @property
    def is_dense(self) -> bool:
        """Whether the features are voxels or vertices, which have numbers for names."""
        return self.table.index.dtype.kind == "i" and "format" in self.space

    @cached_property
    def layout(self) -> Layout:
        """The best way to draw it that what is known of the view allows."""
        if self.edges:
            return "matrix" if self.coordinates is None else "connectome"
        if anatomy.is_volume(self.grid):
            return "volume"
        if self.template == anatomy.FSAVERAGE:
            return "surface"
        return "ranked" if self.coordinates is None else "markers"

    @property
    def has_z(self) -> bool:
        return self.column == "pattern" and "z" in self.table

    @cached_property
    def n_largest(self) -> int:
        """How many of the features may be shown on the brain."""
        count = len(self.table)
        if self.top is None and self.edges:
            return min(MOST_EDGES, int(np.ceil(TOP_SHARE_OF_REGIONS * count)))
        return int(np.ceil(count * (self.top or (TOP_SHARE_OF_VOXELS if self.is_dense else TOP_SHARE_OF_REGIONS))))

    @cached_property
    def shown(self) -> pd.Series:
        """The values, with 0 for all but the largest. Unless the user chose, those that vary over the fits go too."""
        size = self.values.abs()
        kept = size >= size.nlargest(self.n_largest).min()
        if self.has_z and self.top is None:
            kept &= self.table["z"].abs() >= LEAST_Z
        return self.values.where(kept, 0)

    @cached_property
    def norm(self) -> Normalize:
        """Symmetric about zero. A few extreme voxels do not set it."""
        size = self.values.abs()
        limit = size.nlargest(1 + len(size) // 1000).min() or size.max() or 1
        return Normalize(-limit, limit)

    def painted(self) -> np.ndarray:
        """What is shown, for each voxel or vertex of `grid`. It is NaN outside the view."""
        if self.parcels:
            by_region = self.shown.reindex(anatomy.anatomy_of(self.space)["regions"])
            return np.append(by_region, np.nan)[anatomy.parcel_labels(self.parcels)]
        values = np.full(n_places(self.grid), np.nan)
        values[self.table.index] = self.shown
        return values

    def matrix(self, values: pd.Series) -> np.ndarray:
        """(regions, regions): some values of the connections. It is NaN where there is none."""
        assert self.edges is not None
        regions, first, second = self.edges
        matrix = np.full((len(regions), len(regions)), np.nan)
        matrix[first, second] = values
        matrix[second, first] = values
        return matrix

    def numbers(self) -> pd.DataFrame:
        """The table behind a figure, largest first. Of voxels and vertices it has only those that are shown."""
        table = self.table
        if self.is_dense:
            table = table[self.shown != 0]
        if self.is_dense and anatomy.is_volume(self.space):
            points = anatomy.millimetres(self.space, table.index.to_numpy())
            table = pd.DataFrame(points, table.index, ["x", "y", "z"]).join(table.rename(columns={"z": "z_score"}))
        return table.sort_values(self.column, key=np.abs, ascending=False, kind="stable").head(MOST_LISTED)
