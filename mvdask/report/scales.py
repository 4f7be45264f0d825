"""The words of figures and captions: the names of models, classes and times, and each coefficient's scale."""

from collections.abc import Hashable

from mvdask.evaluation import Evaluation
from mvdask.linalg.scaling import Standardize

THIS_MODEL = "This model"


def feature_unit(standardize: Standardize) -> str:
    """What a feature's coefficient is per."""
    if standardize == "robust":
        return "per SD after robust scaling"
    return "per SD" if standardize else "per unit"


def stacks_on_link(result: Evaluation) -> bool:
    return result.kind == "survival" or result.record["parameters"].get("stack_on") == "link"


def child_output(result: Evaluation) -> str:
    """What a view or branch passes up to its parent."""
    if result.kind == "survival":
        return "log hazard"
    if result.labels:
        return "log-odds" if stacks_on_link(result) else "probability"
    return "log rate" if result.kind == "poisson" and stacks_on_link(result) else "prediction"


def higher_means(result: Evaluation, label: Hashable = None) -> str:
    """What a higher prediction stands for."""
    outcome = result.record["outcome"]
    if result.kind == "survival":
        return f"a shorter time to {outcome}"
    if not result.labels:
        return f"higher {outcome}"
    return class_name(result, result.labels[result.scorer.positive] if label is None else label)


def class_name(result: Evaluation, label: Hashable) -> str:
    """A class such as 1 or True says nothing without its outcome's name."""
    is_code = not isinstance(label, str) or label.isdigit()
    return f"{result.record['outcome']} = {label}" if is_code else str(label)


def weight_label(result: Evaluation) -> str:
    return f"Weight on its {child_output(result)}"


def time_label(result: Evaluation) -> str:
    """Times count from each subject's entry. Only those that a study derived from dates have a known unit."""
    if result.record.get("follow_up"):
        return "Years since baseline"
    name = result.record["outcome_names"][0]
    return f"Time since entry ({name})" if name != "time" else "Time since entry"


def time_name(result: Evaluation, time: float | None = None) -> str:
    """Such as "10 years". Default: the horizon."""
    value = result.horizon if time is None else time
    return f"{value:g} year{'' if value == 1 else 's'}" if result.record.get("follow_up") else f"time {value:g}"


def mrm_unit(result: Evaluation) -> str:
    if result.kind == "survival":
        return "log hazard"
    return "probability" if result.labels else str(result.record["outcome"])


def mrm_range(result: Evaluation) -> str:
    """How far the minority report measure moves a view's output."""
    if stacks_on_link(result) and result.stored_metric == result.scorer.primary:  # 0.1.0 always went from 0 to 1
        return "across the central 95% of its out-of-fold values"
    return "from 0 to 1"
