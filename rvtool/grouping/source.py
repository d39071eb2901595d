"""The protocol for anything that assigns variants to genes and masks."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from rvtool.genotypes.reader import Record


class Member(NamedTuple):
    """One ALT allele's place in one gene."""

    gene: str
    masks: int  # a bit for each mask that holds it
    label: str = ""
    weight: float | None = None
    swapped: bool = False  # the label describes what the genotype file calls REF


@dataclass
class Seen:
    """What a pass over the genotypes came across, for the log."""

    matched: bytearray = field(default_factory=bytearray)  # a flag for each listed row; empty if none is set
    labels: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)

    def has_matched(self, row: int) -> bool:
        return bool(self.matched and self.matched[row])

    def update(self, other: "Seen") -> None:
        both = self.matched and other.matched
        self.matched = (
            bytearray(np.bitwise_or(self.matched, other.matched)) if both else self.matched or other.matched
        )
        self.labels |= other.labels
        self.counts += other.counts


class Grouping(Protocol):
    @property
    def needs_info(self) -> bool: ...

    @property
    def genes(self) -> Collection[str]:
        """The genes known before the genotypes are read."""

    @property
    def labels(self) -> Collection[str]:
        """Likewise the labels, in lower case."""

    def assign(self, record: Record, allele: int, seen: Seen) -> Sequence[Member]:
        """The genes that the record's ALT allele (0 is the first) belongs to."""

    def describe(self, seen: Seen) -> list[str]:
        """Lines for the log on how well the grouping and the genotypes matched."""

    def unmatched(self, seen: Seen) -> Iterable[tuple[str, str]]:
        """Each (variant, gene) that a mask wants but the genotypes lack."""
