"""A real Kubernetes API server and the real Dask operator, on loopback. There is no node, so no pod runs."""

import json
import secrets
import subprocess

from deploy.processes import ROOT, eventually
from ports import free_ports

CHART = ROOT / "deploy/chart"


class ControlPlane:
    def __init__(self, tools, processes):
        self.folder = processes.folder
        # Nothing is inherited, so that no tool can find a real cluster's credentials.
        self.env = {
            "PATH": f"{tools}/kubernetes/bin:/usr/bin:/bin",
            "HOME": str(self.folder),
            "KUBECONFIG": str(self.folder / "kubeconfig"),
        }
        self._start_api_server(processes)
        [crds] = tools.glob("operator/lib/*/site-packages/dask_kubernetes/operator/deployment/helm/*/crds")
        self.run("kubectl", "apply", "--server-side", "-f", crds)
        self.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
        operator = ["run", "-m", "dask_kubernetes.operator.controller", "--all-namespaces", "--standalone"]
        processes.start([tools / "operator/bin/kopf", *operator], self.env)
        manager = ["--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false", "--controllers=job"]
        processes.start(["kube-controller-manager", *manager], self.env)

    def _start_api_server(self, processes):
        *etcd_ports, port = free_ports(3)
        clients, peers = (f"http://127.0.0.1:{number}" for number in etcd_ports)
        token = secrets.token_hex()
        (self.folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        for command in (
            "openssl genrsa -out accounts.key 2048",
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -days 1 -subj /CN=test"
            " -addext subjectAltName=IP:127.0.0.1",
            f"kubectl config set-cluster test --server=https://127.0.0.1:{port} --certificate-authority=tls.crt"
            " --embed-certs",
            f"kubectl config set-credentials test --token={token}",
            "kubectl config set-context test --cluster=test --user=test --namespace=default",
            "kubectl config use-context test",
        ):
            self.run(*command.split())
        for command in (
            f"etcd --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers}"
            f" --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}",
            f"kube-apiserver --etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1"
            f" --secure-port={port} --tls-cert-file=tls.crt --tls-private-key-file=tls.key"
            " --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://127.0.0.1"
            " --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"
            " --service-cluster-ip-range=10.0.0.0/24 --endpoint-reconciler-type=none"
            " --disable-admission-plugins=ServiceAccount",
        ):
            processes.start(command.split(), self.env)
        eventually(lambda: self.attempt("kubectl", "get", "--raw=/readyz").returncode == 0)

    def attempt(self, *command, stdin=None):
        return subprocess.run(command, input=stdin, env=self.env, cwd=self.folder, capture_output=True, text=True)

    def run(self, *command, stdin=None):
        done = self.attempt(*command, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout


class Release:
    """The chart, in a namespace of its own that admits only pods of the "restricted" security standard."""

    def __init__(self, plane):
        self.plane, self.namespace = plane, f"test-{secrets.token_hex(4)}"
        plane.run("kubectl", "create", "namespace", self.namespace)
        plane.run("kubectl", "label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce=restricted")

    def helm(self, *verb, **values):
        given = json.dumps({"image": "mvdask:test", **values})
        return self.plane.attempt("helm", *verb, "study", CHART, "-n", self.namespace, "--values=-", stdin=given)

    def install(self, **values):
        done = self.helm("upgrade", "--install", **values)
        assert done.returncode == 0, done.stderr

    def kubectl(self, *arguments, stdin=None):
        return self.plane.run("kubectl", "-n", self.namespace, *arguments, stdin=stdin)

    def all(self, kind, **labels):
        selector = ",".join(f"dask.org/{name}={value}" for name, value in labels.items())
        return json.loads(self.kubectl("get", kind, f"--selector={selector}", "-o", "json"))["items"]

    def one(self, kind, name):
        return json.loads(self.kubectl("get", kind, name, "-o", "json"))

    def pods(self, component, count=1):
        """The pods, or the templates of pods, that the operator made for a component."""

        def found():
            made = self.all("pods,deployments", component=component)
            return len(made) == count and [item["spec"].get("template", item) for item in made]

        return eventually(found)
