import shutil
import sys

import nbformat
from deploy.processes import ROOT, eventually, listens, output


def copy(name, folder):
    return shutil.copy(ROOT / f"examples/notebooks/{name}.ipynb", folder)


def shown(notebook):
    """The number of figures in an executed notebook, and all its text."""
    outputs = [out for cell in nbformat.read(notebook, 4).cells for out in cell.get("outputs", [])]
    texts = [out.get("text") or out["data"]["text/plain"] for out in outputs]
    return sum("image/png" in out.get("data", {}) for out in outputs), "\n".join(texts)


def test_paper_notebook(processes, tmp_path):
    notebook = copy("paper", tmp_path)
    output(processes.start([sys.executable, "-m", "jupyter", "execute", "--inplace", notebook]))
    figures, text = shown(notebook)
    assert figures == 7 and "AUC" in text and "Warning" not in text
    assert (tmp_path / "mvdask-demo-notebook/report.html").exists()


def test_remote_notebook_in_the_jupyter_pod(release, node, site, tmp_path):
    release.install(jupyter={"enabled": True}, **site.values)
    for pod in release.pods("scheduler") + release.pods("worker", 2):
        node.start(pod)
    eventually(lambda: listens(site.port))
    notebook, pod = copy("remote", tmp_path), release.one("deployment", "study-jupyter")["spec"]["template"]
    output(node.start(pod, ["jupyter", "execute", "--inplace", notebook]))
    figures, text = shown(notebook)
    assert figures == 2 and "<Job running" in text and "task/s" in text and "Warning" not in text
    assert site.s3.ls("cohorts/example/checkpoints") and (tmp_path / "report.html").exists()
