"""Run the engine on one view, without an estimator around it."""

import numpy as np

import mvdask
from mvdask.engine.gram_store import keeping_grams
from mvdask.engine.runner import fit_views
from mvdask.engine.workspace import Request, Workspace


def requests_on(values, learner, trainings):
    data = mvdask.StaPLRRegressor().read_analysis({"v": values}, np.arange(len(values))).data
    space = Workspace(data)
    return space, [Request.of(space, data.views["v"].reader, learner, training) for training in trainings]


def fit_in(form, values, learner, trainings, workers=1):
    """Each training set's `ViewFit`."""
    with mvdask.settings(form=form, workers=workers):
        space, requests = requests_on(values, learner, trainings)
        with keeping_grams(space.data):
            fits = fit_views(space, requests)
            return space.graph.compute([fits[request.key] for request in requests])
