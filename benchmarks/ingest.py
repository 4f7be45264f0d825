"""Ingest gzipped 2 mm images beside nilearn and bare decompression, and 500 columns of a very wide CSV.

    python benchmarks/ingest.py prepare     # writes 2 GB of images and a 6.5 GB table
    python benchmarks/ingest.py images
    python benchmarks/ingest.py table
    python benchmarks/ingest.py small       # many small tables, and a text vector for each subject; needs no prepare
    python benchmarks/ingest.py dates       # follow-up of 500,000 people for 20 outcomes, beside pandas; no prepare
    python benchmarks/ingest.py features    # 450,000 features beside pyarrow's bare read, either way up; no prepare

Each run has a fresh process and every core. Times leave out imports, and files are in the page cache. mvdask's
time includes its checks and writing the store; the peers only return arrays.
"""

import argparse
import gzip
import multiprocessing
import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import nibabel as nib
import numpy as np
from harness import DATA, PeakMemory, show, timed
from joblib.externals.loky import get_reusable_executor

import mvdask

FOLDER = DATA / "ingest"
STORE = FOLDER / "cohort.zarr"
CORES = len(os.sched_getaffinity(0))
N_IMAGES = 2000
N_OUTCOMES = 20
N_ROWS = 100_000
N_COLUMNS = 10_000
SMALL_WIDTHS = [14, 20, 68, 68, 68, 190, 424, 2415] * 2
FIELDS = list(range(20_000, 20_000 + N_COLUMNS, 20))


def image_paths(count):
    return [FOLDER / f"sub-{i:04}.nii.gz" for i in range(count)]


def prepare_images():
    """Float32 noise within a brain-sized ellipsoid on the 2 mm MNI grid, as zlib packs it. Fifty are distinct."""
    rng, affine = np.random.default_rng(0), np.diag([-2.0, 2, 2, 1])
    x, y, z = np.ogrid[-45:46, -54:55, -45:46]
    mask = (x / 35) ** 2 + (y / 45) ** 2 + (z / 35) ** 2 < 1
    nib.save(nib.Nifti1Image(mask.astype("u1"), affine), FOLDER / "mask.nii.gz")
    paths = image_paths(N_IMAGES)
    for i, path in enumerate(paths):
        if i < 50:
            data = np.where(mask, rng.standard_normal(mask.shape, "f4"), 0)
            path.write_bytes(gzip.compress(nib.Nifti1Image(data, affine).to_bytes(), 6))
        else:
            shutil.copy(paths[i % 50], path)


def prepare_table():
    rng = np.random.default_rng(0)
    rows = [",".join(f"{value:.3f}" for value in rng.normal(size=N_COLUMNS - 1)) for _ in range(97)]
    with open(FOLDER / "ukb.csv", "w") as file:
        file.write('"eid",' + ",".join(f'"{20_000 + j}-2.0"' for j in range(N_COLUMNS - 1)) + "\n")
        file.writelines(f"{1_000_000 + i},{rows[i % len(rows)]}\n" for i in range(N_ROWS))


def ingest(ids, view):
    mvdask.write_cohort(STORE, {"v": np.ones((2, 2))}, overwrite=True)  # xarray and Zarr import on first use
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
    """Lists of fifty images, shared among processes that have already imported nilearn."""
    from joblib import Parallel, delayed
    from nilearn.maskers import NiftiMasker

    def mask_some(paths):
        return NiftiMasker(FOLDER / "mask.nii.gz", standardize=None, reports=False).fit().transform(paths)

    paths, parallel = image_paths(count), Parallel(CORES)
    parallel(delayed(mask_some)(paths[:2]) for _ in range(2 * CORES))
    return lambda: parallel(delayed(mask_some)(paths[i : i + 50]) for i in range(0, count, 50))[-1][-1]


def _decompress_only(decompress, count):
    def run():
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(lambda path: len(decompress(path.read_bytes())), image_paths(count)))

    return run


def bare_zlib(count):
    return _decompress_only(gzip.decompress, count)


def bare_isal(count):
    from isal import igzip

    return _decompress_only(igzip.decompress, count)


def mvdask_table(count):
    return ingest(range(1_000_000, 1_000_000 + count), f'table = "ukb.csv"\nfields = {FIELDS}\ninstance = 2')


def mvdask_small_tables(count):
    rng = np.random.default_rng(0)
    sections = []
    for number, width in enumerate(SMALL_WIDTHS):
        rows = np.column_stack([np.arange(count), rng.normal(3, 1, (count, width))])
        header = ",".join(["eid", *(f"f{j}" for j in range(width))])
        np.savetxt(FOLDER / f"small-{number}.csv", rows, "%.6g", ",", header=header, comments="")
        sections.append(f'table = "small-{number}.csv"\n[views.v{number}]')
    return ingest(range(count), "\n".join(sections).rpartition("\n")[0])


def mvdask_vectors(count):
    rng = np.random.default_rng(0)
    for i in range(count):
        np.savetxt(FOLDER / f"vector-{i}.txt", rng.normal(size=(1, 1485)), "%.6g", "  ")
    return ingest(range(count), 'vectors = "vector-{subject}.txt"')


def prepare_dates(count):
    import pandas as pd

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
    import pandas as pd

    dates = ["visit", "died", *(f"date{k}" for k in range(N_OUTCOMES))]
    return lambda: pd.read_csv(FOLDER / "dates.csv", parse_dates=dates)[["x"]].iloc[-1]


def prepare_features(n_subjects, n_features):
    """Methylation-like shares, with a row for each subject and with a row for each feature."""
    rng = np.random.default_rng(0)
    values = np.char.mod("%.4f", rng.random(10_007)).astype(object)
    ids = [str(i) for i in range(n_subjects)]
    names = [f"cg{j:08}" for j in range(n_features)]
    for file_name, top, side in (("wide.csv", names, ids), ("tall.csv", ids, names)):
        with open(FOLDER / file_name, "w") as file:
            file.write(",".join(["eid", *top]) + "\n")
            file.writelines(",".join([name, *rng.choice(values, len(top))]) + "\n" for name in side)


def mvdask_wide(count):
    return ingest(range(count), 'table = "wide.csv"')


def mvdask_tall(count):
    return ingest(range(count), 'table = "tall.csv"\ntranspose = true')


def _bare_arrow(name, block_size):
    import pyarrow.csv

    def run():
        pyarrow.csv.read_csv(FOLDER / name, pyarrow.csv.ReadOptions(block_size=block_size))

    return run


def pyarrow_wide(_):
    return _bare_arrow("wide.csv", 2**28)  # A block must hold whole rows, and larger ones are faster here.


def pyarrow_tall(_):
    return _bare_arrow("tall.csv", None)


def pandas_table(_):
    import pandas as pd

    columns = ["eid", *(f"{field}-2.0" for field in FIELDS)]
    return lambda: pd.read_csv(FOLDER / "ukb.csv", usecols=columns, index_col="eid").iloc[-1]


def measure_here(contender, count):
    run = contender(count)
    started = time.process_time()
    with PeakMemory() as peak:
        seconds, last_row = timed(run)
    cpu_seconds = time.process_time() - started
    get_reusable_executor().shutdown()  # joblib's idle workers would hold this process open
    total = np.nan if last_row is None else np.asarray(last_row, float).sum()  # equal where the values agree
    row = {"contender": contender.__name__, "subjects": count, "seconds": seconds, "peak GB": peak.own / 1e9}
    return row | {"CPU seconds": cpu_seconds, "sum of last row": total}


def measure(contender, count):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        row = pool.submit(measure_here, contender, count).result()
    shutil.rmtree(STORE, ignore_errors=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["prepare", "images", "table", "small", "dates", "features"])
    parser.add_argument("--subjects", type=int, help="for dates (default: 500,000) or features (default: 200)")
    parser.add_argument("--features", type=int, default=450_000, help="for features")
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    if args.task == "prepare":
        prepare_images()
        prepare_table()
    elif args.task == "images":
        rows = [measure(mvdask_images, count) for count in (200, 1000, N_IMAGES)]
        rows += [measure(bare, N_IMAGES) for bare in (bare_zlib, bare_isal)]
        if not args.no_peers:
            trials = {peer: measure(peer, 200) for peer in (nilearn_multi_masker, nilearn_masker)}
            rows += [*trials.values(), measure(min(trials, key=lambda peer: trials[peer]["seconds"]), N_IMAGES)]
        show(f"Gzipped 91 x 109 x 91 images, {CORES} cores", rows)
    elif args.task == "features":
        prepare_features(args.subjects or 200, args.features)
        rows = [measure(c, args.subjects or 200) for c in (mvdask_wide, pyarrow_wide, mvdask_tall, pyarrow_tall)]
        show(f"A CSV of {args.features:,} features", rows)
    elif args.task == "dates":
        prepare_dates(args.subjects or 500_000)
        rows = [measure(contender, args.subjects or 500_000) for contender in (mvdask_dates, pandas_dates)]
        show(f"Follow-up for {N_OUTCOMES} outcomes. pandas only reads the dates", rows)
    elif args.task == "small":
        rows = [measure(mvdask_small_tables, 1000), measure(mvdask_vectors, 2000)]
        show(f"{len(SMALL_WIDTHS)} tables of 14 to 2,415 columns, and vectors of 1,485 values", rows)
    else:
        contenders = [mvdask_table] if args.no_peers else [mvdask_table, pandas_table]
        show(f"{len(FIELDS)} columns of a {N_ROWS:,} x {N_COLUMNS:,} CSV", [measure(c, N_ROWS) for c in contenders])


if __name__ == "__main__":
    main()
