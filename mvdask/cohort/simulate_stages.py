"""A simulated cohort with three stages of disease, shaped like the CaMCCo paper's, whose best cascade is known."""

import numpy as np
import pandas as pd

from mvdask.cohort.simulate import simulate_subjects

STAGES = {"HC": 26, "MCI": 71, "AD": 52}  # Singanamalli et al., 2017, table 3
WIDTHS = {"adas_cog": 1, "mri": 327, "pet": 2, "csf": 3, "plasma": 146, "apoe": 1}  # their table 4
# The mean of each modality's score in HC, MCI and AD, in SDs. The other modalities are noise.
MEANS = {"adas_cog": (0, 1.3, 2.6), "csf": (0, 1.7, 1.7), "apoe": (0, 1.7, 1.7), "pet": (0.6, 0, 1.4)}
PLANTED_ORDER = ["HC", "MCI", "AD"]
PLANTED_MODALITIES = [{"adas_cog", "csf", "apoe"}, {"adas_cog", "pet"}]
N_FACTORS = 3


def simulate_stages(
    seed: int = 0, n_subjects: int = 149, widths: dict[str, int] | None = None
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Return views by path, and a subject table whose `diagnosis` is "HC", "MCI" or "AD".

    `adas_cog`, `csf` and `apoe` tell HC from the rest; `adas_cog` and `pet` then tell MCI from AD.

    Parameters
    ----------
    seed
        The same seed gives the same cohort.
    n_subjects
        The number of subjects, who are shared among the stages as in the paper.
    widths
        Path -> number of features, for the modalities that should differ from the paper's.

    Returns
    -------
    views : dict of DataFrame
    subjects : DataFrame

    Examples
    --------
    >>> views, subjects = simulate_stages()
    """
    rng = np.random.default_rng([seed, 1])
    bounds = np.cumsum(list(STAGES.values())) * n_subjects / sum(STAGES.values())
    stage = np.searchsorted(bounds, rng.permutation(n_subjects), side="right")
    subjects = simulate_subjects(n_subjects, seed)
    subjects["diagnosis"] = np.array(list(STAGES))[stage]
    subjects["age"] = np.round(rng.normal(74, 7, n_subjects), 1)
    views = {}
    for number, (path, width) in enumerate((WIDTHS | (widths or {})).items(), 2):
        means = np.array(MEANS.get(path, (0, 0, 0)))[stage]
        names = [f"{path}_{i + 1}" for i in range(width)]
        values = _features(np.random.default_rng([seed, number]), means, width)
        views[path] = pd.DataFrame(values, subjects.index, names)
    return views, subjects


def _features(rng: np.random.Generator, means: np.ndarray, width: int) -> np.ndarray:
    """Draw a score that all features share, plus noise. Wider views also have factors that mean nothing."""
    values = means[:, None] + rng.standard_normal((len(means), 1))
    if width > 1:
        values = values + 0.5 * rng.standard_normal((len(means), width))
    if width > N_FACTORS:
        values += 0.5 * rng.standard_normal((len(means), N_FACTORS)) @ rng.standard_normal((N_FACTORS, width))
    return values
