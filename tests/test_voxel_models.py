"""A model of ingested images: the way back to a brain map, and the same voxels at prediction."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mvdask

RNG = np.random.default_rng(0)
ILL = np.arange(40) % 2
SCANS = (RNG.normal(size=(40, 5, 6, 4)) + ILL[:, None, None, None]).astype("f4")
MASK = RNG.random((5, 6, 4)) < 0.7
AFFINE = np.diag([-2.0, 2, 2, 1])
STUDY = '[subjects]\ntable = "s.csv"\n[views.alff]\nimages = "{subject}.nii"\nmask = "mask.nii"\n'


def ingest(folder, mask=MASK, affine=AFFINE):
    folder.mkdir()
    ids = [f"s{i}" for i in range(40)]
    for name, values in [*zip(ids, SCANS), ("mask", mask.astype("u1"))]:
        nib.Nifti1Image(values, affine).to_filename(folder / f"{name}.nii")
    pd.DataFrame({"id": ids, "ill": ILL}).to_csv(folder / "s.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    return mvdask.ingest(folder / "study.toml", folder / "cohort.zarr")


def test_a_saved_voxel_model_maps_back_and_checks_its_voxels(tmp_path):
    cohort = ingest(tmp_path / "train")
    mvdask.StaPLRClassifier(cv=3).fit(cohort, "ill").save(tmp_path / "model")
    model = mvdask.load_model(tmp_path / "model")

    image = model.coefficient_image("alff")
    expected = mvdask.StaPLRClassifier(cv=3).fit(SCANS[:, MASK], ILL).coefficients("all", standardized=True)
    assert_allclose(image.get_fdata()[MASK], expected, atol=1e-4)
    assert not image.get_fdata()[~MASK].any() and np.array_equal(image.affine, AFFINE)

    assert_allclose(model.predict_proba(ingest(tmp_path / "wider", np.ones_like(MASK))), model.predict_proba(cohort))
    with pytest.raises(mvdask.InputError, match="'alff' lacks"):
        model.predict(ingest(tmp_path / "shifted", np.roll(MASK, 1)))
    with pytest.raises(mvdask.InputError, match="another grid"):
        model.predict(ingest(tmp_path / "coarser", affine=np.diag([-3.0, 3, 3, 1])))
