"""What a fitted StaPLR model keeps for one response."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from mvdask.cohort.views import AnyReader, Data
from mvdask.engine.results import LinearView, ViewFit
from mvdask.models import display
from mvdask.models.readout import Readout
from mvdask.models.staplr.branch import Branch
from mvdask.models.staplr.recipe import FittedRecipe
from mvdask.models.staplr.stack import Stack
from mvdask.models.staplr.view_models import CompositeView, ViewModel
from mvdask.runtime.schemas import Fields, saved

RangeEnd: TypeAlias = float | Literal["min", "max"] | None


@saved("FittedStack", "stack view_models nodes")
@dataclass(frozen=True)
class FittedStack:
    """The views' models, and the branches above them."""

    stack: Stack
    view_models: dict[str, ViewModel | None]
    nodes: pd.DataFrame  # For each: its size, lambda, weight and intercept, and the ends of its out-of-fold outputs.

    @staticmethod
    def of(fitted: FittedRecipe, data: Data) -> "FittedStack":
        """`data` holds the training subjects."""
        models = {path: fitted.nodes[path].model for path in fitted.recipe.readers}
        return FittedStack(fitted.stack, models, _node_table(fitted.nodes, data, fitted.stack))

    @property
    def base_rate(self) -> float:
        return self.stack.base_rate

    def selected_models(self) -> dict[str, ViewModel]:
        return {path: model for path, model in self.view_models.items() if path in self.stack.used and model}

    def selected_views(self) -> list[str]:
        return list(self.selected_models())

    def unread_outputs(self, readers: Mapping[str, AnyReader]) -> dict[str, np.ndarray]:
        """A view without weight is not read. In a model of format 1, its presence still makes its branch present."""
        if not self.stack.counts_unused:
            return {}
        known = [path for path in readers if self.view_models.get(path) is not None]
        return {path: np.where(readers[path].present, self.base_rate, np.nan) for path in known}

    def range_end(self, end: RangeEnd) -> dict[str, float] | None:
        """One end of the MRM's range, for each node."""
        if end is None:
            return None
        return self.nodes[end].to_dict() if isinstance(end, str) else dict.fromkeys(self.nodes.index, end)

    def coefficients(self, view: str, standardized: bool) -> np.ndarray | None:
        model = self.view_models[view]
        if not isinstance(model, LinearView):
            return None
        return model.coef if standardized else model.coef * model.scaling.factor

    def pattern(self, view: str) -> np.ndarray | None:
        model = self.view_models[view]
        return model.pattern if isinstance(model, LinearView | CompositeView) else None

    def squashed(self, view: str) -> np.ndarray:
        model = self.view_models[view]
        return model.scaling.tails.features if isinstance(model, LinearView) else np.zeros(0, int)

    def covariate_coefficients(self) -> np.ndarray | None:
        root = self.stack.root.calibration or self.stack.root
        return None if root.weights is None else root.weights[len(root.fills) :]

    def learner_shares(self) -> pd.DataFrame:
        shares = {
            path: {member.name: member.share for member in model.members}
            for path, model in self.view_models.items()
            if isinstance(model, CompositeView) and len(model.members) > 1
        }
        return pd.DataFrame(list(shares.values()), pd.Index(shares, name="view"))


def staplr_from_format_1(fields: Fields) -> Fields:
    """Format 1 had one response, whose parts were the model's own attributes."""
    if "stack_" not in fields:
        return fields
    others = dict(fields)
    fit = FittedStack(others.pop("stack_"), others.pop("view_models_"), others.pop("nodes_"))
    return others | {"fits_": [fit], "readout_": Readout.from_format_1(fields)}


def _node_table(nodes: dict[str, ViewFit], data: Data, stack: Stack) -> pd.DataFrame:
    table = display.count_table(data, {path: int(nodes[path].empty_cells.sum()) for path in data.views})
    weights = stack.weights()
    rows = [
        {
            "lambda": nodes[path].lam,
            "weight": weights.get(path, np.nan),
            "intercept": _intercept(nodes[path].model),
            "min": np.fmin.reduce(nodes[path].out_of_fold),
            "max": np.fmax.reduce(nodes[path].out_of_fold),
        }
        for path in table.index
    ]
    return pd.concat([table, pd.DataFrame(rows, table.index)], axis=1)


def _intercept(model: ViewModel | Branch | None) -> float:
    """A node's intercept for inputs in their own units; NaN if it has none."""
    if isinstance(model, LinearView):
        return float(model.intercept - model.scaling.mean @ (model.scaling.factor * model.coef))
    return model.intercept if isinstance(model, Branch) else np.nan
