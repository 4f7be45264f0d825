"""Bring a store into line with a study, writing only the views that are new or changed.

A finished store stays whole while that goes on: a view that would replace part of it is written to a draft, and
moved in at the end. Each band of images leaves a checkpoint, so that a killed run resumes.
"""

import os
import warnings
from collections.abc import Collection
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import xarray as xr

from mvdask.cohort import store
from mvdask.cohort.chunks import StoredMatrix
from mvdask.cohort.hierarchy import is_within
from mvdask.cohort.history import FOLLOW_UP
from mvdask.errors import counted, some
from mvdask.runtime import files
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.cluster import on_worker, resources
from mvdask.runtime.graph import Graph, Ref
from mvdask.study.checking import CheckedStudy, Section, check_study
from mvdask.study.existing import Existing, marks, read_existing, readmitted, refuse_losses
from mvdask.study.images.views import ImageSection
from mvdask.study.newcomers import Newcomers
from mvdask.study.planned import PlannedView, WrittenBand, subject_counts
from mvdask.study.spec.records import SUBJECTS
from mvdask.study.subjects import Subjects

WORK = "__ingest"  # It lies inside the store, where no subject variable can have this name.


def ingest(study: str | os.PathLike[str], store: str | os.PathLike[str], *, overwrite: bool = False) -> xr.DataTree:
    """Check a study's files, write them to a cohort store, and open it.

    Run again, it resumes an interrupted ingest, or updates the store: views whose files and settings are
    unchanged are not rewritten, and newly excluded subjects are removed.

    Parameters
    ----------
    study
        The study file. docs/study-file.md describes it.
    store
        A folder or an fsspec URL.
    overwrite
        Write every view anew. Allow the store to lose views, variables or subjects that the study no longer has,
        and to take back subjects who are no longer excluded.

    Returns
    -------
    xarray.DataTree
        The cohort, as `open_cohort` returns it.

    Examples
    --------
    >>> cohort = mvdask.ingest("study.toml", "cohort.zarr")
    """
    return _ingest(files.locate(study), files.locate(store), overwrite)


def ingest_newcomers(study: str, url: str, newcomers: Newcomers) -> xr.DataTree:
    """Write a new store with just what a fitted model needs of some people's files, and open it."""
    return _ingest(study, url, overwrite=False, newcomers=newcomers)


def _ingest(study: str, url: str, overwrite: bool, newcomers: Newcomers | None = None) -> xr.DataTree:
    existing = on_worker(read_existing, url, overwrite)
    checked, subjects = _checked(study, newcomers=newcomers)
    back = readmitted(url, existing, subjects, checked.findings.counts[SUBJECTS].get("excluded", 0))
    who = f"{counted(len(back), 'subject')} no longer on an exclusion list: {some(back)}"
    if back and overwrite:
        checked.findings.warn(SUBJECTS, f"the store takes back {who}.")
    elif back:
        checked, subjects = _checked(study, back)
        checked.findings.warn(
            SUBJECTS, f"the store still leaves out {who}. Restore the list, or if they may return, ask to overwrite it."
        )
    for view in checked.views:
        store.check_folder_names(url, view.path)
    if not overwrite:
        refuse_losses(url, existing, subjects, checked.views)
    for message in checked.findings.warnings:
        warnings.warn(message, stacklevel=3)
    for message in _Update(url, existing, checked, subjects, overwrite).run():
        warnings.warn(message, stacklevel=3)
    return store.open_cohort(url)


def _checked(
    study: str, also_excluded: Collection[str] = (), newcomers: Newcomers | None = None
) -> tuple[CheckedStudy, Subjects]:
    checked = check_study(study, for_writing=True, also_excluded=also_excluded, newcomers=newcomers)
    checked.findings.raise_errors()
    assert checked.subjects is not None
    return checked, checked.subjects


@dataclass(frozen=True)
class _Placed:
    """A section to write, and the store or draft that it is written to."""

    section: Section
    home: str


@dataclass(frozen=True)
class _Update:
    """One ingest of a study that has passed its checks."""

    url: str
    existing: Existing
    study: CheckedStudy
    subjects: Subjects
    overwrite: bool

    def run(self) -> list[str]:
        """Write the store, and return the warnings about values that the checks could not see."""
        url = self.url
        existing = self.existing
        cohort_key = digest(repr(self.subjects.ids))
        sources = {view.path: digest(cohort_key, view.source) for view in self.study.views}
        rows = pd.util.hash_pandas_object(self.subjects.variables).to_numpy()
        table_key = digest(cohort_key, rows, self.subjects.table.attrs())
        attrs = self._lasting_attrs()
        placed = self._stale_sections(sources)
        if not existing.finished:
            on_worker(store.restart_store, url, self.subjects.table, attrs)

        written = self._write(placed, cohort_key)

        drafted = {view.path for item in placed if item.home != url for view in item.section.views}
        if drafted or existing.source != table_key or existing.views.keys() - sources.keys():
            # From here to the commit the store does not open. A kill leaves its finished views for the next run.
            if existing.finished:
                on_worker(store.restart_store, url, self.subjects.table, attrs)
            on_worker(store.prune_views, url, [path for path in sources if path not in drafted])
        graph = Graph()
        publications = []
        messages = []
        for item, bands in zip(placed, written):
            observed = np.hstack([band.observed for band in bands])
            for view, counts in zip(item.section.views, observed):
                publications.append(graph.add(_publish, url, item.home, view, counts, sources[view.path]))
            if isinstance(item.section, ImageSection):
                messages += item.section.screen(bands, self.subjects)
                present = observed.sum(axis=0) > 0
                self.study.findings.counts[item.section.path] |= subject_counts(present)
        graph.compute(publications)
        attrs[FOLLOW_UP] = {event: asdict(record) for event, record in self.subjects.follow_up.items()}
        attrs |= {"source": table_key, "ingested": self.study.findings.counts}
        on_worker(_commit, url, list(sources), attrs)
        return messages

    def _lasting_attrs(self) -> store.Attrs:
        """Return the root's attributes that a store keeps even while it is unfinished."""
        excluded = set(marks(self.subjects.excluded))
        if not self.overwrite:
            excluded |= self.existing.excluded
        return {"excluded": " ".join(sorted(excluded)), "absent": self.study.absent}

    def _stale_sections(self, sources: dict[str, str]) -> list[_Placed]:
        anew = self.existing.finished and self.overwrite
        unchanged = set() if anew else on_worker(_unchanged, self.url, sources)
        return [
            _Placed(section, self._home(section))
            for section in self.study.sections
            if any(view.path not in unchanged for view in section.views)
        ]

    def _home(self, section: Section) -> str:
        """Write straight into the store if that disturbs nothing finished, and else into the draft."""
        if not self.existing.finished:
            return self.url
        paths = [view.path.casefold() for view in section.views]
        taken = [path.casefold() for path in self.existing.views]
        collides = any(is_within(a, b) or is_within(b, a) for a in paths for b in taken)
        return f"{self.url}/{WORK}/draft" if collides or self.existing.ids != self.subjects.ids else self.url

    def _write(self, placed: list[_Placed], cohort_key: str) -> list[list[WrittenBand]]:
        """Fill each section's matrices, and return its bands from top to bottom."""
        task_bytes = resources().task_bytes
        graph = Graph()
        graph.folder = f"{self.url}/{WORK}/done"
        band_keys = self._lay_out(graph, placed, cohort_key, task_bytes)
        matrices = graph.compute([graph.add(_matrices, item.home, item.section.views) for item in placed])
        writes: list[list[Ref]] = []
        for item, own_matrices, keys in zip(placed, matrices, band_keys):
            if isinstance(item.section, ImageSection):
                writes.append(item.section.add_writes(graph, own_matrices, keys))
            else:
                writes.append(item.section.add_writes(graph, self.subjects, own_matrices[0], task_bytes))
        results = iter(graph.compute([ref for refs in writes for ref in refs], "Writing views"))
        return [[WrittenBand(*next(results)) for _ in refs] for refs in writes]

    def _lay_out(self, graph: Graph, placed: list[_Placed], cohort_key: str, task_bytes: int) -> list[list[str]]:
        """Begin every matrix that no checkpoint vouches for, and return the keys of each section's bands."""
        beginnings = []
        band_keys = []
        current_keys: set[str] = set()
        for item in placed:
            section = item.section
            if isinstance(section, ImageSection):
                height = section.band_height(task_bytes)
                paths = [view.path for view in section.views]
                key = digest(cohort_key, item.home, section.spec, section.extractor, height, paths)
                beginnings.append(graph.add(_begin, item.home, section.views, height, key=key, save=True))
                band_keys.append(section.band_keys(key, height))
                current_keys.update([key, *band_keys[-1]])
            else:
                beginnings.append(graph.add(_begin, item.home, section.views, None))
                band_keys.append([])
        on_worker(_forget_others, graph.folder, current_keys)
        graph.compute(beginnings)
        return band_keys


def _unchanged(url: str, sources: dict[str, str]) -> set[str]:
    return {path for path, source in sources.items() if store.view_attrs(url, path).get("source") == source}


def _forget_others(folder: str, keys: set[str]) -> None:
    """Drop the checkpoints of other inputs, since this run writes over the chunks that they vouch for."""
    for name in files.names_in(folder):
        if name.removesuffix(".npz").rpartition("-")[2] not in keys:
            files.remove(f"{folder}/{name}")


def _begin(home: str, views: list[PlannedView], height: int | None) -> None:
    for view in views:
        store.remove_view(home, view.path)
        store.begin_view(home, view.path, (len(view.present), len(view.features)), view.dtype, height)


def _matrices(home: str, views: list[PlannedView]) -> list[StoredMatrix]:
    return [store.stored_matrix(home, view.path) for view in views]


def _publish(url: str, home: str, view: PlannedView, observed: np.ndarray, source: str) -> None:
    if home != url:
        store.move_matrix(home, url, view.path)
    attrs = {"source": source} | ({"space": view.space} if view.space else {})
    store.finish_view(url, view.path, observed, view.features, attrs)


def _commit(url: str, paths: list[str], attrs: store.Attrs) -> None:
    files.remove(f"{url}/{WORK}")
    store.commit_store(url, paths, attrs)
