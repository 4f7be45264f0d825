"""From researchers' own tables and images to a cohort store, as one study file describes them."""

from mvdask.study.build import ingest
from mvdask.study.findings import Findings
from mvdask.study.survey import check

__all__ = ["Findings", "check", "ingest"]
