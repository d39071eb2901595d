"""The plan of a scan: every gene, in genome order, with its variants and their masks."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rvtool.arrays import Array
from rvtool.errors import DataError, examples, suggestion
from rvtool.genome import DIPLOID, MALE, X_LINKED, Region, copies, genome_order, looks_human
from rvtool.genotypes.reader import CallOptions, Request, Store
from rvtool.grouping.choose import choose_grouping
from rvtool.grouping.listed import spelled_place
from rvtool.grouping.masks import Masks
from rvtool.grouping.set_files import read_gene_sets
from rvtool.grouping.source import Grouping, Member
from rvtool.scan.condition import condition_names
from rvtool.scan.inputs import Genotypes
from rvtool.scan.pool import Pool
from rvtool.scan.settings import Settings
from rvtool.scan.shards import shard_of
from rvtool.scan.survey import Gene, Scope, Survey, Variant, survey

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    genes: list[Gene]  # this shard's
    n_planned: int  # the genes with variants, or the single variants, in all shards
    masks: Masks
    empty_masks: set[str]  # those with no label that any variant has
    stores: list[Store]
    copies: Array  # by ploidy kind and analysed sample
    conditioned: list[Variant]


def make_plan(
    settings: Settings,
    genotypes: Genotypes,
    analysed: Array,
    sex: Array,
    work: Path,
    pool: Pool,
    by_variant: bool,
) -> Plan:
    groupings, masks = choose_grouping(settings.grouping, genotypes.files, genotypes.genome, by_variant)
    grouping, options, genome, shard = groupings[0], settings.genotypes, genotypes.genome, settings.run.shard
    strictness = {"strict": settings.grouping.strict_labels, "asked_for": bool(settings.grouping.mask)}
    if not grouping.needs_info:  # the labels are all known, so a typo need not wait for the genotypes
        empty_masks = masks.check_labels(grouping.labels, **strictness)
    regions = [Region.parse(text) for text in settings.filters.region]
    # A shard cannot know its genes before it has seen every record, so it decodes a VCF in a second pass.
    two_passes = bool(shard and options.vcf) and not settings.run.dry_run
    scope = Scope(
        genome,
        [region._replace(chrom=genome.chrom(region.chrom)) for region in regions],
        frozenset(settings.filters.gene),
        read_gene_sets(settings.grouping.gene_sets) if settings.grouping.gene_sets else None,
        options.any_filter,
        sexes_known=bool((sex == MALE).any()),
        condition=condition_names(settings.filters, genome),
        decode=() if two_passes or settings.run.dry_run else None,
    )

    def survey_all(scope: Scope) -> Survey:
        tasks: list[tuple[object, ...]] = []
        calls, hint = (
            CallOptions(options.dosage, options.min_gq, options.min_dp),
            () if scope.condition else scope.regions,
        )
        for number, (file, position) in enumerate(zip(genotypes.files, genotypes.positions(analysed))):
            request = Request(
                position, sex, calls, genome, hint, grouping.needs_info, work / f"calls{number}"
            )
            for source in file.passes(request, -(-pool.jobs // len(genotypes.files))):
                tasks.append((source, len(tasks), groupings[number], scope))
        found = Survey()
        for part in (pool if options.vcf else Pool(1)).map(survey, tasks):
            found.update(part)
        return found

    found = survey_all(scope)
    if genome.build != "other" and "23" in found.contigs and not looks_human(found.contigs):
        raise DataError(
            "chromosome 23 was taken for X, but these are not human chromosomes; give --build other"
        )
    if grouping.needs_info:
        empty_masks = masks.check_labels(found.seen.labels.union(grouping.labels), **strictness)
    _report_matches(found, grouping, scope)
    _check_conditioned(found, scope)
    genes = _genes(found, grouping, scope, by_variant)
    _refuse_split_genes(genes)
    if not by_variant:
        _report_genes(genes, masks)
    n_planned = sum(gene.size if by_variant else gene.size > 0 for gene in genes)
    if shard:
        genes = shard_of(genes, shard)
        log.info(f"shard {shard[0]} of {shard[1]}: {sum(gene.size for gene in genes)} variants")
    if two_passes:
        names = frozenset(gene.name for gene in genes)
        on_xy = any(variant.chrom in ("X", "Y") for gene in genes for variant in gene.variants)
        found = survey_all(replace(scope, decode=names, decode_xy=on_xy))
        genes = [gene for gene in _genes(found, grouping, scope, by_variant) if gene.name in names]
    haploid = (
        np.any([part.get(chrom, np.zeros(len(sex), bool)) for part in found.haploid_samples], axis=0)
        for chrom in "XY"
    )
    ploidy = copies(sex, *haploid)
    _report_x(genes, int((ploidy[X_LINKED] == 1).sum()), genome.build)
    conditioned = list({variant.identity: variant for _, variant in found.conditioned}.values())
    return Plan(genes, n_planned, masks, empty_masks, found.stores, ploidy, conditioned)


def _check_conditioned(found: Survey, scope: Scope) -> None:
    matches = Counter(name for name, _ in {(name, variant.identity) for name, variant in found.conditioned})
    for name in scope.condition.genes if scope.condition else ():
        if matches[name] != 1:
            problem = f"names {matches[name]} variants" if matches[name] else "is not in the genotypes"
            raise DataError(f"--condition: {name!r} {problem}. Give its ID, or CHROM:POS:REF:ALT")
    if matches:
        log.info(f"conditioning on {len(matches)} variants: {examples(matches, 10)}")


def _genes(found: Survey, grouping: Grouping, scope: Scope, by_variant: bool) -> list[Gene]:
    dropped: dict[str, list[tuple[str, str]]] = {}
    for variant, gene, reason in found.dropped:
        dropped.setdefault(gene, []).append((variant, reason))
    for variant, gene in grouping.unmatched(found.seen):
        if not scope.regions or (
            (place := spelled_place(variant)) and scope.covers(scope.genome.chrom(place[0]), place[1])
        ):
            for member in scope.narrow([Member(gene, 0)]):
                found.genes.setdefault(member.gene, [])
                dropped.setdefault(member.gene, []).append((variant, "not in the genotypes"))
    conditioned = {variant.identity for _, variant in found.conditioned}
    genes = (
        _gene(name, found.genes.pop(name, []), dropped.get(name, []), conditioned)._replace(
            is_set=not by_variant
        )
        for name in _requested(found, grouping, scope)
    )
    return sorted(genes, key=_gene_order)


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


def _gene(
    name: str, pairs: list[tuple[Variant, Member]], dropped: list[tuple[str, str]], conditioned: set[Any]
) -> Gene:
    """A gene's variants in genome order, each once."""
    merged: dict[tuple[object, ...], tuple[Variant, Member]] = {}
    for variant, member in pairs:
        if (key := variant.identity) in conditioned:
            dropped.append((variant.name, "conditioned on"))
            continue
        first, earlier = merged.setdefault(key, (variant, member))
        if first is not variant:
            dropped.append((variant.name, "duplicate record"))
        elif earlier is not member:
            if earlier.weight != member.weight:
                raise DataError(f"variant {variant.name} is listed in {name} twice, with different weights")
            merged[key] = (variant, earlier._replace(masks=earlier.masks | member.masks))
    ordered = sorted(merged.values(), key=lambda pair: pair[0][:5])
    if ordered and ordered[0][0].chrom != ordered[-1][0].chrom:
        ordered.sort(key=lambda pair: genome_order(pair[0].chrom))
    return Gene(name, [variant for variant, _ in ordered], [member for _, member in ordered], dropped)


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
