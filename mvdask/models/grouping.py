"""Find the rows that belong to one person, so that no split parts them.

A model that has seen one of a person's rows recognises the others, and so predicts even a coin flip.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from mvdask.cohort.views import AnyReader, Data
from mvdask.linalg.likeness import near_duplicates
from mvdask.linalg.ranges import evenly_spaced, sample_features
from mvdask.models import names
from mvdask.models.analysis import Analysis, group_codes
from mvdask.models.codes import holds_whole_numbers
from mvdask.models.samples import SIGNIFICANT, for_each_view, inspected, level_effects

FEWEST_PEOPLE = 10  # With fewer values, a variable such as "twin" may as well be a flag or a count.
MOST_VISITS = 10  # On average, for a variable whose name does not say that it is a person's id.
MOST_CELLS = 2**22  # A very large cohort is searched for duplicates on fewer features, to bound the memory.


def with_found_groups(analysis: Analysis) -> Analysis:
    """Join the groups that a person's id among the variables, or near-identical rows, tie together."""
    grouping = analysis.grouping
    if grouping.source == "off":
        return analysis
    ids = [] if grouping.source == "given" else _person_ids(analysis)
    pairs = _duplicates(analysis.data)
    if analysis.groups is not None:
        pairs = pairs[analysis.groups[pairs[:, 0]] != analysis.groups[pairs[:, 1]]]
    if not ids and not len(pairs):
        return analysis
    partitions = [group_codes(_without_placeholder(analysis.data.variables[name])) for name in ids]
    if analysis.groups is not None:
        partitions.append(analysis.groups)
    links = np.vstack([pairs, *map(_links, partitions)])
    grouping = replace(grouping, variables=(*grouping.variables, *ids), duplicates=len(np.unique(pairs)))
    return replace(analysis, groups=_components(links, len(analysis.y)), grouping=grouping)


def _links(codes: np.ndarray) -> np.ndarray:
    """(subjects, 2): each subject, and the first of their group."""
    _, first, group = np.unique(codes, return_index=True, return_inverse=True)
    return np.column_stack([np.arange(len(codes)), first[group]])


def _components(links: np.ndarray, n: int) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(links)), links.T), shape=(n, n))
    return connected_components(graph, directed=False)[1]


def _person_ids(analysis: Analysis) -> list[str]:
    """The variables that are named like an id and repeat; failing that, the one whose rows are most alike."""
    data = analysis.data
    adjusted_for = [name for table in analysis.adjusted_for.values() for name in table]
    taken = {analysis.outcome, *analysis.grouping.variables, *data.numeric}
    columns = {
        name: _without_placeholder(column)
        for name, column in data.variables.items()
        if name not in taken and _repeats(column)
    }
    named = [name for name in columns if names.is_person(name) and _ties_people(columns[name])]
    if named:
        return named
    suspects = [name for name in columns if name not in adjusted_for and _may_be_id(columns[name], analysis.groups)]
    p_values = level_effects(data, [pd.factorize(columns[name], sort=True)[0] for name in suspects])
    return [suspects[p_values.argmin()]] if p_values.min(initial=1) < SIGNIFICANT else []


def _repeats(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column) and not holds_whole_numbers(column):
        return False
    return 3 < column.nunique() < column.count()


def _ties_people(column: pd.Series) -> bool:
    return FEWEST_PEOPLE <= column.nunique() < column.count()


def _without_placeholder(column: pd.Series) -> pd.Series:
    """A value that is far commoner than any other, such as 0 or "none", stands for no one."""
    counts = column.value_counts()
    is_placeholder = counts.iloc[0] > max(MOST_VISITS, 5 * counts.iloc[1])
    return column.mask(column == counts.index[0]) if is_placeholder else column


def _may_be_id(column: pd.Series, groups: np.ndarray | None) -> bool:
    """Whether the variable is shaped like an id, and would join subjects whom the groups keep apart."""
    if names.is_quantity(column.name) or names.is_place(column.name):
        return False
    n_values = column.nunique()
    if not names.is_person(column.name) and n_values < max(FEWEST_PEOPLE, column.count() / MOST_VISITS):
        return False
    if groups is None:
        return True
    links = _links(group_codes(column))
    return bool((groups[links[:, 0]] != groups[links[:, 1]]).any())


def _duplicates(data: Data) -> np.ndarray:
    """(pairs, 2): subjects who are near-identical in at least half of their views, or in one that has many copies.

    One view alone is weak evidence, since rows that were filled in or fell under a detection limit agree too.
    """
    readers = inspected(data)
    by_view = for_each_view(_near_duplicates, readers)
    pairs, votes = np.unique(np.vstack(by_view), axis=0, return_counts=True)
    n_judges = sum(reader.present[pairs].all(axis=1) for reader in readers)
    found = [pairs[2 * votes >= n_judges]]
    for candidates in by_view:
        copies = candidates[(np.bincount(candidates.ravel())[candidates] == 1).all(axis=1)]
        if len(copies) >= max(5, 0.01 * len(data.subjects)):
            found.append(copies)
    return np.unique(np.vstack(found), axis=0)


def _near_duplicates(reader: AnyReader) -> np.ndarray:
    present = np.flatnonzero(reader.present)
    features = sample_features(reader.n_features)
    features = features[evenly_spaced(len(features), max(16, MOST_CELLS // len(reader.present)))]
    return present[near_duplicates(reader.read(present, features))]
