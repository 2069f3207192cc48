"""The structured solvers that a program's terms allow: a state-space model, or Vecchia's approximation."""

import numpy as np

from bayesgp.inference.representation.basis import Region
from bayesgp.inference.representation.limits import LIMITS
from bayesgp.kernels import Kernel
from bayesgp.kernels.stationary import Stationary
from bayesgp.program import Program
from bayesgp.terms import LatentVecchia, Representation, StateSpace, Vecchia
from bayesgp.terms.markov import is_white, markov_columns, markov_split
from bayesgp.terms.selection import Allowance, Reference, inducing_rows
from bayesgp.terms.structure import sum_of, used_columns
from bayesgp.utilities.runtime import some_rows


def _inducing_rows(reference: Reference, kernels: list[Kernel], most: int) -> np.ndarray | None:
    """For one kernel at each of the reference's values of θ."""
    return inducing_rows(
        kernels, reference.X, reference.scales[0] * reference.weights, Allowance(most, error=LIMITS.design_error)
    )


def _in_column(reference: Reference, column: int) -> StateSpace | None:
    kernels, rows = [kernel for (kernel,) in reference.kernels], []
    for j, term in enumerate(kernels[0].terms):
        rests = [markov_split(kernel.terms[j], column)[1] for kernel in kernels]
        found = np.zeros(0, dtype=int) if is_white(term) else _inducing_rows(reference, rests, LIMITS.most_states)
        if found is None:
            return None
        rows.append(found)
    approx = StateSpace.of(kernels[0], reference.X, column, rows)
    return approx if 0 < approx.states <= LIMITS.most_states else None


def in_state_space(program: Program, region: Region) -> Program | None:
    """The program as a state-space model that holds in the region, if there is one that is much cheaper."""
    if program.shape[1] > 1:
        return None
    reference = region.reference(program)
    for column in sorted(markov_columns(reference.kernels[0][0])):
        if found := _in_column(reference, column):
            markov = program.represented([found], region.modes)
            return markov if markov.move_work < LIMITS.state_saving * program.move_work else None
    return None


def nearest_neighbours(program: Program, region: Region) -> Representation | None:
    """Vecchia's approximation, if the terms that have no small basis are stationary in a few columns."""
    if program.shape[1] > 1:
        return None
    reference = region.reference(program)
    kernels = [kernel for (kernel,) in reference.kernels]
    terms = range(len(kernels[0].terms))
    trial = reference.on_rows(some_rows(len(reference.X), LIMITS.trial_rows))
    rough = tuple(
        j for j in terms if _inducing_rows(trial, [k.terms[j] for k in kernels], LIMITS.border_points) is None
    )
    leaves = sum_of(kernels[0], rough).leaves
    columns = used_columns(leaves, reference.X.shape[1])
    if len(columns) > LIMITS.few_columns or not any(isinstance(leaf, Stationary) for leaf in leaves):
        return None
    if program.likelihood.conjugate and columns == used_columns(kernels[:1], reference.X.shape[1]):
        return Vecchia(LIMITS.neighbours).settle(kernels[0], reference.X)
    others = [sum_of(kernel, [j for j in terms if j not in rough]) for kernel in kernels]
    rows = _inducing_rows(reference, others, len(terms) * LIMITS.border_points)
    if rows is None:
        return None
    found = LatentVecchia(LIMITS.neighbours, rough, rows).settle(kernels[0], reference.X)
    return found if len(found.first) * found.width(0) ** 2 <= LIMITS.most_work else None
