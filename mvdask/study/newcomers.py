"""Read new people's files by the study file that made a cohort, so that a fitted model finds its features."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from mvdask.cohort.hierarchy import is_within
from mvdask.errors import InputError, some
from mvdask.runtime.cluster import on_worker
from mvdask.study import sources
from mvdask.study.spec.records import Cell, ImageSpec, Study, SubjectSpec, TableSpec


@dataclass(frozen=True)
class Newcomers:
    """What a model needs of new people, and where their files are.

    Attributes
    ----------
    features
        The views that the model needs, with the names of their features.
    unknown
        The name of the outcome, if they do not have it yet.
    folder
        The folder that holds their tables and images in place of the study's. Masks and atlases stay the study's.
    table
        Their subject table, in place of the study's.
    without
        The views and branches that none of them has.
    """

    features: Mapping[str, pd.Index | None]
    unknown: str | None = None
    folder: str | None = None
    table: str | None = None
    without: tuple[str, ...] = ()

    def study(self, own: Study, moved: Study) -> Study:
        """Adapt a study. `moved` is the same study file, as if it lay in `folder`."""
        if own.subjects is None or moved.subjects is None:
            return own
        for node in self.without:
            if not any(is_within(path, node) for path in own.views):
                raise InputError(f"it has no view or branch {node!r} to go without. It has {some(own.views, 20)}.")
        wanted = [path for path in own.views if any(is_within(view, path) for view in self.features)]
        views = {
            path: self._view(path, own.views[path], self._with_table(moved.views[path], moved.subjects))
            for path in wanted
            if not any(is_within(path, node) for node in self.without)
        }
        if not views:
            raise InputError(f"it leaves none of the model's views, which are {some(self.features, 20)}.")
        return Study(self._subjects(own.subjects, moved.subjects), views, [*own.absent, *self.without])

    def _with_table(self, view: TableSpec | ImageSpec, subjects: SubjectSpec) -> TableSpec | ImageSpec:
        """A view that draws on the subject table follows it to the new one."""
        if self.table is None or not isinstance(view, TableSpec):
            return view
        urls = (self.table if url in subjects.table.urls else url for url in view.urls)
        return replace(view, urls=list(dict.fromkeys(urls)))

    def _subjects(self, own: SubjectSpec, moved: SubjectSpec) -> SubjectSpec:
        table = replace(moved.table, urls=[self.table]) if self.table else moved.table
        if self.unknown is None:
            return replace(own, table=table, kinship=moved.kinship, are_new=True)
        outcomes = {name.casefold() for name in (self.unknown, own.outcome or self.unknown)}
        where = {
            name: kept for name, kept in table.where.items() if table.rename.get(name, name).casefold() not in outcomes
        }
        # Of the follow-up, a prediction needs only the age at baseline.
        has_entry = own.follow_up is not None and bool(own.follow_up.birth or own.follow_up.age)
        follow_up = replace(own.follow_up, outcomes={}, death=[]) if own.follow_up and has_entry else None
        # A further table may hold only outcomes, and so not exist for them.
        first, *further = table.urls
        table = replace(table, where=where, urls=[first, *(url for url in further if on_worker(sources.exists, url))])
        return replace(own, table=table, outcome=None, kinship=None, groups=None, follow_up=follow_up, are_new=True)

    def _view(self, path: str, own: TableSpec | ImageSpec, moved: TableSpec | ImageSpec) -> TableSpec | ImageSpec:
        """A few people show only some of a column's levels, or of a profile's names, so the model supplies them."""
        features = self.features.get(path)
        names = [] if features is None or features.dtype.kind in "iu" else features.tolist()
        if isinstance(own, TableSpec):
            assert isinstance(moved, TableSpec)
            levels = _levels(names) if own.categorical else {}
            return replace(own, urls=moved.urls, categorical=own.categorical | levels)
        assert isinstance(moved, ImageSpec)
        return replace(own, folder=moved.folder, order=moved.order, names=names if own.fill is not None else [])


def _levels(features: list[str]) -> dict[str, list[Cell]]:
    """Find each categorical column's levels among features such as "APOE=3/4".

    A column's name may hold "=" too, as REDCap's do. So every split is offered, and those that fit no column are idle.
    """
    levels: dict[str, list[Cell]] = {}
    for feature in features:
        for sign in re.finditer("=(?=.)", feature):
            levels.setdefault(feature[: sign.start()], []).append(feature[sign.end() :])
    return levels
