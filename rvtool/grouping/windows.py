"""No grouping at all: every variant, in windows that only divide the work."""

from collections.abc import Sequence

from rvtool.genome import Genome
from rvtool.genotypes.reader import Record
from rvtool.grouping.source import Member, Seen

WINDOW = 100_000


class Windows:
    needs_info = False
    genes = labels = ()

    def __init__(self, genome: Genome) -> None:
        self.genome = genome
        self.latest: tuple[tuple[str, int], list[Member]] = (("", 0), [])

    def assign(self, record: Record, allele: int, seen: Seen) -> Sequence[Member]:
        place = (record.chrom, record.pos // WINDOW)
        if place != self.latest[0]:
            self.latest = (place, [Member(f"{self.genome.chrom(record.chrom)}:{place[1] * WINDOW}", 1)])
        return self.latest[1]

    def describe(self, seen: Seen) -> list[str]:
        return [f"{seen.counts['alleles']} variants, to be tested one by one"]

    def unmatched(self, seen: Seen) -> Sequence[tuple[str, str]]:
        return ()
