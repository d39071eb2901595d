"""What a scan is asked to do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from rvtool.cohort.samples import CohortOptions, Study
from rvtool.grouping.choose import GroupingOptions
from rvtool.stats.block import Block
from rvtool.stats.pvalue import PValue


class Result(Protocol):
    @property
    def p(self) -> PValue: ...

    def row(self) -> Mapping[str, object]:
        """A value for each of the engine's columns."""


class Engine(Protocol):
    @property
    def columns(self) -> Sequence[str]: ...

    @property
    def notes(self) -> Sequence[str]:
        """What the log should say about the null model."""

    def test(self, block: Block, *, seed: int) -> Result: ...


@dataclass(frozen=True)
class Method:
    name: str
    trait_kinds: Sequence[str]
    joint: bool  # whether the traits are tested together, or each on its own samples
    fit: Callable[[Study], Engine]
    weights: tuple[float, float] | None  # the default Beta weights; None if the method takes none
    options: Mapping[str, Any] = field(default_factory=dict)  # the command's own, for the record
    by_variant: bool = False  # the engine then also has `test_variants`


@dataclass(frozen=True)
class GenotypeOptions:
    vcf: Sequence[Path] = ()
    bfile: Sequence[Path] = ()
    pfile: Sequence[Path] = ()
    dosage: bool = False
    min_gq: float = 0
    min_dp: float = 0
    any_filter: bool = False
    build: str | None = None


@dataclass(frozen=True)
class Filters:
    max_maf: Sequence[float] = (0.01,)
    min_mac: float = 5
    min_variants: int = 1
    max_missing: float = 0.15
    weights: Sequence[float] = ()
    region: Sequence[str] = ()
    gene: Sequence[str] = ()


@dataclass(frozen=True)
class RunOptions:
    out: Path
    seed: int = 1
    jobs: int | None = None
    dry_run: bool = False
    no_plots: bool = False
    write_samples: bool = False
    quiet: bool = False


@dataclass(frozen=True)
class Settings:
    genotypes: GenotypeOptions
    cohort: CohortOptions
    grouping: GroupingOptions
    filters: Filters
    run: RunOptions
