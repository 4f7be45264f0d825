import shutil

from deploy.study import OPTIONS, assert_same_run, simulate

from mvdask.cli import main


def checkpoints(run):
    """Those of the units of work. The run that assembles them adds its own."""
    files = [file for file in (run / "checkpoints").iterdir() if not file.name.startswith("outer_folds")]
    return {file.name: file.stat().st_mtime_ns for file in files}


def test_three_parts_and_the_combining_run_equal_one_run(tmp_path):
    cohort, whole, combined = simulate(tmp_path / "cohort"), tmp_path / "whole", tmp_path / "combined"
    assert main(["evaluate", cohort, *OPTIONS, "--out", str(whole)]) == 0

    # Each part has its own machine, with its own copy of the store, and sees nothing of the others.
    shares = []
    for part in "123":
        copy, out = shutil.copytree(cohort, tmp_path / part / "cohort"), tmp_path / part / "run"
        assert main(["evaluate", str(copy), *OPTIONS, "--out", str(out), "--part", f"{part}/3"]) == 0
        shares.append(checkpoints(out))
        shutil.copytree(out, combined, dirs_exist_ok=True)
    gathered = checkpoints(combined)
    assert all(shares) and sum(map(len, shares)) == len(gathered)  # no work was done twice

    # On a new worker, which meets the checkpoints before it has run any task of its own.
    assert main(["evaluate", cohort, *OPTIONS, "--out", str(combined), "--workers", "1"]) == 0
    assert checkpoints(combined) == gathered  # nor was any left over
    assert_same_run(combined, whole)
