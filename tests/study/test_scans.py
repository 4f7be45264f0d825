"""Sessions, runs, hemispheres, time series, stacks, atlases and matrices, against NumPy, nibabel and nilearn."""

import io
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

from mvdask.cohort.maps import to_image

RNG = np.random.default_rng(0)
DATA = RNG.normal(size=(6, 4, 5, 6)).astype("f4")
FLAT = DATA.reshape(6, -1)
ATLAS = RNG.integers(0, 4, (4, 5, 6)).astype("i2")
SERIES = RNG.normal(size=(30, 4)) @ RNG.normal(size=(4, 4))
UPPER = np.triu_indices(4, 1)
MATRIX = np.corrcoef(SERIES.T).round(3)
NAN = np.nan


def means(data, atlas=ATLAS):
    return np.array([data[..., atlas == label].mean(axis=-1) for label in (1, 2, 3)]).T


def surface(path, values):
    nib.save(nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(row) for row in np.atleast_2d(values)]), path)


def test_sessions_are_picked_averaged_or_subtracted(folder):
    for name, data in zip(["s1_ses-2", "s1_ses-10", "s2_ses-10", "s3_ses-10"], DATA):
        folder.image(f"{name}.nii", data)
    folder.image("s3_ses-2.nii", DATA[0] * NAN)
    anyone = 'images = "{subject}_ses-*.nii"\n'
    assert 'repeats = "first"' in folder.check(anyone).errors[0]
    assert_array_equal(folder.frame(anyone + 'repeats = "first"')[:3], FLAT[[0, 2, 3]])
    assert_allclose(folder.frame(anyone + 'repeats = "mean"')[:3], [FLAT[:2].mean(0), FLAT[2], FLAT[3]], atol=1e-6)
    latest = 'images = ["{subject}_ses-10.nii", "{subject}_ses-2.nii"]\nrepeats = "first"'
    assert_array_equal(folder.frame(latest)[:3], FLAT[1:4])
    change = folder.frame('images = "{subject}_ses-10.nii"\nbaseline = "{subject}_ses-2.nii"')
    assert_array_equal(change.dropna(), [FLAT[1] - FLAT[0]])


def test_an_image_of_nan_counts_as_absent(folder):
    folder.image("mask.nii", (ATLAS > 0).astype("u1"))
    for name, data in zip(folder.ids, [np.where(ATLAS > 0, DATA[0], NAN), DATA[1] * NAN, np.where(ATLAS, NAN, 0)]):
        folder.image(f"{name}.nii.gz", data)
    view = 'images = "{subject}.nii.gz"\nmask = "mask.nii"'
    findings = folder.check(view)
    assert findings.counts["v"]["subjects"] == 2 and "s2.nii.gz" in findings.warnings[0]
    assert folder.ingest(view).attrs["ingested"]["v"]["subjects"] == 1


def test_the_volumes_of_one_file_may_be_people(folder):
    folder.image("all_FA.nii.gz", np.moveaxis(DATA[:4], 0, -1))
    folder.write("ids.txt", "s3_FA\nx_FA\ns1_FA\ns2_FA\n")
    view = 'images = "all_FA.nii.gz"\norder = "ids.txt"\nid_pattern = "(.*)_FA"'
    assert_array_equal(folder.frame(view).dropna(), FLAT[[2, 3, 0]])
    folder.write("ids.txt", "s1_FA\nx_FA\ns3_FA\ns2_FA\n")
    assert_array_equal(folder.ingest(view)["views/v/X"][:3], FLAT[[0, 3, 2]])
    folder.write("ids.txt", "s1_FA\ns2_FA\n")
    assert "4 volumes, but" in folder.check(view).errors[0]


def test_hemispheres_make_one_view(folder):
    values = RNG.normal(size=(2, 20, 6)).astype("f4")
    colours = np.array([[20, 10, 20, 0], [10, 90, 40, 0], [120, 90, 150, 0]])
    for side, name, own in zip("LR", ["lh", "rh"], values):
        surface(folder.path / f"s1_{side}.shape.gii", own[0])
        surface(folder.path / f"s1_{side}.func.gii", own)
        labels = np.array([-1, 0, 1, 1, 2, 2])
        nib.freesurfer.write_annot(folder.path / f"{name}.annot", labels, colours, ["unknown", "front", "back"])
    both = 'hemispheres = ["L", "R"]\n'
    shape = both + 'images = "{subject}_{hemi}.shape.gii"\n'
    leaf = folder.ingest(shape)["views/v"]
    image = to_image(leaf["X"][0], leaf["feature"], leaf.attrs["space"])
    assert_array_equal(image.get_fdata()[0], values[:, 0].ravel())
    atlas = 'atlas = ["lh.annot", "rh.annot"]\n'
    regional = np.hstack(values[:, :, 2:].reshape(2, 20, 2, 2).mean(axis=-1))
    frame = folder.frame(shape + atlas)
    assert frame.columns.tolist() == ["L_front", "L_back", "R_front", "R_back"]
    assert_allclose(frame.loc["s1"], regional[0], atol=1e-6)
    cohort = folder.ingest(shape + atlas + 'regions = "views"', overwrite=True)
    assert_array_equal(cohort["views/v/R_back/X"][0], values[1, 0, 4:])
    connected = folder.frame(both + atlas + 'timeseries = "{subject}_{hemi}.func.gii"')
    assert_allclose(connected.loc["s1"], np.corrcoef(regional.T)[UPPER], atol=1e-6)
    surface(folder.path / "s2_L.shape.gii", values[0, 0])
    assert "left and right" in folder.check(shape).errors[0]


def test_regional_time_series_give_connectivity(folder):
    from nilearn.connectome import ConnectivityMeasure

    table = pd.DataFrame(SERIES, columns=list("abcd"))
    table.to_csv(folder.path / "s1.tsv", sep="\t", index=False)
    gappy = table[list("dcba")].assign(d=0.0)
    gappy.iloc[3] = NAN
    gappy.to_csv(folder.path / "s2.tsv", sep="\t", index=False, na_rep="n/a")
    view = 'timeseries = "{subject}.tsv"\n'
    frame = folder.frame(view)
    for name, own in (("s1", table), ("s2", gappy)):
        expected = [own.corr().loc[tuple(pair.split("--"))] for pair in frame.columns]
        assert_allclose(frame.loc[name], expected, atol=1e-6)
    table.T.to_csv(folder.path / "s1.csv")
    assert "transpose = true" in folder.check('timeseries = "{subject}.csv"').errors[0]
    np.save(folder.path / "s1.npy", SERIES.T)
    view = 'timeseries = "{subject}.npy"\ntranspose = true\n'
    fisher = folder.frame(view + 'connectivity = "fisher-z"').loc["s1"]
    assert_allclose(fisher, np.arctanh(table.corr().to_numpy()[UPPER]), atol=1e-6)
    (partial,) = ConnectivityMeasure(kind="partial correlation").fit_transform([SERIES / SERIES.std(axis=0)])
    assert_allclose(folder.frame(view + 'connectivity = "partial"').loc["s1"], partial[UPPER], atol=1e-6)


def test_a_4d_image_and_an_atlas_on_another_grid_give_connectivity(folder):
    folder.image("s1.nii.gz", np.moveaxis(DATA, 0, -1))
    fine = ATLAS.repeat(3, 0).repeat(3, 1).repeat(3, 2)
    fine[0, 0, 0] = 9
    folder.image("atlas.nii", fine, folder.affine @ nib.affines.from_matvec(np.eye(3) / 3, [-1 / 3] * 3))
    folder.write("dseg.tsv", "index\tname\n1\ta\n2\tb\n3\tc\n9\ttiny\n")
    view = 'timeseries = "{subject}.nii.gz"\natlas = "atlas.nii"\nlabels = "dseg.tsv"\n'
    assert "resample = true" in folder.check(view).errors[0]
    view += "resample = true"
    assert "'tiny'" in folder.check(view).warnings[-1]
    frame = folder.frame(view)
    assert frame.columns.tolist() == ["a--b", "a--c", "b--c"]
    assert_allclose(frame.loc["s1"], np.corrcoef(means(DATA).T)[np.triu_indices(3, 1)], atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "name"),
    [(nib.Nifti1Pair, "s1.hdr"), (nib.Spm2AnalyzeImage, "s1.img"), (nib.Nifti1Image, "s1.nii.bz2")],
)
def test_other_formats_of_nibabel_on_disk_or_zipped(folder, kind, name):
    image = kind(DATA[0], folder.affine)
    image.set_data_dtype("i2")
    image.to_filename(folder.path / name)
    expected = nib.load(folder.path / name).get_fdata().ravel()
    with zipfile.ZipFile(folder.path / "all.zip", "w") as archive:
        for path in folder.path.glob("s1.*"):
            archive.write(path, path.name)
    for place in ("", "all.zip/"):
        assert_allclose(folder.frame(f'images = "{place}{{subject}}{name[2:]}"').loc["s1"], expected, atol=1e-6)


@pytest.mark.parametrize(("name", "time_axis"), [("minc1_4d.mnc", 0), ("example4d+orig.HEAD", 3)])
def test_minc_has_time_first_and_afni_last(folder, name, time_axis):
    samples = Path(nib.__file__).parent / "tests/data"
    for path in samples.glob(f"{Path(name).stem}.*"):
        folder.write(f"s1/{path.name}", path.read_bytes())
    expected = nib.load(samples / name).get_fdata().take(1, time_axis).ravel()
    assert_allclose(folder.frame(f'images = "{{subject}}/{name}"\nvolume = 2').loc["s1"], expected, rtol=1e-6)


def test_labels_that_a_scale_factor_left_off_whole(folder):
    atlas = nib.Nifti1Image(np.array([0.0, 7, 50, 116])[ATLAS], folder.affine)
    atlas.set_data_dtype("u1")
    atlas.to_filename(folder.path / "atlas.nii")
    folder.image("s1.nii", DATA[0])
    frame = folder.frame('images = "{subject}.nii"\natlas = "atlas.nii"')
    assert frame.columns.tolist() == ["7", "50", "116"]
    assert_allclose(frame.loc["s1"], means(DATA[0]), atol=1e-6)


def save_cifti(path, values, axes):
    nib.Cifti2Image(np.float32(values), axes).to_filename(path)


def test_a_cifti_atlas_with_several_maps_and_a_medial_wall(folder):
    cortex = nib.cifti2.BrainModelAxis.from_mask(np.ones(6, bool), "CortexLeft")
    tables = [{key: (f"{prefix}{key}", (0, 0, 0, 0)) for key in range(3)} for prefix in "ab"]
    maps = nib.cifti2.LabelAxis(["coarse", "fine"], tables)
    save_cifti(folder.path / "a.dlabel.nii", [[1] * 6, [0, 1, 1, 1, 2, 2]], (maps, cortex))
    save_cifti(folder.path / "s1.dscalar.nii", [[2, 3, 4, 6]], (nib.cifti2.ScalarAxis(["t"]), cortex[2:]))
    view = 'images = "{subject}.dscalar.nii"\natlas = "a.dlabel.nii"\n'
    assert "'atlas_map'" in folder.check(view).errors[0]
    assert folder.frame(view + 'atlas_map = "fine"').loc["s1"].to_dict() == {"b1": 2.5, "b2": 5}


def as_csv(matrix, labels=None, **options):
    return pd.DataFrame(matrix, labels, labels).to_csv(**options)


BARE = {"header": False, "index": False}
BELOW = np.tri(4, k=-1, dtype=bool)
TEXT_MATRICES = {
    "lower, with zeros": as_csv(np.tril(MATRIX), **BARE),
    "lower, with empty cells": as_csv(np.where(BELOW, MATRIX, NAN), **BARE),
    "upper, with empty cells": as_csv(np.where(BELOW.T, MATRIX, NAN), sep="\t", **BARE),
    "lower, with short rows": "\n".join(" ".join(map(str, row[: i + 1])) for i, row in enumerate(MATRIX)),
    "empty diagonal": as_csv(np.where(np.eye(4), NAN, MATRIX), **BARE),
    "numbered by pandas": as_csv(MATRIX),
    "numbered, with a corner": as_csv(MATRIX, [1, 2, 3, 4], index_label="node"),
    "atlas labels": as_csv(MATRIX, [2001, 17, 53, 4]),
    "numbered on top": as_csv(MATRIX, [1, 2, 3, 4], index=False),
    "numbered at the side": as_csv(MATRIX, [1, 2, 3, 4], header=False),
    "named lower": as_csv(np.where(BELOW, MATRIX, NAN), list("abcd"), sep=";", decimal=","),
    "stray separators": as_csv(MATRIX, list("abcd"), lineterminator=",\n") + ",,,,,\n",
}


@pytest.mark.parametrize("form", TEXT_MATRICES)
def test_matrices_as_text(folder, form):
    folder.write("s1.csv", TEXT_MATRICES[form])
    assert_allclose(folder.frame('matrices = "{subject}.csv"').loc["s1"], MATRIX[UPPER], atol=1e-6)


@pytest.mark.parametrize("node", [0, 3])
def test_a_node_without_signal_keeps_its_place(folder, node):
    matrix = MATRIX.copy()
    matrix[node] = matrix[:, node] = NAN
    folder.write("s1.csv", as_csv(matrix, **BARE))
    assert_allclose(folder.frame('matrices = "{subject}.csv"').loc["s1"], matrix[UPPER], atol=1e-6)


def test_matrices_from_matlab_and_cifti(folder):
    scipy.io.savemat(folder.path / "s1.mat", {"r": MATRIX, "p": np.eye(4), "tr": 2.0})
    assert "'variable'" in folder.check('matrices = "{subject}.mat"').errors[0]
    assert_allclose(folder.frame('matrices = "{subject}.mat"\nvariable = "r"').loc["s1"], MATRIX[UPPER], atol=1e-6)
    cortex = nib.cifti2.BrainModelAxis.from_mask(np.ones(4, bool), "CortexLeft")
    parcels = nib.cifti2.ParcelsAxis.from_brain_models([(name, cortex[i : i + 1]) for i, name in enumerate("abcd")])
    save_cifti(folder.path / "s1.pconn.nii", MATRIX, (parcels, parcels))
    save_cifti(folder.path / "s1.ptseries.nii", SERIES, (nib.cifti2.SeriesAxis(0, 2, 30), parcels))
    for view in ('matrices = "{subject}.pconn.nii"', 'timeseries = "{subject}.ptseries.nii"'):
        frame = folder.frame(view)
        assert frame.columns[-1] == "c--d"
        assert_allclose(frame.loc["s1"], MATRIX[UPPER], atol=1e-3)


def test_profiles_with_several_columns_and_their_own_names(folder):
    top = "#mpa_v30\n#clade_name\tNCBI_tax_id\trelative_abundance\tadditional_species\n"
    folder.write("s1.txt", top + "k__A\t2\t100.0\t\nk__A|s__b\t2|11\t60.5\tk__A|s__d,k__A|s__e\n")
    folder.write("s2.txt", top + "k__A\t2\t100.0\t\nk__A|s__c\t2|12\t30.5\t\n")
    assert "fill = 0" in folder.check('vectors = "{subject}.txt"').errors[0]
    assert_array_equal(folder.frame('vectors = "{subject}.txt"\nfill = 0')[:2], [[100, 60.5, 0], [100, 0, 30.5]])
    stats = "# ColHeaders  Index SegId Volume_mm3 StructName\n  1   4  80.5  Left-Vent\n  2  17  41.5  Left-Hip\n"
    folder.write("s1.stats", stats)
    frame = folder.frame('vectors = "{subject}.stats"\nvalue = "Volume_mm3"\nname = "StructName"')
    expected = pd.read_csv(io.StringIO(stats), sep=r"\s+", comment="#", header=None, index_col=3)[2]
    assert frame.loc["s1"].to_dict() == expected.to_dict()


def test_a_total_is_no_feature(folder):
    folder.write("s1.csv", "region,volume\na,1.5\nb,2\nTotal,3.5\n")
    assert "'Total'" in folder.check('vectors = "{subject}.csv"').warnings[-1]
    assert folder.frame('vectors = "{subject}.csv"').loc["s1"].to_dict() == {"a": 1.5, "b": 2}


@pytest.mark.parametrize(("key", "name"), [("images", "dcm"), ("vectors", "rds"), ("table", "rds")])
def test_a_format_that_is_not_read_is_named_once(folder, key, name):
    for subject in folder.ids:
        folder.write(f"{subject}.{name}", b"\x00\x01\xfe")
    (error,) = folder.check(f'{key} = "{"s1" if key == "table" else "{subject}"}.{name}"').errors
    assert "which mvdask does not read" in error
