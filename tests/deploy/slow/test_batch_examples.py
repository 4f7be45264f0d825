"""The batch recipes, with small scripts in the place of a batch system."""

import os
import sys
from pathlib import Path

import psutil
import pytest
from deploy.processes import ROOT, output
from deploy.study import OPTIONS, assert_same_run, simulate

from mvdask.cli import main

LOOPBACK = next(name for name, links in psutil.net_if_addrs().items() if "127.0.0.1" in [a.address for a in links])


@pytest.fixture
def run(processes, tmp_path):
    """Runs a recipe with the given stand-in commands, and compares its results with a plain run's."""

    def recipe(command, scripts, **env):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
            (tmp_path / name).chmod(0o755)
        arguments = [simulate(tmp_path / "cohort"), *OPTIONS, "--out"]
        path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
        log = output(processes.start([*command, *arguments, "batch"], os.environ | env | {"PATH": path}))
        assert main(["evaluate", *arguments, str(tmp_path / "plain")]) == 0
        assert_same_run(tmp_path / "batch", tmp_path / "plain")
        return log

    return recipe


def test_slurm_recipe(run, tmp_path):
    sbatch = 'cp "$1" job.$$; bash job.$$ >> worker.log 2>&1 & echo "Submitted batch job $!"'
    command = [sys.executable, ROOT / "examples/slurm.py", "--interface", LOOPBACK, "--jobs=2", "--cores=1"]
    run([*command, "--memory=2GiB", "--partition=short", "--"], {"sbatch": sbatch, "scancel": "true"})
    script = next(tmp_path.glob("job.*")).read_text()
    for expected in ("#SBATCH -p short", "#SBATCH --mem=2G", "--memory-limit 2.00GiB", "tls://127.0.0.1", "--tls-key"):
        assert expected in script


def test_split_run_repeats_an_interrupted_part(run, tmp_path):
    launch = '[[ $* == *2/3 ]] && mkdir interrupted 2> /dev/null && exit 137; exec "$@"'
    log = run([ROOT / "examples/split_run.sh", "3"], {"launch": launch}, LAUNCH="launch")
    assert (tmp_path / "interrupted").exists()
    assert all(f"Part {part} of 3 is done" in log for part in "123")
