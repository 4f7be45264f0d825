"""The options that name an outcome: one variable, or an event with its time."""

import argparse
from dataclasses import dataclass

import pandas as pd
import xarray as xr

from mvdask.cli.subjects import Criteria, label_named, variable
from mvdask.cohort.history import History
from mvdask.errors import InputError
from mvdask.models.base import CohortEstimator
from mvdask.models.survival_model import CohortSurvival


def add_arguments(parser: argparse.ArgumentParser, required: bool) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("outcome")
    default = "" if required else " (default: the model's own)"
    group.add_argument("--outcome", required=required, metavar="NAME", help=f"the subject variable to predict{default}")
    add_time_arguments(group)
    group.add_argument("--classes", nargs="+", metavar="LABEL", help="keep only the subjects of these classes")
    group.add_argument("--drop-missing", action="store_true", help="leave out the subjects who have no outcome")
    return group


def add_time_arguments(group: argparse._ActionsContainer, more_help: str = "") -> None:
    group.add_argument(
        "--time",
        metavar="NAME",
        help="the time to the event or to censoring, which makes the outcome the event flag of a survival model; "
        f"an outcome that the study file derived from dates brings its own{more_help}",
    )
    group.add_argument("--entry", metavar="NAME", help="when each subject came under observation, on --time's scale")


def add_times(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--times", nargs="+", type=float, metavar="T", help="give absolute risks within these times, such as 5 10"
    )


@dataclass(frozen=True)
class Outcome:
    """The names of an outcome's variables."""

    name: str
    times: tuple[str, ...] = ()  # The time, and any entry.

    @property
    def y(self) -> str | tuple[str, ...]:
        """The outcome as an estimator takes it."""
        return (self.times[0], self.name, *self.times[1:]) if self.times else self.name

    def is_derived(self, cohort: xr.DataTree) -> bool:
        return self.name in History.of(cohort.attrs).follow_up

    def criteria(self, cohort: xr.DataTree, classes: list[str] | None, drop_missing: bool) -> Criteria:
        """Whom --classes and --drop-missing keep."""
        values = variable(cohort, self.name)
        for name in self.times:
            if name not in cohort.data_vars and name.replace(".", "", 1).isdecimal():
                raise InputError(
                    f"--time and --entry name variables. For the risk within {name}, write --times {name}."
                )
        is_complete = pd.concat([values, *(variable(cohort, name) for name in self.times)], axis=1).notna().all(axis=1)
        criteria = {"without the outcome": is_complete} if drop_missing or classes else {}
        if classes:
            criteria["of other classes"] = values.isin([label_named(values, text) for text in classes])
        return criteria


def time_names(args: argparse.Namespace) -> tuple[str, ...]:
    if args.entry and not args.time:
        raise InputError("--entry needs --time, the time of the event or of censoring on the same scale. Add that.")
    return tuple(name for name in (args.time, args.entry) if name)


def named(args: argparse.Namespace, fitted: CohortEstimator | None = None) -> Outcome:
    """The outcome that the options name. Without --outcome, it is that of a fitted model."""
    times = time_names(args)
    if args.outcome or fitted is None:
        return Outcome(args.outcome, times)
    if isinstance(fitted, CohortSurvival) and not times:
        time, _, *entry = fitted.outcome_names_
        times = (time, *entry)
    return Outcome(fitted.outcome_, times)
