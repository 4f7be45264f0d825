"""`mvdask validate`: measure a saved model on another cohort, and write the results to a run folder."""

import argparse

import mvdask
from mvdask.cli import applying, modelling, outcomes, results, run_folder, where
from mvdask.errors import InputError
from mvdask.evaluation import Evaluation
from mvdask.models.survival_model import CohortSurvival


def add_arguments(parser: argparse.ArgumentParser) -> None:
    applying.add_arguments(parser)
    outcomes.add_arguments(parser, required=False)
    group = parser.add_argument_group("validation")
    modelling.add_sampling_arguments(group)
    group.add_argument(
        "--recalibrate",
        nargs="?",
        const="slope",
        choices=["slope", "intercept"],
        help="also fit an intercept and a slope to this cohort, or only an intercept, and score them out of sample",
    )
    group.add_argument(
        "--other-people",
        action="store_const",
        const=True,
        help="these are not the training subjects, though some have the same ids",
    )
    group.add_argument("--seed", type=int, default=0, help="the random seed for the intervals and folds (default: 0)")
    results.add_arguments(parser)
    run_folder.add_arguments(parser, resumes=False)
    where.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    # An evaluation knows more than its model: who was trained on, its thresholds and its bias.
    load = mvdask.load_evaluation if applying.evaluation_record(args) else mvdask.load_model
    saved = load(args.model, args.trust or ())
    model = saved.model if isinstance(saved, Evaluation) else saved
    results.check_scoring(args, len(getattr(model, "classes_", ())))
    if args.time and not isinstance(model, CohortSurvival):
        raise InputError(f"--time needs a survival model, and {args.model} is none. Leave it out.")
    outcome = outcomes.named(args, model)
    with (
        where.connected(args),
        run_folder.opened(args) as folder,
        applying.people(args, model, with_outcome=True) as cohort,
    ):
        if outcome.name not in cohort.data_vars and not args.outcome:
            raise InputError(f"The cohort lacks the model's outcome, {outcome.name!r}. Name its own with --outcome.")
        result = mvdask.validate(
            saved,
            modelling.chosen_subjects(cohort, outcome, args),
            outcome.y,
            groups=args.groups,
            sample_weight=args.sample_weight,
            recalibrate=True if args.recalibrate == "slope" else args.recalibrate or False,
            trained_on=False if args.other_people else applying.training_ids(args),
            **results.scoring(args),
        )
        folder.publish(lambda out: results.write_results(result, out, args), result.record)
    results.tell(result, folder.url, args.out, args)
