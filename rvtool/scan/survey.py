"""One pass over a genotype file's records, keeping the alleles that some mask wants."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rvtool.arrays import Array
from rvtool.genotypes.genome import Genome, Region
from rvtool.genotypes.reader import NO_VARIANT, Address, Pass, Record, Store
from rvtool.grouping.source import Grouping, Member, Seen


class Variant(NamedTuple):
    chrom: str
    pos: int
    ref: str
    alt: str
    id: str
    store: int
    address: Address
    ploidy_kind: int

    @property
    def name(self) -> str:
        return self.id if self.id != "." else f"{self.chrom}:{self.pos}:{self.ref}:{self.alt}"


@dataclass(frozen=True)
class Scope:
    """Which records and genes a scan is about."""

    genome: Genome
    regions: Sequence[Region]
    genes: Collection[str]  # empty for all
    gene_sets: Mapping[str, Sequence[str]] | None  # the sets that stand in for each gene
    any_filter: bool
    sexes_known: bool
    decode: bool

    def covers(self, chrom: str, pos: int) -> bool:
        return any(chrom == region.chrom and region.start <= pos <= region.end for region in self.regions)

    def narrow(self, members: Sequence[Member]) -> Sequence[Member]:
        if self.gene_sets is not None:
            members = [m._replace(gene=name) for m in members for name in self.gene_sets.get(m.gene, ())]
        return [member for member in members if member.gene in self.genes] if self.genes else members


@dataclass
class Survey:
    genes: dict[str, list[tuple[Variant, Member]]] = field(default_factory=dict)
    dropped: list[tuple[str, str, str]] = field(default_factory=list)  # variant, gene, reason
    seen: Seen = field(default_factory=Seen)
    first_records: list[Record] = field(default_factory=list)
    contigs: set[str] = field(default_factory=set)
    stores: list[Store] = field(default_factory=list)
    haploid_samples: list[dict[str, Array]] = field(default_factory=list)

    def update(self, other: "Survey") -> None:
        for gene, variants in other.genes.items():
            self.genes.setdefault(gene, []).extend(variants)
        self.seen.update(other.seen)
        self.contigs |= other.contigs
        for name in ("dropped", "first_records", "stores", "haploid_samples"):
            getattr(self, name).extend(getattr(other, name))


def survey(source: Pass, store: int, grouping: Grouping, scope: Scope) -> Survey:
    found = Survey()
    seen, genes, narrows = found.seen, found.genes, bool(scope.genes) or scope.gene_sets is not None
    contig, chrom, n_alleles = None, "", 0
    for record in source.records():
        if record.chrom != contig:
            contig, chrom = record.chrom, scope.genome.chrom(record.chrom)
            found.contigs.add(contig)
        if n_alleles < 3:
            found.first_records.append(record._replace(info=""))
        if scope.regions and not scope.covers(chrom, record.pos):
            continue
        wanted: dict[int, list[Member]] = {}
        for allele, alt in enumerate(record.alts):
            if alt in NO_VARIANT:
                continue
            n_alleles += 1
            members = grouping.assign(record, allele, seen)
            for member in scope.narrow(members) if narrows else members:
                if member.gene not in genes:
                    genes[member.gene] = []
                if member.masks:
                    wanted.setdefault(allele, []).append(member)
        if not wanted:
            continue
        passes = scope.any_filter or record.filter in ("PASS", ".", "")
        addresses, haploid = [(0, 0)] * len(wanted), False
        if passes and scope.decode:
            addresses, haploid = source.keep(record, list(wanted))
        kind = scope.genome.ploidy_kind(record.chrom, record.pos, haploid, scope.sexes_known and passes)
        for (allele, members), address in zip(wanted.items(), addresses):
            variant = Variant(
                chrom, record.pos, record.ref, record.alts[allele], record.id, store, address, kind
            )
            for member in members:
                if passes:
                    genes[member.gene].append((variant, member))
                else:
                    found.dropped.append((variant.name, member.gene, "FILTER is not PASS"))
    seen.counts["alleles"] = n_alleles
    found.stores.append(source.store())
    found.haploid_samples.append(source.haploid_samples)
    return found
