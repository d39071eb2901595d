"""One pass over a genotype file's records, keeping the alleles that some mask wants."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rvtool.arrays import Array
from rvtool.genome import Genome, Region
from rvtool.genotypes.reader import NO_VARIANT, Address, Pass, Record, Store
from rvtool.grouping.listed import variant_key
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

    @property
    def identity(self) -> tuple[str, str]:
        """Without a position, or with a symbolic allele, only the ID tells two variants apart."""
        return variant_key(*self[:4]), "" if self.pos and self.alt[:1] != "<" else self.id


class Gene(NamedTuple):
    name: str
    variants: Sequence[Variant]
    members: Sequence[Member]
    dropped: Sequence[tuple[str, str]] = ()  # variants, with the reason
    is_set: bool = True  # or else only a window of variants that are tested one by one

    @property
    def size(self) -> int:
        return len(self.variants)


@dataclass(frozen=True)
class Scope:
    """Which records and genes a scan is about."""

    genome: Genome
    regions: Sequence[Region]
    genes: Collection[str]  # empty for all
    gene_sets: Mapping[str, Sequence[str]] | None  # the sets that stand in for each gene
    any_filter: bool
    sexes_known: bool
    condition: Grouping | None
    decode: Collection[str] | None  # the genes whose calls are wanted; None for all
    decode_xy: bool = False  # whatever their genes: who is haploid must not depend on the shard

    def covers(self, chrom: str, pos: int) -> bool:
        return any(chrom == region.chrom and region.start <= pos <= region.end for region in self.regions)

    def decodes(self, chrom: str, alleles: Iterable[Sequence[Member]]) -> bool:
        if self.decode_xy and chrom in ("X", "Y"):
            return True
        return any(member.gene in (self.decode or ()) for members in alleles for member in members)

    def narrow(self, members: Sequence[Member]) -> Sequence[Member]:
        if self.gene_sets is not None:
            members = [m._replace(gene=name) for m in members for name in self.gene_sets.get(m.gene, ())]
        return [member for member in members if member.gene in self.genes] if self.genes else members


@dataclass
class Survey:
    genes: dict[str, list[tuple[Variant, Member]]] = field(default_factory=dict)
    dropped: list[tuple[str, str, str]] = field(default_factory=list)  # variant, gene, reason
    conditioned: list[tuple[str, Variant]] = field(default_factory=list)  # with its name as listed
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
        for name in ("dropped", "conditioned", "first_records", "stores", "haploid_samples"):
            getattr(self, name).extend(getattr(other, name))


def _conditioned(source: Pass, store: int, record: Record, scope: Scope) -> Iterator[tuple[str, Variant]]:
    assert scope.condition
    for allele, alt in enumerate(record.alts):
        for member in () if alt in NO_VARIANT else scope.condition.assign(record, allele, Seen()):
            (address,), _ = source.keep(record, [allele])
            chrom = scope.genome.chrom(record.chrom)
            yield member.gene, Variant(chrom, record.pos, record.ref, alt, record.id, store, address, 0)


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
        if scope.condition:
            found.conditioned += _conditioned(source, store, record, scope)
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
        if passes and (scope.decode is None or scope.decodes(chrom, wanted.values())):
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
