"""One prediction task for each public cohort, and its outer folds."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, StratifiedKFold

FOLDS = 5
SMALL_COHORT = 500  # below this many subjects, the folds are drawn twice
YEAR = 365.25


@dataclass(frozen=True)
class Task:
    views: dict[str, np.ndarray]  # a subject who lacks a view has a row of NaN
    y: np.ndarray
    groups: np.ndarray | None = None

    @property
    def is_binary(self):
        return set(self.y) == {0, 1}

    @property
    def joined(self):
        return np.hstack(list(self.views.values()))

    def take(self, rows):
        views = {path: view[rows] for path, view in self.views.items()}
        return Task(views, self.y[rows], None if self.groups is None else self.groups[rows])

    def splits(self, count=FOLDS, seed=0):
        splitter = StratifiedKFold if self.groups is None else GroupKFold
        return list(splitter(count, shuffle=True, random_state=seed).split(self.y, self.y, self.groups))

    def repeats(self):
        """The outer folds, as a list of splits for each repeat."""
        return [self.splits(seed=seed) for seed in range(2 if len(self.y) < SMALL_COHORT else 1)]


def died_within(subjects, years):
    """NaN for those whose follow-up ended earlier, alive."""
    early = subjects["time"] <= years * YEAR
    return early.astype(float).mask(early & (subjects["event"] == 0))


OUTCOMES = {
    "abide1": lambda subjects: subjects["outcome"] == "autism",
    "acc_survival": lambda subjects: died_within(subjects, 3),
    "brca_survival": lambda subjects: died_within(subjects, 5),
    "csf_ad": lambda subjects: subjects["outcome"] == "impaired",
    "mfeat": lambda subjects: subjects["outcome"] % 2,
    "oasis1": lambda subjects: subjects["cdr"] > 0,
    "pregnancy": lambda subjects: subjects["outcome"],
    "ssi": lambda subjects: subjects["outcome"],
    "tcga_subtype": lambda subjects: subjects["outcome"] == "Her2",
}
COHORTS = [*OUTCOMES, "microbiome"]


def load_task(folder: Path, name: str) -> Task:
    """Every table of the cohort is a view, directly under the root."""
    if name == "microbiome":
        return simulate_microbiome()
    subjects = pd.read_csv(folder / name / "subjects.csv", index_col=0)
    y = OUTCOMES[name](subjects).astype(float).dropna()
    tables = [path for path in sorted((folder / name).glob("*.csv*")) if path.name != "subjects.csv"]
    views = {
        path.name.split(".")[0]: pd.read_csv(path, index_col=0).reindex(y.index).to_numpy(float) for path in tables
    }
    groups = pd.factorize(subjects["woman"])[0] if name == "pregnancy" else None
    return Task(views, y.to_numpy(), groups)


def simulate_microbiome(n=150, taxa=300, seed=0):
    """Relative abundances from reads of log-normal taxa, a tenth of which differ in cases; and a view of noise."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 2
    effects = np.where(np.arange(taxa) < taxa // 10, rng.choice([-1.8, 1.8], taxa), 0)
    abundance = np.exp(rng.normal(0, 1, taxa) + 2.5 * rng.normal(size=(n, taxa)) + np.outer(y, effects))
    reads = rng.multinomial(20_000, abundance / abundance.sum(axis=1, keepdims=True))
    return Task({"taxa": reads / 20_000, "diet": rng.normal(size=(n, 20))}, y.astype(float))
