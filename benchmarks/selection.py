"""How often StaPLR selects the views that are informative, and those that are not, on simulated cohorts.

Each cohort has the paper's 40 measures, with small voxel maps. Cohorts are independent, so the rates are
over new data, not over the folds of one data set.
"""

import argparse

import numpy as np
import pandas as pd
from harness import show

import mvdask
from mvdask.cohort.simulate import INFORMATIVE, PAPER_VIEWS, SIZES, VOXELS, simulate_subjects, simulate_views

WIDTHS = {path: SIZES["small"] if width == VOXELS else width for path, width in PAPER_VIEWS.items()}
STRENGTHS = {"full": 1.0, "half": 0.5, "none": 0.0}


def one_cohort(n_subjects, strength, seed):
    """Each view's MRM in one fit, and whether it was selected."""
    case = (simulate_subjects(n_subjects, seed)["diagnosis"] == "AD").to_numpy()
    effects = {path: strength * effect for path, effect in INFORMATIVE.items()}
    views = simulate_views(case, WIDTHS, effects, seed)
    model = mvdask.StaPLRClassifier().fit({p: v.block(slice(0, None), slice(0, None)) for p, v in views.items()}, case)
    mrm = model.mrm()
    return pd.DataFrame(
        {"mrm": mrm, "selected": mrm.index.isin(model.selected_views_), "true": mrm.index.isin(effects)}
    )


def rates(n_subjects, name, cohorts):
    fits = [one_cohort(n_subjects, STRENGTHS[name], seed) for seed in range(cohorts)]
    views = pd.concat(fits)
    true = views["true"] & (name != "none")
    leads = [fit["mrm"][fit["true"]].min() > fit["mrm"][~fit["true"]].max() for fit in fits]
    return {
        "effects": name,
        "true selection rate": views["selected"][true].mean(),
        "false selection rate": views["selected"][~true].mean(),
        "false views per fit": views["selected"][~true].sum() / cohorts,
        "true views lead by MRM": np.mean(leads) if true.any() else np.nan,
        "nothing selected": np.mean([not fit["selected"].any() for fit in fits]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=20)
    parser.add_argument("--subjects", type=int, default=249)
    parser.add_argument("--effects", nargs="+", choices=STRENGTHS, default=list(STRENGTHS))
    args = parser.parse_args()
    title = f"{args.cohorts} cohorts of {args.subjects} subjects"
    show(title, [rates(args.subjects, name, args.cohorts) for name in args.effects])
