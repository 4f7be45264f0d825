"""What the store records for figures: templates, parcels, coordinates and the regions of each connection."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from mvdask.cohort import anatomy
from mvdask.cohort.ordering import natural_sorted
from mvdask.cohort.views import Reader, View

RNG = np.random.default_rng(0)
SCAN = RNG.normal(size=(11, 13, 11)).astype("f4")
FSL_GRID = nib.affines.from_matvec(np.diag([-18, 18, 18]), [90, -126, -72])


def recorded(folder, view):
    return anatomy.anatomy_of(folder.ingest(view, overwrite=True)["views/v"].attrs.get("space"))


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("sub-1_space-MNI152NLin2009cAsym_alff.nii.gz", "MNI"),
        ("gm_mni.nii", "MNI"),
        ("lh.thickness.fsaverage5.mgh", "fsaverage"),
        ("sub-1_space-MNIInfant_alff.nii", None),
        ("sub-1_from-MNI152NLin6Asym_to-T1w.nii", None),
        ("insomnia.nii", None),
        ("MNI152/native.nii", None),
        ("lh.thickness.fsaverage_sym.mgh", None),
    ],
)
def test_templates_in_names(name, template):
    assert anatomy.template_in(name) == template


def test_a_template_is_recorded_only_where_it_is_known(folder):
    folder.image("s1.nii", SCAN)
    folder.image("s1_fsl.nii", SCAN, FSL_GRID)
    folder.image("s1_space-MNI152Lin.nii", SCAN)
    assert recorded(folder, 'images = "{subject}.nii"') == {}
    assert recorded(folder, 'images = "{subject}_fsl.nii"\ntemplate = "none"') == {}
    for view in ('"{subject}.nii"\ntemplate = "MNI"', '"{subject}_fsl.nii"', '"{subject}_space-MNI152Lin.nii"'):
        assert recorded(folder, f"images = {view}") == {"template": "MNI"}
    folder.image("s1_mni.nii", SCAN, np.diag([18, 18, 18, 1]))  # Its header has lost the origin.
    assert recorded(folder, 'images = "{subject}_mni.nii"') == {}
    assert "is for surfaces" in folder.check('images = "{subject}.nii"\ntemplate = "fsaverage"').errors[0]


def test_an_atlas_is_kept_and_each_region_gets_a_point_inside_it(folder):
    atlas = np.zeros(SCAN.shape, "i2")
    atlas[1:4, 2:5, 3:6] = 7
    atlas[[2, 9], 9, 5] = 20  # It lies on both sides, so its centroid is outside it.
    folder.image("atlas.nii", atlas, FSL_GRID)
    folder.image("s1.nii", SCAN, FSL_GRID)
    found = recorded(folder, 'images = "{subject}.nii"\natlas = "atlas.nii"\nlabels = { 7 = "a_L", 20 = "b" }')
    labels = anatomy.parcel_labels(found["parcels"]).reshape(atlas.shape)
    assert_array_equal(np.array([7, 20, 0])[labels], atlas[::-1])
    points = anatomy.coordinates_of(found)
    assert points.loc["a_L"].tolist() == [54, -72, 0]
    assert points.loc["b"].tolist() in ([54, 36, 18], [-72, 36, 18])


def test_coordinates_are_matched_by_name_and_follow_their_file(folder):
    names = ["left_a", "left_b", "right_a"]
    pd.DataFrame(np.corrcoef(RNG.normal(size=(3, 9))), names, names).to_csv(folder.path / "s1.csv")
    view = 'matrices = "{subject}.csv"\ncoordinates = "xyz.csv"'
    folder.write("xyz.csv", "Name;X;Y;Z\nright_a;30,5;0;0\nleft_b;-20;4;5\nleft_a;-30;0;0\nother;0;0;0\n")
    leaf = folder.ingest(view)["views/v"]
    assert leaf["feature"].values.tolist() == ["left_a--left_b", "left_a--right_a", "left_b--right_a"]
    assert anatomy.coordinates_of(leaf.attrs["space"]["anatomy"])["x"].to_dict() == dict(zip(names, [-30, -20, 30.5]))
    folder.write("xyz.csv", "name,x,y,z\nright_a,31,0,0\nleft_b,-20,4,5\nleft_a,-30,0,0\n")
    assert folder.ingest(view)["views/v"].attrs["space"]["anatomy"]["coordinates"]["right_a"] == [31, 0, 0]
    folder.write("xyz.csv", "name,x,y,z\nright_a,31,0,0\n")
    assert "no coordinates for 2 regions" in folder.check(view).errors[0]
    folder.write("xyz.csv", "name,x,y,z\nright_a,31,0,180\n")
    assert "no point in the brain" in folder.check(view).errors[0]


def test_connections_are_recognised_only_where_the_names_are_plain():
    edges = anatomy.edges_of(pd.Index(["b_a", "a_c", "a_d", "b_c", "b_d", "c_d"]), None)
    ends = [{edges.regions[i], edges.regions[j]} for i, j in zip(edges.first, edges.second)]
    assert ends == [set(pair) for pair in ("ab", "ac", "ad", "bc", "bd", "cd")]
    assert anatomy.edges_of(pd.Index(["a_L--b_R"]), None).regions == ["a_L", "b_R"]
    assert anatomy.edges_of(pd.Index(["lh_a", "lh_b", "lh_c", "rh_a", "rh_b", "rh_c"]), None) is None


def test_a_model_of_format_1_finds_its_connections_in_a_new_store():
    old = {"format": "matrix", "shape": [3]}
    space = anatomy.with_anatomy(old, {"regions": ["a", "b", "c"]})
    view = View(Reader("v", np.array([[1.0, 2, 3]]), np.array([0])), pd.Index(["a--b", "a--c", "b--c"]), space)
    matched = view.matched_to(pd.Index(["b_c", "a_b", "a_c"]), 3, old)
    assert matched.reader.columns.tolist() == [2, 0, 1]


def test_natural_order():
    assert natural_sorted(["site10", "Site2", "10", "-1", "0.5", "0.25"]) == [
        "-1",
        "0.25",
        "0.5",
        "10",
        "Site2",
        "site10",
    ]
