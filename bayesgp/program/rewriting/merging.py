"""The one GP that a sum of latent sites is.

A row that holds c_i u(x_i), for a site u with kernel k, has covariance c_i c_j k(x_i, x_j) with another. So each site
adds summands to the kernel, and its inputs, levels and coefficients become the GP's inputs, after the columns of X.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.kernels import Constant, Group, Kernel, White
from bayesgp.kernels.base import Leaf, Product
from bayesgp.kernels.coefficients import Weights
from bayesgp.kernels.factors import Loadings, Multiplier
from bayesgp.priors import current_record
from bayesgp.process import GaussianProcess
from bayesgp.program.handlers import Message
from bayesgp.program.rewriting.forms import Reading
from bayesgp.program.rewriting.linear import LinearRun
from bayesgp.program.rewriting.plan import TermPlan
from bayesgp.program.rewriting.sites import process_of
from bayesgp.terms.base import Prior
from bayesgp.terms.structure import used_columns
from bayesgp.utilities.arrays import Array, Scalar, namespace

LEVELS = ("level", "copy")  # the inputs that only say which rows belong together


def size_of(site: Message, axis: int | None) -> int:
    """The number of entries in each of a site's sources."""
    shape = site["fn"].shape()
    return math.prod(shape) // (1 if axis is None else shape[axis])


def root_of(site: Message, column: int, size: int) -> Array:
    """L, such that a source of a GP is L times standard normal numbers."""
    gp = process_of(site)
    assert gp is not None
    root = gp.roots()[column % len(gp.kernels)]
    return jnp.kron(jnp.eye(size // len(root)), root)


def inputs_of(reading: Reading, points: Array | None) -> dict[str, Array]:
    """By label, the columns that a term may need. `points` are the inputs of its site, if that is a GP."""
    xp, entry = namespace(reading.entries, points), reading.entry
    found = {"level": entry - 1, "multiplier": reading.coefficient}
    if points is not None:
        copy, point = xp.divmod(xp.maximum(xp.nan_to_num(entry), 1).astype(int) - 1, len(points))
        rows = xp.where(entry[:, None] > 0, points[point], 1.0 + entry[:, None])  # any number if the row reads none
        found |= {f"input {j}": rows[:, j] for j in range(points.shape[1])}
        found["copy"] = copy + 0 * entry  # in a plate of GPs
    return found


def scaled(summand: Kernel, scale: Scalar) -> Kernel:
    """A summand times scale²."""
    if isinstance(scale, float) and abs(scale) == 1:
        return summand
    if isinstance(summand, Product):
        return Product(scaled(summand.left, scale), summand.right)
    assert isinstance(summand, Leaf)
    return summand.changed(amplitude=jnp.abs(scale) * summand.amplitude)


def on_columns(summand: Kernel, place: Callable[[int], int], white: Callable[[Leaf], Leaf] | None = None) -> Kernel:
    """A summand with each of its columns at another place, and perhaps another kernel for white noise."""

    def moved(leaf: Leaf) -> Leaf:
        if isinstance(leaf, White) and white is not None:
            return white(leaf)
        return leaf.changed(columns=tuple(map(place, leaf.columns)) if used_columns([leaf], 0) else ())

    return jax.tree.map(moved, summand, is_leaf=lambda node: isinstance(node, Leaf))


class _Inputs:
    """The columns of X, and after them those that the terms add."""

    def __init__(self, X: Array) -> None:
        self.blocks: list[Array] = [jnp.reshape(X, (len(X), -1))]

    def add(self, block: Array) -> tuple[int, ...]:
        start = sum(each.shape[1] for each in self.blocks)
        self.blocks.append(block.reshape(len(block), -1))
        return tuple(range(start, start + self.blocks[-1].shape[1]))


def _summands(term: TermPlan, site: Message, size: int, reading: Reading, inputs: _Inputs) -> list[Kernel]:
    gp, one, column = process_of(site), jnp.ones(()), term.source[1]
    if term.is_dense:
        columns = inputs.add(reading.design(size))
        if gp is None:
            return [Multiplier(one, columns=columns)]
        return [Loadings(root_of(site, column, size), amplitude=one, columns=columns)]
    has_copies = gp is not None and size > len(gp.X)
    values, places = inputs_of(reading, gp and gp.X), dict(term.shared)

    def place(label: str) -> int:
        if label not in places:
            (places[label],) = inputs.add(values[label])
        return places[label]

    def independent(white: Leaf) -> Leaf:
        if term.is_by_row:
            return white.changed(columns=())
        return Group(place("level"), amplitude=white.amplitude)

    kernel = White(one) if gp is None else gp.kernels[column % len(gp.kernels)]
    summands = [on_columns(each, lambda j: place(f"input {j}"), independent) for each in kernel.terms]
    factors: list[Kernel] = [Group(place("copy"), amplitude=one)] if has_copies else []
    factors += [Multiplier(one, columns=place("multiplier"))] if term.is_multiplied else []
    return [functools.reduce(operator.mul, factors, summand) for summand in summands]


def _site_mean(term: TermPlan, gp: GaussianProcess, reading: Reading) -> Array:
    """The part of the term that is the GP's own mean."""
    places = (jnp.nan_to_num(reading.entries).astype(int) - 1) % len(gp.X)
    return reading.scale * jnp.sum(reading.filled * gp.own_mean[places, term.source[1]], axis=0)


def merged(terms: Sequence[TermPlan], run: LinearRun, X: Array) -> GaussianProcess:
    """The GP of the run's linear combinations. The record gets the names of its summands and its means."""
    record, inputs, C = current_record(), _Inputs(X), run.offset.shape[1]
    summands: list[list[tuple[str, Kernel]]] = [[] for _ in range(C)]
    means: dict[tuple[str, int], Array] = {}
    for term in terms:
        name, site = term.source[0], run.sites[term.source[0]]
        reading, gp = run.readings[term.output][term.source], process_of(site)
        found = _summands(term, site, size_of(site, run.axes[name]), reading, inputs)
        if len({other.output for other in terms if other.source[0] == name}) > 1:
            name = f"{name}[{term.output}]"
        for summand in found:
            own = summand.name or f"{name}: coefficients" if isinstance(summand, Weights) else name
            summands[term.output].append((own, scaled(summand, reading.scale)))
        if gp is not None and not any(leaf.groups_rows for each in found for leaf in each.leaves):
            means[name, term.output] = means.get((name, term.output), 0.0) + _site_mean(term, gp, reading)
    approx = next((gp.approx for name in run.axes if (gp := process_of(run.sites[name])) and gp.approx), None)
    record.has_effects |= any(leaf.groups_rows for own in summands for _, each in own for leaf in each.leaves)
    return assembled(summands, jnp.hstack(inputs.blocks), run.offset, means, approx)


def assembled(
    summands: Sequence[Sequence[tuple[str, Kernel]]],
    inputs: Array,
    loc: Array,
    means: dict[tuple[str, int], Array],
    approx: Any,
) -> GaussianProcess:
    """From each output's named summands, the whole mean, and the parts of it that belong to a name in an output."""
    record, C = current_record(), loc.shape[1]
    record.terms = tuple(tuple(name for name, _ in own) for own in summands)
    record.means = tuple(name for name, _ in means)
    nothing = Constant(jnp.zeros(()), columns=())
    kernels = tuple(functools.reduce(operator.add, [each for _, each in own] or [nothing]) for own in summands)
    parts = [part[:, None] * np.eye(C)[c] for (_, c), part in means.items()]
    rest = loc - jnp.stack([kernel.mean(inputs) for kernel in kernels], axis=1) - sum(parts)
    return GaussianProcess.of(Prior(kernels, inputs, loc, jnp.hstack([rest, *parts])), approx)
