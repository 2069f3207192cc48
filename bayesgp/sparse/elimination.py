"""The plan of a sparse Cholesky factorisation, which depends only on where the matrix is not 0. Davis (2006).

Once the columns are in order, column j of the factor has entries in its own rows of the matrix, and in
those of its children, which are the columns whose first entry below the diagonal is in row j.

NumPy is quick only on large arrays, so the columns are taken together in two ways. A *round* holds many short columns
that do not depend on each other. A *supernode* holds consecutive columns with the same rows, as a dense panel.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesgp.sparse.ordering import fill_reducing_order
from bayesgp.utilities.errors import InputError

ROUNDS, FULL = 24, 100  # the most rounds, and the fewest columns in one; a long chain is quicker in supernodes
SHORT, UNFILLED = 12, 200  # entries of a column in a round: in general, and if its children add none
FREE_ZEROS, ZERO_SHARE = 3000, 0.05  # that a supernode may store, since they cost less than another supernode would
SCATTER = 100  # multiplications that take as long as adding one entry at a place of its own
BATCH = 1_000_000  # entries that are looked up at once
LONGEST = 16_000  # entries of a column; the dense block that it leaves takes 2 GB


class Round(NamedTuple):
    """Columns that are eliminated at once. `entries`, `rows` and `column` run over what lies below their diagonal."""

    columns: slice
    pivots: np.ndarray  # the places of the diagonal in the storage
    entries: np.ndarray  # and those of the rest
    rows: np.ndarray
    column: np.ndarray  # counted from the round's first
    starts: np.ndarray  # of each column among the entries
    first: np.ndarray  # each pair of entries in one column, with first ≥ second
    second: np.ndarray
    targets: np.ndarray  # the place from which their product is taken


class Supernode(NamedTuple):
    """s columns with entries in b rows below them. Their panel, of shape (s + b, s), is stored by rows."""

    columns: slice
    below: np.ndarray
    stored: slice
    parent: int  # the supernode that holds the first of those rows; -1 if there are none
    inside: np.ndarray  # the positions of those rows among the parent's columns,
    outside: np.ndarray  # and then among the rows below the parent

    def panel(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of the square block on the diagonal, and of the block below it."""
        size = self.columns.stop - self.columns.start
        whole = values[self.stored].reshape(-1, size)
        return whole[:size], whole[size:]


@dataclass(eq=False)
class _Node:
    columns: list[int]
    below: np.ndarray
    round: int  # ROUNDS for a supernode
    zeros: int = 0
    is_absorbed: bool = field(default=False, init=False)

    def absorb(self, child: "_Node") -> None:
        """Take in a child's columns, if that stores few zeros."""
        rows = len(self.columns) + len(self.below)
        zeros = self.zeros + child.zeros + len(child.columns) * (rows - len(child.below))
        if zeros <= FREE_ZEROS + ZERO_SHARE * (rows + len(child.columns)) ** 2:
            child.columns += self.columns
            self.columns, self.zeros = child.columns, zeros
            child.is_absorbed, child.below = True, child.below[:0].copy()


def _union(parts: list[np.ndarray]) -> np.ndarray:
    joined = np.sort(np.concatenate(parts), kind="stable")  # which merges sorted runs
    return np.concatenate([joined[:1], joined[1:][joined[1:] != joined[:-1]]])


def _is_short(own: np.ndarray, below: np.ndarray) -> bool:
    return len(below) <= SHORT or len(below) == len(own) <= UNFILLED


def _full_rounds(columns: list[np.ndarray]) -> int:
    """About how many rounds would hold enough columns to pay. Only the short columns are followed."""
    height, waiting = np.zeros(len(columns), int), defaultdict[int, list[np.ndarray]](list)
    for j, own in enumerate(columns):
        children = waiting.pop(j, [])
        below = _union([own, *children]) if children and height[j] < ROUNDS else own
        if height[j] >= ROUNDS or not _is_short(own, below):
            height[j] = height[below] = ROUNDS
        elif len(below):
            waiting[int(below[0])].append(below[1:])
            height[below[0]] = max(height[below[0]], height[j] + 1)
    return int(np.sum(np.bincount(height)[:ROUNDS] >= FULL))


def _nodes(lower: sparse.csc_array) -> list[_Node]:
    """The columns of the rounds and then the supernodes, each after its children."""
    columns = [lower.indices[start:end] for start, end in pairwise(lower.indptr.tolist())]
    rounds, nodes, waiting = _full_rounds(columns), [], defaultdict[int, list[_Node]](list)
    for j, own in enumerate(columns):
        children = waiting.pop(j, [])
        below = _union([own, *(child.below[1:] for child in children)]) if children else own
        if len(below) > LONGEST:
            raise InputError(
                f"This model is too large: its {lower.shape[0]:,} effects are so interlinked that {len(below):,} of "
                f"them would be solved as one dense matrix, and the limit is {LONGEST:,}. Drop or merge a grouping."
            )
        height = max((child.round + 1 for child in children), default=0)
        node = _Node([j], below, height if height < rounds and _is_short(own, below) else ROUNDS)
        for child in sorted((each for each in children if each.round == ROUNDS), key=lambda each: -len(each.below)):
            node.absorb(child)
        nodes.append(node)
        if len(below):
            waiting[int(below[0])].append(node)
    return sorted((node for node in nodes if not node.is_absorbed), key=lambda node: node.round)


def pairs_within(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair first ≥ second of positions within one run, for runs with these starts."""
    position = np.arange(starts[-1])
    start = np.repeat(starts[:-1], np.diff(starts))
    counts = position - start + 1
    first = np.repeat(position, counts)
    return first, np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts - start, counts)


class Elimination:
    """For a symmetric matrix with entries at (rows, columns). It and its factor are stored in one flat array."""

    def __init__(self, size: int, rows: np.ndarray, columns: np.ndarray, order: np.ndarray | slice = slice(0)) -> None:
        """`order` is that of an earlier plan, or the leading columns of a new one."""
        places = rows.astype(np.intc), columns.astype(np.intc)
        pattern = sparse.csc_array((np.ones(len(rows), np.float32), places), (size, size))
        self.first_order = fill_reducing_order(pattern + pattern.T, order) if isinstance(order, slice) else order
        rows, columns = (np.argsort(self.first_order).astype(np.intc)[each] for each in pattern.tocoo().coords)
        places = np.maximum(rows, columns)[rows != columns], np.minimum(rows, columns)[rows != columns]
        nodes = _nodes(sparse.csc_array((np.ones(len(places[0]), bool), places), (size, size)))

        moved = np.concatenate([sorted(node.columns) for node in nodes])
        self.size, self.order = size, self.first_order[moved]
        self._position, renamed = np.argsort(self.order), np.argsort(moved)
        self._width = np.array([len(node.columns) for node in nodes])
        heights = self._width + [len(node.below) for node in nodes]
        self._start, self._first_key, self._offset = (
            np.r_[0, np.cumsum(each)] for each in (self._width, heights, heights * self._width)
        )
        self._owner = np.repeat(np.arange(len(nodes)), self._width)
        below = renamed[np.concatenate([node.below for node in nodes])]
        below_keys = size * np.repeat(np.arange(len(nodes)), heights - self._width) + below
        self._keys = np.sort(np.r_[size * self._owner + np.arange(size), below_keys])  # each node's rows in turn

        self.stored = int(self._offset[-1])
        self.diagonal = self._places(np.arange(size), np.arange(size))
        ends = np.searchsorted([node.round for node in nodes], np.arange(ROUNDS + 1))
        self.rounds = [self._round(start, end) for start, end in pairwise(ends) if start < end]
        self.supernodes = [self._supernode(k, ends[-1]) for k in range(ends[-1], len(nodes))]
        s, b = self._width.astype(float), heights - self._width
        self.work = float(np.sum(s**3 / 6 + s * b * (s + b) / 2 + SCATTER * b**2))

    def _places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        low, high = np.minimum(rows, columns), np.maximum(rows, columns)
        node = self._owner[low]
        wanted = self.size * node + high
        found = np.searchsorted(self._keys, wanted)
        place = self._offset[node] + (found - self._first_key[node]) * self._width[node] + low - self._start[node]
        return np.where(self._keys.take(found, mode="clip") == wanted, place, -1)

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where entries of the symmetric matrix are stored, or -1 for one that is outside the factor's pattern."""
        found, (rows, columns) = np.empty(rows.size, int), (each.ravel() for each in (rows, columns))
        for part in (slice(start, start + BATCH) for start in range(0, len(found), BATCH)):
            found[part] = self._places(self._position[rows[part]], self._position[columns[part]])
        return found

    def _rows(self, first: int, end: int) -> np.ndarray:
        """Those of some nodes, one node after another."""
        return self._keys[self._first_key[first] : self._first_key[end]] % self.size

    def _round(self, start: int, end: int) -> Round:
        pivots = self._offset[start:end]
        is_entry = np.ones(self._offset[end] - pivots[0], bool)
        is_entry[pivots - pivots[0]] = False
        rows = self._rows(start, end)[is_entry]
        starts = self._offset[start : end + 1] - pivots[0] - np.arange(end - start + 1)
        column, (first, second) = np.repeat(np.arange(end - start), np.diff(starts)), pairs_within(starts)
        entries, targets = pivots[0] + np.flatnonzero(is_entry), self._places(rows[first], rows[second])
        return Round(slice(start, end), pivots, entries, rows, column, starts, first, second, targets)

    def _supernode(self, k: int, first: int) -> Supernode:
        columns, stored = (slice(int(each[k]), int(each[k + 1])) for each in (self._start, self._offset))
        below = self._rows(k, k + 1)[self._width[k] :]
        if not len(below):
            return Supernode(columns, below, stored, -1, below, below)
        parent = self._owner[below[0]]
        positions, width = np.searchsorted(self._rows(parent, parent + 1), below), self._width[parent]
        inside, outside = positions[positions < width], positions[positions >= width] - width
        return Supernode(columns, below, stored, int(parent - first), inside, outside)
