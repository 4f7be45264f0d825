"""How much memory this process may have, under a container's or a batch job's limit."""

import contextlib
import socket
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
    """The tightest of this machine's memory and the limits of the cgroups that hold this process."""
    machine = socket.gethostname()
    pools = [Pool(psutil.virtual_memory().total, machine, "")]
    for file in _limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # no limit is an absent file, or the word "max"
            pools.append(Pool(int(file.read_text()), machine, str(file.parent)))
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
