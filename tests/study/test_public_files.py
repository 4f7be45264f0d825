"""Real files, against what pandas and nibabel read from them."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mvdask
from mvdask.cohort.maps import write_map


def read(path, **options):
    return pd.read_csv(path, index_col=0, **options)


def test_the_abide_example(shared, tmp_path):
    with pytest.warns(UserWarning) as warned:
        cohort = mvdask.ingest(Path(__file__).parents[2] / "examples/abide/study.toml", tmp_path / "abide.zarr")
    assert any("'UM_1_0050279' and 'UM_1_0050286'" in str(warning.message) for warning in warned)
    subjects = read(shared / "data/abide1/subjects.csv")
    assert cohort["outcome"].to_pandas().tolist() == subjects["outcome"].tolist()
    assert len(cohort.attrs["views"]) == 9
    for path in cohort.attrs["views"]:
        (file,) = (shared / "data/abide1").glob(path.replace("/", "_") + "*")
        expected = read(file).loc[subjects.index]
        assert cohort["views"][path].feature.values.tolist() == expected.columns.tolist()
        assert_array_equal(cohort["views"][path]["X"], expected)


@pytest.mark.parametrize(
    "names", [["aseg_table.tsv"], ["lh.aparc_table_thickness.tsv", "rh.aparc_table_thickness.tsv"]]
)
def test_freesurfer_tables(shared, folder, names):
    paths = [str(shared / "data/formats" / name) for name in names]
    expected = pd.concat([read(path, sep="\t") for path in paths], axis=1)[::-1]
    folder.write("subjects.csv", "\n".join(["id", *expected.index]))
    frame = folder.frame(f"table = {paths}")
    assert frame.columns.tolist() == expected.columns.tolist()
    assert_array_equal(frame, expected)


def test_bids_participants(shared, folder):
    folder.write("subjects.csv", (shared / "data/formats/participants.tsv").read_bytes())
    expected = read(folder.path / "subjects.csv", sep="\t")
    cohort = folder.ingest('table = "subjects.csv"\ncolumns = "age"')
    assert_array_equal(cohort["age"], expected["age"])
    assert_array_equal(cohort["views/v/X"], expected[["age"]])
    assert cohort["sex"].values.tolist() == expected["sex"].fillna("").tolist()


def volumes(path):
    """Each volume, flat, as nibabel reads it."""
    if path.suffix == ".thickness":
        return nib.freesurfer.read_morph_data(path)[None]
    if isinstance(image := nib.load(path), nib.GiftiImage):
        return image.agg_data().reshape(1, -1)
    data = image.get_fdata()
    return data if isinstance(image, nib.Cifti2Image) else data.reshape(np.prod(data.shape[:3]), -1).T


@pytest.mark.parametrize(
    ("name", "extension"),
    [
        ("anatomical.nii", ".nii.gz"),
        ("functional.nii", ".nii.gz"),
        ("image_10426.nii.gz", ".nii.gz"),
        ("lh.curv.fwhm10.fsaverage.mgz", ".mgz"),
        ("lh.thickness", ".gii"),
        ("rh.shape.curv.gii", ".gii"),
        ("thick_left.gii.gz", ".gii"),
        ("Conte69.MyelinAndCorrThickness.6k_fs_LR.dscalar.nii", ".dscalar.nii"),
    ],
)
def test_images_in_and_back(shared, folder, name, extension):
    path = shared / "data/formats" / name
    folder.write(f"s1/{name}", path.read_bytes())
    cohort = folder.ingest(f'images = "{{subject}}/{name}"\nvolumes = "all"')
    expected = volumes(path).astype("f4")
    assert_array_equal([cohort["views"][view]["X"][0] for view in cohort.attrs["views"]], expected)
    leaf = cohort["views/v/1"]
    back = Path(write_map(expected[0], leaf.feature.values, leaf.attrs["space"], folder.path / "map"))
    assert back.name.endswith(extension)
    assert_array_equal(volumes(back), expected[:1])
    if extension == ".nii.gz":
        assert_array_equal(nib.load(back).affine, nib.load(path).affine)
