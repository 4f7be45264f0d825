"""Images in, and maps back out."""

import gzip
import zipfile

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mvdask
from mvdask.cohort.inputs import from_cohort
from mvdask.cohort.maps import to_image, volume_space, write_map
from mvdask.cohort.tables import write_table
from mvdask.study import sources

RNG = np.random.default_rng(0)
DATA = RNG.normal(size=(4, 5, 6, 7)).astype("f4")
MASK = RNG.random((5, 6, 7)) > 0.4
ATLAS = RNG.integers(0, 4, (5, 6, 7)).astype("i2")
MASKED = 'images = "{subject}.nii.gz"\nmask = "mask.nii"'
TURN = [[2, -1], [0, 1], [1, -1]]


@pytest.fixture
def scans(folder):
    for name, data in zip(folder.ids, DATA):
        folder.image(f"{name}.nii.gz", data)
    folder.image("mask.nii", MASK.astype("u1"))
    folder.image("atlas.nii", ATLAS)
    return folder


def turn(path, orientation=TURN):
    image = nib.load(path, mmap=False).as_reoriented(np.array(orientation))
    nib.save(nib.Nifti1Image(np.asarray(image.dataobj), image.affine), path)


def view_of(cohort, path="v"):
    return from_cohort(cohort).views[path]


def test_turned_flipped_and_rounded_images_give_the_same_voxels(scans):
    turn(scans.path / "s2.nii.gz")
    scans.image("s3.nii.gz", DATA[2], scans.affine + np.pad(RNG.normal(0, 1e-4, (3, 4)), ((0, 1), (0, 0))))
    (scans.path / "s4.nii.gz").unlink()
    leaf = scans.ingest(MASKED)["views/v"]
    assert leaf["X"].dtype == np.float32
    assert_array_equal(leaf["X"][:3], DATA[:3, MASK])
    assert np.isnan(leaf["X"][3]).all() and leaf["present"].values.tolist() == [True, True, True, False]


def test_other_grids_and_bad_headers_are_all_named(scans):
    scans.image("s1.nii.gz", DATA[0, 1:])
    scans.image("s2.nii.gz", DATA[1], scans.affine + np.eye(4, k=3))
    scans.write("s3.nii.gz", gzip.compress(b"not an image" * 100))
    scans.image("s4.nii.gz", np.stack([DATA[3]] * 2, -1))
    errors = sorted(scans.check(MASKED).errors)
    causes = [
        "s1.nii.gz lies on a different grid",
        "s3.nii.gz is damaged",
        "s4.nii.gz has 2 vol",
    ]
    assert [cause in error for cause, error in zip(causes, errors, strict=True)] == [True] * 3
    assert "The same goes for 1 more file" in errors[0] and "s2.nii.gz" in errors[0]


@pytest.mark.parametrize("harm", [lambda raw: raw[:-30], lambda raw: raw[:-6] + bytes([raw[-6] ^ 1]) + raw[-5:]])
def test_a_corrupt_image_is_refused_by_name(scans, harm):
    scans.write("s2.nii.gz", harm((scans.path / "s2.nii.gz").read_bytes()))
    with pytest.raises(mvdask.InputError, match=r"s2\.nii\.gz cannot be read"):
        scans.ingest(MASKED)


def test_wildcards_neither_take_the_first_match_nor_a_longer_id(folder):
    folder.write("subjects.csv", "id\ns1\ns2\n")
    for name in ("s10_T1", "s2_T1"):
        folder.image(f"a [b]/ses-1/{name}.nii", DATA[0])
    view = 'images = "a [b]/ses-*/{subject}*.nii"'
    assert folder.ingest(view)["views/v/present"].values.tolist() == [False, True]
    folder.image("a [b]/ses-2/s2_T1.nii", DATA[0])
    assert "matches 2 files" in folder.check(view).errors[0]


@pytest.mark.parametrize(
    "template", ["{subject:.1}/{subject}_2_0.zip/T1/a.nii.gz", "s/{subject}_*.zip/T1/*.gz", "{t1}"]
)
def test_zip_members_by_template_or_column(scans, template):
    (scans.path / "s").mkdir()
    for name, member in (("s1", "T1/a.nii.gz"), ("s2", "unusable/T1/a.nii.gz"), ("s3", "T1/a.nii.gz")):
        with zipfile.ZipFile(scans.path / f"s/{name}_2_0.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(scans.path / f"{name}.nii.gz", member)
    rows = "".join(f"{name},s\\{name}_2_0.zip\\T1\\a.nii.gz\n" for name in scans.ids[:3])
    scans.write("subjects.csv", f"id,t1\n{rows}s4,\n")
    frame = scans.frame(f'images = "{template}"\nmask = "mask.nii"')
    assert_array_equal(frame.dropna(), DATA[[0, 2]][:, MASK])


def test_volumes_count_from_one_and_a_file_is_read_once(scans, monkeypatch):
    series = RNG.normal(size=(4, 5, 6, 7, 5)).astype("f4")
    for name, data in zip(scans.ids, series):
        scans.image(f"{name}.nii.gz", data)
    opened, igzip_open = [], sources.igzip.open
    monkeypatch.setattr(sources.igzip, "open", lambda file: opened.append(file.name) or igzip_open(file))
    cohort = scans.ingest(MASKED + "\nvolumes = { dmn = 4, visual = 1, motor = 2 }")
    for name, place in (("dmn", 3), ("visual", 0), ("motor", 1)):
        assert_array_equal(cohort[f"views/v/{name}/X"], series[:, MASK, place])
    assert len(opened) == 2 * 4  # for its header, then for its values
    assert "no volume 6" in scans.check(MASKED + "\nvolume = 6").errors[0]


def test_an_atlas_gives_means_or_views(scans):
    holed = np.where(RNG.random(MASK.shape) < 0.1, np.nan, DATA[0])
    scans.image("s1.nii.gz", holed)
    data = np.stack([holed, *DATA[1:]])
    turn(scans.path / "atlas.nii")
    view = MASKED + '\natlas = "atlas.nii"\nlabels = { 2 = "insula" }'
    frame = scans.frame(view)
    assert frame.columns.tolist() == ["1", "insula", "3"]
    assert_allclose(frame.T, [np.nanmean(data[:, MASK & (label == ATLAS)], axis=1) for label in (1, 2, 3)], atol=1e-6)
    cohort = scans.ingest(view + '\nregions = "views"', overwrite=True)
    assert_array_equal(cohort["views/v/insula/X"], data[:, MASK & (ATLAS == 2)])


def test_vectors_and_matrices(folder):
    matrix = np.corrcoef(RNG.normal(size=(3, 9)))
    np.fill_diagonal(matrix, np.inf)
    upper = matrix[np.triu_indices(3, 1)]
    np.save(folder.path / "s1_m.npy", matrix)
    np.savetxt(folder.path / "s2_m.csv", matrix, delimiter=",")
    np.savetxt(folder.path / "s1_v.txt", upper[None], delimiter="  ")
    np.save(folder.path / "s2_v.npy", upper)
    for view in ('vectors = "{subject}_v.*"', 'matrices = "{subject}_m.*"'):
        frame = folder.frame(view)
        assert_array_equal(frame[:2], np.float32([upper, upper]))
    assert frame.columns.tolist() == ["1--2", "1--3", "2--3"]
    folder.write("s1.tsv", "Node\ta\tb\na\t1\t0.5\nb\t0.5\t1\n")
    assert folder.frame('matrices = "{subject}.tsv"').loc["s1"].to_dict() == {"a--b": 0.5}
    folder.write("s1.tsv", "1\t0.5\n0.2\t1\n")
    with pytest.raises(mvdask.InputError, match="not symmetric"):
        folder.frame('matrices = "{subject}.tsv"')


@pytest.mark.parametrize("view", [MASKED, 'images = "{subject}.nii.gz"\natlas = "atlas.nii"'])
def test_a_new_cohort_must_have_the_same_voxels(scans, view):
    fitted = view_of(scans.ingest(view))
    values = fitted.reader.read(np.arange(4))

    def matched():
        new = view_of(scans.ingest(view, overwrite=True))
        return new.matched_to(fitted.features, len(fitted.features), fitted.space).reader.read(np.arange(4))

    for name in ("mask.nii", "atlas.nii"):
        turn(scans.path / name)
    assert_allclose(matched(), values, atol=1e-6)
    scans.image("mask.nii", MASK[::-1].astype("u1"))
    scans.image("atlas.nii", ATLAS[::-1])
    with pytest.raises(mvdask.InputError, match="lacks|another grid"):
        matched()


@given(axes=st.permutations([0, 1, 2]), flips=st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_a_map_comes_back_on_its_masks_own_grid(axes, flips):
    mask = nib.Nifti1Image(MASK.astype("u1"), np.diag([2.0, 3, 4, 1])).as_reoriented(np.column_stack([axes, flips]))
    inside = np.asarray(mask.dataobj) > 0
    space, features = volume_space("nifti", mask.shape, mask.affine, np.nonzero(inside))
    assert (space["affine"], sorted(features)) == (np.diag([2, 3, 4, 1]).tolist(), np.flatnonzero(MASK).tolist())
    values = np.linspace(0.1, 0.9, len(features), dtype="f4")
    image = to_image(values, features, space)
    assert_array_equal(image.affine, mask.affine)
    assert_array_equal(image.get_fdata()[inside], values)
    assert not image.get_fdata()[~inside].any()


def test_cifti_with_voxels_goes_in_and_comes_back(folder):
    models = nib.cifti2.BrainModelAxis
    axis = models.from_surface([0, 1, 4], 6, "cortex_left") + models.from_mask(MASK, "thalamus_left", folder.affine)
    data = RNG.normal(size=(2, len(axis))).astype("f4")
    nib.save(nib.Cifti2Image(data, (nib.cifti2.ScalarAxis(["a", "b"]), axis)), folder.path / "s1.dscalar.nii")
    view = view_of(folder.ingest('images = "{subject}.dscalar.nii"\nvolume = "b"'))
    image = nib.load(write_map(view.reader.read(np.array([0]))[0], view.features, view.space, folder.path / "map"))
    assert image.header.get_axis(1) == axis
    assert_array_equal(image.get_fdata(), data[1:])


def test_the_other_hemisphere_is_another_surface(folder):
    for name, side in zip(folder.ids, ["Left", "Left", "Right"]):
        image = to_image([1], [0], {"format": "gifti", "shape": [9], "structure": f"Cortex{side}"})
        nib.save(image, folder.path / f"{name}.shape.gii")
    assert "s3.shape.gii lies on a different grid" in folder.check('images = "{subject}.shape.gii"').errors[0]


def test_tables_stay_text_in_a_spreadsheet(tmp_path):
    path = write_map([-1.5, 2], ["=cmd()", "age"], None, tmp_path / "map")
    assert pd.read_csv(path).to_numpy().tolist() == [["'=cmd()", -1.5], ["age", 2]]
    write_table(pd.DataFrame({"@a": ["+x", "-3"]}, pd.Index([-1, 2], name="=n")), path)
    assert (tmp_path / "map.csv").read_text().split() == ["'=n,'@a", "-1,'+x", "2,-3"]
