"""Quantiles of many features that have empty cells. `np.nanquantile` gives the same, but loops over them in Python."""

import numpy as np


def sorted_quantiles(ordered: np.ndarray, shares: list[float]) -> np.ndarray:
    """(shares, features), from values of shape (rows, features) whose columns are sorted with their NaN last."""
    if not len(ordered):
        return np.full((len(shares), ordered.shape[1]), np.nan)
    last_place = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0) - 1, 0)
    places = np.outer(shares, last_place)
    below = np.take_along_axis(ordered, np.floor(places).astype(int), axis=0).astype(float)
    above = np.take_along_axis(ordered, np.ceil(places).astype(int), axis=0)
    return below + (above - below) * (places % 1)
