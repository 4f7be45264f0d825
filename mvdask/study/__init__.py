"""From researchers' own tables and images to a cohort store, as one study file describes them.

`spec` reads the study file. `tables` and `images` each check their sections of it, and know how to write them.
`checking` runs all the checks, and `build` brings a store into line with the result.
"""

from mvdask.study.build import ingest
from mvdask.study.checking import check
from mvdask.study.findings import Findings

__all__ = ["Findings", "check", "ingest"]
