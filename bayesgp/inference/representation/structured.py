"""The structured solvers that a program's terms allow: a state-space model, or Vecchia's approximation."""

import numpy as np

from bayesgp.covariance import Approx, LatentVecchia, StateSpace, Vecchia
from bayesgp.covariance.nodal import of_terms, used_columns
from bayesgp.covariance.nodes import Reference, nodes_of
from bayesgp.covariance.state_space import is_white, markov_columns, markov_split
from bayesgp.inference.representation.basis import NodeCandidates, Region
from bayesgp.inference.representation.limits import LIMITS
from bayesgp.kernels import Kernel
from bayesgp.kernels.stationary import Stationary
from bayesgp.program import Program
from bayesgp.utilities.runtime import some_rows


def _nodes(design: NodeCandidates, kernels: list[Kernel], most: int) -> np.ndarray | None:
    """For one kernel at each of the design's values of θ."""
    reference = Reference.of([[kernel] for kernel in kernels], design.scales)
    return nodes_of(reference, design.X, design.weights, LIMITS.design_error, most)


def _in_column(design: NodeCandidates, column: int, modes: np.ndarray | None) -> StateSpace | None:
    kernels, nodes = [kernel for (kernel,) in design.kernels], []
    for j, term in enumerate(kernels[0].terms):
        rests = [markov_split(kernel.terms[j], column)[1] for kernel in kernels]
        found = np.zeros(0, dtype=int) if is_white(term) else _nodes(design, rests, LIMITS.most_states)
        if found is None:
            return None
        nodes.append(found)
    approx = StateSpace.of(kernels[0], design.X, column, nodes, modes)
    return approx if 0 < approx.states <= LIMITS.most_states else None


def in_state_space(program: Program, region: Region) -> Program | None:
    """The program as a state-space model that holds in the region, if there is one that is much cheaper."""
    if program.shape[1] > 1:
        return None
    design = NodeCandidates.of(program, region)
    for column in sorted(markov_columns(design.kernels[0][0])):
        if found := _in_column(design, column, region.modes):
            markov = program.represented([found])
            return markov if markov.move_work < LIMITS.state_saving * program.move_work else None
    return None


def nearest_neighbours(program: Program, region: Region) -> Approx | None:
    """Vecchia's approximation, if the terms that have no small basis are stationary in a few columns."""
    if program.shape[1] > 1:
        return None
    design = NodeCandidates.of(program, region)
    kernels = [kernel for (kernel,) in design.kernels]
    terms = range(len(kernels[0].terms))
    trial = design.on_rows(some_rows(len(design.X), LIMITS.trial_rows))
    rough = tuple(j for j in terms if _nodes(trial, [k.terms[j] for k in kernels], LIMITS.border_nodes) is None)
    leaves = of_terms(kernels[0], rough).leaves
    columns = used_columns(leaves, design.X.shape[1])
    if len(columns) > LIMITS.few_columns or not any(isinstance(leaf, Stationary) for leaf in leaves):
        return None
    if program.likelihood.conjugate and columns == used_columns(kernels[:1], design.X.shape[1]):
        return Vecchia(LIMITS.neighbours).settle(kernels[0], design.X)
    others = [of_terms(kernel, [j for j in terms if j not in rough]) for kernel in kernels]
    nodes = _nodes(design, others, len(terms) * LIMITS.border_nodes)
    if nodes is None:
        return None
    found = LatentVecchia(LIMITS.neighbours, rough, nodes).settle(kernels[0], design.X)
    return found if len(found.first) * found.width(0) ** 2 <= LIMITS.most_work else None
