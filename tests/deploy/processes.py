"""Real processes on loopback, which end with the test that started them."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from ports import free_ports

ROOT = Path(__file__).resolve().parents[2]
DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]


def eventually(condition, seconds=180, pause=0.05):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(pause)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def listening_hosts(pid):
    """The addresses on which a process and its descendants listen."""
    parent, hosts = psutil.Process(pid), set()
    for process in (parent, *parent.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            hosts |= {link.laddr.ip for link in process.net_connections() if link.status == psutil.CONN_LISTEN}
    return hosts


def kill(process):
    """End a process of `Processes`, and its children, without warning."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def output(process, status=0):
    """What a process of `Processes` printed, once it has ended with this status."""
    assert process.wait(900) == status, process.log.read_text()
    return process.log.read_text()


class Processes(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.count = folder, 0

    def start(self, command, env=None, cwd=None):
        """Start a command. Its output goes to the file `process.log`."""
        self.count += 1
        log = self.folder / f"{self.count}-{Path(command[0]).name}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                command, env=env, cwd=cwd or self.folder, stdout=file, stderr=file, start_new_session=True
            )
        process.log = log
        self.callback(kill, process)
        return process

    def scheduler(self, env=None):
        [port] = free_ports(1)
        process = self.start([*DASK, "scheduler", f"--port={port}", *LOOPBACK], env)
        eventually(lambda: listens(port))
        process.address = f"tcp://127.0.0.1:{port}"
        return process

    def worker(self, address, *options, env=None, cwd=None):
        return self.start([*DASK, "worker", address, "--no-nanny", "--nthreads=1", *LOOPBACK, *options], env, cwd)
