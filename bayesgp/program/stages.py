"""One trace of a program, cut into three stages by what each operation depends on: the data alone, θ, or also f.

The first stage runs once in a fit, the second once for each θ, and the third at each step of a solver. That third is
the likelihood of the rows. It is the same for every formula, so whatever JAX derives from it is shared between fits.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from bayesgp.program import jaxprs
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.runtime import OFTEN, SELDOM, Traced, executable, seldom_called, staged

DATA, THETA, LATENT = range(3)
Values = dict[int, np.ndarray]  # of a trace's variables, by their identities


class Piece:
    """A part of a trace, as a function of arrays. Calling it gives JAX the part to trace again, or to differentiate."""

    def __init__(self, trace: ClosedJaxpr) -> None:
        self.trace = trace
        self.runner = functools.cache(functools.partial(executable, trace))

    def __call__(self, *arrays: Array) -> list[Array]:
        return jaxpr_as_fun(self.trace)(*arrays)


@functools.lru_cache(maxsize=512)
def _place_for(digest: str) -> list[Piece]:
    return []


def _shared(trace: ClosedJaxpr) -> Piece:
    """One piece for all the parts that are known to compute the same."""
    digest = jaxprs.digest(trace, str(trace.in_avals))
    known = _place_for(digest.text) if digest.is_whole else []
    if not known:
        known.append(Piece(trace))
    return known[0]


class Stage(NamedTuple):
    """A piece, with the variables that it takes and gives. θ or f is given to it first, and is not listed."""

    piece: Piece
    inputs: list[Any]
    outputs: list[Any]

    def given(self, values: Values) -> list[Any]:
        return [values[id(variable)] for variable in self.inputs]

    def run(self, values: Values, calls: int, *first: np.ndarray) -> Values:
        results = self.piece.runner(calls)([*first, *self.given(values)]) if self.outputs else []
        return {
            id(atom): result.view() for atom, result in zip(self.outputs, results)
        }  # each its own object, for a tape


class Stages(NamedTuple):
    """How some results of a trace are computed."""

    fixed: Stage
    moving: Stage
    latent: Stage
    early: Any  # the results that the first two stages give: a tree of the trace's variables
    late: Any  # and the structure of those of the third


class SplitTrace:
    """A trace whose last two arguments are θ and f, and whose result is a dictionary of trees."""

    def __init__(self, traced: Traced) -> None:
        self.trace, jaxpr = traced.trace, traced.trace.jaxpr
        *self.data, self.theta, self.f = jaxpr.invars
        self.results: dict[str, Any] = traced.result.unflatten(jaxpr.outvars)
        self._levels = {id(self.theta): THETA, id(self.f): LATENT}
        for equation in jaxpr.eqns:
            level = max(map(self.level, equation.invars), default=DATA)
            self._levels |= dict.fromkeys(map(id, equation.outvars), level)
        literals = [(atom, atom.val) for atom in jaxpr.outvars if isinstance(atom, Literal)]
        known = [*zip(jaxpr.constvars, self.trace.consts), *literals]
        self.constants: Values = {id(atom): _as_array(value, atom) for atom, value in known}
        self.plan = functools.cache(self._plan)

    def level(self, atom: Any) -> int:
        """The stage that gives a variable."""
        return self._levels.get(id(atom), DATA)

    def last_stage(self, name: str) -> int:
        """The stage after which one of the results is known."""
        return max(map(self.level, jax.tree.leaves(self.results[name])), default=DATA)

    def _stage(self, outputs: list[Any], level: int) -> Stage:
        wanted, equations = set(map(id, outputs)), []
        for equation in reversed(self.trace.jaxpr.eqns):
            if any(id(each) in wanted and self.level(each) == level for each in equation.outvars):
                equations.append(equation)
                wanted.update(map(id, equation.invars))
        equations.reverse()
        first = [[], [self.theta], [self.f]][level]
        own = {id(variable) for variable in first + [each for equation in equations for each in equation.outvars]}
        read = [atom for equation in equations for atom in equation.invars] + outputs
        inputs = list(
            {id(atom): atom for atom in read if id(atom) not in own and not isinstance(atom, Literal)}.values()
        )
        effects = set().union(*(equation.effects for equation in equations))
        part = self.trace.jaxpr.replace(
            constvars=[], invars=first + inputs, outvars=outputs, eqns=equations, effects=effects
        )
        return Stage(_shared(ClosedJaxpr(part, [])), inputs, outputs)

    def _plan(self, early: str | None, late: str | None) -> Stages:
        def of_level(atoms: Sequence[Any], level: int) -> list[Any]:
            given = {*self.constants, *map(id, self.data)}
            return list(
                {id(atom): atom for atom in atoms if self.level(atom) == level and id(atom) not in given}.values()
            )

        last, structure = jax.tree.flatten(self.results.get(late or ""))
        latent = self._stage(last, LATENT)
        needed = [*jax.tree.leaves(self.results.get(early or "")), *latent.inputs]
        moving = self._stage(of_level(needed, THETA), THETA)
        fixed = self._stage(of_level([*needed, *moving.inputs], DATA), DATA)
        return Stages(fixed, moving, latent, self.results.get(early or ""), structure)


def _as_array(value: Any, atom: Any) -> Any:
    return np.asarray(value, atom.aval.dtype) if isinstance(atom.aval.dtype, np.dtype) else value


@staged
def _pulled_back(piece: Piece, theta: Array, given: list[Array], slopes: Sequence[Array | None]) -> Array:
    def linear(theta: Array) -> Array:
        pairs = zip(piece(theta, *given), slopes)
        return jnp.asarray(sum((jnp.sum(result * slope) for result, slope in pairs if slope is not None), 0.0))

    return jax.grad(linear)(theta)


@seldom_called
def _at_each(piece: Piece, thetas: Array, given: list[Array]) -> list[Any]:
    return jax.vmap(lambda theta: piece(theta, *given))(thetas)


class Evaluator:
    """A split trace on one set of data. It runs on the host."""

    FEW, BATCH = 300, 1024  # values of θ that are taken one by one; and at once, if there are more

    def __init__(self, split: SplitTrace, data: Sequence[np.ndarray]) -> None:
        self.split = split
        self._given = split.constants | {id(variable): np.asarray(array) for variable, array in zip(split.data, data)}
        self._fixed: dict[int, Values] = {}

    def _constants(self, plan: Stages) -> Values:
        if id(plan) not in self._fixed:
            self._fixed[id(plan)] = self._given | plan.fixed.run(self._given, SELDOM)
        return self._fixed[id(plan)]

    def values(self, plan: Stages, theta: np.ndarray, calls: int = OFTEN) -> Values:
        """Those of the first two stages."""
        constants = self._constants(plan)
        return constants | plan.moving.run(constants, calls, theta)

    def at(self, name: str, theta: np.ndarray) -> Any:
        """One of the results, which does not depend on f."""
        plan = self.split.plan(name, None)
        values = self.values(plan, theta, SELDOM)
        return jax.tree.map(lambda atom: values[id(atom)], plan.early)

    def at_each(self, name: str, thetas: np.ndarray) -> Any:
        """The same for each row of `thetas`, along a first axis."""
        plan, count = self.split.plan(name, None), len(thetas)
        constants, starts = self._constants(plan), range(0, count, self.BATCH)
        batches = [thetas[np.minimum(np.arange(start, start + self.BATCH), count - 1)] for start in starts]
        piece, given = plan.moving.piece, plan.moving.given(constants)
        if count <= self.FEW:
            found = [[result[None] for result in piece.runner(SELDOM)([theta, *given])] for theta in thetas]
        else:
            found = [_at_each(piece, batch, given) for batch in batches]
        moving = {id(atom): np.concatenate(parts)[:count] for atom, *parts in zip(plan.moving.outputs, *found)}

        def value(atom: Any) -> np.ndarray:
            return moving[id(atom)] if id(atom) in moving else np.repeat(constants[id(atom)][None], count, axis=0)

        return jax.tree.map(value, plan.early)

    def with_latent(self, name: str) -> Callable[[np.ndarray, Array], Any]:
        """One of the results, as a function of θ and f."""
        plan = self.split.plan(None, name)

        def result(theta: np.ndarray, f: Array) -> Any:
            given = plan.latent.given(self.values(plan, theta, SELDOM))
            return plan.late.unflatten(plan.latent.piece.runner(SELDOM)([f, *given]))

        return result

    def gradient(self, plan: Stages, theta: np.ndarray, slopes: list[np.ndarray | None]) -> np.ndarray:
        """The gradient in θ, from that in each result of the second stage. It is None for those that are not floats."""
        if not plan.moving.outputs:
            return np.zeros(len(theta))
        return np.asarray(_pulled_back(plan.moving.piece, theta, plan.moving.given(self._constants(plan)), slopes))
