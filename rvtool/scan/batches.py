"""Running the genes in batches, each of which leaves its rows in the work folder."""

import json
import logging
import pickle
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from threadpoolctl import threadpool_limits

from rvtool.scan.plan import Gene
from rvtool.scan.pool import run_all
from rvtool.scan.progress import Progress
from rvtool.scan.worker import Job, Outcome

log = logging.getLogger(__name__)

BATCH_WORK = 2500
GENE_WORK = 30  # a gene's fixed cost, in variants
POOL_SECONDS = 4.0  # a scan with less than this left does not repay starting workers


def work_of(genes: Sequence[Gene]) -> int:
    return sum(len(gene.variants) + (GENE_WORK if gene.variants else 1) for gene in genes)


def make_batches(genes: Sequence[Gene]) -> list[list[Gene]]:
    batches: list[list[Gene]] = []
    work = BATCH_WORK
    for gene in genes:
        if work >= BATCH_WORK:
            batches.append([])
            work = 0
        batches[-1].append(gene)
        work += work_of([gene])
    return batches


def run_batches(job: Job, batches: list[list[Gene]], work: Path, jobs: int, quiet: bool) -> None:
    """Start in this process, and hand the rest to a pool once it is clear that there is enough left."""
    pending = list(range(len(batches)))[::-1]
    with Progress(sum(map(len, batches)), sum(map(work_of, batches)), quiet, job.unit) as progress:

        def finish(index: int, outcome: Outcome) -> None:
            partial = work / f"batch{index}.partial"
            partial.write_text(
                json.dumps({"tables": outcome.tables, "counts": outcome.counts}), encoding="utf-8"
            )
            partial.replace(work / f"batch{index}.json")
            progress.advance(len(batches[index]), work_of(batches[index]))

        while pending:
            started, index = time.monotonic(), pending.pop()
            finish(index, job.test_genes(batches[index]))
            if jobs > 1 and (time.monotonic() - started) * len(pending) > POOL_SECONDS and index != 0:
                break
        if pending:
            pending.reverse()
            job_path = work / f"job-{time.time_ns()}.pickle"
            job_path.write_bytes(pickle.dumps(job, protocol=5))
            tasks = [(job_path.resolve(), batches[index]) for index in pending]
            for outcome, index in zip(run_all(_test_in_worker, tasks, jobs), pending):
                finish(index, outcome)


def outcomes(work: Path, n_batches: int) -> Iterator[Outcome]:
    for index in range(n_batches):
        stored = json.loads((work / f"batch{index}.json").read_text(encoding="utf-8"))
        yield Outcome(stored["tables"], Counter(stored["counts"]))


def _test_in_worker(job_path: Path, genes: Sequence[Gene]) -> Outcome:
    return _load_job(job_path).test_genes(genes)


@lru_cache(maxsize=1)
def _load_job(path: Path) -> Job:
    """Each worker reads the null models once, rather than receiving them with every batch."""
    job: Job = pickle.loads(path.read_bytes())
    threadpool_limits(1)
    return job
