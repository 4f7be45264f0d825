"""The comparison of van Loon et al. (2022): the elastic net, both flat StaPLR models and the hierarchy.

    python examples/paper_comparison.py --abide FOLDER

It runs on a simulated cohort with the paper's 40 measures, and on ABIDE I if a folder is given. That folder holds
subjects.csv, with the column `outcome` ("autism" or "control"), and a table for each view, with the subject's id in the
first column. A table's name gives its path: smri_desikan_thickness.csv is the view smri/desikan/thickness.
The paper repeats ten outer folds ten times: --repeats 10.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import mvdask

NAMES = {
    "elastic-net": "Elastic net",
    "flat: views": "StaPLR, flat: measures",
    "flat: branches": "StaPLR, flat: scan types",
    "model": "StaPLR, hierarchical",
}


def read_abide(folder, store):
    tables = sorted(path for path in folder.glob("*.csv*") if path.name != "subjects.csv")
    views = {path.name.split(".")[0].replace("_", "/"): pd.read_csv(path, index_col=0) for path in tables}
    return mvdask.write_cohort(store, views, pd.read_csv(folder / "subjects.csv", index_col=0))


def compare(title, cohort, outcome, positive, args):
    model = mvdask.StaPLRClassifier(pos_label=positive)
    result = mvdask.evaluate(model, cohort, outcome, args.folds, args.repeats, compare=["flat", "elastic-net"])
    auc = result.comparison("auc").loc[list(NAMES)]
    accuracy = result.comparison("accuracy").loc[list(NAMES)]
    columns = {
        "AUC": auc["mean"],
        "95% low": auc["low"],
        "95% high": auc["high"],
        "accuracy": accuracy["mean"],
        "views used": auc["views_used"].round(1),
    }
    print(f"\n{title}: {cohort.sizes['subject']:,} subjects, {len(result.tables['views'])} views. ", end="")
    print(f"{args.repeats} x {args.folds} outer folds.")
    print(pd.DataFrame(columns).rename(NAMES).rename_axis(None).round(3).to_string(), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--abide", type=Path, metavar="FOLDER")
    parser.add_argument("--size", choices=["small", "paper"], default="small", help="of the simulated voxel maps")
    parser.add_argument("--folds", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--checkpoint", metavar="FOLDER", help="keep finished fits here, so that a rerun resumes")
    args = parser.parse_args()
    if args.abide and not (args.abide / "subjects.csv").is_file():
        parser.error(f"there is no subjects.csv in {args.abide}")
    with tempfile.TemporaryDirectory() as scratch, mvdask.settings(checkpoint=args.checkpoint):
        simulated = mvdask.simulate_cohort(f"{scratch}/simulated.zarr", args.size)
        compare("Simulated cohort", simulated, "diagnosis", "AD", args)
        if args.abide:
            compare("ABIDE I", read_abide(args.abide, f"{scratch}/abide.zarr"), "outcome", "autism", args)


if __name__ == "__main__":
    main()
