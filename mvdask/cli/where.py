"""The options that say where a command runs."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator

from mvdask.errors import InputError

TRY_AGAIN = 75  # EX_TEMPFAIL: the exit status that tells a batch system to run the command again


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where it runs (default: this machine's cores)")
    group.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler (or DASK_SCHEDULER_ADDRESS)")
    group.add_argument("--workers", type=int, metavar="N", help="start a local cluster of N workers")
    group.add_argument("--memory", metavar="SIZE", help="memory for each worker, such as 4GB; at least 700MB")
    group.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="show progress bars (default: on a terminal)"
    )


@contextlib.contextmanager
def connected(args: argparse.Namespace) -> Iterator[None]:
    """Run the block on the cluster that the options ask for."""
    from mvdask.runtime.cluster import SchedulerError, scheduler_watched
    from mvdask.runtime.connect import attach, local_cluster
    from mvdask.runtime.settings import settings

    address = args.scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS")
    if address and args.workers is not None:
        raise InputError(f"--workers starts a local cluster, but the scheduler {address} is set. Choose one.")
    try:
        with contextlib.ExitStack() as stack:
            if address:
                stack.enter_context(settings(memory=args.memory))
                client = attach(address)
                stack.callback(_close, client.close)
                stack.enter_context(scheduler_watched(client))
            elif args.workers is not None or args.memory:
                stack.enter_context(local_cluster(args.workers, args.memory))
            stack.enter_context(settings(progress=args.progress))
            yield
    except SchedulerError as error:
        print(f"mvdask: error: {error}", file=sys.stderr)
        raise SystemExit(TRY_AGAIN) from None


def _close(close: Callable[[], object]) -> None:
    """Closing raises a failed TLS reconnection's ValueError again, which would hide that the scheduler was lost."""
    with contextlib.suppress(ValueError):
        close()
