"""Pooling variants into one column that holds each person's largest dosage, as SAIGE and regenie do."""

from dataclasses import replace
from typing import Any

import numpy as np

from rvtool.arrays import Array
from rvtool.genotypes.prepare import SLACK
from rvtool.stats.block import Block


def pool_numbers(mac: Array, collapse_mac: float, max_columns: int) -> Array:
    """Each variant's column, counted in order of first appearance.

    Variants of at most `collapse_mac` minor alleles share one. If there are still too many columns, the
    commonest variants keep a quarter of `max_columns`, and runs of the others share another quarter.
    """
    leader, rare = np.arange(len(mac)), mac <= collapse_mac * SLACK
    leader[rare] = rare.argmax()
    if (~rare).sum() + rare.any() > max_columns:
        alone = np.flatnonzero(~rare)
        crowd = np.sort(alone[np.argsort(-mac[alone], kind="stable")][max_columns // 4 :])
        for run in np.array_split(crowd, max_columns // 4):
            leader[run] = run[0]
    return np.unique(leader, return_inverse=True)[1]


def pooled(block: Block, column: Array) -> Block:
    """A pool has its members' mean weight, and the missing calls and `source` of its first."""
    _, first, sizes = np.unique(column, return_index=True, return_counts=True)
    n, is_first = block.n_samples, np.isin(np.arange(block.n_variants), first)
    sample, variant, dosage = replace(block, end=np.where(is_first, block.end, block.split)).entries()
    place = np.arange(len(variant)) - np.searchsorted(variant, variant)
    imputed = place >= (block.split - block.start)[variant]
    cell, before = column[variant] * n + sample, np.bincount(column[variant], dosage * ~imputed, len(first))
    order = np.lexsort([-dosage, imputed, cell])
    order = order[np.append(True, np.diff(cell[order]) != 0)]
    order = order[np.argsort(2 * column[variant[order]] + imputed[order], kind="stable")]
    owner, imputed, dosage = column[variant[order]], imputed[order], dosage[order]
    bounds = np.searchsorted(2 * owner + imputed, np.arange(2 * len(first) + 1))
    # People with two of a pool's variants count once.
    share = (np.bincount(owner, dosage * ~imputed, len(first)) + 1e-12) / (before + 1e-12)
    fields: dict[str, Any] = {"start": bounds[:-1:2], "split": bounds[1::2], "end": bounds[2::2]}
    fields |= {name: np.bincount(column, getattr(block, name)) * share for name in ("maf", "mac")}
    weight = np.bincount(column, block.weight) / sizes
    return replace(block.select(first), sample=sample[order], dosage=dosage, weight=weight, **fields)
