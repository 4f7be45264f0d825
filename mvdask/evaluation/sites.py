"""Find the sites that differ in their outcome and that an analysis ignores. A model can tell them by their scanners."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from mvdask.evaluation.intervals import ALPHA
from mvdask.evaluation.outer_folds import OuterFolds
from mvdask.evaluation.subgroups import as_levels
from mvdask.models import names
from mvdask.models.analysis import Analysis


def ignored_sites(
    analysis: Analysis, folds: OuterFolds, left_out: dict[str, np.ndarray], is_number: bool
) -> dict[str, np.ndarray]:
    """The variables that are named like a site or a batch, are not adjusted for, and go with the outcome; as text."""
    handled = {
        *analysis.outcome_names,
        *left_out,
        *(name for table in analysis.adjusted_for.values() for name in table),
    }
    most_levels = min(len(fold.train) for fold in folds.splits) // 4
    found = {}
    for name in analysis.data.variables:
        levels = as_levels(analysis.data.variables[name]) if name not in handled and names.is_place(name) else None
        if levels is None:
            continue
        site, known = pd.factorize(levels)
        if len(known) <= most_levels and _association_p(site, analysis.strata, is_number) < ALPHA:
            found[str(name)] = levels
    return found


def _association_p(site: np.ndarray, y: np.ndarray, is_number: bool) -> float:
    """Pearson's chi-squared test for classes, and its like for the mean of a number."""
    if is_number:
        columns = y.astype(float)[:, None]
        variances = columns.var(axis=0)
    else:
        codes, classes = pd.factorize(y)
        columns = np.eye(len(classes))[codes]
        variances = columns.mean(axis=0)
    freedom = site.max() * max(columns.shape[1] - 1, 1)
    if not freedom or not variances.all():
        return 1.0
    sums = np.array([np.bincount(site, column - column.mean()) for column in columns.T])
    return float(chdtrc(freedom, np.sum(sums**2 / np.outer(variances, np.bincount(site)))))
