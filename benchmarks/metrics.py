"""What the survival metrics cost at biobank size.

python benchmarks/metrics.py
"""

import numpy as np
from harness import timed

from mvdask.evaluation.metrics import METRICS
from mvdask.evaluation.scoring import Scorer
from mvdask.models.survival import survival_outcome


def time_survival_metrics(n):
    rng = np.random.default_rng(0)
    log_hazard = rng.normal(size=n)
    entry = rng.uniform(40, 70, n)
    onset = rng.exponential(200 * np.exp(-log_hazard))
    y = survival_outcome(entry + np.minimum(onset, 12), onset < 12, entry)
    fold = np.arange(n)[None] % 10
    scorer = Scorer("survival", y, 0, fold, fold != np.arange(10)[:, None], np.arange(n), horizon=10)
    predictions = np.c_[log_hazard, 1 - np.exp(-np.exp(log_hazard) / 20)][None]
    seconds, _ = timed(lambda: [each.interval() for each in scorer.score(predictions, METRICS["survival"]).values()], 2)
    print(f"All survival metrics and intervals, {n:,} subjects with delayed entry: {seconds:.2f} s")


if __name__ == "__main__":
    time_survival_metrics(500_000)
