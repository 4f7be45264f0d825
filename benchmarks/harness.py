"""What the benchmarks share: clocks, a memory gauge, the bare Gram and the paper-sized store."""

import contextlib
import os
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import mvdask
from mvdask.cohort.inputs import from_cohort

DATA = Path(os.environ.get("MVDASK_BENCH_DATA", Path(tempfile.gettempdir()) / "mvdask-benchmarks"))


def timed(function, repeats=1):
    """The median time in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


class PeakMemory:
    """Peak resident memory in a `with` block, as Linux records it: `own`, and `child` for the largest child."""

    def __enter__(self):
        self.own = self.child = 0
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            with contextlib.suppress(OSError):
                Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # forgets the peak so far
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def _watch(self):
        while not self._done.wait(0.5):  # a child's record goes with it
            self._read()

    def _read(self):
        self.own = _high_water(os.getpid())
        self.child = max([self.child, *(_high_water(child.pid) for child in psutil.Process().children(recursive=True))])

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self._read()


def _high_water(pid):
    with contextlib.suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return 0


def cached_store(name, write):
    """Open a benchmark's store, first calling `write(path)` if it is not there."""
    try:
        return mvdask.open_cohort(DATA / name)
    except mvdask.StoreError:
        return write(DATA / name)


def paper_store():
    return cached_store("paper.zarr", lambda path: mvdask.simulate_cohort(path, "paper", overwrite=True))


def load_view(cohort, path):
    data = from_cohort(cohort)
    return data.views[path].reader.read(np.arange(len(data.subjects)))


def bare_gram_seconds(cohort):
    """The time of float32 `X @ X.T` over all views, in memory, on all cores.

    For each view, the faster of two ways counts: BLAS's own threads, or a slice of the features for each core.
    """
    from concurrent.futures import ThreadPoolExecutor

    from threadpoolctl import threadpool_limits

    total, cores = 0.0, len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(cores) as pool:
        for path in from_cohort(cohort).views:
            view = load_view(cohort, path).astype(np.float32, copy=False)
            parts = np.array_split(view, cores, axis=1)
            threaded = min(timed(lambda x=view: x @ x.T)[0] for _ in range(2))
            with threadpool_limits(1):
                split = min(timed(lambda xs=parts: list(pool.map(lambda x: x @ x.T, xs)))[0] for _ in range(2))
            total += min(threaded, split)
    return total


def show(title, rows):
    """Print a list of dicts as a table."""
    print(
        f"\n{title}\n{pd.DataFrame(rows).to_string(index=False, float_format='{:.3g}'.format, na_rep='')}", flush=True
    )
