"""Simulate a study's files, then run on them the very commands that a user would."""

import argparse
import contextlib
import io
import itertools
import shlex
from pathlib import Path

from mvdask.cli import main
from mvdask.cohort.simulate import INFORMATIVE, SIZES
from mvdask.cohort.simulate_stages import PLANTED_MODALITIES, PLANTED_ORDER
from mvdask.errors import InputError, StoreError
from mvdask.runtime import files
from mvdask.study import demo_files

HOME = Path("mvdask-demo")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        choices=SIZES,
        default="small",
        help=f"paper: 249 subjects by 2.9 million features, which needs {_gigabytes('paper')} of disk",
    )
    parser.add_argument("--model", choices=["staplr", "camcco"], default="staplr", help="camcco: three classes")
    parser.add_argument("--ablate", action=argparse.BooleanOptionalAction, help="default: at the small size")
    parser.add_argument("--overwrite", action="store_true", help=f"replace your edits and results in {HOME}/")


def _gigabytes(size: str) -> str:
    return f"about {demo_files.disk_bytes(size) / 1e9:.0f} GB"


def run(args: argparse.Namespace) -> int:
    small = args.size == "small"
    if args.model == "camcco" and not small:
        raise InputError("The CaMCCo demo already has its paper's size. Leave out --size.")
    home = HOME / "camcco" if args.model == "camcco" else HOME if small else HOME / "paper"
    truth = _simulate(home, args)
    commands = _commands(home, args)
    for command in commands:
        status = _run_aloud([*command, "--overwrite"] if args.overwrite else command)
        if status:
            return status
        if command[0] == "fit":
            print(f"\n{truth}")
    return 0


def _commands(home: Path, args: argparse.Namespace) -> list[list[str]]:
    small = args.size == "small"
    cohort = str(home / "cohort.zarr")
    out = _results_folder(home, args.overwrite)
    job = [cohort, "--outcome", "diagnosis"]
    job += ["--model", "camcco"] if args.model == "camcco" else ["--positive", "AD"]
    extras = ["--folds", "5"]
    if small:
        job += ["--no-checkpoint"]
        extras += ["--compare", "all", "--by", "site"]
    if not (small if args.ablate is None else args.ablate):
        extras += ["--no-ablate"]
    return [
        ["ingest", str(home / "study.toml"), cohort],
        ["fit", *job, "--out", str(out / "fit")],
        ["evaluate", *job, *extras, "--out", str(out / "evaluation")],
        ["report", str(out / "evaluation"), "--out", str(out / "report.html")],
    ]


def _run_aloud(command: list[str]) -> int:
    print(f"\n$ mvdask {shlex.join(command)}", flush=True)
    if command[0] != "ingest":
        return main(command)
    with contextlib.redirect_stdout(io.StringIO()) as counts:  # The fitted tree is about to list the same views.
        status = main(command)
    print(*counts.getvalue().splitlines()[-1:])
    return status


def _simulate(home: Path, args: argparse.Namespace) -> str:
    """Write the study's files, and say what was planted in them."""
    if (home / "study.toml").exists() and not args.overwrite:
        print(f"Keeping the files in {home}/, with any edits. --overwrite restores them.")
    else:
        if args.size == "paper" and not args.overwrite and not home.exists():
            _check_room(home)
        print(f"Writing a simulated study to {home}/. Its study.toml is a template for your own.", flush=True)
    if args.model == "camcco":
        demo_files.write_stages_study(home, args.overwrite)
        steps = (f"{label} leaves by {', '.join(sorted(by))}" for label, by in zip(PLANTED_ORDER, PLANTED_MODALITIES))
        return f"Planted in the simulation: {'; then '.join(steps)}."
    demo_files.write_imaging_study(home, args.size, args.overwrite)
    planted = f"Truly informative in the simulation: {', '.join(INFORMATIVE)}."
    return f"{planted} The map's signal lies around the left hippocampus."


def _check_room(home: Path) -> None:
    if files.free_bytes(files.locate(home)) < demo_files.disk_bytes("paper"):
        raise StoreError(
            f"--size paper needs {_gigabytes('paper')} here. Free some space, or run it in another folder."
        )
    print(f"This needs {_gigabytes('paper')} of disk.")


def _results_folder(home: Path, overwrite: bool) -> Path:
    """Return the first folder without a finished report, whose figures someone may have edited."""
    folders = (home / ("results" if k == 1 else f"results-{k}") for k in itertools.count(1))
    return next(folder for folder in folders if overwrite or not (folder / "report.html").exists())
