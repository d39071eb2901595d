"""Testing a batch of genes: read each once, then try every trait set, mask and MAF bound."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from rvtool.arrays import Array
from rvtool.errors import Untestable
from rvtool.genotypes.calls import Calls
from rvtool.genotypes.genome import X_LINKED, Y_LINKED
from rvtool.genotypes.prepare import SLACK, Ploidy, beta_weights, prepare_calls
from rvtool.genotypes.reader import Store
from rvtool.grouping.masks import Masks
from rvtool.report.tables import line
from rvtool.scan.plan import Gene
from rvtool.scan.settings import Engine, Filters
from rvtool.stats.block import Block

FAILED = "failed: "
TEST_FAILURES = (ArithmeticError, ValueError, LookupError, MemoryError)


@dataclass(frozen=True)
class Analysis:
    """One set of traits, its samples and its fitted null model."""

    trait: str
    engine: Engine
    position: (
        Array | None
    )  # each decoded sample's place among this analysis's, or -1; None if they are the same
    ploidy: Ploidy


@dataclass
class Outcome:
    """Lines for each output table, and counts for the log."""

    tables: dict[str, list[str]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, table: str, *cells: object) -> None:
        self.tables.setdefault(table, []).append(line(cells))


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
    unit = "genes"

    def test_genes(self, genes: Sequence[Gene]) -> Outcome:
        outcome = Outcome()
        for gene in genes:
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
        done: dict[bytes, list[object] | str] = {}  # masks and bounds often pick the same variants
        for mask, bound, selected in self._selections(gene, calls, analysis, outcome):
            if isinstance(selected, str):
                cells: list[object] | str = selected
            elif (cells := done.get(selected.source.tobytes(), "")) == "":
                cells = done[selected.source.tobytes()] = self._test(gene, selected, analysis)
            if isinstance(cells, str):
                outcome.add("skipped", gene.name, mask, bound, analysis.trait, cells)
                outcome.counts[f"skipped: {cells}"] += 1
            else:
                outcome.add("results", gene.name, mask, bound, analysis.trait, *cells)
                outcome.counts["tests"] += 1

    def _selections(
        self, gene: Gene, calls: Calls | None, analysis: Analysis, outcome: Outcome
    ) -> Iterator[tuple[str, float, Block | str]]:
        """For each mask and bound, the variants to test or the reason there are too few."""
        block, bits = self._prepare(gene, calls, analysis, outcome) if calls else (None, np.empty(0, int))
        for bit, mask in enumerate(self.masks.names):
            in_mask = any(member.masks >> bit & 1 for member in gene.members)
            for bound in self.filters.max_maf:
                if block is None or not in_mask:
                    unknown = mask in self.empty_masks
                    yield (
                        mask,
                        bound,
                        "no variant has the mask's labels" if unknown else "no variant in the mask",
                    )
                    continue
                selected = block.select(np.flatnonzero((bits >> bit & 1) & (block.maf <= bound * SLACK)))
                if not selected.n_variants:
                    yield mask, bound, "no variant passes the filters"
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
            outcome.counts[f"dropped: {reason}"] += len(indices)
            for index in indices.tolist():
                outcome.add("dropped", gene.variants[index].name, gene.name, analysis.trait, reason)
        outcome.counts["variants counted by their REF allele, which is the minor one"] += int(
            block.flipped[bits > 0].sum()
        )
        if self.default_weights is None:
            return block, bits
        if not members or members[0].weight is None:
            weight = beta_weights(block.maf, *(self.filters.weights or self.default_weights))
        else:
            weight = np.array([member.weight for member in members])
            weight *= beta_weights(block.maf, *self.filters.weights) if self.filters.weights else 1
        return replace(block, weight=weight), bits

    def _test(self, gene: Gene, block: Block, analysis: Analysis) -> list[object] | str:
        """A row from `chrom` on, or the reason there is none."""
        variants = [gene.variants[index] for index in block.source.tolist()]
        # The seed rests on the test alone, not on the mask's name, the worker or what else was run.
        identity = repr((self.seed, gene.name, analysis.trait, [variant.pos for variant in variants]))
        seed = int.from_bytes(hashlib.blake2b(identity.encode(), digest_size=8).digest())
        try:
            named = replace(block, name=np.array([variant.name for variant in variants], object))
            result = analysis.engine.test(named, seed=seed)
        except Untestable as reason:
            return str(reason)
        except TEST_FAILURES as error:
            return f"{FAILED}{type(error).__name__}: {error}"
        if not result.p.log <= 0:
            return f"{FAILED}the p-value is not a number"
        own, p = result.row(), result.p
        return [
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
