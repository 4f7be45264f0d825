"""The pods that the operator makes from the chart, run as processes."""

import json
import os
import socket
import ssl
import subprocess
import urllib.error
import urllib.request

from deploy.processes import eventually, kill, listening_hosts, listens, output
from deploy.study import OPTIONS, assert_same_run
from ports import free_ports
from s3 import SECRET

from mvdask.runtime.cluster import usable_bytes

OUT = "cohorts/run $(HOME) `id`"  # text that neither Kubernetes nor the shell may read as anything else


def fetch(url, **headers):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return direct.open(urllib.request.Request(url, headers=headers)).read()
    except urllib.error.HTTPError as error:
        return error.code


def test_job_outlives_its_cluster_and_equals_the_local_run(release, node, site, tools, tmp_path):
    job = {"enabled": True, "cohort": "s3://cohorts/study", "out": f"s3://{OUT}", "args": OPTIONS}
    release.install(job=job, **site.values)
    [runner_pod], cluster_pods = release.pods("job-runner"), release.pods("scheduler") + release.pods("worker", 2)

    def fits():
        return {name: about["LastModified"] for name, about in site.s3.find(OUT, detail=True).items() if "fit" in name}

    runner, cluster = node.start(runner_pod), [node.start(pod) for pod in cluster_pods]
    eventually(lambda: fits() or runner.poll() is not None)
    for process in cluster:
        assert listening_hosts(process.pid) == {"127.0.0.1"}, process.log.read_text()
    for process in cluster:  # pre-empted, and replaced by their Deployments
        kill(process)
    kept = fits()
    cluster = [node.start(pod) for pod in cluster_pods]
    assert "scheduler was lost" in output(runner)
    assert kept and kept.items() < fits().items()
    assert not any(SECRET in log.read_text() for log in tmp_path.glob("*.log"))

    local = [tools / "image/bin/mvdask", "evaluate", "cohort", *OPTIONS, "--out", "local"]
    subprocess.run(local, cwd=tmp_path, env={}, check=True)  # like the pods, it inherits no choice of BLAS kernels
    site.s3.get(site.s3.find(OUT), [str(tmp_path / "job") + name.removeprefix(OUT) for name in site.s3.find(OUT)])
    assert_same_run(tmp_path / "job", tmp_path / "local")

    runner_pod["spec"]["containers"][0]["args"] += ["--outcome", "absent", "--overwrite"]
    assert output(node.start(runner_pod), status=1).count("no subject variable 'absent'") == 1  # and no new attempt


def test_jupyter_needs_its_token_and_the_cluster_a_certificate(release, node, site, tmp_path):
    [port] = free_ports(1)
    release.install(jupyter={"enabled": True, "port": port}, **site.values)
    pod = release.one("deployment", "study-jupyter")["spec"]["template"]
    [scheduler_pod], [worker_pod, _] = release.pods("scheduler"), release.pods("worker", 2)
    lab = pod["spec"]["containers"][0]
    lab["args"] += ["--allow-root"] * (os.geteuid() == 0)  # a real pod is never root
    jupyter = node.start(pod)
    node.start(scheduler_pod)
    node.start(worker_pod)

    def python(code, status=0):
        return output(node.start(pod, ["python", "-c", f"import mvdask; {code}"]), status)

    attach = "from mvdask.runtime import cluster, connect; client = connect.attach()"
    read = "print(mvdask.open_cohort('s3://cohorts/study').sizes['subject'])"
    eventually(lambda: listens(site.port))
    assert python(f"{attach}; {read}; print(cluster.resources().task_bytes)").split()[-2:] == [
        "60",
        str(usable_bytes(2 * 2**30)),
    ]
    assert "credentials" in python(read, status=1)

    eventually(lambda: listens(port))
    assert listening_hosts(jupyter.pid) == {"127.0.0.1"}
    kernels, token = f"http://127.0.0.1:{port}/api/kernels", node.secret("study-jupyter")["token"]
    assert (fetch(kernels), fetch(kernels, Authorization=f"token {token}")) == (403, b"[]")

    # What the operator asks for is served, and the logs are not.
    [worker] = json.loads(fetch(f"{site.http}/api/v1/get_workers"))["workers"]
    assert worker["name"] == worker_pod["metadata"]["name"] and worker["address"].startswith("tls://")
    assert "workers" in json.loads(fetch(f"{site.http}/api/v1/adaptive_target"))
    assert (fetch(f"{site.http}/health"), fetch(f"{site.http}/info/main/logs.html")) == (b"ok", 404)

    plain = ["env", "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=False", "mvdask", "plan", "s3://cohorts/study"]
    refused = node.start(pod, [*plain, "--outcome=diagnosis", "--scheduler", f"tcp://127.0.0.1:{site.port}"])
    assert "whether it needs tls://" in output(refused, status=75)

    ours = node.secret("study-1-tls")
    release.install(**site.values)
    for name, secret in (("ours", ours), ("foreign", node.secret("study-2-tls"))):
        (tmp_path / name).write_text(secret["tls.crt"] + secret["tls.key"])
    for number in (site.port, int(worker["address"].rsplit(":", 1)[1])):
        answers = [greets(number, ours["ca.crt"], file) for file in (tmp_path / "ours", tmp_path / "foreign", None)]
        assert answers == [True, False, False]


def greets(port, authority, certificate):
    """Whether a Dask server begins its protocol with a client that shows this certificate, or none."""
    context = ssl.create_default_context(cadata=authority)
    context.check_hostname = False
    if certificate:
        context.load_cert_chain(certificate)
    try:
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port), timeout=60)) as link:
            return bool(link.recv(1))
    except (ssl.SSLError, ConnectionError):
        return False
