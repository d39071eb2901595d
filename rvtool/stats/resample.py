"""The one resampler: P(statistic >= observed) under a null, with no floor at 1/B.

Free draws go on until HITS of them reach the observed value. If FREE_DRAWS fall short, subset simulation
(Au and Beck 2001) takes over: keep the top tenth, grow it back to a population with Markov chains that
never fall below that level, and repeat. The p-value is the product of the shares kept.
"""

import math

import numpy as np

from rvtool.arrays import Array
from rvtool.stats.pvalue import PValue
from rvtool.stats.sampler import Null, Sampler, States, at_least

HITS = 64
FREE_DRAWS = 4096
CHAIN = 10  # states in a Markov chain, and so also 1 / the share kept
# Chains by forecast -log10 p: most where exome-wide significance is decided, fewest where it is beyond doubt.
CHAINS_BY_DEPTH = {2: 300, 3: 500, 5: 1400, 8: 1400, 13: 900, 21: 700, 26: 120}
STATE_CELLS = 2_500_000  # larger states get fewer chains, which bounds time and memory
PLATEAU_ROUNDS = 20
LOG_FLOOR = math.log(1e-21)  # past this the tail is extrapolated
LN10 = math.log(10)

Path = list[tuple[float, float]]  # levels and their log probabilities


def tail_probability(null: Null, observed: float, seed: int, *, tolerance: float = 1e-9) -> PValue:
    """P(statistic >= observed). Values within the relative `tolerance` of each other are ties."""
    sampler = Sampler(null, seed)
    target, beyond = _tie_range(observed, tolerance)
    most_chains = max(100, STATE_CELLS // sampler.state_size)
    batches = [sampler.draw(128)]
    while True:
        value = np.concatenate([batch.value for batch in batches])
        log_weight = np.concatenate([batch.log_weight for batch in batches])
        weight = np.exp(log_weight - log_weight.max())
        weight /= weight.mean()
        hits = weight[value >= target]
        if hits.sum() > 0 and hits.sum() ** 2 >= HITS * (hits**2).sum():
            p = hits.sum() / len(value)
            mid = (p + weight[value > beyond].sum() / len(value)) / 2
            error = float(np.linalg.norm(weight * ((value >= target) - p)) / hits.sum())
            return PValue(min(0.0, math.log(p)), "resampled", error / LN10, math.log(mid))
        if len(value) >= min(FREE_DRAWS, CHAIN * most_chains):
            return _split(sampler, batches, weight, target, tolerance, most_chains)
        batches.append(sampler.draw(min(len(value), 512, most_chains)))


def _tie_range(value: float, tolerance: float) -> tuple[float, float]:
    slack = tolerance * abs(value) + 1e-14
    return value - slack, value + slack


def _split(
    sampler: Sampler, batches: list[States], weight: Array, target: float, tolerance: float, most_chains: int
) -> PValue:
    value = np.concatenate([batch.value for batch in batches])
    level = min(_next_level(value, -math.inf, target, tolerance), value.max())
    kept, share = at_least(level, batches), weight[value >= level] / len(value) + 1e-300
    path = [(level, math.log(share.sum()))]
    first_guide = [
        (float(np.quantile(value, 0.9)), -LN10),
        (float(np.quantile(value, 0.995)), math.log(0.005)),
    ]
    while level < target and path[-1][1] > LOG_FLOOR:
        forecast = -_extrapolate(path if len(path) > 2 else first_guide, target) / LN10
        n_chains = min(
            int(np.interp(forecast, list(CHAINS_BY_DEPTH), list(CHAINS_BY_DEPTH.values()))), most_chains
        )
        chains = sampler.chains(kept, share, n_chains, level)
        batches = [next(chains) for _ in range(CHAIN)]
        level = _next_level(np.concatenate([batch.value for batch in batches]), level, target, tolerance)
        found, n_states = [at_least(level, batches)], CHAIN * n_chains
        # A discrete statistic can leave few states above a plateau, so look for longer.
        while sum(len(part.value) for part in found) < n_chains / 4 and len(found) < CHAIN * PLATEAU_ROUNDS:
            found.append(at_least(level, [next(chains)]))
            n_states += n_chains
        kept = at_least(level, found) if len(found) > 1 else found[0]
        if not len(kept.value):
            return PValue(path[-1][1] + math.log(3 / n_states), "bound")
        share = np.full(len(kept.value), 1 / n_states)
        path.append((level, path[-1][1] + math.log(share.sum())))
    if level < target:
        return PValue(_extrapolate(path, target), "extrapolated")
    # Descendants of different free draws are nearly independent (Chan and Lai 2013).
    families = np.bincount(kept.ancestor, share / share.sum())
    variance = max((families**2).sum() - 1 / len(value), 0.0)
    return PValue(min(0.0, path[-1][1]), "splitting", math.sqrt(variance) / LN10)


def _next_level(value: Array, level: float, target: float, tolerance: float) -> float:
    """The level that about a tenth of the states reach, or the first one above a plateau."""
    if (value >= target).sum() >= len(value) / (3 * CHAIN):
        return target  # a last, short step would cost a whole population and add nothing
    rank = len(value) - len(value) // CHAIN
    below, above = _tie_range(float(np.partition(value, rank)[rank]), tolerance)
    on_plateau = below <= level or (value >= below).mean() > 0.5
    return min(above if on_plateau else below, target)


def _extrapolate(path: Path, target: float) -> float:
    """Continue log p along the slope of the last levels: an upper bound if the tail is log-concave."""
    (earlier, log_earlier), (last, log_last) = path[max(0, len(path) - 8)], path[-1]
    if last <= earlier:
        return log_last
    return log_last + (target - last) * (log_last - log_earlier) / (last - earlier)
