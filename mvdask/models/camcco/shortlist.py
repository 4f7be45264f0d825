"""Which fusions the default search tries, and which of those it follows through all the folds."""

from collections.abc import Sequence

import numpy as np

MOST_ONE_BY_ONE = 6  # modalities, up to which every count is tried
GROWTH = 1.5  # from one count to the next, past that
SCREENING_FOLDS = 10
STANDARD_ERRORS = 2  # by which a setting must trail the leader to be dropped


def fusion_sizes(n_modalities: int) -> list[int]:
    """How many of the best modalities to fuse: 2, 3, 4, 5, 6, 9, 13, 19, ..., and all of them.

    The sizes add up to a few times the number of modalities, where every count would add up to half its square.
    """
    sizes = []
    size = 2
    while size < n_modalities:
        sizes.append(size)
        size = size + 1 if size < MOST_ONE_BY_ONE else int(size * GROWTH)
    return [*sizes, n_modalities]


def contending(fold_aucs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each trial's AUCs (folds, shrinkages, dimensions), a mask of the shrinkages that may yet turn out best.

    Each setting is compared with the leading one, fold by fold. The standard error is that of independent folds,
    which overstates how far the mean moves when the same subjects are dealt again, and so errs towards keeping.
    """
    n_folds = len(fold_aucs[0])
    settings = np.hstack([aucs.reshape(n_folds, -1) for aucs in fold_aucs])
    leader = settings[:, settings.mean(axis=0).round(9).argmax()]
    masks = []
    for aucs in fold_aucs:
        behind = leader[:, None, None] - aucs
        error = behind.std(axis=0, ddof=1) / np.sqrt(n_folds)
        masks.append((behind.mean(axis=0) <= STANDARD_ERRORS * error + 1e-9).any(axis=1))
    return masks
