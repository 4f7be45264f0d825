"""Check a whole study, reading its tables and its images' headers."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from mvdask.cohort.hierarchy import check_paths
from mvdask.runtime import files
from mvdask.runtime.cluster import on_worker, resources
from mvdask.study.findings import Findings
from mvdask.study.images.views import ImageSection, check_images
from mvdask.study.newcomers import Newcomers
from mvdask.study.planned import PlannedView
from mvdask.study.spec.parser import read_study
from mvdask.study.spec.records import STUDY_FILE, SUBJECTS, ImageSpec, TableSpec
from mvdask.study.subjects import Subjects
from mvdask.study.tables.subject_table import read_subjects
from mvdask.study.tables.views import TableSection, check_tables

Section = TableSection | ImageSection


@dataclass(frozen=True)
class CheckedStudy:
    """What was found, and the sections that can be written. There are no subjects if their table is unusable."""

    findings: Findings
    subjects: Subjects | None = None
    sections: list[Section] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)

    @property
    def views(self) -> list[PlannedView]:
        return [view for section in self.sections for view in section.views]


def check(study: str | os.PathLike[str]) -> Findings:
    """List every problem in a study's files, and count its subjects. Nothing is written.

    Of images only the headers are read, so what lies further into a file is left for `ingest` to find.

    Parameters
    ----------
    study
        The study file. docs/study-file.md describes it.

    Returns
    -------
    Findings
        Problems are returned, not raised: print the result, or use its `ok`, `errors`, `warnings` and `counts`.

    Examples
    --------
    >>> findings = mvdask.check("study.toml")
    >>> print(findings)
    """
    return check_study(files.locate(study), for_writing=False).findings


def check_study(
    url: str, for_writing: bool, also_excluded: Collection[str] = (), newcomers: Newcomers | None = None
) -> CheckedStudy:
    """Run every check. With `for_writing`, the values that were parsed are kept where they fit."""
    study, findings = on_worker(read_study, url)
    if newcomers is not None:
        findings.raise_errors()
        with findings.catching(STUDY_FILE):
            study = newcomers.study(study, on_worker(read_study, url, newcomers.folder)[0])
        findings.raise_errors()
    if study.subjects is None:
        return CheckedStudy(findings)
    subjects, subject_findings = on_worker(read_subjects, study.subjects, also_excluded)
    findings.absorb(subject_findings)
    if subjects is None:
        return CheckedStudy(findings)
    machines = resources()
    keep_bytes = machines.task_bytes // 2 if for_writing else None
    tables = {path: spec for path, spec in study.views.items() if isinstance(spec, TableSpec)}
    images = {path: spec for path, spec in study.views.items() if isinstance(spec, ImageSpec)}
    sections: dict[str, Section] = {
        **check_tables(tables, subjects, keep_bytes, findings),
        **check_images(images, subjects, machines.threads, keep_bytes, findings),
    }
    in_order = [sections[path] for path in study.views if path in sections]
    checked = CheckedStudy(findings, subjects, in_order, study.absent)
    order = [*subject_findings.counts, *study.views]
    findings.counts = {name: findings.counts[name] for name in order if name in findings.counts}
    if sections:
        with findings.catching(STUDY_FILE):
            check_paths([view.path for view in checked.views])
        n_held = np.sum([section.views[0].present for section in in_order], axis=0)
        findings.counts[SUBJECTS]["with every view"] = int((n_held == len(sections)).sum())
        findings.counts[SUBJECTS]["with no view"] = int((n_held == 0).sum())
    return checked
