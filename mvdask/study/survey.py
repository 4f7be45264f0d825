"""Check a whole study, reading its tables and its images' headers."""

import os
from dataclasses import dataclass, field

import numpy as np

from mvdask.cohort.hierarchy import check_paths
from mvdask.runtime import files
from mvdask.runtime.cluster import on_worker, resources
from mvdask.study.findings import Findings
from mvdask.study.image_views import ImageJob, survey_images
from mvdask.study.plan import Planned
from mvdask.study.spec import STUDY_FILE, SUBJECTS, ImageSpec, TableSpec, read_study
from mvdask.study.subjects import Subjects, read_subjects
from mvdask.study.table_views import TableJob, survey_tables

Job = TableJob | ImageJob


@dataclass(frozen=True)
class Survey:
    findings: Findings
    subjects: Subjects | None = None
    jobs: list[Job] = field(default_factory=list)

    @property
    def views(self) -> list[Planned]:
        return [view for job in self.jobs for view in job.views]


def check(study: str | os.PathLike[str]) -> Findings:
    """List every problem in a study's files, and count its subjects. Nothing is written.

    Problems are returned, not raised: print the result, or use its `ok`, `errors`, `warnings` and `counts`.
    Of images only the headers are read, so damage further into a file is left for `ingest` to find.
    """
    return survey(files.locate(study), keep_values=False).findings


def survey(url: str, keep_values: bool) -> Survey:
    study, findings = on_worker(read_study, url)
    if study.subjects is None:
        return Survey(findings)
    subjects, notes = on_worker(read_subjects, study.subjects)
    findings.absorb(notes)
    if subjects is None:
        return Survey(findings)
    machines = resources()
    tables = {path: spec for path, spec in study.views.items() if isinstance(spec, TableSpec)}
    images = {path: spec for path, spec in study.views.items() if isinstance(spec, ImageSpec)}
    jobs: dict[str, Job] = {
        **survey_tables(tables, subjects, machines.task_bytes // 2 if keep_values else 0, findings),
        **survey_images(images, subjects, machines.threads, findings),
    }
    result = Survey(findings, subjects, [jobs[path] for path in study.views if path in jobs])
    findings.counts = {name: findings.counts[name] for name in (SUBJECTS, *study.views) if name in findings.counts}
    if result.jobs:
        with findings.catching(STUDY_FILE):
            check_paths([view.path for view in result.views])
        held = np.sum([job.views[0].present for job in result.jobs], axis=0)
        findings.counts[SUBJECTS] |= {
            "with every view": int((held == len(result.jobs)).sum()),
            "with no view": int((held == 0).sum()),
        }
    return result
