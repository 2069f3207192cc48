"""A trace from the latent sites to the distribution of y, and the place in it where the linear part ends.

The variables at that place are the cut. Each is a linear combination of the sites with a value for each row, and all
that follows reads the sites through the cut alone. So the cut can stand for them, as the outputs of one GP.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from bayesgp.utilities.arrays import Array

Values = dict[int, Any]  # by variable

SUMS = {"add", "add_any", "sub", "neg"}
# These move the entries of their first argument about, and those entries of all their arguments.
MOVES = {"reshape", "squeeze", "slice", "broadcast_in_dim", "transpose", "rev", "copy", "copy_p", "gather"}
MOVES |= {"dynamic_slice", "split", "unstack", "convert_element_type"}
JOINS = {"concatenate", "stack", "pad", "select_n"}
_SHIFTS = {"add", "add_any", "convert_element_type", "copy", "copy_p"}
_SPREADING = {"broadcast_in_dim", "concatenate", "stack", "pad", "dot_general"}  # may put one entry in several columns
_KEEPS_UNIFORM = {"broadcast_in_dim", "reshape", "squeeze", "convert_element_type", "mul", "exp", "sqrt"}
LONGEST_SUM = 2000  # entries that are followed through one sum, each of which costs an array


class Node(NamedTuple):
    """One operation."""

    equation: Any
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.equation.primitive.name


class Graph:
    """The operations that the results need. The trace's first arguments are the deviations of the named sites."""

    def __init__(self, trace: ClosedJaxpr, names: Sequence[str]) -> None:
        self._jaxpr = trace.jaxpr
        self.shapes: list[tuple[int, ...]] = []
        self.constants: Values = {}
        self.arguments = [self._variable(each) for each in trace.jaxpr.invars]
        self.own = dict(zip(names, self.arguments))  # each site's deviation
        self.sites = {variable: frozenset([name]) for name, variable in self.own.items()}  # that a variable reads
        self.affine = set(self.sites)  # the variables that are affine in the deviations
        self.uniform: set[int] = set()  # and those that are one number, repeated
        self.nodes: list[Node] = []
        self.results = self._add(trace, self.arguments)
        self.maker = {variable: node for node in self.nodes for variable in node.outputs}

    def _variable(self, atom: Any) -> int:
        self.shapes.append(getattr(atom.aval, "shape", ()))
        return len(self.shapes) - 1

    def _constant(self, atom: Any, value: Any) -> int:
        variable = self._variable(atom)
        self.constants[variable] = value
        if not isinstance(value, jax.core.Tracer) and np.size(value) == 1:
            self.uniform.add(variable)
        return variable

    def _add(self, trace: Any, arguments: Sequence[int]) -> list[int]:
        """Take in a trace, with those that it calls on the sites, and return its results."""
        jaxpr = getattr(trace, "jaxpr", trace)
        known = dict(zip(jaxpr.invars, arguments))
        known |= {atom: self._constant(atom, value) for atom, value in zip(jaxpr.constvars, trace.consts)}

        def variable(atom: Any) -> int:
            return self._constant(atom, atom.val) if isinstance(atom, Literal) else known[atom]

        for equation in jaxpr.eqns:
            inputs = tuple(map(variable, equation.invars))
            if equation.primitive.name in ("jit", "pjit") and self.reads(inputs):
                known.update(zip(equation.outvars, self._add(equation.params["jaxpr"], inputs)))
                continue
            node = Node(equation, inputs, tuple(map(self._variable, equation.outvars)))
            self.nodes.append(node)
            known.update(zip(equation.outvars, node.outputs))
            if sites := self.reads(inputs):
                self.sites |= dict.fromkeys(node.outputs, sites)
                self.affine.update(node.outputs if self._is_linear(node) else ())
            elif node.name in _KEEPS_UNIFORM and all(map(self.is_uniform, inputs)):
                self.uniform.update(node.outputs)
        return list(map(variable, jaxpr.outvars))

    def reads(self, variables: Iterable[int]) -> frozenset[str]:
        """The sites that some variables depend on."""
        return frozenset().union(*(self.sites.get(variable, ()) for variable in variables))

    def is_uniform(self, variable: int) -> bool:
        """Whether a variable that reads no site has the same value in all its entries."""
        return variable in self.uniform or not self.shapes[variable]

    def _is_linear(self, node: Node) -> bool:
        places = [k for k, variable in enumerate(node.inputs) if variable in self.sites]
        shape, parameters = self.shapes[node.inputs[places[0]]], node.equation.params
        if not all(node.inputs[k] in self.affine for k in places):
            return False
        if node.name == "convert_element_type":
            return parameters["new_dtype"] == np.float64
        if node.name == "reduce_sum":
            return math.prod(shape[axis] for axis in parameters["axes"]) <= LONGEST_SUM
        if node.name == "dot_general":
            summed = parameters["dimension_numbers"][0][places[0]]
            return len(places) == 1 and math.prod(shape[axis] for axis in summed) <= LONGEST_SUM
        if node.name == "mul":
            return len(places) == 1
        return node.name in SUMS | JOINS or (node.name in MOVES | {"div"} and places == [0])

    def needed(self, variables: Iterable[int], known: Iterable[int] = ()) -> list[Node]:
        """The operations that lead from the known variables and the arguments to these, in order."""
        stops = set(known)
        wanted, found = set(variables) - stops, []
        for node in reversed(self.nodes):
            if wanted.intersection(node.outputs):
                wanted.update(set(node.inputs) - stops)
                found.append(node)
        return found[::-1]

    def evaluate(self, values: Values, variables: Sequence[int]) -> list[Array]:
        """Some variables, from the values of others, to which all that is computed on the way is added."""
        for node in self.needed(variables, values):
            equation = node.equation
            given = {
                atom: values[each] for atom, each in zip(equation.invars, node.inputs) if not isinstance(atom, Literal)
            }
            alone = self._jaxpr.replace(
                constvars=[], invars=list(given), outvars=equation.outvars, eqns=[equation], effects=equation.effects
            )
            values.update(zip(node.outputs, jaxpr_as_fun(ClosedJaxpr(alone, []))(*given.values())))
        return [values[variable] for variable in variables]

    def _parents(self, variable: int) -> set[int]:
        return self.affine.intersection(self.maker[variable].inputs)

    def _is_by_row(self, variable: int, n: int) -> bool:
        shape = self.shapes[variable]
        if shape in ((n,), (n, 1)):
            return True
        linear = [node for node in self.needed([variable]) if node.outputs[0] in self.affine]
        return len(shape) == 2 and shape[0] == n and not any(node.name in _SPREADING for node in linear)

    def cut(self, results: Sequence[int], n: int, processes: Sequence[str]) -> tuple[list[int], frozenset[str]]:
        """The latest cut before some results, or else the sites that leave none.

        It starts where the trace stops being linear. A variable that is not by row, or that shares a site with
        another, gives way to those that it was made from.
        """
        bending = [node for node in self.needed(results) if node.outputs[0] not in self.affine]
        cut = self.affine.intersection([*results, *(variable for node in bending for variable in node.inputs)])
        while unfit := [v for v in cut if not self._is_by_row(v, n) or self.sites[v] & self.reads(cut - {v})]:
            if (latest := max(unfit)) not in self.maker:
                return [], self.sites[latest]
            cut = (cut - {latest}) | self._parents(latest)
        return sorted(self._earliest(variable, processes) for variable in cut), frozenset()

    def _earliest(self, variable: int, processes: Sequence[str]) -> int:
        """A GP that is only shifted is an output itself, as it is in a program with no other site."""
        (name, *others), shape = self.sites[variable], self.shapes[variable]
        linear = [node for node in self.needed([variable]) if node.outputs[0] in self.affine]
        if others or name not in processes or self.shapes[self.own[name]] != shape:
            return variable
        if not all(node.name in _SHIFTS for node in linear):
            return variable
        return linear[0].outputs[0]  # which adds the GP's mean

    def product(self, results: Sequence[int]) -> frozenset[str]:
        """The sites of the first product that has one linear combination and other sites as its factors."""
        for node in self.needed(results):
            if node.name in ("mul", "dot_general") and self.affine.intersection(node.inputs):
                first, second = (self.reads([variable]) for variable in node.inputs)
                if first and second and first != second:
                    return first | second
        return frozenset()
