"""Bring a store into line with a study, writing only the views that are new or changed.

A finished store stays whole while that goes on: a view that would replace part of it is written to a draft, and
moved in at the end. Each band of images leaves a checkpoint, so that a killed run resumes.
"""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from mvdask.cohort import store
from mvdask.cohort.chunks import StoredMatrix
from mvdask.cohort.hierarchy import is_within
from mvdask.cohort.writer import check_target
from mvdask.errors import StoreError, counted, some
from mvdask.runtime import files
from mvdask.runtime.checkpoint import digest
from mvdask.runtime.cluster import on_worker, resources
from mvdask.runtime.graph import Graph, Ref
from mvdask.study.image_views import ImageJob
from mvdask.study.plan import Planned
from mvdask.study.subjects import Subjects
from mvdask.study.survey import Job, Survey, survey

WORK = "__ingest"  # inside the store, where no subject variable can have this name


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
        Write every view anew, and allow the store to lose views, variables or subjects that the study no longer has.
    """
    return _ingest(files.locate(study), files.locate(store), overwrite)


def _ingest(study: str, url: str, overwrite: bool) -> xr.DataTree:
    old = on_worker(_read_old, url, overwrite)
    found = survey(study, keep_values=True)
    found.findings.raise_errors()
    subjects = found.subjects
    assert subjects is not None
    if old and not overwrite:
        _refuse_losses(url, old, subjects, found.views)
    for message in found.findings.warnings:
        warnings.warn(message, stacklevel=3)
    _update(url, old, subjects, found, overwrite)
    return store.open_cohort(url)


@dataclass(frozen=True)
class _Old:
    """The finished store that is there already."""

    ids: list[str]
    variables: list[str]
    table: str  # a digest of its subject table
    views: dict[str, tuple[np.ndarray, int]]  # who has each, and its number of features


def _read_old(url: str, overwrite: bool) -> _Old | None:
    attrs = store.root_attrs(url) if files.names_in(url) else {}
    if attrs is None or (attrs.get("views") and "ingested" not in attrs):
        check_target(url, overwrite)
    if not attrs or not attrs["views"]:
        return None
    if overwrite:  # it may be damaged, so nothing more of it is read
        return _Old([], [], "", {})
    root, views = store.read_layout(url)
    shapes = {path: (view.present, view.matrix.shape[1]) for path, view in views.items()}
    return _Old(root["subject"].to_numpy().tolist(), attrs["variables"], attrs["source"], shapes)


def _refuse_losses(url: str, old: _Old, subjects: Subjects, views: list[Planned]) -> None:
    if loss := next(_losses(old, subjects, {view.path: view for view in views}), None):
        raise StoreError(f"{url} already exists, and would lose {loss}. Choose another path, or ask to overwrite it.")


def _losses(old: _Old, subjects: Subjects, views: dict[str, Planned]) -> Iterator[str]:
    """What the store has and the study lacks, the excluded aside."""
    ids = np.array(old.ids, object)
    places = subjects.variables.index.get_indexer(ids)
    if gone := [name for name in ids[places < 0] if name not in subjects.excluded]:
        yield f"{counted(len(gone), 'subject')} not on an exclusion list: {some(gone)}"
    if gone := [name for name in old.variables if name not in subjects.variables]:
        yield f"the variables {some(gone)}"
    if gone := [path for path in old.views if path not in views]:
        yield f"the views {some(gone)}"
    for path, (present, n_features) in old.views.items():
        if gone := list(ids[present & (places >= 0) & ~views[path].present[places]]):
            yield f"view {path!r} for {some(gone)}"
        # A category that only excluded people had goes with them.
        if len(views[path].features) < n_features and (places >= 0).all():
            yield f"{counted(n_features - len(views[path].features), 'feature')} of view {path!r}"


def _update(url: str, old: _Old | None, subjects: Subjects, found: Survey, overwrite: bool) -> None:
    cohort = digest(repr(subjects.ids))
    sources = {view.path: digest(cohort, view.source) for view in found.views}
    fresh = set() if old and overwrite else on_worker(_unchanged, url, sources)
    jobs = [job for job in found.jobs if not fresh.issuperset(view.path for view in job.views)]
    if old is None:
        on_worker(store.restart_store, url, subjects.table, {})
    homes = [_home(url, old, subjects, job) for job in jobs]
    observed = _write(url, jobs, homes, subjects, cohort)
    written = {view.path: (view, home) for job, home in zip(jobs, homes) for view in job.views}
    drafted = {path for path, (_, home) in written.items() if home != url}
    table = digest(cohort, subjects.variables.to_csv(), subjects.table.attrs())
    if old is None or drafted or old.table != table or old.views.keys() - sources.keys():
        # From here to the commit the store does not open. A kill leaves its finished views for the next run.
        if old is not None:
            on_worker(store.restart_store, url, subjects.table, {})
        on_worker(store.prune_views, url, [path for path in sources if path not in drafted])
    graph = Graph()
    graph.compute(
        [graph.add(_publish, url, *written[path], counts, sources[path]) for path, counts in zip(written, observed)]
    )
    on_worker(_commit, url, list(sources), {"source": table, "ingested": found.findings.counts})


def _unchanged(url: str, sources: dict[str, str]) -> set[str]:
    return {path for path, source in sources.items() if store.view_attrs(url, path).get("source") == source}


def _home(url: str, old: _Old | None, subjects: Subjects, job: Job) -> str:
    """Where a job writes: straight into the store if that disturbs nothing finished, else into the draft."""
    if old is None:
        return url
    paths, taken = [view.path.casefold() for view in job.views], [path.casefold() for path in old.views]
    clear = not any(is_within(a, b) or is_within(b, a) for a in paths for b in taken)
    return url if clear and old.ids == subjects.ids else f"{url}/{WORK}/draft"


def _write(url: str, jobs: list[Job], homes: list[str], subjects: Subjects, cohort: str) -> list[np.ndarray]:
    """Fill the jobs' matrices, and return each view's count of observed cells for each subject."""
    task_bytes, n_subjects = resources().task_bytes, len(subjects.variables)
    graph = Graph()
    graph.folder = f"{url}/{WORK}/done"
    layouts, band_keys, beginnings = [], [], []
    for job, home in zip(jobs, homes):
        shapes = {view.path: ((n_subjects, len(view.features)), view.dtype) for view in job.views}
        if isinstance(job, ImageJob):
            height = job.band_height(task_bytes)
            layouts.append(digest(cohort, home, job.spec, job.picker, height, list(shapes)))
            band_keys.append(job.band_keys(layouts[-1], height))
            beginnings.append(graph.add(_begin, home, shapes, height, key=layouts[-1], save=True))
        else:
            band_keys.append([])
            beginnings.append(graph.add(_begin, home, shapes, None))
    on_worker(_forget_others, graph.folder, {*layouts, *(key for keys in band_keys for key in keys)})
    graph.compute(beginnings)
    stored = graph.compute([graph.add(_matrices, home, [v.path for v in job.views]) for job, home in zip(jobs, homes)])
    writes: list[list[Ref]] = [
        job.add_writes(graph, matrices, keys)
        if isinstance(job, ImageJob)
        else job.add_writes(graph, subjects, matrices[0], task_bytes)
        for job, matrices, keys in zip(jobs, stored, band_keys)
    ]
    counts = iter(graph.compute([ref for refs in writes for ref in refs], "Writing views"))
    return [row for refs in writes for row in np.hstack([next(counts) for _ in refs])]


def _forget_others(folder: str, keys: set[str]) -> None:
    """Drop the checkpoints of other inputs, since this run writes over the chunks that they vouch for."""
    for name in files.names_in(folder):
        if name.removesuffix(".npz").rpartition("-")[2] not in keys:
            files.remove(f"{folder}/{name}")


def _begin(home: str, shapes: dict[str, tuple[tuple[int, int], np.dtype]], height: int | None) -> None:
    for path, (shape, dtype) in shapes.items():
        store.remove_view(home, path)
        store.begin_view(home, path, shape, dtype, height)


def _matrices(home: str, paths: list[str]) -> list[StoredMatrix]:
    return [store.stored_matrix(home, path) for path in paths]


def _publish(url: str, view: Planned, home: str, observed: np.ndarray, source: str) -> None:
    if home != url:
        store.move_matrix(home, url, view.path)
    attrs = {"source": source} | ({"space": view.space} if view.space else {})
    store.finish_view(url, view.path, observed, view.features, attrs)


def _commit(url: str, paths: list[str], attrs: dict[str, Any]) -> None:
    files.remove(f"{url}/{WORK}")
    store.commit_store(url, paths, attrs)
