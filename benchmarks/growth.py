"""How time and memory grow with ten times the subjects, features, views, classes or outcomes.

    python benchmarks/growth.py [subjects] [features] [views] [classes] [outcomes]

The base is 300 subjects in three views of 1,000 features, as arrays. Classes and outcomes go from 3 to 30. Memory is
the peak above what the process held before the call, so it leaves out the arrays.
"""

import ctypes
import gc
import sys
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import psutil
from harness import PeakMemory, show, timed

import mvdask
from mvdask.cohort.simulate import simulate_views


@dataclass(frozen=True)
class Shape:
    subjects: int = 300
    features: int = 1_000
    views: int = 3
    classes: int = 2
    outcomes: int = 1


def simulate(shape):
    """Views of which two follow a hidden severity; classes that cut it evenly; and times that it shortens."""
    rng = np.random.default_rng(0)
    severity = rng.normal(size=shape.subjects)
    widths = {f"branch{i % 3}/view{i}": shape.features for i in range(shape.views)}
    views = simulate_views(severity, widths, dict.fromkeys(list(widths)[:2], 1.0), seed=0)
    noisy = severity[:, None] + rng.normal(0, 0.5, (shape.subjects, shape.outcomes))
    classes = pd.DataFrame(noisy).apply(pd.qcut, q=shape.classes, labels=False).add_prefix("outcome")
    onset = rng.exponential(10 * np.exp(-severity))
    times = pd.DataFrame({"time": np.minimum(onset, 10), "event": onset < 10})
    return {path: view.lazy().compute() for path, view in views.items()}, classes, times


def jobs(shape):
    views, classes, times = simulate(shape)
    y = classes["outcome0"].to_numpy()
    staplr = mvdask.StaPLRClassifier()
    if shape.outcomes > 1:
        return {"scan, 5 folds": partial(mvdask.scan, staplr, views, classes, cv=5)}
    found = {
        "StaPLR": partial(staplr.fit, views, y),
        "evaluate, 5 folds": partial(mvdask.evaluate, staplr, views, y, cv=5, repeats=1),
        "elastic net": partial(mvdask.ElasticNetClassifier().fit, views, y),
        "CaMCCo": partial(mvdask.CaMCCoClassifier().fit, views, y),
    }
    if shape.classes == 2:
        found["Cox StaPLR"] = partial(mvdask.StaPLRSurvival().fit, views, times)
    return found


def cost(job):
    """Seconds, and the megabytes that the call adds at its peak."""
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)  # Otherwise freed memory of earlier jobs would hide this one's.
    before = psutil.Process().memory_info().rss
    with PeakMemory() as peak:
        seconds = timed(job)[0]
    return seconds, (peak.own - before) / 1e6


def growth(dimension):
    base = replace(Shape(), **{dimension: 3}) if dimension in ("classes", "outcomes") else Shape()
    grown = jobs(replace(base, **{dimension: 10 * getattr(base, dimension)}))
    rows = []
    for name, job in jobs(base).items():
        job()  # It loads the compiled code.
        seconds, megabytes = cost(job)
        later_seconds, later_megabytes = cost(grown[name])
        times = {"seconds": seconds, "then": later_seconds, "growth": later_seconds / seconds}
        rows.append({"job": name, **times, "MB": megabytes, "then MB": later_megabytes})
    show(f"Ten times the {dimension}", rows)


if __name__ == "__main__":
    for dimension in sys.argv[1:] or ["subjects", "features", "views", "classes", "outcomes"]:
        growth(dimension)
