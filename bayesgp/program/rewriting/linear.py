"""One run of a program, read as a few linear combinations of its latent sites and a distribution of y given those."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.program.handlers import Message, unwrap
from bayesgp.program.rewriting.forms import Reading, readings_of
from bayesgp.program.rewriting.graph import Graph
from bayesgp.program.rewriting.plan import Source
from bayesgp.program.rewriting.sites import arrays_in, process_of, value_of, with_arrays
from bayesgp.program.rewriting.visiting import Choices, Sites, visit
from bayesgp.utilities.arrays import Array


def at_deviations(deviations: dict[str, Array]) -> Choices:
    """The choices that give some sites these deviations."""
    return {name: functools.partial(value_of, deviation=deviation) for name, deviation in deviations.items()}


def at_mean(site: Message) -> Array:
    """The choice of no deviation."""
    return value_of(site, jnp.zeros(site["fn"].shape()))


class LinearRun:
    """The program is traced in the deviations of the sites that have `axes`. The others keep their values in `sites`.

    If some of the former enter in no linear way, they are `unfit`, and nothing else is known.
    """

    def __init__(
        self, model: Callable[..., Any], X: Array, y: Array | None, observed: str, sites: Sites, axes: dict[str, Any]
    ) -> None:
        self.sites, self.axes = sites, axes

        def results(deviations: list[Array], X: Array) -> dict[str, list[Any]]:
            found = visit(model, X, y, observed, at_deviations(dict(zip(axes, deviations))), sites)
            site = found.pop(observed)
            self._noise = site["fn"], site["scale"]
            others = [each for name, each in found.items() if each["type"] == "sample" and name not in axes]
            processes = [gp for name in axes if (gp := process_of(found[name]))]
            return {
                "noise": arrays_in(self._noise),
                "location": arrays_in(getattr(unwrap(site["fn"]), "loc", None)),
                "priors": arrays_in(
                    [[each["fn"], each["value"]] for each in others] + [[gp.kernels, gp.X] for gp in processes]
                ),
            }

        zeros = [jnp.zeros(sites[name]["fn"].shape()) for name in axes]
        trace, shapes = jax.make_jaxpr(results, return_shape=True)(zeros, X)
        self.graph = graph = Graph(trace, list(axes))
        self._results = jax.tree.unflatten(jax.tree.structure(shapes), graph.results)
        self._values = graph.constants | dict(zip(graph.arguments, [*zeros, X]))
        cut, unfit = graph.cut(self._results["noise"], len(X), [name for name in axes if process_of(sites[name])])
        self.unfit = graph.reads(self._results["priors"]) or unfit
        location = graph.reads(self._results["location"])

        def order(variable: int) -> tuple[bool, int]:
            return not graph.sites[variable] & location, min(map(list(axes).index, graph.sites[variable]))

        self.cut = sorted(cut, key=order)

    @functools.cached_property
    def offset(self) -> Array:
        """The combinations when all deviations are 0, shape (n, C)."""
        return jnp.column_stack(self.graph.evaluate(self._values, self.cut))

    @functools.cached_property
    def readings(self) -> list[dict[Source, Reading]]:
        """How each combination reads each source."""
        self.graph.evaluate(self._values, self.cut)
        return readings_of(self.graph, self._values, self.cut, self.axes)

    @property
    def product(self) -> frozenset[str]:
        """Sites that the program multiplies together."""
        return self.graph.product(self._results["noise"])

    def noise(self, t: Array) -> tuple[Any, Any]:
        """The distribution of y and its handlers' scale, where the combinations are t, shape (n, C)."""
        graph = self.graph
        values = {variable: value for variable, value in self._values.items() if variable not in graph.sites}
        ends = np.cumsum([0, *(np.prod(graph.shapes[variable][1:], dtype=int) for variable in self.cut)])
        for variable, start, end in zip(self.cut, ends, ends[1:]):
            values[variable] = t[:, start:end].reshape(graph.shapes[variable])
        arrays = iter(graph.evaluate(values, self._results["noise"]))
        return with_arrays(self._noise, lambda _: jnp.asarray(next(arrays)))
