"""What is known of each row's outcome."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Target:
    """Vectors of shape (rows,). A row of weight 2 counts as two rows, and the offset is added to its predictor."""

    y: np.ndarray
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None

    def take(self, rows: slice | np.ndarray) -> "Target":
        weight = None if self.weight is None else self.weight[rows]
        offset = None if self.offset is None else self.offset[rows]
        return Target(self.y[rows], weight, offset)

    @property
    def weight_or_ones(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weight is None else self.weight
