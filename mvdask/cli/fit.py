import argparse

from mvdask.cli import modelling, run_folder, where
from mvdask.cohort.tables import write_table
from mvdask.models.base import CohortEstimator
from mvdask.models.preparation import prepared
from mvdask.models.provenance import provenance


def add_arguments(parser: argparse.ArgumentParser) -> None:
    modelling.add_arguments(parser)
    run_folder.add_arguments(parser)
    where.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    with where.connected(args), run_folder.opened(args) as folder:
        request = modelling.prepare(args)
        with prepared(request.model.read_analysis(request.cohort, request.outcome, **request.options)) as analysis:
            model = request.model.fit_analysis(analysis)
            record = provenance(model, analysis) | model.inputs_
        folder.publish(lambda out: _write_results(model, out), record)
    print(f"{model.describe()}\n\nThe model is in {folder.url}/model")


def _write_results(model: CohortEstimator, out: str) -> None:
    model.save(f"{out}/model")
    write_table(model.summary(), f"{out}/summary.csv")
    if hasattr(model, "cv_predictions_"):
        write_table(model.cv_predictions_, f"{out}/cv_predictions.csv")
    if hasattr(model, "write_coefficients"):
        model.write_coefficients(f"{out}/coefficients")
