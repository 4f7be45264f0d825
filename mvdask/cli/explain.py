"""`mvdask explain`: each view's and covariate's share of some people's predictions, as a table and as figures."""

import argparse

import pandas as pd
import xarray as xr

import mvdask
from mvdask.cli import applying, run_folder, subjects, where
from mvdask.cohort.tables import write_table
from mvdask.errors import InputError, counted, some
from mvdask.evaluation.scan.saving import outcome_folders
from mvdask.models.linear import LinearViewsEstimator

MOST_FIGURES = 10  # Beyond so many people, only those who are named get a figure.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    applying.add_arguments(parser)
    group = parser.add_argument_group("explanations")
    group.add_argument(
        "--ids",
        nargs="+",
        metavar="ID",
        help=f"explain only these people, each with a figure (default: all, with figures for up to {MOST_FIGURES})",
    )
    group.add_argument("--class", metavar="LABEL", help="which of several classes to draw (default: the likeliest)")
    group.add_argument(
        "--format", choices=["svg", "pdf", "png"], default="svg", help="the figures' format (default: svg)"
    )
    run_folder.add_arguments(parser, resumes=False)
    where.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    model = mvdask.load_model(args.model, args.trust or ())
    if not isinstance(model, LinearViewsEstimator):
        raise InputError("CaMCCo's prediction is no sum over views, so it has no shares. Explain a StaPLR model.")
    with where.connected(args), run_folder.opened(args) as folder, applying.people(args, model) as cohort:
        named = _named(cohort, args.ids) if args.ids else cohort
        terms = model.explain(subjects.select(named, subjects.meeting(named, args.where))).rename_axis("subject")
        drawn = terms if args.ids or len(terms) <= MOST_FIGURES else terms.iloc[:0]
        label = _label(terms, getattr(args, "class"))

        def write(out: str) -> None:
            write_table(_with_totals(terms), f"{out}/explanations.csv")
            _draw(drawn, label, f"{out}/figures/{{}}.{args.format}")

        folder.publish(write, {})
    if len(terms) == 1 and terms.columns.nlevels == 1:
        print(_with_totals(terms).iloc[0].rename_axis(None).to_string(float_format="{:+.3f}".format))
    scale = "in the outcome's units" if terms.attrs["scale"] == "outcome" else f"as {terms.attrs['scale']}"
    print(f"The shares of {counted(len(terms), 'subject')}, {scale}, are in {folder.url}")
    if drawn.empty:
        print("For someone's figure, name them with --ids.")


def _named(cohort: xr.DataTree, wanted: list[str]) -> xr.DataTree:
    ids = cohort.indexes["subject"]
    unknown = [name for name in wanted if name not in ids]
    if unknown:
        raise InputError(f"--ids names {some(unknown)}, but the cohort has ids such as {some(ids, 3)}. Correct that.")
    return cohort.sel(subject=list(dict.fromkeys(wanted)))


def _label(terms: pd.DataFrame, text: str | None) -> object:
    if text is None:
        return None
    if terms.columns.nlevels == 1:
        raise InputError("--class chooses among three or more classes, which this model does not have. Leave it out.")
    return subjects.label_named(terms.columns.get_level_values(0).to_series(name="the model"), text)


def _with_totals(terms: pd.DataFrame) -> pd.DataFrame:
    """With several classes, each subject has a row for each."""
    table = terms.stack(0).rename_axis(["subject", "class"]) if terms.columns.nlevels > 1 else terms
    return table.assign(**{"(total)": table.sum(axis=1)})


def _draw(terms: pd.DataFrame, label: object, template: str) -> None:
    if terms.empty:
        return
    from mvdask.report import plot_explanation, save_figure
    from mvdask.report.canvas import blank_axes

    for subject, name in outcome_folders(list(terms.index)).items():
        save_figure(
            plot_explanation(terms.loc[subject], blank_axes(), label=label), template.format(name.rpartition("/")[2])
        )
