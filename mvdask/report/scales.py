"""What scale each kind of coefficient is on, in words."""

from collections.abc import Hashable

from mvdask.evaluation import Evaluation
from mvdask.linalg.scaling import Standardize


def feature_unit(standardize: Standardize) -> str:
    """What a feature's coefficient is per."""
    if standardize == "robust":
        return "per SD after robust scaling"
    return "per SD" if standardize else "per unit"


def stacks_on_link(result: Evaluation) -> bool:
    return result.record["parameters"].get("stack_on") == "link"


def child_output(result: Evaluation) -> str:
    """What a view or branch passes up to its parent."""
    if result.labels:
        return "log-odds" if stacks_on_link(result) else "probability"
    return "log rate" if result.kind == "poisson" and stacks_on_link(result) else "prediction"


def higher_means(result: Evaluation, label: Hashable | None = None) -> str:
    """What a higher prediction stands for."""
    outcome = result.record["outcome"]
    if result.kind == "survival":
        return f"earlier {outcome}"
    if not result.labels:
        return f"higher {outcome}"
    return f"{outcome} = {result.labels[result.scorer.positive] if label is None else label}"


def weight_label(result: Evaluation) -> str:
    return f"Weight on its {child_output(result)}"


def mrm_range(result: Evaluation) -> str:
    """How far the minority report measure moves a view's output."""
    if stacks_on_link(result) and result.stored_metric == result.scorer.primary:  # 0.1.0 always went from 0 to 1
        return "across the central 95% of its out-of-fold values"
    return "from 0 to 1"
