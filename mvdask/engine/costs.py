"""What a planned view will cost: a model of the engine, scaled by one quick measure of the workers' speed."""

import time
from dataclasses import dataclass

import numpy as np

from mvdask.cohort.chunks import CHUNK_COLUMNS
from mvdask.engine.passes import TASK_CELLS
from mvdask.engine.plan import FITS, ViewPlan, n_spans, solver_bytes
from mvdask.runtime.graph import map_tasks

# Typical counts for a default search, and speeds that vary little between machines.
ITERATIONS = 65
PASSES = 60
READ_BYTES_PER_SECOND = 2.5e9
SECONDS_PER_SCALED_CELL = 1e-9
SECONDS_PER_FITTED_ROW = 4e-9  # for one fit in one iteration
SECONDS_PER_TASK = 1e-3
SKINNY_PRODUCT = 1.4  # how much slower a product with a hundred columns is than a square one


@dataclass(frozen=True)
class Cost:
    bytes_read: float
    tasks: int
    worker_seconds: float  # spread over all threads
    client_seconds: float
    client_bytes: int


def measure_flops() -> float:
    """One worker thread's float32 operations a second."""
    return map_tasks(time_product, [768])[0]


def time_product(size: int) -> float:
    a, best = np.ones((size, size), np.float32), np.inf
    for _ in range(3):
        start = time.thread_time()
        a @ a
        best = min(best, time.thread_time() - start)
    return 2 * size**3 / max(best, 1e-6)


def view_cost(plan: ViewPlan, flops: float, sets: int, grams: int) -> Cost:
    """The cost of fitting `sets` training sets, which need `grams` different Grams."""
    n, p, itemsize = plan.shape.n, plan.shape.p, plan.shape.itemsize
    size, scaling = n * p * itemsize, n * p * SECONDS_PER_SCALED_CELL
    rows, pass_tasks = FITS * n * SECONDS_PER_FITTED_ROW, -(-n * p // max(TASK_CELLS, n * CHUNK_COLUMNS))
    client_seconds, client_bytes = 0.0, 0
    match plan.form:
        case "direct":
            reads, tasks = 1.0, 1 + sets
            seconds = sets * ((6 * n * p * p + 20 * p**3 + 4 * ITERATIONS * FITS * n * p) / flops + ITERATIONS * rows)
        case "gram":
            batches = -(-sets // plan.sets_per_read)
            reads, tasks = batches + 1.0, batches * (n_spans(n, p) + 1) + sets + pass_tasks
            solve = ITERATIONS * (4 * FITS * n * n / flops + 2 * rows)
            seconds = grams * (n * n * p / flops + scaling) + scaling + sets * solve
        case "tiled":
            reads = grams * (1.0 + plan.n_bands) + 2 * sets
            tasks = grams * (pass_tasks + 2 * plan.n_tiles) + sets * (pass_tasks + ITERATIONS * 3 * plan.n_tiles)
            product = (
                SKINNY_PRODUCT * 2 * FITS * n * n / flops
                + (not plan.in_memory) * plan.kept_bytes / READ_BYTES_PER_SECOND
            )
            seconds = grams * n * n * p / flops + reads * scaling / 2 + sets * ITERATIONS * product
            client_seconds, client_bytes = sets * ITERATIONS * 3 * rows, solver_bytes(n, n) * 5 // 4
        case "tall":
            reads, tasks = sets * (2.0 if plan.in_memory else 2.0 + PASSES), sets * PASSES * 2 * plan.n_bands
            product = SKINNY_PRODUCT * 4 * FITS * n * p / flops
            seconds = sets * (n * p * p / flops + PASSES * (product + rows)) + reads * scaling
            client_seconds, client_bytes = sets * 20 * p**3 / flops, 10 * FITS * n + 32 * p * p
    seconds += reads * size / READ_BYTES_PER_SECOND + tasks * SECONDS_PER_TASK
    return Cost(reads * size, tasks, seconds, client_seconds, client_bytes)


def branch_seconds(n: int, children: int, is_root: bool) -> float:
    """About thirty lambdas, at three Newton steps each."""
    return 90 * (11 if is_root else FITS) * (n * (3 + 0.1 * children + 0.03 * min(children, 12) ** 2) * 1e-9 + 2e-6)
