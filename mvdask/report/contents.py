"""What a report's page is filled with."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mvdask.report.blocks import Card, Section, Table


@dataclass(frozen=True)
class Contents:
    record: Mapping[str, Any]  # The page reads its "outcome" and its "versions".
    cards: list[Card]
    findings: list[str]
    sections: list[Section]
    cautions: list[str]
    methods: str
    settings: Table
