"""Simulated studies as the files that researchers bring: images, a mask, tables and a study file.

A file that is there already is kept unless `overwrite` is set, so edits survive and an interrupted run resumes.
"""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip

from mvdask.cohort.simulate import (
    INFORMATIVE,
    PAPER_VIEWS,
    SIZES,
    VOXELS,
    SimulatedView,
    simulate_subjects,
    simulate_views,
)
from mvdask.cohort.simulate_stages import simulate_stages
from mvdask.runtime import files
from mvdask.runtime.graph import Graph

N_SUBJECTS = 249
BAND = 16  # subjects simulated at once
VOXEL_MM = {"small": 9.0, "paper": 2.0}
FIELD_MM = np.array([182, 218, 182])
CORNER_MM = np.array([-90, -126, -72])
BLOB_MM, BLOB_CENTRE = 13, np.array([-28, -42, 22])
OWN_FILE = ("functional/centrality", "functional/alff", "functional/falff")  # the other maps share a 4-D file
_OPENING = """\
# A simulated study, and a template for your own. Paths are relative to this file.
# Each view is named by a path, and the paths are the hierarchy.

[subjects]
table = "data/participants.csv"
id = "subject"
outcome = "diagnosis"
"""


@dataclass(frozen=True)
class _Folder:
    root: Path
    overwrite: bool

    def wants(self, name: str) -> bool:
        return self.overwrite or not (self.root / name).exists()

    def write(self, name: str, content: bytes) -> None:
        if self.wants(name):
            files.write_bytes(str(self.root / name), content)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        if self.wants(name):
            self.write(name, _csv(table))

    def write_image(self, name: str, array: np.ndarray, affine: np.ndarray) -> None:
        self.write(name, igzip.compress(nib.Nifti1Image(array, affine).to_bytes(), 1, mtime=0))


def _csv(table: pd.DataFrame) -> bytes:
    """Through Arrow, which formats a million numbers ten times faster than pandas."""
    from pyarrow import BufferOutputStream, Table, csv

    sink = BufferOutputStream()
    csv.write_csv(Table.from_pandas(table.round(3).reset_index()), sink)
    return bytes(sink.getvalue())


def disk_bytes(size: str) -> int:
    """Roughly, for the files and the store together."""
    return 2 * 4 * N_SUBJECTS * sum(_widths(size).values())


def _widths(size: str) -> dict[str, int]:
    return {path: SIZES[size] if width == VOXELS else width for path, width in PAPER_VIEWS.items()}


def write_imaging_study(root: Path, size: str = "small", overwrite: bool = False) -> None:
    """The StaPLR paper's 40 measures. In the informative map, the signal lies in one blob."""
    folder, subjects = _Folder(root.absolute(), overwrite), simulate_subjects(N_SUBJECTS, 0)
    mask, affine = _brain(size)
    distance = np.linalg.norm(nib.affines.apply_affine(affine, np.argwhere(mask)) - BLOB_CENTRE, axis=1)
    maps = [path for path, width in PAPER_VIEWS.items() if width == VOXELS]
    patterns = dict.fromkeys(maps, 3 * np.exp(-0.5 * (distance / BLOB_MM) ** 2))
    views = simulate_views((subjects["diagnosis"] == "AD").to_numpy(), _widths(size), INFORMATIVE, 0, patterns)
    stacks = {path.rpartition("/")[2]: [path] for path in maps if path in OWN_FILE}
    stacks["networks"] = [path for path in maps if path not in OWN_FILE]
    graph, everything = Graph(), slice(0, None)
    tasks, sections = [], {}
    for name, paths in stacks.items():
        template = f"data/{name}/{{subject}}.nii.gz"
        names = [template.format(subject=subject) for subject in subjects.index]
        for start in range(0, N_SUBJECTS, BAND):
            if any(map(folder.wants, band := names[start : start + BAND])):
                tasks.append(graph.add(_write_band, folder, band, start, [views[p] for p in paths], mask, affine))
        for volume, path in enumerate(paths, 1):
            which = f"volume = {volume}  # of a 4-D file, counting from 1\n" if len(paths) > 1 else ""
            sections[path] = f'images = "{template}"\nmask = "data/mask.nii.gz"\n{which}'
    graph.compute(tasks, "Simulating images")
    folder.write_image("data/mask.nii.gz", mask.astype(np.uint8), affine)
    for path in views.keys() - maps:
        values = views[path].block(everything, everything).astype(float)
        names = [f"{path.rpartition('/')[2]}_{k + 1}" for k in range(values.shape[1])]
        sections[path] = _table_view(folder, path, pd.DataFrame(values, subjects.index, names))
    _write_study(folder, subjects, {path: sections[path] for path in views})


def write_stages_study(root: Path, overwrite: bool = False) -> None:
    """Three stages of disease in six modalities, like the CaMCCo paper's."""
    folder, (views, subjects) = _Folder(root.absolute(), overwrite), simulate_stages(seed=0)
    _write_study(folder, subjects, {path: _table_view(folder, path, table) for path, table in views.items()})


def _table_view(folder: _Folder, path: str, table: pd.DataFrame) -> str:
    folder.write_table(f"data/{path}.csv", table)
    return f'table = "data/{path}.csv"\n'


def _write_study(folder: _Folder, subjects: pd.DataFrame, sections: dict[str, str]) -> None:
    folder.write_table("data/participants.csv", subjects)
    text = _OPENING + "".join(f'\n[views."{path}"]\n{keys}' for path, keys in sections.items())
    folder.write("study.toml", text.encode())


def _write_band(
    folder: _Folder, names: list[str], start: int, views: list[SimulatedView], mask: np.ndarray, affine: np.ndarray
) -> None:
    blocks = [view.block(slice(start, start + len(names)), slice(0, None)) for view in views]
    image = np.zeros((*mask.shape, len(views)), np.float32, order="F")
    for row, name in enumerate(names):
        image[mask] = np.column_stack([block[row] for block in blocks])
        folder.write_image(name, image if len(views) > 1 else image[..., 0], affine)


def _brain(size: str) -> tuple[np.ndarray, np.ndarray]:
    """Hemispheres, temporal lobes and a cerebellum as ellipsoids, grown until they hold the paper's voxel count."""
    affine = nib.affines.from_matvec(np.eye(3) * VOXEL_MM[size], CORNER_MM)
    shape = tuple(np.ceil(FIELD_MM / VOXEL_MM[size]).astype(int))
    points = nib.affines.apply_affine(affine, np.indices(shape).reshape(3, -1).T)
    points[:, 0] = np.abs(points[:, 0])
    lobes = [((24, -18, 24), (40, 84, 48)), ((42, -20, -12), (24, 46, 24)), ((14, -60, -32), (36, 28, 22))]
    depth = np.min([np.linalg.norm((points - centre) / radii, axis=1) for centre, radii in lobes], axis=0)
    mask = np.zeros(len(points), bool)
    mask[np.argsort(depth, kind="stable")[: SIZES[size]]] = True
    return mask.reshape(shape), affine
