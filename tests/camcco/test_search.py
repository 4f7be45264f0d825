import numpy as np
import pandas as pd
import pytest
from camcco.oracles import coded_labels, direct_mcca, stages
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import scale

from mvdask import CaMCCoClassifier, InputError
from mvdask.cohort.simulate_stages import PLANTED_MODALITIES, PLANTED_ORDER, simulate_stages

CV = StratifiedKFold(3, shuffle=True, random_state=1)


def auc(values, side, train, test):
    joint = GaussianNB().fit(values[train], side[train]).predict_joint_log_proba(values[test])
    return roc_auc_score(side[test], joint[:, 1] - joint[:, 0])


def fused(blocks, side, train, shrinkage, count, labels="soft"):
    inside = [block[train] for block in blocks]
    coded = coded_labels(inside, side[train], labels, [block.var(axis=0).sum() for block in blocks])
    return sum(block @ w for block, w in zip(blocks, direct_mcca([*inside, coded], shrinkage, count)[1]))


def test_finds_the_planted_cascade():
    views, subjects = simulate_stages()
    model = CaMCCoClassifier().fit(views, subjects["diagnosis"])
    assert model.order_ == PLANTED_ORDER
    assert list(map(set, model.summary()["modalities"])) == PLANTED_MODALITIES
    assert sorted(model.selected_views_) == ["adas_cog", "apoe", "csf", "pet"]


def test_each_modality_is_scored_as_scikit_learn_scores_it():
    views, y = stages()
    found = CaMCCoClassifier(cv=CV, order=["HC"], shrinkage=1).fit(views, y).modality_aucs_[1]
    side, folds = (y == "HC").to_numpy(), list(CV.split(y, y))
    for path in ("apoe", "plasma"):
        assert found[path] == pytest.approx(np.mean([auc(scale(views[path]), side, *fold) for fold in folds]))
    wide = scale(views["mri"])
    axes = [PCA(10, svd_solver="full").fit(wide[train]).transform(wide) for train, _ in folds]
    best = max(np.mean([auc(v[:, :d], side, *fold) for v, fold in zip(axes, folds)]) for d in range(1, 11))
    assert found["mri"] == pytest.approx(best)


def test_a_level_is_the_best_of_a_plain_search():
    views, y = stages(adas_cog=40, mri=100)
    paths = ["adas_cog", "mri", "pet"]
    model = CaMCCoClassifier(paths, cv=CV, order=["HC", "AD"], shrinkage=[0.1, 1], n_components=[1, 2]).fit(views, y)
    rows, level = (y != "HC").to_numpy(), model.summary().loc[2]
    ranked, side = list(model.modality_aucs_[2].sort_values(ascending=False).index), (y[rows] == "AD").to_numpy()
    aucs = {}
    for count, d, shrinkage in np.ndindex(2, 2, 2):
        blocks, settings = [scale(views[path])[rows] for path in ranked[: count + 2]], ([1, 0.1][shrinkage], d + 1)
        scores = [auc(fused(blocks, side, fold[0], *settings), side, *fold) for fold in CV.split(side, y[rows])]
        aucs[tuple(sorted(ranked[: count + 2])), *settings] = round(np.mean(scores), 9)
    assert (tuple(level["modalities"]), level["shrinkage"], level["dimensions"]) == max(aucs, key=aucs.get)
    assert level["auc"] == pytest.approx(max(aucs.values()))


def test_probabilities_are_products_along_the_cascade():
    views, y = stages()
    levels = {"HC": ["csf", "plasma"], "AD": ["adas_cog", "pet"]}
    fixed = {"order": list(levels), "selection": list(levels.values()), "shrinkage": 0.3, "n_components": 1}
    model = CaMCCoClassifier(labels="one-hot", n_repeats=1, **fixed).fit(views, y)
    p = {}
    for (label, paths), rows in zip(levels.items(), (np.arange(len(y)), np.flatnonzero(y != "HC"))):
        side = (y == label).to_numpy()
        values = fused([scale(views[path]) for path in paths], side, rows, 0.3, 1, "one-hot")
        p[label] = GaussianNB().fit(values[rows], side[rows]).predict_proba(values)[:, 1]
    expected = np.column_stack([(1 - p["HC"]) * p["AD"], p["HC"], (1 - p["HC"]) * (1 - p["AD"])])
    assert_allclose(model.predict_proba(views), expected, atol=1e-7)

    routed = np.where(p["HC"] > 0.5, "HC", np.where(p["AD"] > 0.5, "AD", "MCI"))
    assert (model.predict(views) != routed).any()
    assert (model.set_params(routing="hard").fit(views, y).predict(views) == routed).all()


def test_one_shot_pca_is_a_scikit_learn_pipeline():
    views, y = stages()
    model = CaMCCoClassifier(strategy="one-shot", fusion="pca", selection="all", n_components=5, cv=CV).fit(views, y)
    values = PCA(5, svd_solver="full").fit_transform(scale(pd.concat(views.values(), axis=1)))
    assert_allclose(model.predict_proba(views), GaussianNB().fit(values, y).predict_proba(values), atol=1e-4)


def test_forward_selection_prefers_a_complement_to_a_copy():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    strong, weak = (effect * y[:, None] + rng.standard_normal((400, 1)) for effect in (1.4, 1.2))
    views = {"strong": strong, "copy": strong + 0.1 * rng.standard_normal((400, 1)), "weak": weak}
    model = CaMCCoClassifier(selection="forward", n_components=1, n_repeats=1).fit(views, y)
    assert model.modality_aucs_[1].idxmin() == "weak"
    assert model.summary().at[1, "modalities"] in (["strong", "weak"], ["copy", "weak"])


@pytest.mark.parametrize("cv", [3, StratifiedGroupKFold(3)])
def test_groups_keep_twins_from_leaking(cv):
    rng = np.random.default_rng(0)
    family = np.arange(120) // 3
    views, y = {path: rng.standard_normal((40, 150))[family] for path in "ab"}, family % 2
    assert CaMCCoClassifier(cv=3, n_repeats=2).fit(views, y, groups=False).summary().at[1, "auc"] > 0.9
    assert CaMCCoClassifier(cv=cv, n_repeats=2).fit(views, y, groups=family).summary().at[1, "auc"] < 0.72
    with pytest.raises(InputError, match="cuts a group"):
        CaMCCoClassifier(cv=CV).fit(views, y, groups=family)


def test_confounds_are_regressed_out_within_each_fold():
    views, y = stages()
    side, values = (y == "HC").to_numpy(), scale(views["csf"])
    confounds = np.column_stack([side + np.random.default_rng(0).standard_normal(len(y)), np.arange(len(y))])
    design = np.column_stack([np.ones(len(y)), confounds])
    expected = [
        auc(values - design @ np.linalg.lstsq(design[train], values[train])[0], side, train, test)
        for train, test in CV.split(y, y)
    ]
    model = CaMCCoClassifier(["csf"], order=["HC"], cv=CV).fit(views, y, confounds=confounds)
    assert model.summary().at[1, "auc"] == pytest.approx(np.mean(expected))
    residuals = values - design @ np.linalg.lstsq(design, values)[0]
    reference = GaussianNB().fit(residuals, side).predict_proba(residuals)[:, 1]
    assert_allclose(model.predict_proba(views, confounds=confounds)[:, 1], reference, atol=1e-7)
