"""Record where a view lies in the brain: its template, and the coordinates of its regions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mvdask.cohort.anatomy import (
    FSAVERAGE,
    MNI,
    anatomy_of,
    edges_of,
    fits_template,
    has_mni_grid,
    template_in,
    with_anatomy,
)
from mvdask.errors import InputError, counted, some
from mvdask.runtime.checkpoint import digest
from mvdask.study.planned import PlannedView
from mvdask.study.spec.records import ImageSpec, Layout
from mvdask.study.tables import sheets
from mvdask.study.tables.columns import Header
from mvdask.study.tables.header import read_text

NO_TEMPLATE = "none"
FARTHEST_MM = 130  # No part of the MNI brain lies farther from the origin along any axis.
_NEEDS = {
    MNI: "volumes whose headers place them on that brain",
    FSAVERAGE: "surfaces of 642 to 163,842 vertices, of a known hemisphere",
}


def with_template(view: PlannedView, spec: ImageSpec) -> PlannedView:
    """Add the template that the study declares, or else the one that the files' names or their grid make plain."""
    if view.space is None or spec.template == NO_TEMPLATE:
        return view
    parcels = anatomy_of(view.space).get("parcels")
    grid = parcels["space"] if parcels else view.space
    if spec.template and not fits_template(grid, spec.template):
        needs = _NEEDS[spec.template]
        raise InputError(f'template = "{spec.template}" is for {needs}, and these files are not. Remove the key.')
    side = spec.sides[0]
    named = [template_in(name) for name in (*side.templates, side.mask, side.atlas) if name]
    candidates = [spec.template, *named, MNI if has_mni_grid(grid) else None]
    template = next((name for name in candidates if name and fits_template(grid, name)), None)
    return replace(view, space=with_anatomy(view.space, {"template": template})) if template else view


def with_coordinates(view: PlannedView, url: str | None) -> PlannedView:
    """Add the MNI coordinates of the regions that the features are, or that they connect."""
    if url is None:
        return view
    given = _read_coordinates(url)
    edges = edges_of(view.features, view.space)
    regions = edges.regions if edges else [str(name) for name in view.features]
    lacking = [name for name in regions if name not in given.index]
    if lacking:
        raise InputError(
            f"{url} has no coordinates for {counted(len(lacking), 'region')}: {some(lacking)}. It names "
            f"{some(given.index)}. Use the same names in both, and name a connection as in 'insula--thalamus'."
        )
    coordinates = dict(zip(regions, given.loc[regions].to_numpy().tolist()))
    space = with_anatomy(view.space or {}, {"coordinates": coordinates})
    return replace(view, space=space, source=digest(view.source, coordinates))


def _read_coordinates(url: str) -> pd.DataFrame:
    sheet = sheets.open_sheet(url, Layout(), "name")
    header = Header(sheet)
    found = [header.named("name") or header.named("label"), *(header.named(axis) for axis in "xyz")]
    if not all(found):
        raise InputError(f"{url} needs the columns 'name', 'x', 'y' and 'z'. It has {some(sheet.names)}.")
    columns = read_text(sheet, [places[0] for places in found])
    rows = list(zip(*(column.to_pylist() for column in columns)))
    text = pd.DataFrame(rows, columns=["name", "x", "y", "z"]).dropna(subset="name").set_index("name")
    table = text.apply(lambda axis: pd.to_numeric(axis.str.replace(",", "."), errors="coerce")).astype(float)
    if table.index.has_duplicates:
        raise InputError(f"{url} lists {some(table.index[table.index.duplicated()])} twice. Keep one row for each.")
    outside = table.index[~(np.abs(table) <= FARTHEST_MM).all(axis=1)]
    if len(outside):
        raise InputError(f"{url} gives no point in the brain for {some(outside)}. Give MNI coordinates in millimetres.")
    return table
