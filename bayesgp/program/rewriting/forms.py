"""The coefficients of a linear combination of latent sites, by following each site through the trace."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.program.rewriting.graph import JOINS, MOVES, SUMS, Graph, Node, Values
from bayesgp.program.rewriting.plan import Source
from bayesgp.utilities.arrays import Array, Scalar, namespace


class Reading(NamedTuple):
    """How an array reads one source u: it holds scale · Σ_k weights[k] · u[entries[k]].

    The scale is kept apart, since it often depends on θ where the weights do not. The term then keeps its structure.
    """

    scale: Scalar
    weights: Any  # shape (k, ...); None is all 1
    entries: Any  # counted from 1. It is 0 for none, and NaN for one beyond the end of the site

    @property
    def filled(self) -> Array:
        """The weights, with 0 where there is no entry."""
        return namespace(self.entries).where(self.entries != 0, 1.0 if self.weights is None else self.weights, 0.0)

    def mapped(self, function: Callable[[Array], Array]) -> "Reading":
        return Reading(self.scale, None if self.weights is None else function(self.weights), function(self.entries))

    @property
    def entry(self) -> Array:
        """The entry that each row reads, if it reads only one."""
        return self.entries.max(axis=0)

    @property
    def reads_several(self) -> Array:
        """By row."""
        return ((self.entries > 0) & (self.entries < self.entry)).any(axis=0)

    @property
    def coefficient(self) -> Array:
        """The weight of `entry`. It is NaN in a row that reads several."""
        return namespace(self.entries).where(self.reads_several, np.nan, self.filled.sum(axis=0))

    def design(self, size: int) -> Array:
        """The weight of each of the source's entries in each row, shape (n, size)."""
        n, places = self.entries.shape[1], jnp.nan_to_num(self.entries).astype(int)
        design = jnp.zeros((n, size + 1)).at[np.arange(n), places].add(self.filled)[:, 1:]
        return jnp.where(jnp.isnan(self.entry)[:, None], np.nan, design)


Form = list[tuple[Source, Reading]]  # a sum


def _of_site(name: str, shape: tuple[int, ...], axis: int | None) -> Form:
    if axis is None:
        return [((name, 0), Reading(1.0, None, 1.0 + np.arange(math.prod(shape)).reshape(1, *shape)))]
    columns, rest = shape[axis], np.delete(shape, axis)
    entries = np.expand_dims(1.0 + np.arange(rest.prod()).reshape(rest), axis)
    place = np.indices(shape)[axis]
    return [((name, c), Reading(1.0, None, np.where(place == c, entries, 0.0)[None])) for c in range(columns)]


def _broadcast(reading: Reading, shape: tuple[int, ...]) -> Reading:
    def spread(array: Array) -> Array:
        return jnp.broadcast_to(
            array.reshape(-1, *[1] * len(shape)) if array.ndim == 1 else array, (len(array), *shape)
        )

    return reading.mapped(spread)


def _times(reading: Reading, factor: Array, is_uniform: bool) -> Reading:
    if is_uniform:
        return reading._replace(scale=reading.scale * jnp.ravel(factor)[0])
    weights = factor if reading.weights is None else reading.weights * factor
    return reading._replace(weights=jnp.broadcast_to(weights, reading.entries.shape))


def _moved(node: Node, reading: Reading, given: Sequence[Any], place: int, result: int) -> Reading:
    """Through an operation that only moves entries about. Those of its other arguments are no entries of the source."""
    primitive, parameters = node.equation.primitive, node.equation.params
    if node.name in JOINS:
        given = [
            each if k == 0 and node.name == "select_n" else jnp.zeros(jnp.shape(each)) for k, each in enumerate(given)
        ]
    if node.name == "select_n":  # which may choose otherwise at new rows
        reading = reading._replace(weights=reading.filled)

    def apply(array: Array, **changes: Any) -> Array:
        def one(part: Array) -> Array:
            found = primitive.bind(*given[:place], jnp.asarray(part), *given[place + 1 :], **parameters | changes)
            return found[result] if primitive.multiple_results else found

        return one(array[0])[None] if len(array) == 1 else jax.vmap(one)(array)

    moved, modes = reading.mapped(apply), jax.lax.GatherScatterMode
    if node.name == "gather" and parameters["mode"] == modes.PROMISE_IN_BOUNDS:  # which would take the last entry
        return moved._replace(entries=apply(reading.entries, mode=modes.FILL_OR_DROP, fill_value=np.nan))
    return moved


def _summed(reading: Reading, axes: Sequence[int]) -> Reading:
    def gathered(array: Array) -> Array:
        array = jnp.moveaxis(array, [1 + axis for axis in axes], range(len(axes)))
        return array.reshape(-1, *array.shape[1 + len(axes) :])

    return reading.mapped(gathered)


def _contracted(node: Node, reading: Reading, other: Array, place: int) -> Reading:
    """A matrix product, as a product of entries with the axes (summed, batch, left, right), and then a sum."""
    summed, batch = node.equation.params["dimension_numbers"]
    shapes = [atom.aval.shape for atom in node.equation.invars]
    free = [[axis for axis in range(len(shapes[k])) if axis not in (*summed[k], *batch[k])] for k in (0, 1)]

    def arranged(array: Array, k: int) -> Array:
        array = jnp.transpose(array, [0, *(1 + axis for axis in (*summed[k], *batch[k], *free[k]))])
        start = array.ndim - len(free[k]) * k
        return jnp.expand_dims(array, range(start, start + len(free[1 - k])))

    reading, factor = (
        reading.mapped(lambda array: arranged(array, place)),
        arranged(jnp.asarray(other)[None], 1 - place),
    )
    reading = _broadcast(reading, np.broadcast_shapes(reading.entries.shape[1:], factor.shape[1:]))
    return _summed(_times(reading, factor, False), range(len(summed[0])))


def _through(graph: Graph, node: Node, reading: Reading, given: Sequence[Any], place: int, result: int) -> Reading:
    """A reading by one argument of a linear operation, as one by a result."""
    if node.name in MOVES | JOINS:
        return _moved(node, reading, given, place, result)
    if node.name == "reduce_sum":
        return _summed(reading, node.equation.params["axes"])
    if node.name == "dot_general":
        return _contracted(node, reading, given[1 - place], place)
    reading = _broadcast(reading, graph.shapes[node.outputs[0]])
    if node.name in SUMS:
        return reading._replace(scale=-reading.scale) if (node.name, place) in (("neg", 0), ("sub", 1)) else reading
    factor = given[1 - place]
    return _times(reading, factor if node.name == "mul" else 1 / factor, graph.is_uniform(node.inputs[1 - place]))


def _joined(readings: Sequence[Reading]) -> Reading:
    if len(readings) == 1:
        return readings[0]
    weights = jnp.concatenate([each.scale * each.filled for each in readings])
    return Reading(1.0, weights, jnp.concatenate([each.entries for each in readings]))


def readings_of(
    graph: Graph, values: Values, cut: Sequence[int], axes: dict[str, int | None]
) -> list[dict[Source, Reading]]:
    """For each column of each variable of the cut, how it reads each source. `values` are at deviations of 0."""
    forms = {variable: _of_site(name, graph.shapes[variable], axes[name]) for name, variable in graph.own.items()}
    for node in graph.needed(cut):
        given = [values[variable] for variable in node.inputs]
        for result, output in enumerate(node.outputs if node.outputs[0] in graph.affine else ()):
            forms[output] = [
                (source, _through(graph, node, reading, given, place, result))
                for place, variable in enumerate(node.inputs)
                for source, reading in forms.get(variable, ())
            ]
    found = []
    for variable in cut:
        n, form = graph.shapes[variable][0], forms[variable]
        by_source = {source: _joined([each for own, each in form if own == source]) for source, _ in form}
        for c in range(math.prod(graph.shapes[variable][1:])):

            def column(array: Array, c: int = c, n: int = n) -> Array:
                return jnp.reshape(array, (len(array), n, -1))[:, :, c]

            found.append({source: reading.mapped(column) for source, reading in by_source.items()})
    return found
