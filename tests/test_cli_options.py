"""Whatever changes a result in Python can be set from the command line."""

import shlex

import numpy as np
import pandas as pd
import pytest
from cohorts import make_views
from numpy.testing import assert_allclose
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mvdask
from mvdask import CaMCCoClassifier, ElasticNetClassifier, Penalty, StaPLRClassifier
from mvdask.cli import main
from mvdask.cli.values import read_value

FIT = "fit c.zarr --outcome y --inner-folds 3 --no-checkpoint --out run"
EVALUATE = FIT.replace("fit", "evaluate")
N = 90
SUBJECTS = pd.DataFrame(
    {"age": 50 + np.arange(N) % 30, "site": np.resize(["a", "b", "c,d"], N), "scanner": np.arange(N) % 4},
    [f"s{i}" for i in range(N)],
)


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    views, y = make_views(N, {"mri/thickness": 4, "mri/area": 3, "blood": 3})
    views["blood"][:5] = np.nan
    variables = SUBJECTS.assign(y=y, family=np.arange(N) // 3, score=SUBJECTS.age.mask(SUBJECTS.age < 55))
    return mvdask.write_cohort("c.zarr", views, variables, groups="family")


def run(command):
    return main(shlex.split(command))


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("--as-published", StaPLRClassifier(standardize=True, stack_on="response")),
        ("--no-standardize --stack-on response", StaPLRClassifier(standardize=False, stack_on="response")),
        ("--base 'Penalty(l1_ratio=1, rule=\"1se\")'", StaPLRClassifier(base=Penalty(l1_ratio=1, rule="1se"))),
        ("--base flexible --views blood", StaPLRClassifier(["blood"], base="flexible")),
        ("--set 'imputer=KNNImputer(n_neighbors=2)'", StaPLRClassifier(imputer=KNNImputer(n_neighbors=2))),
        (
            "--model camcco --as-published --set n_repeats=1 labels=one-hot",
            CaMCCoClassifier(standardize=True, selection="ranked", routing="hard", n_repeats=1, labels="one-hot"),
        ),
        (
            "--model elastic-net --as-published --set l1_ratios=[0.5] --set n-lambdas=5",
            ElasticNetClassifier(standardize=True, l1_ratios=[0.5], n_lambdas=5),
        ),
    ],
)
def test_options_give_the_model_that_python_gives(cohort, options, model):
    assert run(f"{FIT} {options}") == 0
    saved = mvdask.load_model("run")
    assert repr(saved) == repr(model.set_params(cv=3))
    assert_allclose(saved.predict_proba(cohort), model.fit(cohort, "y").predict_proba(cohort))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("false", False),
        ("None", None),
        ("-1e-3", -0.001),
        ("1se", "1se"),
        ("mri/thickness", "mri/thickness"),
        ("[HC, 'mild AD']", ["HC", "mild AD"]),
        ("{'mri/area': Penalty(relax=true), 1: None}", {"mri/area": Penalty(relax=True), 1: None}),
        ("StratifiedKFold(4)", StratifiedKFold(4)),
        (
            "make_pipeline(StandardScaler(), LogisticRegression())",
            make_pipeline(StandardScaler(), LogisticRegression()),
        ),
    ],
)
def test_values_are_read_as_in_python(text, value):
    assert repr(read_value(text)) == repr(value)


@pytest.mark.parametrize(
    ("conditions", "kept"),
    [
        ("'age >= 60' site=a", (SUBJECTS.age >= 60) & (SUBJECTS.site == "a")),
        ("site=c,d", SUBJECTS.site == "c,d"),
        ("'scanner!=0,1'", SUBJECTS.scanner > 1),
        ("'score!=79'", SUBJECTS.age.between(55, 78)),
    ],
)
def test_where_picks_subjects(conditions, kept):
    assert run(f"{FIT} --where {conditions}") == 0
    assert list(pd.read_csv("run/cv_predictions.csv", index_col=0).index) == list(SUBJECTS.index[kept])


def test_a_variables_coding_can_be_declared():
    assert run(f"{FIT} --covariates scanner --categorical scanner") == 0
    assert len(mvdask.load_model("run").covariate_weights_) == 4
    assert run(f"{FIT} --covariates scanner --numeric scanner --overwrite") == 0
    assert len(mvdask.load_model("run").covariate_weights_) == 1


@pytest.mark.parametrize(("options", "whole"), [("", True), ("--no-groups", False)])
def test_a_hold_out_keeps_the_cohorts_groups_whole_unless_told_not_to(options, whole):
    assert run(f"{EVALUATE} --holdout 0.4 --no-ablate {options}") == 0
    [(train, test)] = mvdask.load_evaluation("run").splits()
    assert set(train // 3).isdisjoint(test // 3) == whole


def test_any_estimator_can_be_compared():
    rivals = "views 'lasso=StaPLRClassifier(cv=3, base=Penalty(l1_ratio=1))' 'CaMCCoClassifier(n_repeats=1)'"
    assert run(f"{EVALUATE} --folds 3 --positive 0 --no-ablate --compare {rivals}") == 0
    assert {"only blood", "lasso", "CaMCCoClassifier"} < set(mvdask.load_evaluation("run").models)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--as-published --stack-on link", "--as-published and --stack-on set stack_on differently"),
        ("--model camcco --base flexible", "which --model camcco does not have"),
        ("--set lambda=1", "It has 'base'"),
        ("--set relax", "NAME=VALUE"),
        ("--base 'Penalty(l1=1)'", "Cannot make a Penalty"),
        ("--base 'Penalty(l1_ratio=1'", "Cannot read"),
        ("--base 'print(1)'", "not an estimator"),
        ("--base 'os.getcwd()'", "Cannot read"),
        ("--base 'LogisticRegression(C=-1)'", "'C' parameter"),
        ("--where age", "Cannot read the condition"),
        ("--where 'site>2'", "must compare"),
        ("--where site=A", "'a', 'b'"),
        ("--where 'age>200'", "No subject"),
        ("--numeric site", "holds text"),
    ],
)
def test_a_bad_option_gets_one_line(options, message, capsys):
    assert run(f"{FIT} {options}") == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1


def test_each_command_names_the_subjects_who_need_a_second_look(capsys):
    views, y = make_views(N, {"voxels": 40, "blood": 3})
    views["voxels"][7] = 0
    variables = SUBJECTS.assign(y=y)
    mvdask.write_cohort("c.zarr", views, variables, overwrite=True)
    for command, table in ((f"{EVALUATE} --folds 3 --out other", "other/out_of_range"), (FIT, "run/failed_scans")):
        assert run(f"{command} --confounds site --covariates age") == 0
        assert "1 subject" in (error := capsys.readouterr().err) and "'s7'" in error
        assert pd.read_csv(f"{table}.csv", index_col=0)["view"].to_dict() == {"s7": "voxels"}

    variables.loc["s1", "age"], variables.loc["s2", "site"], variables.loc["s3", "site"] = 700, "new", " A"
    mvdask.write_cohort("new.zarr", views, variables)
    assert run("predict run new.zarr --out p.csv") == 0
    table, error = pd.read_csv("p.csv", index_col=0), capsys.readouterr().err
    assert table["out_of_range"].dropna().to_dict() == {"s1": "age", "s7": "voxels"}
    assert table["unseen_level"].dropna().to_dict() == {"s2": "site"}
    assert "'s1', 's7'. See the column out_of_range" in error and "'s2'. See the column unseen_level" in error
