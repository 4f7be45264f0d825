"""`mvdask fit`: fit a model, and write it and its tables to a run folder."""

import argparse

import pandas as pd

import mvdask
from mvdask.cli import modelling, run_folder, where
from mvdask.cli.notices import flag_subjects
from mvdask.cohort.tables import write_table
from mvdask.models.base import CohortEstimator
from mvdask.models.preparation import prepared
from mvdask.models.provenance import provenance
from mvdask.runtime.headers import write_header


def add_arguments(parser: argparse.ArgumentParser) -> None:
    modelling.add_arguments(parser)
    run_folder.add_arguments(parser)
    where.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    with where.connected(args):
        call = modelling.prepare(args)
        with run_folder.opened(args) as folder:
            with prepared(call.model.read_analysis(call.cohort, call.outcome.y, **call.options)) as analysis:
                model = call.model.fit_analysis(analysis)
                record = provenance(model, analysis) | model.inputs_
                ids = analysis.data.subjects.tolist()
            folder.publish(lambda out: _write_results(model, ids, out), record)
    print(f"{model.describe()}\n\nThe model is in {folder.url}/model")
    failed = _failed_scans(model).index.unique()
    flag_subjects(failed, "with a view that was treated as absent", f"{folder.url}/failed_scans.csv")


def _failed_scans(model: CohortEstimator) -> pd.DataFrame:
    rows = [(subject, view) for view, ids in model.failed_scans_.items() for subject in ids]
    return pd.DataFrame(rows, columns=["subject", "view"]).set_index("subject")


def _write_results(model: CohortEstimator, ids: list[str], out: str) -> None:
    model.save(f"{out}/model")
    write_header(f"{out}/{run_folder.TRAINED_ON}", "run", {"subjects": ids})
    write_table(model.summary(), f"{out}/summary.csv")
    if model.failed_scans_:
        write_table(_failed_scans(model), f"{out}/failed_scans.csv")
    if hasattr(model, "cv_predictions_"):
        write_table(model.cv_predictions_, f"{out}/cv_predictions.csv")
    mvdask.write_features(model, f"{out}/features")
    if hasattr(model, "write_coefficients"):
        model.write_coefficients(f"{out}/coefficients")
