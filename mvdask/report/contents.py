"""What a report's page is filled with."""

from dataclasses import dataclass

from mvdask.report.blocks import Card, Section, Table


@dataclass(frozen=True)
class Contents:
    title: str
    version: str  # Of the mvdask that made the result.
    cards: list[Card]
    findings: list[str]
    sections: list[Section]
    cautions: list[str]
    methods: str
    settings: Table
