import json

import pytest
import yaml
from deploy.processes import eventually
from deploy.slow.control_plane import CHART

import mvdask

JOB = {"enabled": True, "cohort": "s3://cohorts/a", "out": "s3://cohorts/run", "args": ["--outcome", "diagnosis"]}
PLACED = {"nodeSelector": {"pool": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]}
VARIANTS = {
    "defaults": {},
    "job on S3": {"job": JOB, "data": {"secret": "keys", "endpoint": "https://s3.example", "serviceAccount": "reader"}},
    "job on a volume": {
        "job": JOB | {"kind": "Job", "cohort": "/data/a", "out": "/data/run"} | PLACED,
        "data": {"claim": "cohorts"},
        "worker": PLACED,
        "user": {"uid": 1_234_567_890, "gid": 1_234_567_890},
    },
    "jupyter": {
        "jupyter": {"enabled": True, "claim": "notebooks"},
        "tls": {"secret": "own"},
        "imagePullSecrets": [{"name": "pull"}],
    },
}
STRICT = "apply", "--dry-run=server", "--validate=strict", "-f", "-"


def pod_specs(part):
    if isinstance(part, dict) and "containers" in part:
        yield part
    elif isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from pod_specs(inner)


def selects(selector, pod):
    return selector.items() <= pod["metadata"]["labels"].items()


def end(release, pod, **status):
    release.kubectl("patch", "pod", pod, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))


@pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)
def test_manifests_pass_strict_validation(release, values):
    rendered = release.helm("template", **values)
    assert rendered.returncode == 0, rendered.stderr
    release.kubectl(*STRICT, stdin=rendered.stdout)
    # The operator's schemas check less of a pod than Kubernetes does, so offer each as a pod too.
    specs = list(pod_specs(list(yaml.safe_load_all(rendered.stdout))))
    assert len(specs) == 2 + bool(values)
    for spec in specs:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
        release.kubectl(*STRICT, stdin=json.dumps(pod))
    with pytest.raises(AssertionError, match="unknown field"):
        release.kubectl(*STRICT, stdin=rendered.stdout.replace("readinessProbe", "readinesProbe"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": ""}, "Set image"),
        ({"worker": {"memory": "4GB"}}, "/worker/memory"),
        ({"workers": {"maximum": 3}}, "'workers' not allowed"),
        ({"worker": {"minimum": 9}}, "above worker.maximum"),
        ({"job": JOB | {"out": "/tmp/run"}, "data": {"claim": "cohorts"}}, "job.out must be a URL"),
        ({"job": JOB | {"cohort": "/data/a"}}, "job.cohort must be a URL"),
        ({"job": JOB | {"cohort": "gs://bucket/a"}}, "job.cohort must be a URL with s3://"),
        ({"job": JOB, "jupyter": {"enabled": True}}, "ends with the job"),
    ],
)
def test_mistakes_are_refused(release, values, message):
    assert message in release.helm("template", **values).stderr


def test_chart_has_the_packages_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == mvdask.__version__


def test_operator_runs_the_job_and_removes_its_cluster(release):
    release.install(job=JOB, worker={"minimum": 2})
    [scheduler], workers, [runner] = release.pods("scheduler"), release.pods("worker", 2), release.pods("job-runner")
    [policy], [service] = release.all("networkpolicies"), release.all("services")
    assert service["spec"]["type"] == "ClusterIP" and selects(service["spec"]["selector"], scheduler)
    members, operator = policy["spec"]["ingress"]
    assert [port["port"] for port in operator["ports"]] == [8787]
    for pod in (scheduler, *workers, runner):
        assert selects(policy["spec"]["podSelector"]["matchLabels"], pod)
        assert selects(members["from"][0]["podSelector"]["matchLabels"], pod)
        env = pod["spec"]["containers"][0]["env"]
        [address] = [entry["value"] for entry in env if entry["name"] == "DASK_SCHEDULER_ADDRESS"]
        assert address == f"tls://{service['metadata']['name']}.{release.namespace}.svc:8786"
    assert release.one("daskautoscaler", "study-1")["spec"] == {"cluster": "study-1", "minimum": 2, "maximum": 8}

    end(release, runner["metadata"]["name"], phase="Succeeded")
    eventually(lambda: release.one("daskjob", "study-1")["status"]["jobStatus"] == "Successful")
    eventually(lambda: not release.all("daskclusters"))

    release.install(job=JOB)  # the way to resume a DaskJob whose runner was lost
    eventually(lambda: release.all("pods", **{"cluster-name": "study-2"}))


def test_evicted_runner_of_a_job_is_replaced(release):
    release.install(job=JOB | {"kind": "Job"})
    release.pods("scheduler")
    [first] = eventually(lambda: release.all("pods"))
    end(release, first["metadata"]["name"], phase="Failed", conditions=[{"type": "DisruptionTarget", "status": "True"}])
    [second] = eventually(lambda: [pod for pod in release.all("pods") if pod["status"]["phase"] == "Pending"])
    end(release, second["metadata"]["name"], phase="Failed")
    eventually(lambda: "Failed" in [c["type"] for c in release.all("jobs")[0]["status"].get("conditions", [])])
    assert len(release.all("pods")) == 2
