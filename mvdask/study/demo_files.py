"""Simulated studies as the files that researchers bring: images, a mask, tables and a study file.

A file that is there already is kept unless `overwrite` is set, so edits survive and an interrupted run resumes.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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
    paper_widths,
    simulate_subjects,
    simulate_views,
)
from mvdask.cohort.simulate_stages import simulate_stages
from mvdask.runtime import files
from mvdask.runtime.graph import Graph

N_SUBJECTS = 249
BAND = 16  # This many subjects are simulated at once.
VOXEL_MM = {"small": 9.0, "paper": 2.0}
FIELD_MM = np.array([182, 218, 182])
CORNER_MM = np.array([-90, -126, -72])
BLOB_MM = 13
BLOB_CENTRE = np.array([-30, -24, -10])  # The left hippocampus.
OWN_FILE = ("functional/centrality", "functional/alff", "functional/falff")  # The other maps share a 4-D file.
_OPENING = """\
# A simulated study, and a template for your own. Paths are relative to this file.
# Each view is named by a path, and the paths are the hierarchy.

[subjects]
table = "data/participants.csv"
id = "subject"
outcome = "diagnosis"
# categorical = ["site"]  # where categories are written as numbers
# groups = "family"  # for relatives, or for several visits of one person
"""


class _Brain(NamedTuple):
    mask: np.ndarray
    affine: np.ndarray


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
    """Write through Arrow, which formats a million numbers ten times faster than pandas."""
    from pyarrow import BufferOutputStream, Table, csv

    sink = BufferOutputStream()
    csv.write_csv(Table.from_pandas(table.round(3).reset_index()), sink)
    return bytes(sink.getvalue())


def disk_bytes(size: str) -> int:
    """Estimate the room that the files and the store take together."""
    return 2 * 4 * N_SUBJECTS * sum(paper_widths(size).values())


def write_imaging_study(root: Path, size: str = "small", overwrite: bool = False) -> None:
    """Write the StaPLR paper's 40 measures. In the informative map, the signal lies in one blob."""
    folder = _Folder(root.absolute(), overwrite)
    subjects = simulate_subjects(N_SUBJECTS, 0)
    brain = _brain(size)
    distance = np.linalg.norm(nib.affines.apply_affine(brain.affine, np.argwhere(brain.mask)) - BLOB_CENTRE, axis=1)
    maps = [path for path, width in PAPER_VIEWS.items() if width == VOXELS]
    patterns = dict.fromkeys(maps, 3 * np.exp(-0.5 * (distance / BLOB_MM) ** 2))
    status = (subjects["diagnosis"] == "AD").to_numpy()
    views = simulate_views(status, paper_widths(size), INFORMATIVE, 0, patterns)
    sections = _image_views(folder, {path: views[path] for path in maps}, subjects.index, brain)
    for path in views.keys() - maps:
        values = views[path].block(slice(0, None), slice(0, None)).astype(float)
        names = [f"{path.rpartition('/')[2]}_{k + 1}" for k in range(values.shape[1])]
        sections[path] = _table_view(folder, path, pd.DataFrame(values, subjects.index, names))
    _write_study(folder, subjects, {path: sections[path] for path in views})


def _image_views(folder: _Folder, views: dict[str, SimulatedView], ids: pd.Index, brain: _Brain) -> dict[str, str]:
    """Write the images and their mask, and return each view's keys for the study file."""
    stacks = {path.rpartition("/")[2]: [path] for path in views if path in OWN_FILE}
    stacks["networks"] = [path for path in views if path not in OWN_FILE]
    graph = Graph()
    tasks = []
    sections = {}
    for name, paths in stacks.items():
        template = f"data/{name}/{{subject}}.nii.gz"
        for start in range(0, len(ids), BAND):
            names = [template.format(subject=subject) for subject in ids[start : start + BAND]]
            if any(map(folder.wants, names)):
                tasks.append(graph.add(_write_band, folder, names, start, [views[path] for path in paths], brain))
        for volume, path in enumerate(paths, 1):
            which = f"volume = {volume}  # of a 4-D file, counting from 1\n" if len(paths) > 1 else ""
            sections[path] = f'images = "{template}"\nmask = "data/mask.nii.gz"\ntemplate = "MNI"\n{which}'
    graph.compute(tasks, "Simulating images")
    folder.write_image("data/mask.nii.gz", brain.mask.astype(np.uint8), brain.affine)
    return sections


def write_stages_study(root: Path, overwrite: bool = False) -> None:
    """Write three stages of disease in six modalities, like the CaMCCo paper's."""
    folder = _Folder(root.absolute(), overwrite)
    views, subjects = simulate_stages(seed=0)
    _write_study(folder, subjects, {path: _table_view(folder, path, table) for path, table in views.items()})


def _table_view(folder: _Folder, path: str, table: pd.DataFrame) -> str:
    folder.write_table(f"data/{path}.csv", table)
    return f'table = "data/{path}.csv"\n'


def _write_study(folder: _Folder, subjects: pd.DataFrame, sections: dict[str, str]) -> None:
    folder.write_table("data/participants.csv", subjects)
    text = _OPENING + "".join(f'\n[views."{path}"]\n{keys}' for path, keys in sections.items())
    folder.write("study.toml", text.encode())


def _write_band(folder: _Folder, names: list[str], start: int, views: list[SimulatedView], brain: _Brain) -> None:
    mask, affine = brain
    blocks = [view.block(slice(start, start + len(names)), slice(0, None)) for view in views]
    image = np.zeros((*mask.shape, len(views)), np.float32, order="F")
    for row, name in enumerate(names):
        image[mask] = np.column_stack([block[row] for block in blocks])
        folder.write_image(name, image if len(views) > 1 else image[..., 0], affine)


def _brain(size: str) -> _Brain:
    """Grow hemispheres, temporal lobes and a cerebellum as ellipsoids, until they hold the paper's voxel count."""
    affine = nib.affines.from_matvec(np.eye(3) * VOXEL_MM[size], CORNER_MM)
    shape = tuple(np.ceil(FIELD_MM / VOXEL_MM[size]).astype(int))
    points = nib.affines.apply_affine(affine, np.indices(shape).reshape(3, -1).T)
    points[:, 0] = np.abs(points[:, 0])
    lobes = [((24, -18, 24), (40, 84, 48)), ((42, -20, -12), (24, 46, 24)), ((14, -60, -32), (36, 28, 22))]
    depth = np.min([np.linalg.norm((points - centre) / radii, axis=1) for centre, radii in lobes], axis=0)
    mask = np.zeros(len(points), bool)
    mask[np.argsort(depth, kind="stable")[: SIZES[size]]] = True
    return _Brain(mask.reshape(shape), affine)
