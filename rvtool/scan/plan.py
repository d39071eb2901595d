"""The plan of a scan: every gene, in genome order, with its variants and their masks."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rvtool.arrays import Array
from rvtool.errors import DataError, examples, suggestion
from rvtool.genotypes.genome import DIPLOID, MALE, X_LINKED, Region, copies, genome_order, looks_human
from rvtool.genotypes.reader import CallOptions, Request, Store
from rvtool.grouping.choose import choose_grouping
from rvtool.grouping.listed import spelled_place, variant_key
from rvtool.grouping.masks import Masks
from rvtool.grouping.set_files import read_gene_sets
from rvtool.grouping.source import Grouping, Member
from rvtool.scan.inputs import Genotypes
from rvtool.scan.pool import run_all
from rvtool.scan.settings import Settings
from rvtool.scan.survey import Scope, Survey, Variant, survey

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gene:
    name: str
    variants: Sequence[Variant]
    members: Sequence[Member]


@dataclass(frozen=True)
class Plan:
    genes: list[Gene]
    masks: Masks
    empty_masks: set[str]  # those with no label that any variant has
    stores: list[Store]
    copies: Array  # by ploidy kind and analysed sample
    dropped: list[tuple[str, str, str]]  # variant, gene, reason


def make_plan(
    settings: Settings,
    genotypes: Genotypes,
    analysed: Array,
    sex: Array,
    work: Path,
    jobs: int,
    by_variant: bool,
) -> Plan:
    groupings, masks = choose_grouping(settings.grouping, genotypes.files, genotypes.genome, by_variant)
    grouping, options, genome = groupings[0], settings.genotypes, genotypes.genome
    strictness = {"strict": settings.grouping.strict_labels, "asked_for": bool(settings.grouping.mask)}
    if not grouping.needs_info:  # the labels are all known, so a typo need not wait for the genotypes
        empty_masks = masks.check_labels(grouping.labels, **strictness)
    regions = [Region.parse(text) for text in settings.filters.region]
    scope = Scope(
        genome,
        [region._replace(chrom=genome.chrom(region.chrom)) for region in regions],
        frozenset(settings.filters.gene),
        read_gene_sets(settings.grouping.gene_sets) if settings.grouping.gene_sets else None,
        options.any_filter,
        sexes_known=bool((sex == MALE).any()),
        decode=not settings.run.dry_run,
    )
    tasks: list[tuple[object, ...]] = []
    calls = CallOptions(options.dosage, options.min_gq, options.min_dp)
    for number, (file, position) in enumerate(zip(genotypes.files, genotypes.positions(analysed))):
        request = Request(
            position, sex, calls, genome, scope.regions, grouping.needs_info, work / f"calls{number}"
        )
        for source in file.passes(request, -(-jobs // len(genotypes.files))):
            tasks.append((source, len(tasks), groupings[number], scope))
    found = Survey()
    for part in run_all(survey, tasks, jobs if options.vcf else 1):
        found.update(part)
    if genome.build != "other" and "23" in found.contigs and not looks_human(found.contigs):
        raise DataError(
            "chromosome 23 was taken for X, but these are not human chromosomes; give --build other"
        )
    if grouping.needs_info:
        empty_masks = masks.check_labels(found.seen.labels.union(grouping.labels), **strictness)

    _report_matches(found, grouping, scope)
    for variant, gene in grouping.unmatched(found.seen):
        if not scope.regions or (
            (place := spelled_place(variant)) and scope.covers(genome.chrom(place[0]), place[1])
        ):
            for member in scope.narrow([Member(gene, 0)]):
                found.genes.setdefault(member.gene, [])
                found.dropped.append((variant, member.gene, "not in the genotypes"))
    genes = sorted((_gene(name, found) for name in _requested(found, grouping, scope)), key=_gene_order)
    _refuse_split_genes(genes)
    haploid = (
        np.any([part.get(chrom, np.zeros(len(sex), bool)) for part in found.haploid_samples], axis=0)
        for chrom in "XY"
    )
    ploidy = copies(sex, *haploid)
    if not by_variant:
        _report_genes(genes, masks)
    _report_x(genes, int((ploidy[X_LINKED] == 1).sum()), genome.build)
    return Plan(genes, masks, empty_masks, found.stores, ploidy, found.dropped)


def _report_matches(found: Survey, grouping: Grouping, scope: Scope) -> None:
    report = grouping.describe(found.seen)
    if found.genes:
        for line in report:
            log.info(line)
        return
    if scope.genes and grouping.genes and scope.gene_sets is None:
        _check_gene_names(scope, list(grouping.genes))
    shown = (f"{r.id} at {r.chrom}:{r.pos}:{r.ref}:{','.join(r.alts)}" for r in found.first_records)
    within = (
        " within --region, --gene or --gene-sets" if scope.regions or scope.genes or scope.gene_sets else ""
    )
    raise DataError(
        f"no gene has a variant in the genotypes{within}. Check the genome build and the variant IDs.\n"
        + "\n".join(report)
        + f"\nThe genotypes start with {examples(shown)}"
    )


def _check_gene_names(scope: Scope, known: list[str]) -> None:
    for name in sorted(set(scope.genes).difference(known)):
        raise DataError(f"--gene {name}: there is no such gene. {suggestion(name, known)}")


def _requested(found: Survey, grouping: Grouping, scope: Scope) -> list[str]:
    """Every gene that must get a row or a reason."""
    if scope.gene_sets is not None:
        known = [name for names in scope.gene_sets.values() for name in names]
        if grouping.genes and (absent := sorted(set(scope.gene_sets).difference(grouping.genes))):
            log.warning(f"{len(absent)} genes of --gene-sets are not in the grouping: {examples(absent)}")
    else:
        known = list(grouping.genes)
    if scope.genes:
        _check_gene_names(scope, known or list(scope.genes))
        return sorted(scope.genes)
    return list(dict.fromkeys([*found.genes, *([] if scope.regions else known)]))


def _gene(name: str, found: Survey) -> Gene:
    """A gene's variants in genome order, each once."""
    merged: dict[tuple[object, ...], tuple[Variant, Member]] = {}
    for variant, member in found.genes.get(name, ()):
        # Without a position, or with a symbolic allele, only the ID tells two variants apart.
        key = variant_key(*variant[:4]), "" if variant.pos and variant.alt[:1] != "<" else variant.id
        first, earlier = merged.setdefault(key, (variant, member))
        if first is not variant:
            found.dropped.append((variant.name, name, "duplicate record"))
        elif earlier is not member:
            if earlier.weight != member.weight:
                raise DataError(f"variant {variant.name} is listed in {name} twice, with different weights")
            merged[key] = (variant, earlier._replace(masks=earlier.masks | member.masks))
    ordered = sorted(merged.values(), key=lambda pair: pair[0][:5])
    if ordered and ordered[0][0].chrom != ordered[-1][0].chrom:
        ordered.sort(key=lambda pair: genome_order(pair[0].chrom))
    return Gene(name, [variant for variant, _ in ordered], [member for _, member in ordered])


def _refuse_split_genes(genes: list[Gene]) -> None:
    """Letter case tells some species' genes apart, but two such names side by side are one gene mistyped."""
    latest: dict[str, Gene] = {}
    for gene in filter(lambda gene: gene.variants, genes):
        other, latest[gene.name.lower()] = latest.get(gene.name.lower()), gene
        first = gene.variants[0]
        if other and other.variants[-1].chrom == first.chrom and first.pos - other.variants[-1].pos < 100_000:
            raise DataError(
                f"neighbouring genes {other.name!r} and {gene.name!r} differ only in letter case; rename one"
            )


def _gene_order(gene: Gene) -> tuple[object, ...]:
    if not gene.variants:
        return (2,), 0, gene.name
    return genome_order(gene.variants[0].chrom), gene.variants[0].pos, gene.name


def _report_genes(genes: list[Gene], masks: Masks) -> None:
    tallies = [Counter(member.masks for member in gene.members) for gene in genes]
    log.info(f"{len(genes)} genes, {sum(map(bool, tallies))} of them with variants to test")
    for bit, name in enumerate(masks.names):
        sizes = [sum(count for bits, count in tally.items() if bits >> bit & 1) for tally in tallies]
        log.info(f"  mask {name}: {sum(sizes)} variants in {sum(map(bool, sizes))} genes, before the filters")


def _report_x(genes: list[Gene], n_males: int, build: str | None) -> None:
    on_x = Counter(v.ploidy_kind for gene in genes for v in gene.variants if v.chrom == "X")
    if on_x[X_LINKED]:
        log.info(
            f"chrX ({build or 'build not needed'}): {n_males} males are coded 0/2 and counted once "
            f"at {on_x[X_LINKED]} variants; {on_x[DIPLOID]} variants are diploid in everyone"
        )
    elif on_x and not n_males:
        log.warning(
            "no sample is known to be male, so chrX is counted as diploid; --sex-name gives the sexes"
        )
