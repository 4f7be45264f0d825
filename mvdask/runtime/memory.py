"""How much memory this process may have, under a container's or a batch job's limit."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil


class Pool(NamedTuple):
    """Memory that processes draw on together: equal pools are one and the same."""

    size: int
    machine: str
    cgroup: str


def memory_pool(root: Path = Path("/")) -> Pool:
    """The tightest of this machine's memory, the limits of the cgroups that hold this process, and its RLIMIT_RSS."""
    machine = socket.gethostname()
    pools = [Pool(psutil.virtual_memory().total, machine, "")]
    for file in _limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # no limit is an absent file, or the word "max"
            pools.append(Pool(int(file.read_text()), machine, str(file.parent)))
    if sys.platform != "win32":
        import resource

        # Without cgroups, Slurm states a job's memory here, and ends the job if it uses more.
        limit, _ = resource.getrlimit(resource.RLIMIT_RSS)
        if limit > 0:
            pools.append(Pool(limit, machine, f"job {os.environ.get('SLURM_JOB_ID', '')}"))
    return min(pools)


def _limit_files(root: Path) -> Iterator[Path]:
    # Dask reads only the top cgroup, which is a container's. Slurm and systemd set their limits further down.
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / level / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / level / "memory.limit_in_bytes"
