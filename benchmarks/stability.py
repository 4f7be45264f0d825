"""What each feature's pattern and stability add to the paper-sized evaluation, from one run.

python benchmarks/stability.py [REPEATS]
"""

import sys
from unittest import mock

from harness import PeakMemory, paper_store, show, timed

import mvdask
from mvdask.models.staplr import experiment


def main(repeats):
    cohort = paper_store()
    mvdask.evaluate(mvdask.StaPLRClassifier(["structural"]), cohort, "diagnosis", cv=2)  # loads the compiled kernels
    tally_features = experiment.tally_features
    model = mvdask.StaPLRClassifier()
    passes = []

    def clocked(*args):
        seconds, tallies = timed(lambda: tally_features(*args))
        passes.append(seconds)
        return tallies

    with mock.patch.object(experiment, "tally_features", clocked), PeakMemory() as peak:
        seconds = timed(lambda: mvdask.evaluate(model, cohort, "diagnosis", cv=10, repeats=repeats))[0]
    row = {"seconds": seconds, "for stability": sum(passes), "share added": sum(passes) / (seconds - sum(passes))}
    show(f"{repeats} x 10 folds at the paper's size", [row | {"peak GB": peak.own / 1e9}])


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
