"""Testing a batch of genes: read each once, then try every trait set, mask and MAF bound."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any, NamedTuple, cast

import numpy as np

from rvtool.arrays import Array
from rvtool.errors import Untestable
from rvtool.genome import X_LINKED, Y_LINKED
from rvtool.genotypes.calls import Calls
from rvtool.genotypes.pooling import pool_numbers, pooled
from rvtool.genotypes.prepare import SLACK, Ploidy, beta_weights, prepare_calls
from rvtool.genotypes.reader import Store
from rvtool.grouping.masks import Masks
from rvtool.scan.follow_up import without_each
from rvtool.scan.outcome import FAILED, Outcome
from rvtool.scan.settings import NO_VARIANT, Engine, Filters, Result
from rvtool.scan.survey import Gene
from rvtool.stats.block import MAX_VARIANTS, Block
from rvtool.stats.combine import combined_log_p
from rvtool.stats.pvalue import PValue

POOLED = "pooled:"


@dataclass(frozen=True)
class Analysis:
    """One set of traits, its samples and its fitted null model."""

    trait: str
    engine: Engine
    position: (
        Array | None
    )  # each decoded sample's place among this analysis's, or -1; None if they are the same
    ploidy: Ploidy


class Tested(NamedTuple):
    block: Block  # as the engine saw it
    p: PValue
    cells: list[object]  # a row from `chrom` on


def failure(error: Exception) -> str:
    return (
        str(error)
        if isinstance(error, Untestable)
        else f"{FAILED}{type(error).__name__}: {' '.join(str(error).split())}"
    )


@dataclass(frozen=True)
class Job:
    stores: Sequence[Store]
    analyses: Sequence[Analysis]
    masks: Masks
    empty_masks: set[str]
    filters: Filters
    default_weights: tuple[float, float] | None
    hard_calls: bool
    seed: int
    threshold: float  # for a hit
    eliminates: bool
    unit = "genes"

    def test_genes(self, genes: Sequence[Gene]) -> Outcome:
        outcome = Outcome()
        for gene in genes:
            for variant, reason in gene.dropped:
                outcome.drop(variant, gene.name, None, reason)
            calls = self._read(gene) if gene.variants else None
            for analysis in self.analyses:
                self._test_gene(gene, calls, analysis, outcome)
        return outcome

    def _read(self, gene: Gene) -> Calls:
        runs = groupby(gene.variants, key=lambda variant: variant.store)
        parts = [self.stores[store].read([variant.address for variant in run]) for store, run in runs]
        return (
            parts[0] if len(parts) == 1 else Calls.from_columns([c for part in parts for c in part.columns()])
        )

    def _test_gene(self, gene: Gene, calls: Calls | None, analysis: Analysis, outcome: Outcome) -> None:
        done: dict[bytes, Tested | str] = {}  # masks and bounds often pick the same variants
        distinct: dict[tuple[str, float], Tested] = {}
        for mask, bound, selected in self._selections(gene, calls, analysis, outcome):
            if isinstance(selected, str):
                tested: Tested | str = selected
            elif (tested := done.get(selected.source.tobytes(), "")) == "":
                tested = done[selected.source.tobytes()] = self._test(gene, selected, analysis, outcome)
                if isinstance(tested, Tested):
                    distinct[mask, bound] = tested
            if isinstance(tested, str):
                self._skip((gene.name, mask, bound, analysis.trait), tested, outcome)
            else:
                outcome.add("tsv", gene.name, mask, bound, analysis.trait, *tested.cells)
                outcome.counts["tests"] += 1
        if not distinct:
            return
        p = PValue(combined_log_p([tested.p.log for tested in distinct.values()]), "")
        best = min(distinct, key=lambda key: distinct[key].p.log)
        place, ranks = distinct[best].cells[:3], (None, None, None)  # those wait for the other genes
        outcome.add(
            "genes.tsv", gene.name, analysis.trait, *place, len(distinct), *best, p.value, p.neg_log10, *ranks
        )
        if p.value <= self.threshold:
            label = (gene.name, *best, analysis.trait)
            try:
                self._follow_up(gene, label, distinct[best], analysis, outcome)
            except Exception as error:
                self._skip(label, f"{FAILED}its follow-up: {failure(error)}", outcome)

    def _skip(self, label: Sequence[object], reason: str, outcome: Outcome) -> None:
        outcome.add("skipped.tsv", *label, reason)
        outcome.counts[f"skipped: {reason}"] += 1

    def _selections(
        self, gene: Gene, calls: Calls | None, analysis: Analysis, outcome: Outcome
    ) -> Iterator[tuple[str, float, Block | str]]:
        """For each mask and bound, the variants to test or the reason there are too few."""
        block, bits = self._prepare(gene, calls, analysis, outcome) if calls else (None, np.empty(0, int))
        for bit, mask in enumerate(self.masks.names):
            in_mask = any(member.masks >> bit & 1 for member in gene.members)
            for bound in self.filters.max_maf:
                if block is None or not in_mask:
                    yield mask, bound, NO_VARIANT[mask in self.empty_masks]
                    continue
                selected = block.select(np.flatnonzero((bits >> bit & 1) & (block.maf <= bound * SLACK)))
                if not selected.n_variants:
                    yield mask, bound, "no variant passes the filters"
                elif selected.n_variants > MAX_VARIANTS:
                    yield mask, bound, f"more than {MAX_VARIANTS} variants; split the set"
                elif selected.n_variants < self.filters.min_variants:
                    yield mask, bound, "fewer variants than --min-variants"
                elif selected.mac.sum() * SLACK < self.filters.min_mac:
                    yield mask, bound, "fewer minor alleles than --min-mac"
                else:
                    yield mask, bound, selected

    def _prepare(self, gene: Gene, calls: Calls, analysis: Analysis, outcome: Outcome) -> tuple[Block, Array]:
        """The gene's weighted block among the analysis's samples, and each of its variants' mask bits."""
        calls = calls if analysis.position is None else calls.renumbered(analysis.position)
        kind = np.array([variant.ploidy_kind for variant in gene.variants], np.int8)
        if self.hard_calls and (sex_linked := (kind == X_LINKED) | (kind == Y_LINKED)).any():
            variant = np.repeat(np.arange(len(kind)), np.diff(calls.bounds))
            haploid = sex_linked[variant] & (analysis.ploidy.copies[kind[variant], calls.sample] == 1)
            impossible = haploid & (calls.dosage == 1)
            calls = replace(calls, dosage=np.where(impossible, np.float32(np.nan), calls.dosage))
            outcome.counts["heterozygous calls in males on X or Y, taken as missing"] += int(impossible.sum())
        prepared = prepare_calls(
            calls, analysis.ploidy, kind, max(self.filters.max_maf), self.filters.max_missing
        )
        block = prepared.block
        members = [gene.members[index] for index in block.source.tolist()]
        bits = np.array([member.masks for member in members], np.int64)
        labels_major = block.flipped != np.array([member.swapped for member in members], bool)
        dropped = {reason: np.flatnonzero(applies) for reason, applies in prepared.dropped.items()}
        dropped["the labelled allele is the major one"] = block.source[
            labels_major & (bits & ~self.masks.unlabelled > 0)
        ]
        bits[labels_major] &= self.masks.unlabelled
        for reason, indices in dropped.items():
            for index in indices.tolist():
                outcome.drop(gene.variants[index].name, gene.name, analysis.trait, reason)
        outcome.counts["variants counted by their REF allele, which is the minor one"] += int(
            block.flipped[bits > 0].sum()
        )
        is_given = self.default_weights and gene.members[0].weight is not None
        given = np.array([member.weight for member in members]) if is_given else 1.0
        return replace(block, weight=given * self._beta_weights(gene, block.maf)), bits

    def _beta_weights(self, gene: Gene, maf: Array) -> Array:
        """A set file's own weights replace the default ones, but multiply those of --weights."""
        if self.default_weights is None:
            return np.ones(len(maf))
        shape = self.filters.weights or (self.default_weights if gene.members[0].weight is None else None)
        return beta_weights(maf, *shape) if shape else np.ones(len(maf))

    def _test(self, gene: Gene, block: Block, analysis: Analysis, outcome: Outcome) -> Tested | str:
        """The result, or the reason there is none."""
        variants = [gene.variants[index] for index in block.source.tolist()]
        columns = self._pooled(
            gene, replace(block, name=np.array([v.name for v in variants], object)), analysis, outcome
        )
        result = self._result(gene, columns, analysis)
        if isinstance(result, str):
            return result
        own, p = result.row(), result.p
        cells = [
            ",".join(dict.fromkeys(variant.chrom for variant in variants)),
            variants[0].pos,
            max(variant.pos for variant in variants if variant.chrom == variants[0].chrom),
            block.n_samples,
            block.n_variants,
            round(float(block.mac.sum()), 2),
            len(block.carriers),
            *(p.value, p.neg_log10, p.method, p.log10_se),
            *(own[column] for column in analysis.engine.columns),
        ]
        return Tested(columns, p, cells)

    def _pooled(self, gene: Gene, block: Block, analysis: Analysis, outcome: Outcome) -> Block:
        limit, collapse_mac = analysis.engine.max_columns, self.filters.collapse_mac
        if not collapse_mac and block.n_variants <= limit:
            return block
        column = pool_numbers(block.mac, collapse_mac, limit)
        if column.max() + 1 < (block.mac > collapse_mac * SLACK).sum():
            outcome.counts[
                f"tests of over {limit} variants, whose rarest are pooled with their neighbours"
            ] += 1
        merged = pooled(
            replace(block, weight=block.weight / self._beta_weights(gene, block.maf).clip(1e-300)), column
        )
        names = [
            name if size == 1 else f"{POOLED}{name}+{size - 1}"
            for name, size in zip(merged.name, np.bincount(column))
        ]
        weight = merged.weight * self._beta_weights(gene, merged.maf.clip(max=0.5))
        return replace(merged, name=np.array(names, object), weight=weight)

    def _result(self, gene: Gene, block: Block, analysis: Analysis) -> Result | str:
        # The seed rests on the test alone, not on the mask's name, the worker or what else was run.
        places = [gene.variants[index].pos for index in block.source.tolist()]
        identity = repr((self.seed, gene.name, analysis.trait, places))
        seed = int.from_bytes(hashlib.blake2b(identity.encode(), digest_size=8).digest())
        try:
            result = analysis.engine.test(block, seed=seed)
        except Exception as error:  # one gene must not end the scan
            return failure(error)
        return result if result.p.log <= 0 else f"{FAILED}the p-value is not a number"

    def _follow_up(
        self, gene: Gene, label: Sequence[object], hit: Tested, analysis: Analysis, outcome: Outcome
    ) -> None:
        def retest(block: Block) -> PValue | str:
            result = self._result(gene, block, analysis)
            return result if isinstance(result, str) else result.p

        others = without_each(analysis.engine, hit.block, hit.p, retest, self.filters.retest_all)
        for cells, p in zip(self._variant_cells(gene, hit.block, analysis), others):
            without = (None, None, p) if isinstance(p, str) else (p.value, p.neg_log10, p.method)
            outcome.add("variants.tsv", *label, *cells, *without)
        steps = cast(Any, analysis.engine).eliminate(hit.block) if self.eliminates else ()
        for step, (trait, p) in enumerate(steps, 1):
            outcome.add(
                "elimination.tsv",
                *label[:3],
                step,
                trait,
                len(steps) + 1 - step,
                p.value,
                p.neg_log10,
                p.method,
            )

    def _variant_cells(self, gene: Gene, block: Block, analysis: Analysis) -> Iterator[list[object]]:
        """For OUT.variants.tsv: from `variant` to the single-variant results."""
        for j, effects in enumerate(analysis.engine.variant_effects(block)):
            variant, label = gene.variants[block.source[j]], gene.members[block.source[j]].label
            alleles = [variant.ref, variant.alt, variant.ref if block.flipped[j] else variant.alt, label]
            is_pool = str(block.name[j]).startswith(POOLED)
            yield [
                *(block.name[j] if is_pool else variant.name, variant.chrom, variant.pos),
                *([None, None, None, "pooled"] if is_pool else alleles),
                *(float(block.maf[j]), round(float(block.mac[j]), 2), float(block.weight[j])),
                *chain(*effects),
            ]
