import warnings

import nibabel as nib
import numpy as np
import pytest

import mvdask


class Folder:
    """A study's files in a temporary folder."""

    ids = ["s1", "s2", "s3", "s4"]
    affine = np.array([[-2.0, 0, 0, 10], [0, 2, 0, -8], [0, 0, 3, -5], [0, 0, 0, 1]])

    def __init__(self, path):
        self.path, self.store, self.study = path, path / "cohort.zarr", path / "study.toml"
        self.write("subjects.csv", "id,dx\ns1,AD\ns2,CN\ns3,CN\ns4,AD\n")

    def write(self, name, content):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def image(self, name, data, affine=None):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(data, self.affine if affine is None else affine), self.path / name)

    def describe(self, view, subjects=""):
        """Write the study file. `view` holds the keys of the view "v", and may go on with more sections."""
        self.write("study.toml", f'[subjects]\ntable = "subjects.csv"\n{subjects}\n[views.v]\n{view}\n')

    def check(self, view, subjects=""):
        self.describe(view, subjects)
        return self.recheck()

    def recheck(self):
        return mvdask.check(self.study)

    def ingest(self, view, subjects="", **options):
        self.describe(view, subjects)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            return mvdask.ingest(self.study, self.store, **options)

    def frame(self, view, subjects=""):
        return self.ingest(view, subjects, overwrite=True)["views/v/X"].to_pandas()


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
