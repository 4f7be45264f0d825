"""What is known of each row's outcome."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Target:
    """Vectors of shape (rows,). A row of weight 2 counts as two rows, and the offset is added to its predictor.

    For a time to an event, `y` is 1 where the event was seen, and a row is at risk while entry < t <= time.
    """

    y: np.ndarray
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None
    time: np.ndarray | None = None
    entry: np.ndarray | None = None  # None if everyone is at risk from the start

    def take(self, rows: slice | np.ndarray) -> "Target":
        optional = (self.weight, self.offset, self.time, self.entry)
        return Target(self.y[rows], *(None if vector is None else vector[rows] for vector in optional))

    def by_time(self, run: int) -> np.ndarray:
        """An order that sorts each run of so many rows by time. Sums over risk sets then go through memory in order."""
        assert self.time is not None
        return np.lexsort([self.time, np.arange(len(self.time)) // run])

    @property
    def weight_or_ones(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weight is None else self.weight

    @property
    def relative_weight(self) -> np.ndarray | None:
        """The weights, scaled to a mean of 1."""
        return None if self.weight is None else self.weight / self.weight.mean()

    def weighted(self, values: np.ndarray) -> np.ndarray:
        """`values`, (rows, k), scaled so that their cross-products are weighted by the relative weights."""
        weight = self.relative_weight
        return values if weight is None else values * np.sqrt(weight)[:, None]

    @property
    def mean(self) -> float:
        return float(np.average(self.y, weights=self.weight))
