"""Plain permutation draws, which share no code with rvtool's resampler."""

import numba
import numpy as np

BATCH = 20_000


@numba.njit(cache=True)
def _draw(values, pool, starts, variant, group, n_variants, n_draws, rng):
    """Partial Fisher-Yates shuffles of each group's part of `pool`; carriers come group by group."""
    sums = np.zeros((n_draws, n_variants, values.shape[1]))
    picks = np.empty((n_draws, len(variant)), np.int32)
    for draw in range(n_draws):
        used = 0
        for carrier in range(len(variant)):
            if carrier == 0 or group[carrier] != group[carrier - 1]:
                used = starts[group[carrier]]
            other = used + int(rng.random() * (starts[group[carrier] + 1] - used))
            person = pool[other]
            pool[other], pool[used] = pool[used], person
            used += 1
            picks[draw, carrier] = person
            for k in range(values.shape[1]):
                sums[draw, variant[carrier], k] += values[person, k]
    return sums, picks


def draws(rng, genotypes, values, groups, n_draws):
    """Batches of (each variant's sum of `values`, the people dealt to the carriers), and the carriers.

    Nobody may carry two alleles. People are exchanged only within their group.
    """
    carriers, variant = np.nonzero(np.nan_to_num(genotypes))
    order = np.argsort(groups[carriers], kind="stable")
    carriers, variant = carriers[order], variant[order]
    pool, starts = np.argsort(groups, kind="stable"), np.append(0, np.cumsum(np.bincount(groups)))
    arguments = (
        np.ascontiguousarray(values, float),
        pool,
        starts,
        variant,
        groups[carriers],
        genotypes.shape[1],
    )
    return (_draw(*arguments, BATCH, rng) for _ in range(n_draws // BATCH)), carriers


def arrangement_at(rng, level, genotypes, values, groups, statistic, n_draws):
    """A reordering of the people, within groups, whose exact p-value is near `level`; and that p-value."""
    batches, carriers = draws(rng, genotypes, values, groups, n_draws)
    rank = round(level * n_draws)
    top, top_picks, floor = np.empty(0), np.empty((0, len(carriers)), int), -np.inf
    for sums, picks in batches:
        value = statistic(sums)
        kept = value >= floor
        if kept.any():
            top, top_picks = np.append(top, value[kept]), np.vstack([top_picks, picks[kept]])
            floor = np.sort(top)[-rank] - 1e-9 * abs(np.sort(top)[-rank]) if len(top) > rank else floor
            top, top_picks = top[top >= floor], top_picks[top >= floor]
    above = top > top.min() + 1e-9 * abs(top.min())
    if above.sum() * len(top) > rank**2:  # of a discrete statistic's two neighbouring p-values, the nearer
        top, top_picks = top[above], top_picks[above]
    order = np.arange(len(groups))
    for carrier, person in zip(carriers, top_picks[top.argmin()]):
        place = np.flatnonzero(order == person)[0]
        order[[carrier, place]] = order[[place, carrier]]
    return order, len(top) / n_draws
