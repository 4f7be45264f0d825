import numpy as np
import pandas as pd
import pytest
from camcco.oracles import assert_equal_up_to_sign, coded_labels, direct_mcca, stages
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import PCA
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import mvdask
from mvdask import SMVCCA, InputError
from mvdask.linalg.lanczos import Precision, leading_pairs
from mvdask.models.camcco import components
from mvdask.models.camcco.mcca import Axes


@pytest.mark.parametrize("labels", ["soft", "one-hot", None])
@pytest.mark.parametrize("shrinkage", [0.05, 0.5, 1])
@pytest.mark.parametrize(("width", "atol"), [(20, 1e-9), (150, 1e-3)], ids=["features", "float32 gram"])
def test_matches_a_direct_generalised_eigensolver(labels, shrinkage, width, atol):
    views, y = stages(mri=width)
    train, new = ({path: view.iloc[rows] for path, view in views.items()} for rows in (slice(70), slice(70, None)))
    model = SMVCCA(n_components=3, shrinkage=shrinkage, labels=labels or "soft").fit(train, y if labels else None)

    scalers = [StandardScaler().fit(view) for view in train.values()]
    blocks = [scaler.transform(view) for scaler, view in zip(scalers, train.values())]
    values, weights = direct_mcca(blocks + ([coded_labels(blocks, y[:70], labels)] if labels else []), shrinkage, 3)
    expected = sum(scaler.transform(view) @ w for scaler, view, w in zip(scalers, new.values(), weights))
    assert_allclose(model.eigenvalues_, values, atol=atol)
    assert_equal_up_to_sign(model.transform(new), expected, atol)
    assert_equal_up_to_sign(model.weights("mri").to_numpy(), weights[1] / scalers[1].scale_[:, None], atol)


def test_two_views_without_labels_or_shrinkage_are_classical_cca():
    rng = np.random.default_rng(0)
    shared = rng.standard_normal((200, 3)) * [3, 1.5, 0.7]
    a, b = (shared @ rng.standard_normal((3, p)) + rng.standard_normal((200, p)) for p in (6, 4))
    model = SMVCCA(n_components=3, shrinkage=0).fit({"a": a, "b": b})
    classical = [scale(s) for s in CCA(3, max_iter=10_000, tol=1e-20).fit_transform(a, b)]
    assert_allclose(model.eigenvalues_, np.mean(classical[0] * classical[1], axis=0), atol=1e-9)
    for found, expected in zip(model.transform_modalities({"a": a, "b": b}).values(), classical):
        assert_equal_up_to_sign(found, expected, 1e-7)


def test_labels_never_enter_transform(tmp_path):
    views, y = stages()
    cohorts = [
        mvdask.write_cohort(tmp_path / name, views, subjects=pd.DataFrame({"diagnosis": labels}, y.index))
        for name, labels in (("true", y), ("reversed", y.to_numpy()[::-1]))
    ]
    model = SMVCCA(shrinkage=0.5)
    fused = model.fit_transform(cohorts[0], "diagnosis")
    assert_allclose(model.transform(cohorts[1]), fused, atol=0)
    assert_allclose(model.transform({path: view.iloc[[7]] for path, view in views.items()}), fused[[7]], atol=1e-6)


def test_a_branch_is_its_views_side_by_side():
    views, y = stages()
    tree = {
        "fluid/csf": views["csf"],
        "fluid/plasma": views["plasma"],
        "scan/pet": views["pet"],
        "scan/mri": views["mri"],
    }
    flat = {"fluid": views["csf"].join(views["plasma"]), "scan": views["mri"].join(views["pet"])}
    model = SMVCCA(modalities=1, shrinkage=0.5)
    assert_allclose(model.fit_transform(tree, y), SMVCCA(shrinkage=0.5).fit_transform(flat, y), atol=1e-4)
    assert model.weights("fluid").index[3] == ("fluid/plasma", "plasma_1")


def test_absent_views_add_nothing():
    views, y = stages()
    views["pet"] = views["pet"].iloc[10:]
    model = SMVCCA(shrinkage=0.5).fit(views, y)
    parts = model.transform_modalities(views)
    assert np.isnan(parts["pet"][:10]).all()
    assert_allclose(np.nansum(parts["pet"] ** 2, axis=0), len(y))
    assert_allclose(model.transform(views), np.nansum(list(parts.values()), axis=0))


def test_confounds_are_regressed_out():
    views, y = stages()
    age = pd.Series(np.random.default_rng(0).normal(70, 8, len(y)), y.index, name="age")
    aged = {path: view.add(age / 4, axis=0) for path, view in views.items()}
    model = SMVCCA(shrinkage=0.5, standardize=False)
    residuals = {path: view - np.vander(age, 2) @ np.polyfit(age, view, 1) for path, view in views.items()}
    assert_allclose(model.fit_transform(aged, y, confounds=age), model.fit_transform(residuals, y), atol=1e-3)


@pytest.mark.parametrize("labelled", [True, False])
def test_cross_validation_rejects_no_shrinkage_on_wide_views(labelled):
    """Without shrinkage such views correlate perfectly in many directions, and rounding picks among them."""
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    wide = {path: rng.normal(size=(60, 45)) + 0.7 * y[:, None] for path in "ab"}
    model = SMVCCA(shrinkage=[0, 0.5], n_repeats=1, labels="one-hot")
    assert model.fit(wide, y if labelled else None).shrinkage_ == 0.5


@pytest.mark.parametrize("most_gram_rows", [1000, 50], ids=["gram", "sketch"])
def test_leading_components_stand_in_for_a_large_view(monkeypatch, most_gram_rows):
    monkeypatch.setattr(components, "MOST_GRAM_TRAIN", most_gram_rows)
    views, y = stages(n_subjects=200, mri=4200)
    views = {path: views[path] for path in ("csf", "mri")}
    found = SMVCCA(max_rank=4, shrinkage=0.5, labels="one-hot").fit_transform(views, y)
    blocks = [scale(views["csf"]), PCA(4, svd_solver="full").fit_transform(scale(views["mri"]))]
    weights = direct_mcca([*blocks, coded_labels(blocks, y, "one-hot")], 0.5, 2)[1]
    assert_equal_up_to_sign(found, blocks[0] @ weights[0] + blocks[1] @ weights[1], 5e-3)


@pytest.mark.parametrize(("m", "n"), [(90, 200), (200, 60)])
@pytest.mark.parametrize("rank", [3, 50])
def test_lanczos_matches_lapack(m, n, rank):
    rng = np.random.default_rng(0)
    scores, scales = rng.standard_normal((m, rank)) @ rng.standard_normal((rank, n)), rng.uniform(0.5, 1, (2, m))
    shifts = np.array([np.zeros(m), rng.uniform(0, 50, m)])
    values, vectors = leading_pairs(scores, [1] * m, scales, shifts, 4, Precision(1e-10, 0))
    for scale_, shift, found, directions in zip(scales, shifts, values, vectors):
        matrix = scale_[:, None] * (scores @ scores.T) * scale_ - np.diag(shift)
        assert_allclose(found, np.linalg.eigvalsh(matrix)[::-1][:4], atol=1e-6)
        assert_allclose(directions @ matrix, found[:, None] * directions, atol=1e-5)


@pytest.mark.parametrize(
    "blocks", [[40, 1, 25], [1, 59], [6] * 12, [30] * 6], ids=["panels", "rank 2", "many", "factor"]
)
def test_lanczos_on_blocks_of_orthogonal_rows_matches_lapack(blocks):
    rng = np.random.default_rng(0)
    scores = np.vstack([np.linalg.qr(rng.standard_normal((60, size)))[0].T for size in blocks])
    scores *= rng.uniform(0.1, 3, (len(scores), 1))
    scales = rng.uniform(0.5, 1, (1, len(scores)))
    matrix = scales.T * (scores @ scores.T) * scales
    values, vectors = leading_pairs(scores, blocks, scales, matrix.diagonal()[None], 4, Precision(1e-10, 0))
    np.fill_diagonal(matrix, 0)
    assert_allclose(values[0], np.linalg.eigvalsh(matrix)[::-1][:4], atol=1e-9)
    assert_allclose(vectors[0] @ matrix, values.T * vectors[0], atol=1e-8)


@pytest.mark.parametrize("rank", [0, 3, 119])
def test_the_leading_axes_are_the_first_of_all_axes(rank):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((150, rank)) * np.geomspace(1, 1e-3, rank) @ rng.standard_normal((rank, 149))
    values -= values[:120].mean(axis=0)
    found = Axes.leading(values, 120, 10)
    _, singular_values, axes = np.linalg.svd(values[:120])
    assert_allclose(found.variances[::-1], singular_values[: min(rank, 10)] ** 2 / 120)
    assert_allclose(np.abs(found.test[::-1]), np.abs(axes[: found.rank] @ values[120:].T) / np.sqrt(120), atol=1e-7)


def test_saved_and_in_a_pipeline(tmp_path):
    views, y = stages()
    X, paths = pd.concat(views.values(), axis=1), [path for path, view in views.items() for _ in view]
    pipeline = make_pipeline(SMVCCA(paths, shrinkage=0.5), GaussianNB()).set_output(transform="pandas").fit(X, y)
    assert pipeline.score(X, y) > 0.7
    pipeline[0].save(tmp_path)
    pd.testing.assert_frame_equal(mvdask.load_model(tmp_path).transform(X), pipeline[0].transform(X))


def test_refusals():
    views, y = stages()
    with pytest.raises(InputError, match="no covariates"):
        SMVCCA().fit(views, y, covariates=np.arange(len(y)))
    with pytest.raises(InputError, match="Give class labels"):
        SMVCCA().fit(views, np.linspace(0, 1, len(y)))
    with pytest.raises(InputError, match="Lower max_rank"), mvdask.settings(memory="100kB"):
        SMVCCA().fit(views, y)
