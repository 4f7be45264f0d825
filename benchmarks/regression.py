"""Time the same default jobs in this checkout and in another, turn by turn.

    python benchmarks/regression.py OTHER_CHECKOUT [JOB ...]

Each job is run once to load its kernels, and then timed at least twice. The best time counts.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

SMALL = (100, {"a": 5, "b/c": 20, "b/d": 60})
USUAL = (500, {"a/b": 70, "a/c": 150, "d/e": 5_000, "d/f": 50_000})
MANY = (300, {f"b{i % 10}/v{i}": 10 for i in range(100)})
LEAST_SECONDS = 1.5


def simulate(n, widths):
    rng = np.random.default_rng(0)
    y = (rng.random(n) < 0.3).astype(int)
    views = {path: rng.standard_normal((n, p), np.float32) for path, p in widths.items()}
    for view in list(views.values())[:6:2]:
        view[:, : max(view.shape[1] // 10, 3)] += 0.2 * (2 * y + rng.normal(size=n))[:, None]
    return views, y


def jobs():
    import mvdask

    def fit(model):
        return lambda views, y: lambda: model.fit(views, y)

    def evaluate(views, y):
        return lambda: mvdask.evaluate(mvdask.StaPLRClassifier(), views, y, cv=5)

    def predict(views, y):
        model = mvdask.StaPLRClassifier().fit(views, y)
        return lambda: model.predict_proba(views)

    staplr, lasso = fit(mvdask.StaPLRClassifier()), fit(mvdask.StaPLRClassifier(base=mvdask.Penalty(1)))
    net, camcco = fit(mvdask.ElasticNetClassifier()), fit(mvdask.CaMCCoClassifier())
    return {
        "StaPLR, small": (staplr, SMALL),
        "StaPLR, usual": (staplr, USUAL),
        "StaPLR, 100 views": (staplr, MANY),
        "StaPLR, 4,500 x 6,000": (staplr, (4_500, {"v": 6_000})),
        "StaPLR, 50,000 x 100": (staplr, (50_000, {"v": 100})),
        "lasso, 200 x 1,000": (lasso, (200, {"v": 1_000})),
        "lasso, 20,000 x 80": (lasso, (20_000, {"v": 80})),
        "evaluate, small": (evaluate, SMALL),
        "evaluate, usual": (evaluate, USUAL),
        "elastic net, small": (net, SMALL),
        "elastic net, 249 x 20,000": (net, (249, {"v": 20_000})),
        "elastic net, 20,000 x 80": (net, (20_000, {"v": 80})),
        "CaMCCo, small": (camcco, SMALL),
        "predict, small": (predict, SMALL),
        "predict, usual": (predict, USUAL),
    }


def serve():
    """Time each job that is named on standard input."""
    known = jobs()
    for line in sys.stdin:
        prepare, shape = known[line.strip()]
        job, times = prepare(*simulate(*shape)), []
        while len(times) < 3 or sum(times[1:]) < LEAST_SECONDS:
            start = time.perf_counter()
            job()
            times.append(time.perf_counter() - start)
        print(json.dumps(min(times[1:])), flush=True)


def main(other, wanted):
    servers = {
        name: subprocess.Popen(
            [sys.executable, __file__, "--serve"],
            env=os.environ | {"PYTHONPATH": str(root)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name, root in {"other": other, "this": Path(__file__).parents[1]}.items()
    }
    rows = {}
    for job in (job for job in jobs() if not wanted or any(part in job for part in wanted)):
        for name, server in servers.items():
            print(job, file=server.stdin, flush=True)
            rows.setdefault(job, {})[name] = json.loads(server.stdout.readline())
    for server in servers.values():
        server.communicate()
    print(pd.DataFrame(rows).T.eval("ratio = this / other").to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    serve() if sys.argv[1] == "--serve" else main(Path(sys.argv[1]).resolve(), sys.argv[2:])
