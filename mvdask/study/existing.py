"""The store that an ingest finds in its place, and the changes to it that must be asked for."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mvdask.cohort import store
from mvdask.cohort.writer import check_target
from mvdask.errors import StoreError, counted, some
from mvdask.runtime import files
from mvdask.study.planned import PlannedView
from mvdask.study.spec.records import SUBJECTS
from mvdask.study.subjects import Subjects


class ExistingView(NamedTuple):
    present: np.ndarray
    n_features: int


@dataclass(frozen=True)
class Existing:
    """What is at a store's path. Only a finished store that is to be updated has its contents read."""

    finished: bool = False
    excluded: frozenset[str] = frozenset()  # The marks of those who were ever on its exclusion lists.
    n_unmarked: int = 0  # Format 1 has no marks, and only counts the excluded.
    ids: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    source: str = ""  # A digest of the subject table.
    views: dict[str, ExistingView] = field(default_factory=dict)


def read_existing(url: str, overwrite: bool) -> Existing:
    """Look at a path, and refuse it if an ingest may not write there."""
    attrs = store.root_attrs(url) if files.names_in(url) else {}
    if attrs is None or (attrs.get("views") and "ingested" not in attrs):
        check_target(url, overwrite)
    if not attrs:
        return Existing()
    finished = bool(attrs["views"])
    excluded = frozenset(attrs.get("excluded", "").split())
    if overwrite or not finished:  # It may be damaged, so nothing more of it is read.
        return Existing(finished, excluded)
    root, views = store.read_layout(url)
    return Existing(
        finished,
        excluded,
        n_unmarked=0 if "excluded" in attrs else attrs["ingested"][SUBJECTS].get("excluded", 0),
        ids=root["subject"].to_numpy().tolist(),
        variables=attrs["variables"],
        source=attrs["source"],
        views={path: ExistingView(view.present, view.matrix.shape[1]) for path, view in views.items()},
    )


def marks(ids: Iterable[str]) -> list[str]:
    """Return a digest of each id, by which a store knows an excluded person again without listing them."""
    return [hashlib.sha256(name.encode()).hexdigest()[:16] for name in ids]


def readmitted(url: str, existing: Existing, subjects: Subjects, n_excluded: int) -> list[str]:
    """Find the subjects whom the store had excluded, and the study now includes."""
    if n_excluded < existing.n_unmarked:
        added = subjects.variables.index.difference(existing.ids, sort=False)
        if len(added):
            raise StoreError(
                f"{url} excluded more subjects than the study now does, and would gain {some(added)}. "
                "Restore the exclusion list, or if they may join, ask to overwrite it."
            )
    if not existing.excluded:
        return []
    return [name for name, mark in zip(subjects.ids, marks(subjects.ids)) if mark in existing.excluded]


def refuse_losses(url: str, existing: Existing, subjects: Subjects, views: list[PlannedView]) -> None:
    loss = next(_losses(existing, subjects, {view.path: view for view in views}), None)
    if loss is not None:
        raise StoreError(f"{url} already exists, and would lose {loss}. Choose another path, or ask to overwrite it.")


def _losses(existing: Existing, subjects: Subjects, views: dict[str, PlannedView]) -> Iterator[str]:
    """Describe what the store has and the study lacks, the excluded aside."""
    ids = np.array(existing.ids, object)
    places = subjects.variables.index.get_indexer(ids)
    stays = places >= 0
    lost_subjects = [name for name in ids[~stays] if name not in subjects.excluded]
    if lost_subjects:
        yield f"{counted(len(lost_subjects), 'subject')} not on an exclusion list: {some(lost_subjects)}"
    lost_variables = [name for name in existing.variables if name not in subjects.variables]
    if lost_variables:
        yield f"the variables {some(lost_variables)}"
    lost_views = [path for path in existing.views if path not in views]
    if lost_views:
        yield f"the views {some(lost_views)}"
    for path, old in existing.views.items():
        lacking = ids[old.present & stays & ~views[path].present[places]]
        if len(lacking):
            yield f"view {path!r} for {some(lacking)}"
        n_lost = old.n_features - len(views[path].features)
        # A category that only excluded people had goes with them.
        if n_lost > 0 and stays.all():
            yield f"{counted(n_lost, 'feature')} of view {path!r}"
