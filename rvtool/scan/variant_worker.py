"""Testing variants one by one. Here a "gene" is only a window of the genome."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, cast

import numpy as np

from rvtool.genotypes.prepare import SLACK
from rvtool.scan.plan import Gene
from rvtool.scan.worker import FAILED, TEST_FAILURES, Job, Outcome
from rvtool.stats.block import Block

CHUNK_CELLS = 1 << 23  # samples x variants read at once, in case they are all common


class VariantEngine(Protocol):
    columns: Sequence[str]

    def test_variants(self, block: Block, *, seed: int) -> Sequence[Any]: ...


class VariantJob(Job):
    unit = "windows"

    def test_genes(self, genes: Sequence[Gene]) -> Outcome:
        outcome, step = Outcome(), max(16, CHUNK_CELLS // self.analyses[0].ploidy.copies.shape[1])
        variants = [variant for window in genes for variant in window.variants]
        members = [member for window in genes for member in window.members]
        for first in range(0, len(variants), step):
            self._test_chunk(Gene("", variants[first : first + step], members[first : first + step]), outcome)
        return outcome

    def _test_chunk(self, chunk: Gene, outcome: Outcome) -> None:
        (analysis,) = self.analyses
        engine = cast(VariantEngine, analysis.engine)
        block, _ = self._prepare(chunk, self._read(chunk), analysis, outcome)

        def drop(indices: Sequence[int], reason: str) -> None:
            outcome.counts[f"{'skipped' if reason.startswith(FAILED) else 'dropped'}: {reason}"] += len(
                indices
            )
            for index in indices:
                outcome.add("dropped", chunk.variants[index].name, None, analysis.trait, reason)

        enough = block.mac * SLACK >= self.filters.min_mac
        drop(block.source[~enough].tolist(), "fewer minor alleles than --min-mac")
        if not enough.any():
            return None
        block = block.select(np.flatnonzero(enough))
        variants = [chunk.variants[index] for index in block.source.tolist()]
        try:
            names = np.array([f"{variant.chrom}:{variant.pos}" for variant in variants])
            results = engine.test_variants(replace(block, name=names), seed=self.seed % 2**63)
        except TEST_FAILURES as error:
            return drop(block.source.tolist(), f"{FAILED}{type(error).__name__}: {error}")
        facts = zip(
            block.source.tolist(), block.flipped.tolist(), block.maf.tolist(), block.mac.round(2).tolist()
        )
        for variant, result, (index, flipped, maf, mac) in zip(variants, results, facts):
            if result is None:
                drop([index], "the covariates explain its genotypes")
                continue
            own, p = result.row(), result.p
            outcome.counts["tests"] += 1
            outcome.add(
                "results",
                *(
                    variant.name,
                    *variant[:4],
                    variant.ref if flipped else variant.alt,
                    block.n_samples,
                    maf,
                    mac,
                ),
                *(p.value, p.neg_log10, p.method, p.log10_se),
                *(own[column] for column in engine.columns),
            )
        return None
