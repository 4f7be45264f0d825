"""A real S3 server on loopback."""

import contextlib
import os
import subprocess
import sys
import time
import urllib.request

from ports import free_ports

SECRET = "never-to-be-logged-7f3a"


@contextlib.contextmanager
def s3_server():
    """Yields the environment variables that reach the server, which has the empty bucket "cohorts"."""
    [port] = free_ports(1)
    endpoint = f"http://127.0.0.1:{port}"
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | environment, **quiet) as server:
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for _ in range(600):
                with contextlib.suppress(OSError):
                    direct.open(urllib.request.Request(f"{endpoint}/cohorts", method="PUT"))
                    break
                time.sleep(0.1)
            else:
                raise RuntimeError("The S3 server did not start.")
            yield environment
        finally:
            server.kill()
