"""What checking a study found."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from mvdask.errors import InputError, counted


@dataclass
class Findings:
    """Every problem in a study's files, and the counts for a flow chart.

    Attributes
    ----------
    errors
        The problems that stop an ingest.
    warnings
        The problems that do not.
    counts
        The counts of "[subjects]" and of each view, by its path.

    Examples
    --------
    >>> findings = mvdask.check("study.toml")
    >>> findings.ok, findings.counts["[subjects]"]["included"]
    (True, 249)
    """

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    counts: dict[str, dict[str, int]] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether the study can be ingested."""
        return not self.errors

    def error(self, owner: str, message: str) -> None:
        self.errors.append(f"{owner}: {message}")

    def warn(self, owner: str, message: str) -> None:
        self.warnings.append(f"{owner}: {message}")

    @contextlib.contextmanager
    def catching(self, owner: str) -> Iterator[None]:
        """Record a refusal and carry on, so that one run lists every problem."""
        try:
            yield
        except InputError as error:
            self.error(owner, str(error))

    def absorb(self, other: "Findings") -> None:
        self.errors += other.errors
        self.warnings += other.warnings
        self.counts |= other.counts

    def raise_errors(self) -> None:
        if len(self.errors) > 1:
            raise InputError("\n- ".join([f"The study has {len(self.errors)} problems:", *self.errors]))
        if self.errors:
            raise InputError(self.errors[0])

    def __str__(self) -> str:
        lines = counts_as_lines(self.counts)
        lines += [f"warning: {text}" for text in self.warnings] + [f"error: {text}" for text in self.errors]
        return "\n".join([*lines, f"{counted(len(self.errors), 'error')}, {counted(len(self.warnings), 'warning')}."])


def counts_as_lines(counts: dict[str, dict[str, int]]) -> list[str]:
    width = max(map(len, counts), default=0)
    return [
        f"{name:<{width}}  " + ", ".join(f"{what}: {count:,}" for what, count in row.items())
        for name, row in counts.items()
    ]
