"""A whole scan, from the input files to the published results."""

import gc
import json
import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from rvtool import __version__
from rvtool.arrays import Array
from rvtool.cohort.samples import Study, load_cohort
from rvtool.cohort.table import JOINED_ID
from rvtool.errors import DataError
from rvtool.genotypes.prepare import Ploidy
from rvtool.report.summary import summarise
from rvtool.report.tables import DROPPED_COLUMNS, RESULT_COLUMNS, SKIPPED_COLUMNS, VARIANT_COLUMNS, line
from rvtool.scan.batches import make_batches, outcomes, run_batches
from rvtool.scan.inputs import Genotypes, open_genotypes
from rvtool.scan.plan import Plan, make_plan
from rvtool.scan.pool import available_cpus
from rvtool.scan.settings import Engine, Method, Settings
from rvtool.scan.variant_worker import VariantJob
from rvtool.scan.worker import FAILED, Analysis, Job
from rvtool.scan.workspace import Workspace, open_workspace

log = logging.getLogger(__name__)


def run_scan(method: Method, settings: Settings) -> None:
    """Raises DataError for bad input, if nothing was tested, or once all is written if some gene failed."""
    Workspace(settings.run.out).refuse_to_replace(_input_paths(settings))
    with open_workspace(settings.run.out, settings.run.quiet) as space, threadpool_limits(1):
        log.info(f"rvtool {__version__} {method.name}")
        seconds: dict[str, float] = {}
        jobs = settings.run.jobs or available_cpus()
        with _timed(seconds, "samples"), _no_garbage_collection():
            genotypes = open_genotypes(settings.genotypes, settings.cohort.id_column == JOINED_ID)
            cohort = load_cohort(settings.cohort, genotypes.samples, method.trait_kinds)
            groups = [cohort.traits] if method.joint else [[trait] for trait in cohort.traits]
            studies = [cohort.study(traits) for traits in groups]
        with _timed(seconds, "null_model"):
            engines = [_fit(method, study) for study in studies]
        with _timed(seconds, "variants"), _no_garbage_collection():
            analysed = np.flatnonzero(np.bincount(np.concatenate([study.samples for study in studies])))
            sex = genotypes.sex if cohort.sex is None else cohort.sex
            plan = make_plan(
                settings,
                genotypes,
                analysed,
                sex[analysed],
                space.work,
                jobs,
                method.by_variant,
            )
        if settings.run.dry_run:
            log.info("dry run: nothing was tested")
            return
        with _timed(seconds, "tests"):
            job = (VariantJob if method.by_variant else Job)(
                plan.stores,
                [_analysis(study, engine, analysed, plan.copies) for study, engine in zip(studies, engines)],
                plan.masks,
                plan.empty_masks,
                settings.filters,
                method.weights,
                hard_calls=not settings.genotypes.dosage,
                seed=settings.run.seed,
            )
            batches = make_batches(plan.genes)
            run_batches(job, batches, space.work, jobs, settings.run.quiet)
        with _timed(seconds, "report"):
            shared_columns = VARIANT_COLUMNS if method.by_variant else RESULT_COLUMNS
            counts = _write_tables(space, plan, (*shared_columns, *engines[0].columns), len(batches))
            if settings.run.write_samples:
                _write_samples(space, genotypes, studies)
            summary = summarise(space.draft, plots=not settings.run.no_plots)
        record = _record(method, settings, genotypes, studies) | {
            "counts": counts,
            **summary,
            "seconds": seconds,
        }
        space.draft("json").write_text(json.dumps(record, indent=1, default=str) + "\n", encoding="utf-8")
        space.publish()
        log.info(f"results: {space.final('tsv')}")
        if not settings.run.no_plots:
            log.info(f"plots: {space.final('qq.png')}, {space.final('manhattan.png')}")
        if failed := sum(count for name, count in counts.items() if name.startswith(f"skipped: {FAILED}")):
            reasons = space.final("dropped.tsv" if method.by_variant else "skipped.tsv")
            raise DataError(f"{failed} tests failed; {reasons} has the reasons")


@contextmanager
def _timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[stage] = round(time.perf_counter() - started, 3)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Reading makes millions of small objects and no cycles; the collector would double its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _input_paths(settings: Settings) -> list[Path]:
    values = [*vars(settings.cohort).values(), *vars(settings.grouping).values(), *settings.genotypes.vcf]
    return [value for value in values if isinstance(value, Path)]


def _fit(method: Method, study: Study) -> Engine:
    engine = method.fit(study)
    for note in engine.notes:
        log.info(note)
    return engine


def _analysis(study: Study, engine: Engine, analysed: Array, copies: Array) -> Analysis:
    own = np.searchsorted(analysed, study.samples)
    position = np.full(len(analysed), -1, np.int32)
    position[own] = np.arange(len(own))
    return Analysis(
        study.name,
        engine,
        position if len(own) < len(analysed) else None,
        Ploidy.of(copies.take(own, axis=1)),
    )


def _write_tables(
    space: Workspace, plan: Plan, result_columns: Sequence[str], n_batches: int
) -> dict[str, int]:
    """Join the batches' rows, and log and return their counts."""
    layouts = {
        "results": ("tsv", result_columns),
        "skipped": ("skipped.tsv", SKIPPED_COLUMNS),
        "dropped": ("dropped.tsv", DROPPED_COLUMNS),
    }
    counts = Counter(f"dropped: {reason}" for _, _, reason in plan.dropped)
    with ExitStack() as stack:
        files = {}
        for table, (suffix, columns) in layouts.items():
            files[table] = stack.enter_context(space.draft(suffix).open("w", encoding="utf-8"))
            files[table].write(line(columns))
        files["dropped"].writelines(
            line((variant, gene, None, reason)) for variant, gene, reason in plan.dropped
        )
        for outcome in outcomes(space.work, n_batches):
            counts += outcome.counts
            for table, lines in outcome.tables.items():
                files[table].writelines(lines)
    log.info(f"{counts['tests']} tests")
    for name, count in sorted(counts.items()):
        if name != "tests":
            log.info(f"  {count} {name.replace('dropped', 'variants dropped', 1)}")
    if not counts["tests"]:
        if not space.final("tsv").exists():
            for suffix in ("skipped.tsv", "dropped.tsv"):
                space.draft(suffix).replace(space.final(suffix))
        reasons = "; ".join(f"{count} {name}" for name, count in counts.most_common(4))
        raise DataError(f"nothing was tested ({reasons})")
    return dict(sorted(counts.items()))


def _write_samples(space: Workspace, genotypes: Genotypes, studies: Sequence[Study]) -> None:
    with space.draft("samples.tsv").open("w", encoding="utf-8") as file:
        file.write(line(("IID", "trait")))
        file.writelines(
            line((genotypes.samples[index], study.name)) for study in studies for index in study.samples
        )


def _record(
    method: Method, settings: Settings, genotypes: Genotypes, studies: Sequence[Study]
) -> dict[str, Any]:
    paths = dict.fromkeys(
        [*(path for file in genotypes.files for path in file.paths), *_input_paths(settings)]
    )
    return {
        "format": 1,
        "version": __version__,
        "command": method.name,
        "options": {name: value for group in asdict(settings).values() for name, value in group.items()}
        | dict(method.options),
        "inputs": [{"path": path, "bytes": path.stat().st_size} for path in paths],
        "genotyped_samples": len(genotypes.samples),
        "analyses": [
            {
                "trait": study.name,
                "samples": len(study.samples),
                "left_out": study.left_out,
                "covariates": study.covariate_names,
            }
            for study in studies
        ],
    }
