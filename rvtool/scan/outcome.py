"""What testing a batch of genes gives."""

from collections import Counter
from dataclasses import dataclass, field

from rvtool.report.tables import line

FAILED = "failed: "


@dataclass
class Outcome:
    """Lines for each output table, by its suffix; and counts for the log."""

    tables: dict[str, list[str]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, table: str, *cells: object) -> None:
        self.tables.setdefault(table, []).append(line(cells))

    def drop(self, variant: str, gene: str | None, trait: str | None, reason: str) -> None:
        self.add("dropped.tsv", variant, gene, trait, reason)
        self.counts[f"dropped: {reason}"] += 1
