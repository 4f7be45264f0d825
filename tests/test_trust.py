"""A file names only exact classes, and a checkpoint belongs to the code that made it."""

import contextlib
import importlib
import pkgutil
import subprocess
import sys

import numpy as np
import pytest
import skops.io
from cohorts import make_views
from numpy.testing import assert_array_equal
from sklearn import ensemble, neighbors
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectKBest
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer
from sklearn.svm import SVC

import mvdask
from mvdask.runtime import checkpoint, records
from mvdask.runtime.trust import TRUSTED

VIEWS, Y = make_views(40, {"a": 3})
LEARNERS = [
    ensemble.RandomForestClassifier(2, random_state=np.random.RandomState(0)),
    ensemble.GradientBoostingClassifier(n_estimators=2),
    ensemble.HistGradientBoostingClassifier(max_iter=2),
    ensemble.VotingClassifier([("a", SGDClassifier("log_loss")), ("b", MLPClassifier(max_iter=2))], voting="soft"),
    make_pipeline(FunctionTransformer(np.tanh), SplineTransformer(), SelectKBest(k=2), LogisticRegression()),
    GridSearchCV(LogisticRegression(), {"C": [1, 2]}, scoring="roc_auc", cv=2),
    CalibratedClassifierCV(SVC(), cv=2),
    neighbors.KNeighborsClassifier(3),
    GaussianProcessClassifier(optimizer=None),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_ordinary_learners_save_and_load(learner, tmp_path):
    model = mvdask.StaPLRClassifier(base=learner, cv=2).fit(VIEWS, Y)
    model.save(tmp_path)
    assert_array_equal(mvdask.load_model(tmp_path).predict_proba(VIEWS), model.predict_proba(VIEWS))


def test_every_trusted_name_is_defined_where_it_says():
    for name in TRUSTED:
        assert name.startswith(pkgutil.resolve_name(name).__module__), name


def imported_elsewhere():
    """A harmless function, under the name by which a scikit-learn module imports it."""


imported_elsewhere.__module__, imported_elsewhere.__name__ = "sklearn.base", "defaultdict"


def test_a_name_that_scikit_learn_only_imports_is_refused_in_every_kind_of_file(tmp_path):
    assert skops.io.get_untrusted_types(data=skops.io.dumps(imported_elsewhere)) == ["sklearn.base.defaultdict"]
    with mvdask.settings(checkpoint=tmp_path / "k"):
        result = mvdask.evaluate(mvdask.StaPLRClassifier(cv=2), VIEWS, Y, cv=2)
        result.save(tmp_path)
        for path in [tmp_path / "evaluation.npz", tmp_path / "model/model.npz", *tmp_path.glob("k/*.npz")]:
            path.write_bytes(records.dumps(imported_elsewhere))
        for load in (mvdask.load_model, mvdask.load_evaluation):
            with pytest.raises(mvdask.InputError, match="sklearn.base.defaultdict"):
                load(tmp_path)
        with pytest.raises(mvdask.StoreError, match="checkpoint .* Delete it"):
            mvdask.evaluate(mvdask.StaPLRClassifier(cv=2), VIEWS, Y, cv=2)


def test_any_changed_byte_is_harmless_or_gets_a_message(tmp_path):
    model = mvdask.StaPLRClassifier(cv=2).fit(VIEWS, Y)
    model.save(tmp_path)
    whole, rng = (tmp_path / "model.npz").read_bytes(), np.random.default_rng(0)
    encrypted_flag = whole.index(b"PK\x01\x02") + 8  # in the archive's directory
    for place in [0, encrypted_flag, *rng.integers(len(whole), size=150)]:
        (tmp_path / "model.npz").write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with contextlib.suppress(mvdask.StoreError):
            assert mvdask.load_model(tmp_path).nodes_.equals(model.nodes_)


def test_an_array_whose_header_is_changed_is_not_read_short():
    whole = records.dumps(np.arange(5000.0))
    with pytest.raises(records.DamageError, match="checksum"):
        records.loads(whole.replace(b"(5000,)", b"(1000,)"))


LEARNER = """
import logging, threading
from sklearn.linear_model import LogisticRegression
import helpers

LOG, LOCK, KINDS, SHIFT = logging.getLogger("lab"), threading.Lock(), {"a", "b", "c"}, 1

def shifted(X):
    import late
    return helpers.scaled(X) + SHIFT + late.OFFSET

class Base(LogisticRegression):
    power = 1

class Learner(Base):
    def predict_proba(self, X):
        with LOCK:
            LOG.debug(KINDS)
        return super().predict_proba(shifted(X) ** self.power * 1.0)
"""
SOURCES = {"lab": LEARNER, "helpers": "def scaled(X, by=1):\n    return X * by\n", "late": "OFFSET = 0\n"}


@pytest.fixture
def learner(tmp_path, monkeypatch):
    """Builds the lab's learner, with one piece of its text replaced."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in SOURCES:
            sys.modules.pop(name, None)

    def build(old="", new=""):
        forget()
        for name, text in SOURCES.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
        importlib.invalidate_caches()
        return importlib.import_module("lab").Learner()

    yield build
    forget()


@pytest.mark.parametrize(
    "change",
    [("* 1.0", "* 2.0"), ("power = 1", "power = 2"), ("}, 1", "}, 2"), ("by=1", "by=2"), ("OFFSET = 0", "OFFSET = 1")],
    ids=["method", "base class", "global", "helper", "late import"],
)
def test_a_checkpoint_is_not_reused_once_a_learners_code_changes(learner, change, tmp_path):
    def predictions(base, **settings):
        with mvdask.settings(**settings):
            return mvdask.evaluate(mvdask.StaPLRClassifier(base=base, cv=2), VIEWS, Y, cv=2).predictions.to_numpy()

    before = predictions(learner(), checkpoint=tmp_path / "k")
    changed = learner(*change)
    after = predictions(changed, checkpoint=tmp_path / "k")
    assert_array_equal(after, predictions(changed))
    assert not np.array_equal(after, before)


def test_a_learners_key_outlives_a_comment_a_fit_and_the_process(learner, tmp_path):
    key = checkpoint.digest(learner())
    commented = learner("class Base", "# A comment.\nclass Base")
    mvdask.StaPLRClassifier(base=commented, cv=2).fit(VIEWS, Y)
    assert checkpoint.digest(commented) == key
    code = "import lab; from mvdask.runtime.checkpoint import digest; print(digest(lab.Learner()))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == key
