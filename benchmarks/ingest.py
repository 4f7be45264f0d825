"""Ingest images, tables and vectors, each beside the usual tool for reading them.

    python benchmarks/ingest.py prepare     # writes 3 GB of files for the parts below
    python benchmarks/ingest.py images      # gzipped 2 mm images, beside nilearn and bare decompression
    python benchmarks/ingest.py table       # 500 columns of a very wide CSV, beside pandas and pyarrow
    python benchmarks/ingest.py small       # many small tables beside pandas, and text vectors beside NumPy
    python benchmarks/ingest.py dates       # follow-up of 500,000 people for 20 outcomes, beside pandas
    python benchmarks/ingest.py features    # 450,000 features, either way up, beside pyarrow

Several parts may be named at once. `--scale 0.02` shrinks them all, and must be the same as for `prepare`.

Each run has a fresh process and every core. Times leave out imports, with those that wait until first use, and files
are in the page cache. mvdask's time includes its checks and writing the store; the peers only return arrays.
"""

import argparse
import gzip
import math
import multiprocessing
import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
import pyarrow.csv
from harness import DATA, PeakMemory, show, timed
from joblib.externals.loky import get_reusable_executor

import mvdask

FOLDER = DATA / "ingest"
STORE = FOLDER / "cohort.zarr"
CORES = len(os.sched_getaffinity(0))
N_OUTCOMES = 20
N_COLUMNS = 10_000
N_SAMPLES = 200
SMALL_WIDTHS = [14, 20, 68, 68, 68, 190, 424, 2415] * 2
FIELDS = list(range(20_000, 20_000 + N_COLUMNS, 20))
FIELD_NAMES = [f"{field}-2.0" for field in FIELDS]


def image_paths(count):
    return [FOLDER / f"sub-{i:04}.nii.gz" for i in range(count)]


def prepare_images(count):
    """Float32 noise within a brain-sized ellipsoid on the 2 mm MNI grid, as zlib packs it. Fifty are distinct."""
    rng = np.random.default_rng(0)
    affine = np.diag([-2.0, 2, 2, 1])
    x, y, z = np.ogrid[-45:46, -54:55, -45:46]
    mask = (x / 35) ** 2 + (y / 45) ** 2 + (z / 35) ** 2 < 1
    nib.save(nib.Nifti1Image(mask.astype("u1"), affine), FOLDER / "mask.nii.gz")
    paths = image_paths(count)
    for i, path in enumerate(paths):
        if i < 50:
            data = np.where(mask, rng.standard_normal(mask.shape, "f4"), 0)
            path.write_bytes(gzip.compress(nib.Nifti1Image(data, affine).to_bytes(), 6))
        else:
            shutil.copy(paths[i % 50], path)


def prepare_table(count):
    rng = np.random.default_rng(0)
    cells = np.array([f",{value:.3f}" for value in rng.normal(size=10_007)], object)
    with open(FOLDER / "ukb.csv", "w") as file:
        file.write('"eid",' + ",".join(f'"{20_000 + j}-2.0"' for j in range(N_COLUMNS - 1)) + "\n")
        file.writelines(f"{1_000_000 + i}{''.join(rng.choice(cells, N_COLUMNS - 1))}\n" for i in range(count))


def warm_up():
    """Ingest a tiny table, since xarray, Zarr and Numba import most of themselves on first use."""
    pd.DataFrame(np.random.default_rng(0).normal(size=(20, 8))).add_prefix("c").to_csv(
        FOLDER / "tiny.csv", index_label="eid"
    )
    (FOLDER / "tiny.toml").write_text(
        'subjects = {table = "tiny.csv", columns = "c0"}\nviews.v = {table = "tiny.csv", drop = "c0"}'
    )
    mvdask.ingest(FOLDER / "tiny.toml", STORE, overwrite=True)


def ingest(ids, view):
    warm_up()
    (FOLDER / "subjects.csv").write_text("\n".join(["eid", *map(str, ids)]))
    (FOLDER / "study.toml").write_text(f'[subjects]\ntable = "subjects.csv"\n[views.v]\n{view}\n')
    shutil.rmtree(STORE, ignore_errors=True)
    run = mvdask.ingest
    return lambda: run(FOLDER / "study.toml", STORE)["views/v/X"][-1]


def mvdask_images(count):
    return ingest((f"sub-{i:04}" for i in range(count)), 'images = "{subject}.nii.gz"\nmask = "mask.nii.gz"')


def nilearn_multi_masker(count):
    from nilearn.maskers import MultiNiftiMasker

    masker = MultiNiftiMasker(FOLDER / "mask.nii.gz", standardize=None, reports=False, n_jobs=CORES)
    return lambda: masker.fit().transform(image_paths(count))[-1]


def nilearn_masker(count):
    """Lists of 25 images, shared among processes that have already imported nilearn."""
    from joblib import Parallel, delayed
    from nilearn.maskers import NiftiMasker

    def mask_some(paths):
        return NiftiMasker(FOLDER / "mask.nii.gz", standardize=None, reports=False).fit().transform(paths)

    paths = image_paths(count)
    parallel = Parallel(CORES)
    parallel(delayed(mask_some)(paths[:2]) for _ in range(2 * CORES))
    return lambda: parallel(delayed(mask_some)(paths[i : i + 25]) for i in range(0, count, 25))[-1][-1]


def bare_isal(count):
    from isal import igzip

    def run():
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(lambda path: len(igzip.decompress(path.read_bytes())), image_paths(count)))

    return run


def mvdask_table(count):
    return ingest(range(1_000_000, 1_000_000 + count), f'table = "ukb.csv"\nfields = {FIELDS}\ninstance = 2')


def pandas_table(_):
    return lambda: pd.read_csv(FOLDER / "ukb.csv", usecols=["eid", *FIELD_NAMES], index_col="eid").iloc[-1]


def pyarrow_table(_):
    read = pyarrow.csv.ReadOptions(block_size=2**24)
    convert = pyarrow.csv.ConvertOptions(include_columns=FIELD_NAMES)
    return lambda: pyarrow.csv.read_csv(FOLDER / "ukb.csv", read, convert_options=convert).to_pandas().iloc[-1]


def prepare_small_tables(count):
    rng = np.random.default_rng(0)
    for number, width in enumerate(SMALL_WIDTHS):
        rows = np.column_stack([np.arange(count), rng.normal(3, 1, (count, width))])
        header = ",".join(["eid", *(f"f{j}" for j in range(width))])
        np.savetxt(FOLDER / f"small-{number}.csv", rows, "%.6g", ",", header=header, comments="")


def mvdask_small_tables(count):
    others = "".join(f'\n[views.v{k}]\ntable = "small-{k}.csv"' for k in range(1, len(SMALL_WIDTHS)))
    return ingest(range(count), f'table = "small-0.csv"{others}')


def pandas_small_tables(_):
    paths = [FOLDER / f"small-{k}.csv" for k in range(len(SMALL_WIDTHS))]
    return lambda: [pd.read_csv(path, index_col="eid") for path in paths][0].iloc[-1]


def prepare_vectors(count):
    rng = np.random.default_rng(0)
    for i in range(count):
        np.savetxt(FOLDER / f"vector-{i}.txt", rng.normal(size=(1, 1485)), "%.6g", "  ")


def mvdask_vectors(count):
    return ingest(range(count), 'vectors = "vector-{subject}.txt"')


def numpy_vectors(count):
    return lambda: np.array([np.loadtxt(FOLDER / f"vector-{i}.txt") for i in range(count)])[-1]


def prepare_dates(count):
    rng = np.random.default_rng(0)

    def days(first, span, share):
        dates = np.datetime64(first) + rng.integers(span, size=count)
        return np.where(rng.random(count) < share, dates.astype(str), "")

    columns = {"x": rng.normal(size=count), "visit": days("2006-01-01", 1800, 1), "died": days("2020-01-01", 900, 0.1)}
    columns |= {f"date{k}": days("2000-01-01", 7000, 0.05) for k in range(N_OUTCOMES)}
    pd.DataFrame(columns).to_csv(FOLDER / "dates.csv", index_label="eid")


def mvdask_dates(count):
    run = ingest([], "")
    outcomes = "\n".join(f'outcomes.ill{k} = "date{k}"' for k in range(N_OUTCOMES))
    table = 'table = "dates.csv"\ncolumns = "x"'
    follow_up = f'baseline = "visit"\ndeath = "died"\nend = 2022-10-31\n{outcomes}'
    (FOLDER / "study.toml").write_text(f"[subjects]\n{table}\n[follow_up]\n{follow_up}\n[views.v]\n{table}\n")
    return run


def pandas_dates(_):
    dates = ["visit", "died", *(f"date{k}" for k in range(N_OUTCOMES))]
    return lambda: pd.read_csv(FOLDER / "dates.csv", parse_dates=dates)[["x"]].iloc[-1]


def prepare_features(count):
    """Methylation-like shares, with a row for each subject and with a row for each feature."""
    shares = np.array([b",0.%04d" % k for k in range(10_000)])
    codes = np.random.default_rng(0).integers(len(shares), size=(N_SAMPLES, count), dtype=np.int16)
    ids = [b"%d" % i for i in range(N_SAMPLES)]
    names = [b"cg%08d" % j for j in range(count)]
    for file_name, top, side, rows in (("wide.csv", names, ids, codes), ("tall.csv", ids, names, codes.T)):
        with open(FOLDER / file_name, "wb") as file:
            file.write(b",".join([b"eid", *top]) + b"\n")
            file.writelines(name + shares[row].tobytes() + b"\n" for name, row in zip(side, rows))


def mvdask_wide(_):
    return ingest(range(N_SAMPLES), 'table = "wide.csv"')


def mvdask_tall(_):
    return ingest(range(N_SAMPLES), 'table = "tall.csv"\ntranspose = true')


def _bare_arrow(name, block_size):
    def run():
        pyarrow.csv.read_csv(FOLDER / name, pyarrow.csv.ReadOptions(block_size=block_size))

    return run


def pyarrow_wide(_):
    return _bare_arrow("wide.csv", 2**28)  # A block must hold whole rows, and larger ones are faster here.


def pyarrow_tall(_):
    return _bare_arrow("tall.csv", None)


def measure_here(contender, count):
    run = contender(count)
    started = time.process_time()
    with PeakMemory() as peak:
        seconds, last_row = timed(run)
    cpu_seconds = time.process_time() - started
    get_reusable_executor().shutdown()  # joblib's idle workers would hold this process open
    total = np.nan if last_row is None else np.asarray(last_row, float).sum()  # equal where the values agree
    row = {"contender": contender.__name__, "seconds": seconds, "peak GB": peak.own / 1e9}
    return row | {"CPU seconds": cpu_seconds, "sum of last row": total}


def measure(contender, count):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        row = pool.submit(measure_here, contender, count).result()
    shutil.rmtree(STORE, ignore_errors=True)
    return row


class Job(NamedTuple):
    part: str
    title: str  # The count goes in its braces.
    count: int
    prepare: Callable[[int], None]
    contenders: list[Callable]  # mvdask comes first.


JOBS = [
    Job(
        "images",
        "{:,} gzipped images of 91 x 109 x 91",
        300,
        prepare_images,
        [mvdask_images, nilearn_masker, nilearn_multi_masker, bare_isal],
    ),
    Job(
        "table",
        "500 columns of a CSV of {:,} x 10,000",
        20_000,
        prepare_table,
        [mvdask_table, pandas_table, pyarrow_table],
    ),
    Job(
        "small",
        "16 tables of {:,} rows and 14 to 2,415 columns",
        1000,
        prepare_small_tables,
        [mvdask_small_tables, pandas_small_tables],
    ),
    Job("small", "{:,} text vectors of 1,485 values", 2000, prepare_vectors, [mvdask_vectors, numpy_vectors]),
    Job(
        "dates",
        "Follow-up of {:,} people for 20 outcomes. pandas only reads the dates",
        500_000,
        prepare_dates,
        [mvdask_dates, pandas_dates],
    ),
    Job("features", "A CSV of 200 subjects by {:,} features", 450_000, prepare_features, [mvdask_wide, pyarrow_wide]),
    Job("features", "A CSV of {:,} features by 200 subjects", 450_000, prepare_features, [mvdask_tall, pyarrow_tall]),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["prepare", *dict.fromkeys(job.part for job in JOBS)])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the subjects, or for features the features")
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    jobs = [job._replace(count=math.ceil(args.scale * job.count)) for job in JOBS]
    if "prepare" in args.parts:
        for prepare, count in {job.prepare: job.count for job in jobs}.items():
            prepare(count)
    for job in jobs:
        if job.part in args.parts:
            rows = [measure(contender, job.count) for contender in job.contenders[: 1 if args.no_peers else None]]
            rows = [row | {"mvdask over it": rows[0]["seconds"] / row["seconds"]} for row in rows]
            show(f"{job.title.format(job.count)}, on {CORES} cores", rows)


if __name__ == "__main__":
    main()
