"""Subjects in bins, so that a figure shows no single one."""

import numpy as np
import pandas as pd

from mvdask.evaluation import disclosure

MOST_BINS = 10
SUBJECTS_PER_BIN = 20


def bins_of(values: np.ndarray, case: np.ndarray | None = None) -> np.ndarray:
    """Each subject's bin by their value. Neighbours are merged until none holds one to four cases, or others."""
    count = int(np.clip(len(values) // SUBJECTS_PER_BIN, 2, MOST_BINS))
    edges = np.quantile(values, np.arange(1, count) / count)  # Bins go by value, so that ties stay together.
    first_bin = np.searchsorted(edges, values)
    counts = pd.crosstab(first_bin, np.zeros(len(values)) if case is None else case)
    return pd.Series(disclosure.merged_bins(counts.to_numpy()), counts.index)[first_bin].to_numpy()


def summarised(values: np.ndarray, bins: np.ndarray, weight: np.ndarray) -> pd.DataFrame:
    """For each bin: its `subjects`, their weighted `mean` and `sd`, and Kish's `effective` number of them."""
    total = np.bincount(bins, weight)
    mean = np.bincount(bins, weight * values) / total
    effective = total**2 / np.bincount(bins, weight**2)
    variance = np.bincount(bins, weight * (values - mean[bins]) ** 2) / total
    sd = np.sqrt(variance * effective / np.maximum(effective - 1, 1))
    table = pd.DataFrame({"subjects": np.bincount(bins), "mean": mean, "sd": sd, "effective": effective})
    return table.rename_axis("bin")


def with_margin(table: pd.DataFrame) -> pd.DataFrame:
    """Add a 95% interval for each `mean`, from `low` to `high`."""
    margin = 1.96 * table["sd"] / np.sqrt(table["effective"])
    return table.assign(low=table["mean"] - margin, high=table["mean"] + margin)
