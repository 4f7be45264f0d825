"""What an earlier release stored still opens, and still gives the same answers."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import mvdask


@pytest.mark.parametrize("archive", ["format-1.zip"])
def test_stored_files_open_whole(archive, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(archive), tmp_path)
    cohort = mvdask.open_cohort(tmp_path / "cohort.zarr")

    def assert_as_stored(table, name):
        stored = pd.read_csv(tmp_path / f"{name}.csv", index_col=0)
        assert_frame_equal(table, stored, check_dtype=False, check_index_type=False, check_names=False)

    for kind in ("staplr", "regressor", "elastic-net", "camcco"):
        model = mvdask.load_model(tmp_path / kind)
        assert_as_stored(model.prediction_table(cohort), kind)
        assert type(model).__name__ in model.describe()
    assert_as_stored(mvdask.load_evaluation(tmp_path / "evaluation").metrics(), "evaluation")
