"""Join subjects into families, from a kinship file and from a variable that already groups them."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from mvdask.errors import InputError
from mvdask.study.spec.records import Layout
from mvdask.study.tables import sheets
from mvdask.study.tables.header import read_text
from mvdask.study.tables.rows import Selection, lookalikes

FAMILY = "family"
Pair = tuple[str, str]


def read_relatives(url: str, ids: pd.Index, excluded: Collection[str], selection: Selection) -> list[Pair]:
    """Read the related pairs that hold no excluded person, with their ids spelt as the subject table's are."""
    known = set(ids)

    def subject_id(name: str) -> str:
        return name if name in known else selection.subject_id(name) or name

    pairs = [(subject_id(a), subject_id(b)) for a, b in _read_pairs(url) if a not in excluded and b not in excluded]
    relatives = {name for pair in pairs for name in pair}
    alike = lookalikes(sorted(relatives - known), known - relatives)
    if alike:
        raise InputError(f"{url} has {alike[0].written!r} where the table has {alike[0].known!r}. Write the ids alike.")
    return pairs


def pairs_within(groups: pd.Series) -> list[Pair]:
    """Pair each subject with the first one that has the same value."""
    return list(zip(groups.index, _first_members(groups.index, groups.to_numpy())))


def families(ids: pd.Index, pairs: list[Pair]) -> pd.Series:
    """Name each connected group of people after its first member in the table."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # People outside the table stay in the graph: two subjects may be related through one of them.
    nodes, people = pd.factorize(np.array([*ids, *(name for pair in pairs for name in pair)], object))
    links = nodes[len(ids) :].reshape(-1, 2).T
    graph = coo_array((np.ones(len(pairs)), links), shape=(len(people), len(people)))
    components = connected_components(graph, directed=False)[1]
    return _first_members(ids, components[: len(ids)])


def _first_members(ids: pd.Index, labels: np.ndarray) -> pd.Series:
    return ids.to_series().groupby(labels).transform("first")


def _read_pairs(url: str) -> list[Pair]:
    sheet = sheets.open_sheet(url, Layout())
    names = [name.lstrip("#").upper() for name in sheet.names]
    headed = next((pair for pair in (("IID1", "IID2"), ("ID1", "ID2")) if set(pair) <= set(names)), None)
    places = [names.index(name) for name in headed] if headed else [sheet.first, sheet.first + 1]
    if places[1] >= len(names):
        raise InputError(f"{url} needs two columns of ids, with a pair of relatives in each row.")
    pairs = [] if headed else [(sheet.names[places[0]], sheet.names[places[1]])]  # It may have no header.
    pairs += zip(*(column.to_pylist() for column in read_text(sheet, places)))
    return [pair for pair in pairs if all(pair)]
