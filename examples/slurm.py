"""Run `mvdask evaluate` on workers that Slurm provides. Needs dask-jobqueue and cryptography.

    python examples/slurm.py --partition batch -- cohort.zarr --outcome diagnosis --positive AD --out run

Start it from a folder that every node sees. If it is stopped, the same command resumes.
"""

import argparse
import sys

import dask.config
from dask_jobqueue import SLURMCluster
from distributed import Client

from mvdask.cli import main
from mvdask.runtime.allocator import WORKER_ENVIRONMENT


def slurm_cluster(args: argparse.Namespace) -> SLURMCluster:
    cluster = SLURMCluster(
        queue=args.partition,
        account=args.account,
        cores=args.cores,
        processes=1,
        memory=args.memory,
        walltime=f"{args.hours}:00:00",
        # Workers hand over their results and leave before Slurm kills them.
        worker_extra_args=[
            *("--lifetime", f"{60 * args.hours - 10}m", "--lifetime-stagger", "4m"),
            *("--dashboard-address", "127.0.0.1:0", "--no-dashboard"),
        ],
        job_script_prologue=[f"export {name}={value}" for name, value in WORKER_ENVIRONMENT.items()],
        interface=args.interface,
        # Other people share these nodes. The certificates last one run, in files that only you can read.
        security=True,
        shared_temp_directory=".",
        scheduler_options={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        log_directory="slurm-logs",
    )
    cluster.adapt(minimum_jobs=1, maximum_jobs=args.jobs)  # a cluster of fixed size would not replace them
    return cluster


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network between the nodes, such as ib0")
    parser.add_argument("--jobs", type=int, default=8, help="the most Slurm jobs at once")
    parser.add_argument("--cores", type=int, default=4, help="for each job")
    parser.add_argument("--memory", default="16GiB", help="for each job")
    parser.add_argument("--hours", type=int, default=2, help="for each job")
    parser.add_argument("evaluate", nargs="+", help="after --, the arguments of `mvdask evaluate`")
    args = parser.parse_args()
    with dask.config.set({"mvdask.worker-timeout": "48 hours"}), slurm_cluster(args) as cluster, Client(cluster):
        sys.exit(main(["evaluate", *args.evaluate]))
