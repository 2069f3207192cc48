"""Any sum of terms in one sparse factorisation, and the choice of each summand's kind of term.

| Summands | Term |
|---|---|
| those of a grouping with many levels | `Levels`, which is exact for intercepts and slopes |
| a graph | `Nodes`, which is exact |
| those too rough for a small basis, by their columns | `Neighbours` |
| any other | inducing points in the dense border, as `selection` chooses them |
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import numpy as np

from bayesgp.kernels import Graph, Group, Kernel, White
from bayesgp.kernels.smooths import Autoregressive
from bayesgp.kernels.stationary import Stationary
from bayesgp.linalg import Factored
from bayesgp.linalg.sites import each_output
from bayesgp.linalg.sparse_space import SparseSpace, SparseTerms
from bayesgp.linalg.sparse_term import SparseLayout
from bayesgp.terms.base import ENTRY, Prior, Representation
from bayesgp.terms.graph import Nodes
from bayesgp.terms.inducing import Grouping, InducingPoints, InducingTerm
from bayesgp.terms.latent_vecchia import Neighbours
from bayesgp.terms.levels import Levels
from bayesgp.terms.markov import markov_columns
from bayesgp.terms.selection import FEWEST_LEVELS, Allowance, Reference, border_sets, inducing_points, inducing_set
from bayesgp.terms.structure import distinct_rows, grouping, has_white, sum_of, used_columns
from bayesgp.utilities.arrays import Array, Latents
from bayesgp.utilities.errors import UnsupportedError

DENSE_WORK = 5e7  # rows times levels squared, up to which levels are quicker in a dense border than as a sparse term
LONG = 100  # times, beyond which a series in each group is quicker by its neighbours than as a block
MOST_BORDER = 1000  # inducing points beside a user's Vecchia


class SparseParts:
    """A kernel's sparse terms, as settled. Compiled code knows them by identity, and the layout is found once."""

    def __init__(self, *terms: Levels | Nodes | Neighbours) -> None:
        self.terms = terms
        self._layouts: dict[tuple[SparseParts, ...], SparseLayout] = {}

    def layout(self, outputs: Sequence["SparseParts"]) -> SparseLayout:
        """That of all outputs, of which this is the first."""
        if (key := tuple(outputs)) not in self._layouts:
            self._layouts[key] = SparseLayout([[term.pattern for term in own.terms] for own in outputs])
        return self._layouts[key]


class SparseSum(Representation):
    """A fit chooses it, or `Vecchia` becomes it under noise that is not normal."""

    stays_on_host = True

    parts: SparseParts = eqx.field(static=True, default=SparseParts())
    border: Any = None  # an `InducingPoints` without a grouping, whose designs are on all rows; None until settled
    neighbours: int = eqx.field(static=True, default=0)  # of each point, for the rough summands
    rank: int = eqx.field(static=True, default=0)  # of a border that was cut to so many points; 0 if it was not
    is_markov: bool = eqx.field(static=True, default=False)  # whether neighbours screen off all earlier points

    @property
    def _rough(self) -> list[Neighbours]:
        return [term for term in self.parts.terms if isinstance(term, Neighbours)]

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return self.border is not None and self.border.exact and not self._rough

    @property
    def local(self) -> bool:  # type: ignore[override]
        return self.border is not None and self.border.local and not self.rank

    @property
    def approximates(self) -> bool:  # type: ignore[override]
        return bool(self.rank or (self.neighbours and not self.is_markov))

    @property
    def starts_on_subset(self) -> bool:  # type: ignore[override]
        return bool(self._rough)

    @property
    def separates_terms(self) -> bool:  # type: ignore[override]
        """Between two rough summands of one term only a new row's neighbours would decide."""
        return all(len(term.summands) == 1 for term in self._rough)

    @property
    def resolution(self) -> str:  # type: ignore[override]
        return "rank" if self.rank else "neighbours"

    @classmethod
    def build(cls, settled: Sequence[Self], prior: Prior, truncated: bool = False) -> Factored:
        X, terms = prior.X, []
        for own, kernel in zip(settled, prior.kernels):
            border = tuple(InducingTerm.at(each, kernel, X[each.rows], truncated) for each in own.border.border)
            terms.append(SparseTerms(border, tuple(each.term(kernel, X) for each in own.parts.terms)))
        parts = each_output([own.parts for own in settled], prior.loc.shape[1])
        return SparseSpace.of(terms, X, parts[0].layout(parts))

    @classmethod
    def errors(cls, settled: Sequence[Self], prior: Prior, rows: np.ndarray) -> Latents:
        of_levels = [
            sum(
                (term.errors(kernel, prior.X, rows) for term in own.parts.terms if isinstance(term, Levels)),
                np.zeros(len(rows)),
            )
            for own, kernel in zip(settled, prior.kernels)
        ]
        return InducingPoints.errors([own.border for own in settled], prior, rows) + np.stack(of_levels, axis=1)

    def settle(self, kernel: Kernel, X: np.ndarray) -> Self:
        if self.border is not None and not self.rank:
            terms = (
                Neighbours.of(term.summands, kernel, X, self.neighbours) if isinstance(term, Neighbours) else term
                for term in self.parts.terms
            )
            return dataclasses.replace(self, parts=SparseParts(*terms))  # type: ignore[call-arg]
        reference = Reference([[kernel]], X, np.ones(1), np.ones(len(X)))
        if self.rank:
            return cut_to_rank(reference, self.rank)[0]  # type: ignore[return-value]
        has_length = [any(isinstance(leaf, Stationary | White) for leaf in term.leaves) for term in kernel.terms]
        rough = tuple(np.flatnonzero(has_length).tolist())
        found = sparse_sum(reference, Allowance(MOST_BORDER, error=0.0), [rough], self.neighbours)
        if found is None or not found[0]._rough:
            raise UnsupportedError(
                f"Vecchia needs a kernel with a length-scale, and beside it at most {MOST_BORDER:,} coefficients. "
                "Leave out approx=."
            )
        return dataclasses.replace(found[0], border=dataclasses.replace(found[0].border, exact=True), is_markov=False)  # type: ignore

    def with_typical_width(self, prior: Prior, k: int) -> Self:
        """That of kernel k, whose border knows how wide it is once truncated: twice as wide as at this θ."""
        terms = (InducingTerm.at(each, prior.kernels[k], prior.X[each.rows], True) for each in self.border.border)
        width = min(2 * sum(term.L.shape[1] for term in terms), self.border.sizes[0])
        return dataclasses.replace(self, border=dataclasses.replace(self.border, typical_width=width))  # type: ignore[call-arg]

    def doubled(self) -> Representation:
        return dataclasses.replace(self, neighbours=2 * self.neighbours, rank=2 * self.rank)  # type: ignore[call-arg]

    def dimension(self, kernel: Kernel, X: Array) -> int:
        return sum(term.pattern.size for term in self.parts.terms) + self.border.sizes[0]

    def width(self, rank: int) -> int:
        """As if a dense factor of this width took as much work."""
        if not self.parts.terms:
            return self.border.width(0)
        layout = self.parts.layout([self.parts])
        n, count = layout.columns.shape
        dense = self.border.width(0) + count
        return int((dense**2 + (layout.plan.work + 2 * dense * layout.plan.stored) / n) ** 0.5)

    def memory(self, n: int, outputs: int) -> float:
        stored = self.parts.layout([self.parts]).plan.stored if self.parts.terms else 0
        return 8 * outputs**2 * (4 * stored + 5 * n * self.border.width(0))

    def move_work(self, n: int, rank: int) -> float:
        blocks = sum(term.members.size * term.members.shape[1] for term in self._rough)
        return n * self.width(rank) * (self.width(rank) + ENTRY) + 2 * ENTRY * blocks

    def describe(self, kernel: Kernel, X: Array) -> list[str]:
        words = self.border.describe(kernel, X)
        for term in self.parts.terms:
            for j in term.summands:
                words[j] = repr(term)
        return words

    def __repr__(self) -> str:
        return f"a basis of rank {self.rank}" if self.rank else f"Vecchia(neighbours={self.neighbours})"


def _groupings(kernel: Kernel, X: np.ndarray, skipped: Sequence[int] = ()) -> list[tuple[Grouping, tuple[int, ...]]]:
    """Each grouping that has enough levels, with its summands."""
    of_summands = [() if j in skipped else grouping(each, X.shape[1]) for j, each in enumerate(kernel.terms)]
    found = []
    for columns in sorted(set(of_summands) - {()}):
        first, level = distinct_rows(X, columns)
        summands = tuple(j for j, own in enumerate(of_summands) if own == columns)
        found += [(Grouping(columns, X[first][:, list(columns)], level), summands)] * (len(first) >= FEWEST_LEVELS)
    return found


def _graphs(kernel: Kernel) -> dict[int, Graph]:
    return {j: summand for j, summand in enumerate(kernel.terms) if isinstance(summand, Graph)}


def long_series(kernel: Kernel, X: np.ndarray) -> list[int]:
    """The summands that are an autoregression within each level of a grouping, at many times."""
    return [
        j
        for j, summand in enumerate(kernel.terms)
        for leaf in summand.leaves
        if isinstance(leaf, Autoregressive) and grouping(summand, X.shape[1]) and len(np.unique(leaf.select(X))) > LONG
    ]


def has_levels(kernels: Sequence[Kernel], X: np.ndarray) -> bool:
    """Whether some summand is a graph, or has a grouping of many levels."""
    return any(_graphs(kernel) or _groupings(kernel, X) for kernel in kernels)


def needs_sparse(kernels: Sequence[Kernel], X: np.ndarray) -> bool:
    """Whether too many levels are left beside the one grouping that `InducingPoints` gives blocks."""
    if any(long_series(kernel, X) for kernel in kernels):
        return True
    counts = {each.columns: len(each.levels) for kernel in kernels for each, _ in _groupings(kernel, X)}
    nodes = sum(len(graph.network.nodes) for kernel in kernels for graph in _graphs(kernel).values())
    others = sum(sorted(counts.values())[:-1]) + nodes
    return max(len(X), others) * others**2 > DENSE_WORK


def _by_columns(kernel: Kernel, rough: Sequence[int], width: int) -> list[tuple[int, ...]]:
    """The rough summands in sets that have the same points. White noise, which has none, joins the first."""
    sets: dict[frozenset[int], list[int]] = {}
    for j in sorted(rough, key=lambda j: has_white(kernel.terms[j])):
        columns = frozenset(used_columns([kernel.terms[j]], width))
        sets.setdefault(columns or next(iter(sets), columns), []).append(j)
    return [tuple(sorted(each)) for each in sets.values()]


def is_markov(kernel: Kernel, width: int) -> bool:
    """Whether it is one Matérn kernel in one column, for which a few earlier points tell all that the past can."""
    leaves = [leaf for leaf in kernel.leaves if not isinstance(leaf, Group)]  # which only part one series from another
    return len(leaves) == 1 and markov_columns(kernel) == used_columns(leaves, width) != set()


def sparse_sum(
    reference: Reference, allowance: Allowance, rough: Sequence[tuple[int, ...]] = (), neighbours: int = 0
) -> tuple[SparseSum, ...] | None:
    """That of each kernel, whose `rough` summands get so many neighbours. None if the allowance does not suffice."""
    X, found = reference.X, []
    allowance = allowance.shared_by(reference.kernels[0])
    for k, kernel in enumerate(reference.kernels[0]):
        sets = _by_columns(kernel, rough[k] if rough else (), X.shape[1])
        if not set(long_series(kernel, X)) <= {j for summands in sets for j in summands}:
            return None
        terms: list[Any] = [Neighbours.of(summands, kernel, X, neighbours) for summands in sets]
        terms += [Nodes.of(j, graph, X) for j, graph in _graphs(kernel).items()]
        for levels, summands in _groupings(kernel, X, [j for term in terms for j in term.summands]):
            if (points := inducing_set(reference, k, summands, np.asarray(levels.ungrouped(X)), allowance)) is None:
                return None
            terms.append(Levels(levels, points))
        if (border := border_sets(reference, k, [j for term in terms for j in term.summands], allowance)) is None:
            return None
        are_series = all(is_markov(sum_of(kernel, summands), X.shape[1]) for summands in sets)
        rest = InducingPoints(border, exact=allowance.error is None)
        found.append(SparseSum(SparseParts(*terms), rest, neighbours, is_markov=are_series))
    return tuple(found)


def cut_to_rank(reference: Reference, rank: int) -> tuple[SparseSum, ...]:
    """With the levels and graphs exact, and all other summands on `rank` inducing points, whatever those miss."""
    found = sparse_sum(reference, Allowance(rank, error=1e-300, slack=np.inf))
    if found is None:
        raise UnsupportedError("Beside its groups, this model has too many coefficients, or too rough a kernel.")
    return tuple(dataclasses.replace(each, rank=rank) for each in found)  # type: ignore[call-arg]


def terms_for(reference: Reference, allowance: Allowance, is_sparse: bool) -> tuple[Any, ...] | None:
    """The representation of each kernel as a sum of terms, or None if the allowance does not suffice."""
    return sparse_sum(reference, allowance) if is_sparse else inducing_points(reference, allowance)
