"""StaPLR on ABIDE I, autism against controls: with the sites mixed, with confounds removed, and on unseen sites."""

import argparse
from pathlib import Path

from harness import DATA, cached_store, show

import mvdask
from mvdask.report import write_report

STUDY = Path(__file__).resolve().parents[1] / "examples" / "abide" / "study.toml"
DESIGNS = {
    "mixed": {"cv": 10, "compare": ["flat", "views"], "ablate": True, "by": "site"},
    "adjusted": {"cv": 10, "confounds": ["site", "age", "sex", "mean_fd"], "compare": "covariates"},
    "new-site": {"leave_out": "site", "compare": "views"},
}


def run(cohort, name):
    result = mvdask.evaluate(mvdask.StaPLRClassifier(pos_label="autism"), cohort, "outcome", **DESIGNS[name])
    print(f"\n== {name}\n{result.describe()}")
    show("Comparisons", result.comparison().reset_index().to_dict("records"))
    show("Views", result.importance().reset_index().to_dict("records"))
    if "site" in result.tables["variables"]:
        show("Sites", result.breakdown("site").reset_index().to_dict("records"))
    print(f"\nThe report is {write_report(result, DATA / f'abide-{name}.html')}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", default=STUDY, help="a study file for the ABIDE tables")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--checkpoint", help="a folder to resume from")
    args = parser.parse_args()
    cohort = cached_store("abide.zarr", lambda path: mvdask.ingest(args.study, path))
    with mvdask.settings(checkpoint=args.checkpoint):
        for name in args.designs:
            run(cohort, name)
