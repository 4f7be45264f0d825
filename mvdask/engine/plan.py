"""Pick each view's form and block sizes from its shape and the memory at hand. Plain arithmetic; reads no data."""

from dataclasses import dataclass, replace
from typing import Literal

from dask.utils import format_bytes

from mvdask.cohort.chunks import CHUNK_COLUMNS
from mvdask.errors import InputError
from mvdask.glm.fitting import LARGEST_EIGENPROBLEM
from mvdask.runtime.cluster import Resources

Form = Literal["direct", "gram", "tiled", "tall"]

FITS = 121  # in a node, with the default ten folds
MOST_DIRECT_ROWS = 20_000
MOST_GRAM_ROWS = 4_000  # past this a solve is worth spreading over workers
TILE_EDGES = (5120, 4096, 2560, 1280, 640, 320, 160, 80, 40)
ROWS_PER_READ = 1000
GRAM_BATCH_BYTES = 2**26
BAND_CELLS = 2**23
FLOPS_PER_SPAN = 4e9
MOST_SPANS = 8
SMALL_TALL_CELLS = 2**22  # quicker in one task than in rounds, however many workers idle
MOST_NEWTON_FEATURES = 64
LEAST_ROWS_PER_FEATURE = 20  # for a sparse penalty to gain from passes over the rows
BYTES_PER_HELD_CELL = 32  # the view, its scaled form, a fold of that, and the estimator's own


@dataclass(frozen=True)
class Shape:
    path: str
    n: int  # subjects who have the view
    p: int
    itemsize: int


@dataclass(frozen=True)
class ViewPlan:
    shape: Shape
    form: Form
    task_bytes: int  # the most that one task holds
    rows: int = 0  # a tile's edge, or a band's height
    kept_bytes: int = 0  # tiles or bands that outlive a task
    in_memory: bool = True  # whether workers keep those; else tiles go to scratch, and bands are read again
    sets_per_read: int = 1  # training sets whose Grams come from one read

    @property
    def n_bands(self) -> int:
        return -(-self.shape.n // self.rows)

    @property
    def n_tiles(self) -> int:
        return self.n_bands * (self.n_bands + 1) // 2


def solver_bytes(n: int, width: int) -> int:
    """The ridge solver's states, directions and saved nodes."""
    return 12 * 8 * FITS * (n + width)


def n_spans(n: int, p: int) -> int:
    """Into how many tasks a Gram splits. Only the shape counts, so that sums do not depend on the cluster."""
    return max(1, min(int(n * n * p / FLOPS_PER_SPAN), MOST_SPANS, -(-p // CHUNK_COLUMNS)))


def plan_view(shape: Shape, resources: Resources) -> ViewPlan:
    """The first form that suits the shape and fits in memory."""
    n, p = shape.n, shape.p
    narrow = 2 * p <= n or p <= min(n, LARGEST_EIGENPROBLEM)
    plans = []
    if narrow and n <= MOST_DIRECT_ROWS:
        plans.append(_direct(shape))
    if 2 * p <= n:
        plans.append(_tall(shape, resources))
    if not narrow and n <= MOST_GRAM_ROWS:
        plans.append(plan_gram(shape))
    if 20 * p > n:
        plans += [_tiled(shape, edge, resources) for edge in TILE_EDGES]
    for plan in plans:
        if plan.task_bytes <= resources.task_bytes:
            return plan
    raise too_large(shape, min(plan.task_bytes for plan in plans), resources)


def _suits_one_task(shape: Shape, resources: Resources) -> bool:
    return shape.n <= MOST_DIRECT_ROWS and BYTES_PER_HELD_CELL * shape.n * shape.p <= resources.task_bytes


def is_for_newton(shape: Shape, resources: Resources) -> bool:
    """Whether a penalty that is not plain ridge is best solved exactly, in one task."""
    return shape.p <= MOST_NEWTON_FEATURES and _suits_one_task(shape, resources)


def plan_sparse_tall(shape: Shape, resources: Resources, relax: bool = False) -> ViewPlan | None:
    """The tall form for a penalty that is not plain ridge, if it suits the shape and fits in memory."""
    # Only Newton's method is sure to finish an unpenalised refit of separable classes.
    held = _suits_one_task(shape, resources) if relax else is_for_newton(shape, resources)
    if held or shape.n < LEAST_ROWS_PER_FEATURE * shape.p:
        return None
    plan = _tall(shape, resources)
    return plan if plan.task_bytes <= resources.task_bytes else None


def as_one_task(plan: ViewPlan, tall_fits: int, resources: Resources) -> ViewPlan | None:
    """A tall view's plan for running whole in one task, if it fits and there are enough such fits for all threads."""
    size = plan.task_bytes + 3 * plan.kept_bytes // 2
    plenty = tall_fits >= 2 * resources.threads or resources.threads == 1
    if (
        plan.form == "tall"
        and size <= resources.task_bytes
        and (plenty or plan.shape.n * plan.shape.p <= SMALL_TALL_CELLS)
    ):
        return replace(plan, task_bytes=size, kept_bytes=0, in_memory=True)
    return None


def too_large(shape: Shape, needed: int, resources: Resources) -> InputError:
    return InputError(
        f"View {shape.path!r} ({shape.n:,} x {shape.p:,}) needs {format_bytes(needed)} for one task, but each worker "
        f"thread has {format_bytes(resources.task_bytes)} to use. Give workers more memory or fewer threads."
    )


def _direct(shape: Shape) -> ViewPlan:
    n, p = shape.n, shape.p
    return ViewPlan(shape, "direct", n * p * (shape.itemsize + 48) + 32 * p * p + solver_bytes(n, p))


def plan_gram(shape: Shape) -> ViewPlan:
    n = shape.n
    sets = max(1, GRAM_BATCH_BYTES // (8 * n * n))
    grams = 8 * n * n * sets
    building = grams + 8 * n * n + n * min(shape.p, CHUNK_COLUMNS) * (2 * shape.itemsize + 8)
    summing = grams * (n_spans(n, shape.p) + 1)
    solving = grams + 24 * n * n + solver_bytes(n, n)
    # A small problem has fewer sets than a batch could hold.
    single = max(building, summing, solving) if sets == 1 else building - grams + 32 * n * n + solver_bytes(n, n)
    return ViewPlan(shape, "gram", single, sets_per_read=sets)


def _tall(shape: Shape, resources: Resources) -> ViewPlan:
    n, p = shape.n, shape.p
    rows = max(256, min(BAND_CELLS // p, n // 8, 2**16))
    while (task := rows * (p * (2 * shape.itemsize + 8) + 16 * FITS) + 32 * p * p) > resources.task_bytes and rows > 64:
        rows //= 2
    kept = n * (4 * p + FITS + 8)
    return ViewPlan(shape, "tall", task, rows, kept, task * resources.threads + kept <= 0.7 * resources.total_bytes)


def _tiled(shape: Shape, most: int, resources: Resources) -> ViewPlan:
    bands = max(4, 2 * -(-shape.n // (2 * most)))
    edge = -(-shape.n // bands)
    task = 12 * edge * edge + min(shape.p, CHUNK_COLUMNS) * (8 * edge + shape.itemsize * min(edge, ROWS_PER_READ))
    task += 32 * shape.p
    kept = 2 * edge * edge * bands * (bands + 1)
    return ViewPlan(shape, "tiled", task, edge, kept, task * resources.threads + kept <= 0.8 * resources.total_bytes)
