"""Dealing rows of a pool to carriers without replacement: a permutation that costs O(carriers)."""

from dataclasses import dataclass

import numpy as np

from rvtool.arrays import Array
from rvtool.jit import jit


@dataclass(frozen=True)
class Shuffle:
    """Carrier c takes one of the rows first[c] : first[c] + size[c], its stratum's part of the pool.

    Moves work best if neighbouring rows are alike; see `neighbour_order`.
    """

    first: Array
    size: Array

    @property
    def n_carriers(self) -> int:
        return len(self.first)

    def deal(self, n_states: int, rng: np.random.Generator) -> Array:
        return _deal(self.first, self.size, n_states, _stream(rng))

    def move(self, rows: Array, share: float, rng: np.random.Generator) -> Array:
        """A symmetric proposal that gives about `share` of each state's carriers another row."""
        return _move(rows, self.first, self.size, share * self.n_carriers, _stream(rng))


def neighbour_order(rows: Array) -> Array:
    """An order in which neighbouring rows are close: the Z-order curve through a grid of their values."""
    rows = rows[:, :60]
    bits = 60 // rows.shape[1]
    cells = ((np.tanh(rows / 3) + 1) * 2.0 ** (bits - 1)).astype(np.int64).clip(max=2**bits - 1)
    return np.argsort(_interleave(cells, bits), kind="stable")


def _stream(rng: np.random.Generator) -> Array:
    return rng.integers(0, 2**63, size=1, dtype=np.uint64)


@jit
def _interleave(cells: Array, bits: int) -> Array:
    code = np.zeros(len(cells), np.int64)
    for i in range(len(cells)):
        for bit in range(bits - 1, -1, -1):
            for cell in cells[i]:
                code[i] = (code[i] << 1) | ((cell >> bit) & 1)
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
def _deal(first: Array, size: Array, n_states: int, stream: Array) -> Array:
    rows = np.empty((n_states, len(first)), np.int32)
    taken = np.zeros((first + size).max(), np.bool_)
    for state in rows:
        for carrier in range(len(first)):
            row = first[carrier] + int(_uniform(stream) * size[carrier])
            while taken[row]:
                row = first[carrier] + int(_uniform(stream) * size[carrier])
            taken[row] = True
            state[carrier] = row
        for row in state:
            taken[row] = False
    return rows


@jit
def _move(rows: Array, first: Array, size: Array, n_moves: float, stream: Array) -> Array:
    rows = rows.copy()
    holder = np.full((first + size).max(), -1, np.int32)
    for state in rows:
        for carrier in range(len(state)):
            holder[state[carrier]] = carrier
        for _ in range(int(n_moves + _uniform(stream))):
            carrier = int(_uniform(stream) * len(state))
            old, span = state[carrier], float(size[carrier])
            # Deep in the tail few carriers can move, and a random row nearly always falls below the level.
            if n_moves < 4 and _uniform(stream) < 0.7:
                span **= _uniform(stream)
            offset = 1 + int(_uniform(stream) * span)
            offset = offset if _uniform(stream) < 0.5 else -offset
            new = first[carrier] + (old - first[carrier] + offset) % size[carrier]
            other = holder[new]
            if other >= 0:
                state[other] = old
            state[carrier], holder[old] = new, other
            holder[new] = carrier
        for row in state:
            holder[row] = -1
    return rows
