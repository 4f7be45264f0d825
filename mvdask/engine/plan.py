"""The records of planning: a view's work, the form and sizes chosen for it, and what that will cost."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from dask.utils import format_bytes

from mvdask.cohort.views import AnyReader
from mvdask.engine.training import TrainingSet
from mvdask.engine.workspace import Request, by_training_rows, subjects_of
from mvdask.errors import InputError
from mvdask.glm.estimators import Learner
from mvdask.glm.penalty import Penalty, PenaltyGrid
from mvdask.glm.tuning.walk import FITS_AT_ONCE
from mvdask.runtime.cluster import Resources

BYTES_PER_HELD_CELL = 32  # the view, its scaled form, a fold of that, and the learner's own

# Typical counts for a default search, and speeds that vary little between machines.
ITERATIONS = 65
READ_BYTES_PER_SECOND = 2.5e9
SECONDS_PER_SCALED_CELL = 1e-9
SECONDS_PER_FITTED_ROW = 4e-9  # for one fit in one iteration
SECONDS_PER_TASK = 1e-3
SKINNY_PRODUCT = 1.4  # how much slower a product with a hundred columns is than a square one


@dataclass(frozen=True)
class Workload:
    """One view under one learner, as far as planning needs to know it."""

    path: str
    n: int  # subjects who have the view
    p: int
    itemsize: int
    learner: Learner | None  # None for a view that is only reduced
    fits: int  # at each lambda, on one training set
    sets: int = 1  # training sets
    row_sets: int = 1  # how many of those differ in their subjects
    is_standardised: bool = True
    cohort_rows: int = 0  # the size of the cohort's Gram that they could share; 0 if there is none
    separable: bool = True  # whether the loss is a sum over subjects
    tuning_rows: float = float("inf")  # about how many subjects a tuning fit trains on

    @staticmethod
    def of(requests: list[Request]) -> "Workload":
        """The work of requests that share a view and a learner."""
        first = requests[0]
        return Workload(
            path=first.reader.path,
            n=len(subjects_of(requests)),
            p=first.reader.n_features,
            itemsize=first.reader.dtype.itemsize,
            learner=first.learner,
            fits=first.training.n_fits,
            sets=len(requests),
            row_sets=len(by_training_rows(requests)),
            is_standardised=bool(first.training.standardize),
            separable=first.training.loss.separable,
            tuning_rows=first.training.tuning_share * len(first.rows.train),
        )

    @staticmethod
    def expected(reader: AnyReader, learner: Learner, training: TrainingSet, sets: int) -> "Workload":
        """The work of so many training sets that are like this one, and that between them hold everyone."""
        one = Workload.of([Request(reader, learner, training, key="")])
        return replace(one, sets=sets, row_sets=sets, cohort_rows=one.n if sets > 1 else 0)

    @property
    def grams(self) -> int:
        """How many dense Grams the sets need. Unscaled, they differ only where cells are empty."""
        return self.row_sets if self.is_standardised else min(self.row_sets, 2)

    @property
    def cells(self) -> int:
        return self.n * self.p

    @property
    def is_overdetermined(self) -> bool:
        """Whether even a tuning fit has clearly more subjects than features, so that it cannot interpolate."""
        return 1.1 * self.p <= self.tuning_rows

    @property
    def is_glm(self) -> bool:
        return isinstance(self.learner, Penalty)

    @property
    def is_plain_ridge(self) -> bool:
        return isinstance(self.learner, Penalty) and self.learner.is_plain_ridge

    @property
    def columns(self) -> int:
        """How many fits a solver works on at once."""
        if isinstance(self.learner, PenaltyGrid):
            return max(self.fits * len(self.learner.l1_ratios), FITS_AT_ONCE)
        return self.fits

    def solver_bytes(self, width: int) -> int:
        """The ridge solver's states, directions and kept solutions, with `width` coefficients in a fit."""
        return 12 * 8 * self.columns * (self.n + width)

    @property
    def row_seconds(self) -> float:
        """The time of one iteration, apart from its products."""
        return self.columns * self.n * SECONDS_PER_FITTED_ROW


@dataclass(frozen=True)
class ViewPlan:
    work: Workload
    form: str
    task_bytes: int  # the most that one task holds
    client_bytes: int = 0
    rows: int = 0  # a tile's edge, or a band's height
    kept_bytes: int = 0  # tiles, bands or columns that outlive a task
    in_memory: bool = True  # whether workers keep those; else tiles go to scratch, and the view is read again
    scratch_bytes: int = 0
    sets_per_read: int = 1  # training sets that one read serves, of the view or of its Gram
    is_spread: bool = False  # whether one fit takes rounds of graphs over all workers, and not one task
    shares_read: bool = False  # whether the view is read once and held for all training sets


class Planned(NamedTuple):
    plan: ViewPlan
    requests: list[Request]


@dataclass(frozen=True)
class Cost:
    """What all of a view's training sets take together."""

    reads: float  # of the whole view
    tasks: int
    compute_seconds: float  # on the workers, apart from reading and scheduling; NaN if it cannot be known
    client_seconds: float = 0.0
    most_threads: float = float("inf")  # that it can keep busy


class Costed(NamedTuple):
    plan: ViewPlan
    cost: Cost


class Machine(NamedTuple):
    resources: Resources
    flops: float  # one worker thread's float32 operations a second


def too_large(work: Workload, needed: int, resources: Resources) -> InputError:
    return InputError(
        f"View {work.path!r} ({work.n:,} x {work.p:,}) needs {format_bytes(needed)} for one task, but each worker "
        f"thread has {format_bytes(resources.task_bytes)} to use. Give workers more memory or fewer threads."
    )
