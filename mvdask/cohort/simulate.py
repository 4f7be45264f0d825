"""Simulated cohorts with known informative views, shaped like the StaPLR paper's."""

import os
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize

from mvdask.cohort.chunks import CHUNK_COLUMNS, chunk_shape
from mvdask.cohort.writer import write_cohort
from mvdask.errors import InputError, some

VOXELS = 190_981
_MATRICES = ("full_20", "full_70", "partial_20", "partial_70")
_MAPS = (
    *("visual_1", "visual_2", "visual_3", "default_mode", "cerebellum", "sensorimotor", "auditory", "executive"),
    *("frontoparietal_1", "frontoparietal_2", "left_hippocampus", "right_hippocampus", "centrality", "alff", "falff"),
)
# The number of features in each of the paper's 40 measures (van Loon et al., 2022, table 1).
PAPER_VIEWS = {
    "structural/grey_matter_density": 48,
    "structural/subcortical_volume": 14,
    **{f"structural/{name}": 68 for name in ("thickness", "area", "curvature")},
    **{
        f"diffusion/{name}": 20
        for name in ("anisotropy", "mean_diffusivity", "axial_diffusivity", "radial_diffusivity")
    },
    **{
        f"functional/{kind}_{matrix}": sizes[matrix.endswith("70")]
        for kind, sizes in {"fc": (190, 2415), "fc_sd": (190, 2415), "states": (5, 5), "graph": (124, 424)}.items()
        for matrix in _MATRICES
    },
    **{f"functional/{name}": VOXELS for name in _MAPS},
}
# How far apart the classes lie in each informative view, in SDs of that view's own disease score.
INFORMATIVE = {
    "structural/grey_matter_density": 1.6,
    "structural/thickness": 1.5,
    "diffusion/mean_diffusivity": 1.3,
    "functional/alff": 1.4,
}
SIZES = {"small": 2_000, "paper": VOXELS}  # The voxels in a map.
N_FACTORS = 8


@dataclass(frozen=True)
class SimulatedView:
    """Noise, plus a few factors that all features share, plus a disease score on some of the features."""

    seed: tuple[int, int]
    factors: np.ndarray  # (subjects, N_FACTORS + 1). The last is the disease score.
    pattern: np.ndarray  # Each feature's loading on that score.

    @staticmethod
    def draw(seed: tuple[int, int], status: np.ndarray, effect: float, pattern: np.ndarray) -> "SimulatedView":
        factors = np.random.default_rng(seed).standard_normal((len(status), N_FACTORS + 1), np.float32)
        factors[:, -1] -= effect * (status - status.mean())
        return SimulatedView(seed, factors, pattern.astype(np.float32))

    def block(self, rows: slice, columns: slice) -> np.ndarray:
        """Draw a block. Its seeds depend on its corner alone, so blocks may be drawn in any order."""
        pattern = self.pattern[columns]
        factors = self.factors[rows]
        rng = np.random.default_rng([*self.seed, 0, columns.start])
        loadings = rng.standard_normal((N_FACTORS, len(pattern)), np.float32)
        noise = np.random.default_rng([*self.seed, 1 + rows.start, columns.start])
        values = noise.standard_normal((len(factors), len(pattern)), np.float32)
        values += factors @ np.vstack([0.25 * loadings, pattern])
        return values + 3

    def lazy(self) -> da.Array:
        shape = (len(self.factors), len(self.pattern))
        chunks = da.core.normalize_chunks((chunk_shape(*shape)[0], CHUNK_COLUMNS), shape)
        name = f"simulated-{tokenize(self.seed, self.factors, self.pattern)}"
        tasks = {
            (name, *at): (self.block, *where)
            for at, where in zip(np.ndindex(*map(len, chunks)), da.core.slices_from_chunks(chunks))
        }
        return da.Array(tasks, name, chunks, meta=np.empty((0, 0), np.float32))


def paper_widths(size: str) -> dict[str, int]:
    """Return the number of features in each of the paper's measures, with its voxel maps at one of `SIZES`."""
    return {path: SIZES[size] if width == VOXELS else width for path, width in PAPER_VIEWS.items()}


def simulate_subjects(n_subjects: int, seed: int, prevalence: float = 76 / 249) -> pd.DataFrame:
    rng = np.random.default_rng([seed, 0])
    case = rng.permutation(n_subjects) < round(prevalence * n_subjects)
    variables = {
        "diagnosis": np.where(case, "AD", "control"),
        "age": np.round(rng.normal(68 + 2 * case, 8), 1),
        "sex": rng.choice(["F", "M"], n_subjects),
        "site": rng.choice(["north", "south", "west"], n_subjects),
    }
    return pd.DataFrame(variables, pd.Index([f"sub-{i + 1:04}" for i in range(n_subjects)], name="subject"))


def simulate_views(
    status: np.ndarray,
    widths: dict[str, int],
    effects: dict[str, float],
    seed: int,
    patterns: dict[str, np.ndarray] | None = None,
) -> dict[str, SimulatedView]:
    """`status` says how ill each subject is. By default a third of a view's features carry its disease score."""
    views = {}
    for number, (path, width) in enumerate(widths.items(), 1):
        pattern = (patterns or {}).get(path, 0.7 * (np.arange(width) % 3 == 0))
        views[path] = SimulatedView.draw((seed, number), status.astype(float), effects.get(path, 0), pattern)
    return views


def simulate_cohort(
    path: str | os.PathLike[str],
    size: str = "small",
    *,
    n_subjects: int = 249,
    views: dict[str, int] | None = None,
    effects: dict[str, float] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> xr.DataTree:
    """Write a simulated cohort store, with the outcome `diagnosis` ("AD" or "control").

    Parameters
    ----------
    path
        A folder or an fsspec URL.
    size
        "paper" gives the StaPLR paper's 40 measures with 2.9 million features; "small" shrinks its voxel maps.
    n_subjects
        The number of subjects, of whom about 3 in 10 are cases.
    views
        Path -> number of features, in place of those measures.
    effects
        Path -> distance between the classes, in SDs. Default: four of the paper's measures, so that views with
        other names are noise.
    seed
        The same seed gives the same cohort.
    overwrite
        Replace a store that is already there.

    Returns
    -------
    xarray.DataTree
        The new cohort, as `open_cohort` returns it.

    Examples
    --------
    >>> cohort = mvdask.simulate_cohort("cohort.zarr", views={"mri": 68, "blood": 5}, effects={"blood": 1.5})
    """
    if size not in SIZES:
        raise InputError(f"size must be one of {list(SIZES)}, not {size!r}.")
    widths = views or paper_widths(size)
    unknown = [name for name in effects or {} if name not in widths]
    if unknown:
        raise InputError(f"effects names {some(unknown)}, but the views are {some(widths)}. Give a view's whole path.")
    subjects = simulate_subjects(n_subjects, seed)
    status = (subjects["diagnosis"] == "AD").to_numpy()
    simulated = simulate_views(status, widths, INFORMATIVE if effects is None else effects, seed)
    return write_cohort(path, {name: view.lazy() for name, view in simulated.items()}, subjects, overwrite=overwrite)
