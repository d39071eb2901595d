"""The one resampler: P(statistic >= observed) under a null, with no floor at 1/B.

A state is a vector of standard normals and, if the null has a `Shuffle`, the rows of residuals dealt to
the carriers. The null turns a batch of states into statistics; it may also weight them, to condition
on something.

Plain draws go on until HITS of them reach the observed value. If a whole population falls short, subset
simulation (Au and Beck 2001) takes over: keep the top tenth, grow it back to a population with Markov
chains that never fall below that level, and repeat. The p-value is the product of the shares kept.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rvtool.arrays import Array
from rvtool.stats.pvalue import PValue
from rvtool.stats.shuffle import Shuffle

HITS = 100
POPULATION = 12_000
STATE_CELLS = 24_000_000  # larger states get smaller populations, which bounds time and memory
CHAIN = 10  # states in a Markov chain, and so also 1 / the share kept
ACCEPTANCE = 0.4
PLATEAU_ROUNDS = 20
LOG_FLOOR = math.log(1e-21)  # past this the tail is extrapolated


class Null(Protocol):
    @property
    def n_normals(self) -> int: ...

    @property
    def shuffle(self) -> Shuffle | None: ...

    def evaluate(self, normals: Array, rows: Array) -> tuple[Array, Array | None]:
        """Statistics and optional log weights, from normals (n_normals x B) and rows (B x carriers)."""


@dataclass(frozen=True)
class States:
    normals: Array
    rows: Array
    value: Array
    log_weight: Array
    ancestor: Array  # the plain draw that each state descends from

    def take(self, index: Array) -> "States":
        others = (self.rows, self.value, self.log_weight, self.ancestor)
        return States(self.normals.take(index, axis=1), *(array[index] for array in others))


def tail_probability(null: Null, observed: float, seed: int, *, tolerance: float = 1e-9) -> PValue:
    """P(statistic >= observed). Values within the relative `tolerance` of each other are ties."""
    sampler = _Sampler(null, np.random.Generator(np.random.SFC64(seed)), tolerance)
    target = observed - sampler.slack(observed)
    batches: list[States] = []
    for batch in sampler.plain_draws():
        batches.append(batch)
        value = np.concatenate([batch.value for batch in batches])
        weight = _relative(np.concatenate([batch.log_weight for batch in batches]))
        hits = weight[value >= target]
        if hits.sum() > 0 and hits.sum() ** 2 >= HITS * (hits**2).sum():
            p = (hits.sum() + 1) / (weight.sum() + 1)
            ties = hits.sum() - weight[value > observed + sampler.slack(observed)].sum()
            error = np.linalg.norm(weight * ((value >= target) - p)) / hits.sum()
            mid = p - 0.5 * ties / (weight.sum() + 1)
            return PValue(math.log(p), "resampled", float(error) / math.log(10), math.log(mid))
    return _split(sampler, batches, weight, target)


def _relative(log_weight: Array) -> Array:
    weight = np.exp(log_weight - log_weight.max())
    return weight / weight.mean()


def _split(sampler: "_Sampler", batches: list[States], weight: Array, target: float) -> PValue:
    n_plain = len(weight)
    level = sampler.next_level(batches, -math.inf, target)
    kept = _survivors(batches, level)
    share = weight[np.concatenate([batch.value for batch in batches]) >= level] / n_plain
    path = [(level, math.log(max(share.sum(), 1e-300)))]
    while level < target and path[-1][1] > LOG_FLOOR:
        chains = sampler.chains(kept.take(sampler.systematic(share)), level)
        batches = [next(chains) for _ in range(CHAIN)]
        level = sampler.next_level(batches, level, target)
        found, n_states = [_survivors(batches, level)], CHAIN * sampler.n_chains
        # A discrete statistic can leave few states above a plateau, so look for longer.
        for _ in range(CHAIN * PLATEAU_ROUNDS):
            if sum(len(states.value) for states in found) >= 2 * HITS:
                break
            found.append(_survivors([next(chains)], level))
            n_states += sampler.n_chains
        kept = _survivors(found, level)
        if not len(kept.value):
            return PValue(path[-1][1] + math.log(3 / n_states), "bound")
        share = np.full(len(kept.value), 1 / n_states)
        path.append((level, path[-1][1] + math.log(share.sum())))
    if level < target:
        return PValue(_extrapolate(path, target), "extrapolated")
    # Descendants of different plain draws are nearly independent (Chan and Lai 2013).
    families = np.bincount(kept.ancestor, share / share.sum())
    variance = max((families**2).sum() - 1 / n_plain, 0.0)
    return PValue(path[-1][1], "splitting", math.sqrt(variance) / math.log(10))


def _survivors(batches: list[States], level: float) -> States:
    parts = [batch.take(np.flatnonzero(batch.value >= level)) for batch in batches]
    return States(
        np.concatenate([part.normals for part in parts], axis=1),
        *(
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("rows", "value", "log_weight", "ancestor")
        ),
    )


def _extrapolate(path: list[tuple[float, float]], target: float) -> float:
    """Continue log p along the slope of the last levels: an upper bound if the tail is log-concave."""
    (earlier, log_earlier), (last, log_last) = path[max(0, len(path) - 8)], path[-1]
    if last <= earlier:
        return log_last
    return log_last + (target - last) * (log_last - log_earlier) / (last - earlier)


class _Sampler:
    """Draws states from a null, freely or above a level."""

    def __init__(self, null: Null, rng: np.random.Generator, tolerance: float) -> None:
        self.null, self.rng, self.tolerance = null, rng, tolerance
        cells = null.n_normals + (null.shuffle.n_carriers if null.shuffle else 0)
        self.n_chains = max(200, min(POPULATION, STATE_CELLS // max(cells, 1)) // CHAIN)
        self.step = 0.3  # the share of a state that one move renews

    def slack(self, value: float) -> float:
        return self.tolerance * abs(value) + 1e-14

    def plain_draws(self) -> Iterator[States]:
        drawn, size = 0, 256
        while drawn < CHAIN * self.n_chains:
            shuffle = self.null.shuffle
            rows = shuffle.deal(size, self.rng) if shuffle else np.empty((size, 0), np.int32)
            yield self._evaluated(self._normals(size), rows, np.arange(drawn, drawn + size))
            drawn += size
            size = min(drawn, self.n_chains)

    def next_level(self, batches: list[States], level: float, target: float) -> float:
        """The level that about a tenth of the states reach, or the first one above a plateau."""
        value = np.concatenate([batch.value for batch in batches])
        cut = float(np.partition(value, -(len(value) // CHAIN))[-(len(value) // CHAIN)])
        below, above = cut - self.slack(cut), cut + self.slack(cut)
        on_plateau = below <= level or (value >= below).mean() > 0.5
        if on_plateau and level == -math.inf and not (value >= above).any():
            on_plateau = False  # the chains need somewhere to start
        level = min(above if on_plateau else below, target)
        # A last, short step would cost a whole population and add nothing.
        return target if (value >= target).sum() >= len(value) / (3 * CHAIN) else level

    def systematic(self, share: Array) -> Array:
        """A starting state for each chain, each picked as nearly as possible in proportion to `share`."""
        points = (np.arange(self.n_chains) + self.rng.random()) / self.n_chains
        return np.searchsorted(np.cumsum(share) / share.sum(), points).clip(max=len(share) - 1)

    def chains(self, states: States, level: float) -> Iterator[States]:
        """Metropolis steps that leave the null, restricted to statistics >= level, unchanged."""
        while True:
            normals = self._normals(self.n_chains)
            normals *= np.float32(math.sqrt(self.step))
            normals += np.float32(math.sqrt(1 - self.step)) * states.normals
            shuffle = self.null.shuffle
            rows = shuffle.move(states.rows, self.step, self.rng) if shuffle else states.rows
            moved = self._evaluated(normals, rows, states.ancestor)
            odds = moved.log_weight - states.log_weight + self.rng.standard_exponential(self.n_chains)
            accept = (moved.value >= level) & (odds >= 0)
            self.step = min(1.0, max(1e-4, self.step * math.exp(2 * (accept.mean() - ACCEPTANCE))))
            states = States(
                np.where(accept, normals, states.normals),
                np.where(accept[:, None], rows, states.rows),
                np.where(accept, moved.value, states.value),
                np.where(accept, moved.log_weight, states.log_weight),
                states.ancestor,
            )
            yield states

    def _normals(self, size: int) -> Array:
        return self.rng.standard_normal((self.null.n_normals, size), dtype=np.float32)

    def _evaluated(self, normals: Array, rows: Array, ancestor: Array) -> States:
        value, log_weight = self.null.evaluate(normals, rows)
        weights = np.zeros(len(value)) if log_weight is None else log_weight
        return States(normals, rows, value.astype(float), weights, ancestor)
