"""The hits of a finished run, gathered from its tables."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rvtool.report.record import Record, is_by_variant
from rvtool.report.summary import Results
from rvtool.report.tables import as_text, read_rows

Row = dict[str, str]
NORMAL_95 = 1.959964


class TraitEffect(NamedTuple):
    trait: str
    beta: float
    se: float


@dataclass
class Hit:
    row: Row  # of OUT.genes.tsv, or of OUT.tsv for a single variant
    test: Row = field(default_factory=dict)  # its best row of OUT.tsv
    variants: list[Row] = field(default_factory=list)
    dropped_traits: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.row.get("gene") or self.row["variant"]

    @property
    def lead(self) -> Row | None:
        """The variant whose loss costs the most."""
        known = [row for row in self.variants if row["p_without"] != "NA"]
        return min(known, key=lambda row: float(row["neg_log10_p_without"]), default=None)

    def effects(self, traits: list[str]) -> list[TraitEffect]:
        row = self.variants[0] if "variant" in self.row and self.variants else self.test
        if "odds_ratio" in row:
            low, estimate, high = (math.log(number(row[f"odds_ratio{end}"])) for end in ("_low", "", "_high"))
            return [TraitEffect(row["trait"], estimate, (high - low) / 2 / NORMAL_95)]
        for beta, se in (("beta", "se"), ("log_or", "log_or_se")):
            if beta in row:
                return [TraitEffect(row["trait"], number(row[beta]), number(row[se]))]
        own = [trait for trait in traits if f"beta_{trait}" in row]
        return [TraitEffect(trait, number(row[f"beta_{trait}"]), number(row[f"se_{trait}"])) for trait in own]


def number(cell: str) -> float:
    return math.nan if cell == "NA" else float(cell)


def single_variant_depth(row: Row) -> float:
    """-log10 of the variant's smallest p-value over the traits."""
    names = [name for name in row if name.startswith("p_")][:-2]
    return max((-math.log10(float(row[name])) for name in names if row[name] != "NA"), default=0.0)


def gather_hits(results: Results, record: Record, path_of: Callable[[str], Path], most: int) -> list[Hit]:
    """Best first."""
    by_variant, wanted = is_by_variant(record), results.units.hits(results.threshold)[:most].tolist()
    key = ("variant", "chrom", "pos", "alt") if by_variant else ("gene", "trait")

    def rows_of(suffix: str, column: str, names: set[str]) -> list[Row]:
        rows = (row for row in read_rows(path_of(suffix)) if as_text(row[column]) in names) if names else ()
        return [{name: as_text(cell) for name, cell in row.items()} for row in rows]

    names = set(results.units.name[wanted])
    candidates = rows_of("tsv" if by_variant else "genes.tsv", key[0], names)
    candidates.sort(key=lambda row: -float(row["neg_log10_p"]))
    hits = {tuple(row[k] for k in key): Hit(row, row) for row in candidates[: len(wanted)]}
    for row in rows_of("variants.tsv", key[0], names):
        if hit := hits.get(tuple(row[k] for k in key)):
            hit.variants.append(row)
    for row in [] if by_variant else rows_of("tsv", "gene", names):
        hit = hits.get((row["gene"], row["trait"]))
        if hit and (row["mask"], row["max_maf"]) == (hit.row["best_mask"], hit.row["best_max_maf"]):
            hit.test = row
    by_gene = {hit.name: hit for hit in hits.values()}
    for row in rows_of("elimination.tsv", "gene", names) if path_of("elimination.tsv").exists() else ():
        if row["gene"] in by_gene:
            by_gene[row["gene"]].dropped_traits.append(row["trait"])
    return list(hits.values())
