"""The options that say where a command runs."""

import argparse
import contextlib
import os
from collections.abc import Iterator

from mvdask.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where it runs (default: this machine's cores)")
    group.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler (or DASK_SCHEDULER_ADDRESS)")
    group.add_argument("--workers", type=int, metavar="N", help="start a local cluster of N workers")
    group.add_argument("--memory", metavar="SIZE", help="memory for each worker, such as 4GB")
    group.add_argument("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")


@contextlib.contextmanager
def connected(args: argparse.Namespace) -> Iterator[None]:
    """Run the block on the cluster that the options ask for."""
    from mvdask.runtime.connect import attach, local_cluster
    from mvdask.runtime.settings import settings

    address = args.scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS")
    with contextlib.ExitStack() as stack:
        if address and args.workers is not None:
            raise InputError(f"--workers starts a local cluster, but the scheduler {address} is set. Choose one.")
        if address:
            stack.enter_context(settings(memory=args.memory))
            stack.enter_context(attach(address))
        elif args.workers is not None or args.memory:
            stack.enter_context(local_cluster(args.workers, args.memory))
        stack.enter_context(settings(progress=args.progress))
        yield
