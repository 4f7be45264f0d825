"""Do the intervals cover, do the findings hold on noise, and what do they cost?

    python benchmarks/intervals.py [--cohorts 100] [--only TEXT]   # simulate what is not stored yet, then tabulate
    python benchmarks/intervals.py --time

Evaluations and their truths are kept under MVDASK_BENCH_DATA, and every interval is computed anew from them.
"""

import argparse
import pickle
import time
import zlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from harness import DATA, timed
from scenarios import Scenario
from sklearn.base import is_classifier

import mvdask
from mvdask.cohort import simulate
from mvdask.cohort.inputs import from_mapping
from mvdask.evaluation import Evaluation, signal
from mvdask.evaluation.findings import beats_chance, confirmed
from mvdask.evaluation.importance import is_ablated
from mvdask.evaluation.intervals import ALPHA
from mvdask.evaluation.metrics import CHANCE, METRICS
from mvdask.evaluation.scoring import Scorer
from mvdask.evaluation.times import risk_columns
from mvdask.models.analysis import make_analysis

NEW_SUBJECTS = 20_000
NEW_SITES = 100
FIVE = {"cv": 5}
NOISE = {
    "60 subjects": Scenario(60, 0, 0.25),
    "2% of 500": Scenario(500, 0, 0.02),
    "leave-one-out, 60": Scenario(60, 0, 0.25, design="leave-one-out"),
    "elastic net, folds of 3, 60": Scenario(60, 0, 0.35, model="elastic net", options={"cv": 20}),
    "5 unequal sites, 150": Scenario(150, 0, sites=5),
    "40 people x 3 visits": Scenario(120, 0, 0.5, visits=3, options=FIVE),
    "hold-out, 100": Scenario(100, 0, design="hold-out"),
    "Gaussian, 60": Scenario(60, 0, outcome="gaussian", options=FIVE),
    "CaMCCo, 3 classes, 90": Scenario(90, 0, outcome="multiclass", model="camcco", options=FIVE),
    "StaPLR, 3 classes, 90": Scenario(90, 0, outcome="multiclass", options=FIVE),
    "survival, 100": Scenario(100, 0, 0.4, outcome="survival", options={"cv": 5, "ablate": True, "compare": "views"}),
    "survival, 4% of 400": Scenario(400, 0, 0.04, outcome="survival"),
    "delayed entry, 150": Scenario(150, 0, outcome="delayed entry", options=FIVE),
    "weighted volunteers, 200": Scenario(200, 0, volunteers=True, options=FIVE),
    "weighted survival, 200": Scenario(200, 0, outcome="survival", volunteers=True, options=FIVE),
    "40 views, all comparisons, 100": Scenario(100, 0, noise_views=37, options={"cv": 5, "compare": "all"}),
    "ablation, 100": Scenario(100, 0, options={"cv": 5, "ablate": True, "compare": "views"}),
}
SIGNAL = {
    "strong, 60": Scenario(60, 1.8, 0.5),
    "near perfect, 60": Scenario(60, 3.3, 0.5, options=FIVE),
    "weak, 100": Scenario(100, 0.8),
    "ablation, 250": Scenario(250, 1.2, options={"cv": 5, "ablate": True}),
    "weak, 2,000": Scenario(2000, 0.4, options=FIVE),
    "strong, 2,000": Scenario(2000, 1.8),
    "2% of 1,000": Scenario(1000, 1.3, 0.02),
    "3 x 150 features, 120": Scenario(120, 2.2, features=150, options=FIVE),
    "50 people x 3 visits": Scenario(150, 1.5, 0.5, visits=3, options=FIVE),
    "12 people x 10 visits": Scenario(120, 2.5, 0.5, visits=10, options=FIVE),
    "6 unequal sites, 300": Scenario(300, 1.3, sites=6),
    "3 repeats, 150": Scenario(150, 1.2, options={"cv": 5, "repeats": 3}),
    "hold-out, 200": Scenario(200, 1.3, design="hold-out"),
    "test cohort, 150": Scenario(150, 1.3, design="test cohort"),
    "Gaussian, 150": Scenario(150, 0.7, outcome="gaussian", options=FIVE),
    "Poisson, 200": Scenario(200, 1.0, outcome="poisson", options=FIVE),
    "StaPLR, 3 classes, 120": Scenario(120, 1.0, outcome="multiclass", options=FIVE),
    "survival, 150": Scenario(150, 1.2, 0.4, outcome="survival", options=FIVE),
    "survival, 4% of 1,000": Scenario(1000, 1.2, 0.04, outcome="survival"),
    "delayed entry, 200": Scenario(200, 1.2, outcome="delayed entry", options=FIVE),
    "weighted volunteers, 250": Scenario(250, 1.3, volunteers=True, options=FIVE),
    "weighted survival, 250": Scenario(250, 1.2, outcome="survival", volunteers=True, options=FIVE),
    "validation, 150": Scenario(150, 1.3, design="validation"),
    "validation of survival, 150": Scenario(150, 1.2, 0.4, outcome="survival", design="validation"),
    "elastic net, 150": Scenario(150, 1.2, model="elastic net"),
    "CaMCCo, 3 classes, 120": Scenario(120, 1.0, outcome="multiclass", model="camcco", options=FIVE),
}
SCENARIOS = {f"noise: {name}": each for name, each in NOISE.items()} | SIGNAL
FIRST_SEED = 200  # The formulas were settled on the cohorts with lower seeds.
DEMO = "demo"


@dataclass
class Trial:
    """One cohort's evaluation, less its model, and the final model's scores on new subjects."""

    fields: tuple
    truth: dict
    truth_without: dict

    @property
    def result(self):
        return Evaluation(*self.fields, None)


def true_scores(model, result, new, metrics):
    predicted = model.predict_proba(new.views) if is_classifier(model) else model.predict(new.views)[:, None]
    if result.times:
        predicted = risk_columns(predicted, model.baseline_, new.y, tuple(result.times))
    threshold = float(model.outcome_mean_[1]) if result.scorer.threshold == "prevalence" else 0.5
    unknown = np.zeros((new.site.max() + 1, len(new.y)), bool)
    scorer = Scorer(result.kind, new.y, 1, new.site[None], unknown, new.person, horizon=result.horizon)
    case = replace(scorer, threshold=threshold).case(predicted, np.arange(len(new.y)))
    return {metric: getattr(case, metric)().value for metric in metrics}


def run_trial(scenario, rng):
    cohort = scenario.draw(rng)
    result = scenario.evaluate(cohort, rng)
    # Without signal, the true AUC or C is known.
    truth = {result.scorer.primary: 0.5} if CHANCE[result.scorer.primary] and not scenario.effect else None
    without = {}
    if truth is None:
        rows = NEW_SUBJECTS if scenario.features < 50 else NEW_SUBJECTS // 5
        new = replace(scenario, visits=1).draw(rng, rows, NEW_SITES if scenario.sites > 1 else 1)
        truth = true_scores(result.model, result, new, METRICS[result.kind])
    for view in cohort.views if is_ablated(result) else ():
        without[view] = 0.5
        if scenario.effect:
            model = scenario.estimator([other for other in cohort.views if other != view]).fit(cohort.views, cohort.y)
            without[view] = true_scores(model, result, new, ["fold_auc"])["fold_auc"]
    return Trial((result.dataset, result.details, result.tables, result.record), truth, without)


def demo_views(seed):
    y = (simulate.simulate_subjects(249, seed)["diagnosis"] == "AD").to_numpy()
    voxels = simulate.SIZES["small"]
    widths = {path: voxels if width == simulate.VOXELS else width for path, width in simulate.PAPER_VIEWS.items()}
    views = simulate.simulate_views(y, widths, simulate.INFORMATIVE, seed)
    return {path: view.block(slice(0, len(y)), slice(0, widths[path])) for path, view in views.items()}, y


def signal_test(views, y):
    """The p-values of `importance()`, which need no fit."""
    return signal.signal_table(make_analysis(from_mapping(views), y), "binary", "robust", None, 0)["p"]


def trials(name, count):
    """The first `count` trials of a scenario, each from a seed of its own."""
    path = DATA / "intervals" / f"{zlib.crc32(name.encode()):08x}.pickle"
    stored = pickle.loads(path.read_bytes()) if path.exists() else []
    if len(stored) < count:
        start = time.process_time()
        for number in range(FIRST_SEED + len(stored), FIRST_SEED + count):
            rng = np.random.default_rng([zlib.crc32(name.encode()), number])
            stored.append(signal_test(*demo_views(number)) if name == DEMO else run_trial(SCENARIOS[name], rng))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(stored))
        print(f"{name}: {time.process_time() - start:.1f} CPU seconds", flush=True)
    return stored[:count]


def judge(intervals, truths):
    """How often the intervals hold the truths, and their mean width over that of 1.96 root-mean-square errors."""
    mean, low, high = np.array(intervals, float).T
    truths = np.array(truths, float)
    defined = ~np.isnan(mean + truths)
    covered = (low - 1e-9 <= truths) & (truths <= high + 1e-9)
    needed = 2 * 1.96 * np.sqrt(np.mean((mean - truths)[defined] ** 2))
    return {"coverage": covered[defined].mean(), "width": np.mean((high - low)[defined]) / needed}


def has_finding(result):
    lost = is_ablated(result) and (result.importance()["lost_low"] > 0).any()
    return bool(len(confirmed(result)) or (result.comparison()["verdict"] == "better").any() or lost)


def scenario_row(name, found):
    results = [trial.result for trial in found]
    truths = [trial.truth[result.scorer.primary] for trial, result in zip(found, results)]
    row = {"score": np.mean([result.score() for result in results]), "truth": np.mean(truths)}
    row |= judge([result.estimate().interval() for result in results], truths)
    if name not in SIGNAL:
        return row | {
            "pooled": np.mean([result.score(metric=METRICS[result.kind][1]) for result in results]),
            "any finding": np.mean([has_finding(result) for result in results]),
            "above chance": np.mean([beats_chance(result) for result in results]),
        }
    others = [(r.estimate(metric=m).interval(), t.truth[m]) for t, r in zip(found, results) for m in list(t.truth)[1:]]
    row["other metrics"] = judge(*zip(*others))["coverage"]
    if "mrm" in results[0].details["model"] and results[0].record["fits"] > 1:
        tables = pd.concat([result.importance()[["mrm", "mrm_low", "mrm_high"]] for result in results])
        row["MRM"] = judge(tables, tables["mrm"].groupby(level=0).transform("mean"))["coverage"]
    return row


def ablation_row(found):
    """How often all "lost" intervals of a cohort hold at once, and how often `compare_views` covers."""
    all_hold = []
    gaps = []
    for trial in found:
        result = trial.result
        without = pd.Series(trial.truth_without)
        table = result.importance()
        lost = trial.truth[result.scorer.primary] - without
        all_hold.append(((table["lost_low"] - 1e-3 <= lost) & (lost <= table["lost_high"] + 1e-3)).all())
        gaps.append((result.compare_views("strong", "weak"), without["weak"] - without["strong"]))
    return {"all lost intervals hold": np.mean(all_hold), **judge(*zip(*gaps))}


def tabulate(names, count):
    with mvdask.settings(workers=1):
        found = {name: trials(name, count) for name in names}
    demo = found.pop(DEMO, None)
    table = pd.DataFrame({name: scenario_row(name, each) for name, each in found.items()}).T
    print(table.round(3).to_string(na_rep=""))
    if found:
        print(f"\nCoverage overall: {table['coverage'].mean():.3f}")
        print(f"Mean width with signal: {table['width'].reindex(list(SIGNAL)).mean():.2f}")
    for name, each in found.items():
        if each[0].truth_without:
            print(name, {key: round(float(value), 3) for key, value in ablation_row(each).items()})
    if demo:
        passed = pd.DataFrame(demo)[list(simulate.PAPER_VIEWS)] < ALPHA
        print(f"Demo: all four planted views found in {passed[list(simulate.INFORMATIVE)].all(axis=1).mean():.3f}")
        print(f"Demo: any other view found in {passed.drop(columns=list(simulate.INFORMATIVE)).any(axis=1).mean():.3f}")


def time_share():
    """The share of the demo's evaluation that goes to the signal test, the intervals and the summary."""
    views, y = demo_views(0)
    model = mvdask.StaPLRClassifier()
    for options in ({}, {"compare": "all", "ablate": True}):
        mvdask.evaluate(model, views, y, cv=2, **options)  # loads the compiled code
        whole, result = timed(lambda options=options: mvdask.evaluate(model, views, y, **options))
        test, _ = timed(lambda: signal_test(views, y), 3)
        tables, _ = timed(lambda result=result: (result.describe(), result.importance()))
        print(f"{options}: evaluation {whole:.2f} s, of which the signal test {test:.2f} s; tables {tables:.2f} s")
        print(f"  added: {(test + tables) / (whole - test):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=100)
    parser.add_argument("--only", default="", help="the scenarios whose name holds this text")
    parser.add_argument("--time", action="store_true")
    args = parser.parse_args()
    if args.time:
        time_share()
    else:
        tabulate([name for name in (*SCENARIOS, DEMO) if args.only in name], args.cohorts)
