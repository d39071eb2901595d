"""Dealing rows of a pool to carriers without replacement: a permutation that costs O(carriers)."""

from typing import NamedTuple

import numpy as np

from rvtool.arrays import Array
from rvtool.jit import jit, prefetch


class Shuffle(NamedTuple):
    """Carrier c takes one of the rows first[c] : first[c] + size[c] of the pool: its own stratum's.

    It adds that row, times dosage[e], to the sum of variant[e] for e in bounds[c] : bounds[c + 1].
    Moves work best if neighbouring rows are alike; see `neighbour_order`.
    """

    pool: Array  # float32
    first: Array
    size: Array
    bounds: Array
    variant: Array
    dosage: Array
    n_variants: int

    def deal(self, n_states: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The rows dealt (states x carriers) and the variants' sums (states x variants x traits)."""
        return _deal(self, n_states, _stream(rng))

    def move(self, rows: Array, sums: Array, share: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """A symmetric proposal that gives about `share` of each state's carriers another row."""
        return _move(self, rows.copy(), sums.copy(), share * len(self.first), _stream(rng))


def neighbour_order(rows: Array) -> Array:
    """An order in which neighbouring rows are close: the Z-order curve through a grid of their values."""
    rows = rows[:, :60]
    bits = min(60 // rows.shape[1], 30)
    cells = ((np.tanh(rows / 3) + 1) * 2.0 ** (bits - 1)).astype(np.int64).clip(max=2**bits - 1)
    return np.argsort(_interleave(cells, bits), kind="stable")


def _stream(rng: np.random.Generator) -> Array:
    return rng.integers(0, 2**63, size=1, dtype=np.uint64)


@jit
def _interleave(cells: Array, bits: int) -> Array:
    code = np.zeros(len(cells), np.int64)
    for i in range(len(cells)):
        for bit in range(bits - 1, -1, -1):
            for k in range(cells.shape[1]):
                code[i] = (code[i] << 1) | ((cells[i, k] >> bit) & 1)
    return code


@jit
def _uniform(stream: Array) -> float:
    """SplitMix64. Unlike a NumPy generator it is inlined, which the loops below depend on for speed."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    z = stream[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@jit
def _deal(shuffle: Shuffle, n_states: int, stream: Array) -> tuple[Array, Array]:
    pool, first, size, bounds, variant, dosage, n_variants = shuffle
    rows = np.empty((n_states, len(first)), np.int32)
    sums = np.zeros((n_states, n_variants, pool.shape[1]), np.float32)
    taken, address = np.zeros(len(pool), np.bool_), np.intp(pool.ctypes.data)
    for state in range(n_states):
        for carrier in range(len(first)):
            row = first[carrier] + int(_uniform(stream) * size[carrier])
            while taken[row]:
                row = first[carrier] + int(_uniform(stream) * size[carrier])
            taken[row] = True
            rows[state, carrier] = row
            prefetch(address + row * pool.strides[0])
        for carrier in range(len(first)):
            dealt = np.uintp(rows[state, carrier])
            taken[dealt] = False
            for entry in range(bounds[carrier], bounds[carrier + 1]):
                j, value = np.uintp(variant[entry]), dosage[entry]
                for k in range(pool.shape[1]):
                    sums[state, j, k] += value * pool[dealt, k]
    return rows, sums


@jit
def _move(shuffle: Shuffle, rows: Array, sums: Array, n_moves: float, stream: Array) -> tuple[Array, Array]:
    pool, first, size, bounds, variant, dosage, _ = shuffle
    holder = np.zeros(len(pool), np.int32)  # never cleared: an entry counts only if `rows` agrees
    for state in range(len(rows)):
        own = rows[state]
        for carrier in range(len(own)):
            holder[np.uint32(own[carrier])] = carrier
        for _ in range(int(n_moves + _uniform(stream))):
            carrier = int(_uniform(stream) * len(first))
            old, span = rows[state, carrier], float(size[carrier])
            # Deep in the tail few carriers can move, and a random row nearly always falls below the level.
            if n_moves < 4 and _uniform(stream) < 0.7:
                span **= _uniform(stream)
            offset = 1 + int(_uniform(stream) * span)
            offset = offset if _uniform(stream) < 0.5 else -offset
            new = old + offset
            new += size[carrier] * (int(new < first[carrier]) - int(new >= first[carrier] + size[carrier]))
            other = holder[new]
            swaps = rows[state, other] == new
            for side in range(2 if swaps else 1):
                who, gives, takes = (carrier, old, new) if side == 0 else (other, new, old)
                rows[state, who], holder[takes] = takes, who
                for entry in range(bounds[who], bounds[who + 1]):
                    j, value = np.uintp(variant[entry]), dosage[entry]
                    for k in range(pool.shape[1]):
                        sums[state, j, k] += value * (pool[np.uintp(takes), k] - pool[np.uintp(gives), k])
    return rows, sums
