"""Ports for servers that must be told theirs before they start."""

import contextlib
import itertools
import os
import socket

# From 32768 up, the system may give a port to another process before its server has bound it.
_FIRST = 20_000 + 200 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))


def _unused():
    for port in range(_FIRST, _FIRST + 200):
        with contextlib.suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield port


_PORTS = _unused()


def free_ports(count):
    """Loopback ports that nothing listens on, and that no other test of this run is given."""
    return list(itertools.islice(_PORTS, count))
