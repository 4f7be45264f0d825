"""Keep outputs finite on the link scale."""

import numpy as np

from mvdask.glm.losses import BINOMIAL, POISSON, Loss

LINK_MARGIN = 1.0  # how far log-odds or a log rate may go beyond what was seen in training


def link_limits(outputs: np.ndarray, family: Loss) -> np.ndarray | None:
    """The range of each column of probabilities or rates on the link scale, and a margin, as (2, columns).

    A tree can predict exactly 0 or 1, whose link is infinite. Such outputs do not count, so they land on the limits.
    Other families' outputs are on the link scale already, and have none.
    """
    if family not in (BINOMIAL, POISSON):
        return None
    has_link = (outputs > 0) & (outputs < (1 if family == BINOMIAL else np.inf))
    links = np.where(has_link, family.link(outputs), np.nan)
    least = np.nan_to_num(np.fmin.reduce(links))
    greatest = np.nan_to_num(np.fmax.reduce(links))
    return np.array([least - LINK_MARGIN, greatest + LINK_MARGIN])
