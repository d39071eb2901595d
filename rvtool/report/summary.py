"""What a finished table says about the scan as a whole: lambda, the threshold and the hits."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from rvtool.arrays import Array
from rvtool.report.tables import as_text, read_columns

log = logging.getLogger(__name__)

FAMILY_LEVEL = 0.05


@dataclass(frozen=True)
class Points:
    """The rows of OUT.tsv, as arrays."""

    name: Array
    series: Array  # the mask, bound and trait, as far as they differ between rows
    chrom: Array
    pos: Array
    neg_log10_p: Array
    mid_p: Array

    @property
    def threshold(self) -> float:
        """Bonferroni's, over the rows."""
        return FAMILY_LEVEL / len(self.name)

    @property
    def hits(self) -> Array:
        """The best row of each name that passes the threshold, best first."""
        passing = np.flatnonzero(self.neg_log10_p >= -math.log10(self.threshold))
        passing = passing[np.argsort(-self.neg_log10_p[passing], kind="stable")]
        return passing[np.sort(np.unique(self.name[passing], return_index=True)[1])]

    def by_series(self) -> dict[str, Array]:
        return {label: self.series == label for label in dict.fromkeys(self.series.tolist())}


def read_points(path: Path) -> Points:
    wanted = (
        "gene",
        "variant",
        "mask",
        "max_maf",
        "trait",
        "chrom",
        "start",
        "pos",
        "neg_log10_p",
        "p",
        "p_mid",
    )
    columns = read_columns(path, wanted)
    if "variant" in columns:
        series = np.full(len(columns["p"]), "variants")
    else:
        others = ([f"MAF ≤ {value}" for value in columns["max_maf"]], columns["trait"])
        parts = [columns["mask"], *(part for part in others if len(set(part)) > 1)]
        series = np.array([", ".join(map(as_text, labels)) for labels in zip(*parts)])
    return Points(
        np.array([as_text(name) for name in columns.get("gene") or columns["variant"]], object),
        series,
        np.array([as_text(names).partition(",")[0] for names in columns["chrom"]]),
        np.array(columns.get("start") or columns["pos"], dtype=float),
        np.array(columns["neg_log10_p"], dtype=float),
        np.array(columns.get("p_mid") or columns["p"], dtype=float),
    )


def genomic_lambda(p: Array) -> float:
    """The median chi-square (1 df) that the p-values imply, over its null value."""
    quantile = NormalDist().inv_cdf
    return (quantile(float(np.median(p)) / 2) / quantile(0.25)) ** 2


def summarise(path_of: Callable[[str], Path], *, plots: bool) -> dict[str, Any]:
    """Log and return the summary of the table at path_of("tsv"), and draw the plots beside it."""
    points = read_points(path_of("tsv"))
    lambdas = {
        label: round(genomic_lambda(points.mid_p[rows]), 3) for label, rows in points.by_series().items()
    }
    log.info("lambda: " + "; ".join(f"{value} ({label})" for label, value in lambdas.items()))
    hits = points.name[points.hits].tolist()
    named = f": {', '.join(hits[:10])}{', ...' * (len(hits) > 10)}" if hits else ""
    log.info(f"{len(hits)} pass p <= {points.threshold:.2g} (0.05 / {len(points.name)} tests){named}")
    if plots:
        from rvtool.report.plots import manhattan_plot, qq_plot, save

        save(qq_plot(points.neg_log10_p, points.mid_p, points.by_series()), path_of("qq.png"))
        save(manhattan_plot(points), path_of("manhattan.png"))
    return {"lambda": lambdas, "threshold": points.threshold, "hits": len(hits)}
