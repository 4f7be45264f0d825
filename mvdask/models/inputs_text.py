"""How a fit or an evaluation read its inputs, as a record and in words. Neither names a subject."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from mvdask.errors import counted
from mvdask.models.analysis import Analysis

MOST_NAMED = 4


class GroupsRecord(TypedDict):
    count: int
    variables: list[str]
    source: str  # "given" in the call, the default of the "cohort", or "found".
    duplicates: int  # The number of subjects who are near-identical to another.


class InputsRecord(TypedDict):
    covariates: list[str]
    confounds: list[str]
    sample_weight: str | None  # Its name.
    coding: dict[str, str]  # For each of those, "number" or its count of levels.
    groups: GroupsRecord | None
    out_of_range: dict[str, int]  # For each view that has any, the subjects who are far outside its range.
    failed_scans: dict[str, int]  # Those of them who count as lacking the view.


def groups_record(analysis: Analysis) -> GroupsRecord | None:
    if analysis.groups is None:
        return None
    grouping = analysis.grouping
    return GroupsRecord(
        count=len(np.unique(analysis.groups)),
        variables=list(grouping.variables),
        source=grouping.source,
        duplicates=grouping.duplicates,
    )


def about_inputs(record: Mapping[str, Any], fewest_shown: int = 1) -> list[str]:
    """Whole sentences on an `InputsRecord`, or on an evaluation's record. Keys that it lacks are passed over.

    A count of subjects below `fewest_shown` is not given away.
    """
    coding = record.get("coding", {})
    sentences = []
    for role in ("covariates", "confounds"):
        names = [f"{name} ({coding[name]})" if name in coding else name for name in record.get(role, [])]
        if names:
            sentences.append(f"{role.capitalize()}: {', '.join(names)}.")
    if record.get("sample_weight"):
        sentences.append(f"Subjects are weighted by {record['sample_weight']}.")
    if record.get("groups"):
        sentences.append(_about_groups(record["groups"], fewest_shown))
    failed = record.get("failed_scans", {})
    if failed:
        sentences.append(f"Treated as absent, being grossly off on most features: {_by_view(failed, fewest_shown)}.")
    kept = {view: count - failed.get(view, 0) for view, count in record.get("out_of_range", {}).items()}
    if any(kept.values()):
        sentences.append(f"Far outside the training range, but used: {_by_view(kept, fewest_shown)}.")
    return sentences


def _about_groups(groups: GroupsRecord, fewest_shown: int) -> str:
    ties = []
    if groups["variables"]:
        origin = {"cohort": ", the cohort's default", "found": ", found to repeat like a person's id"}
        ties.append(f"by {' and '.join(groups['variables'])}{origin.get(groups['source'], '')}")
    if groups["duplicates"]:
        ties.append(f"joining {_subjects(groups['duplicates'], fewest_shown)} with near-identical rows")
    # The number of groups would show how few the duplicates are.
    which = "a group" if 0 < groups["duplicates"] < fewest_shown else f"any of {counted(groups['count'], 'group')}"
    return f"No split parts {which} ({'; '.join(ties)})."


def _subjects(count: int, fewest_shown: int) -> str:
    return counted(count, "subject") if count >= fewest_shown else f"fewer than {fewest_shown} subjects"


def _by_view(counts: dict[str, int], fewest_shown: int) -> str:
    parts = [f"{_subjects(count, fewest_shown)} in {view}" for view, count in counts.items() if count]
    if len(parts) > MOST_NAMED:
        parts[MOST_NAMED - 1 :] = [f"some in {len(parts) - MOST_NAMED + 1} more views"]
    return ", ".join(parts)
