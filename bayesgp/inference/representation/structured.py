"""The structured solvers that a program's terms allow: a state-space model, or Vecchia's approximation."""

from collections.abc import Sequence

import numpy as np

from bayesgp.inference.representation.basis import Region, is_sparse
from bayesgp.inference.representation.limits import LIMITS
from bayesgp.kernels import Kernel
from bayesgp.kernels.stationary import Stationary
from bayesgp.program import Program
from bayesgp.terms import Representation, StateSpace, Vecchia
from bayesgp.terms.markov import is_white, markov_columns, markov_split
from bayesgp.terms.selection import Allowance, Reference, inducing_rows
from bayesgp.terms.sparse_sum import has_levels, is_markov, long_series, sparse_sum
from bayesgp.terms.structure import used_columns
from bayesgp.utilities.runtime import some_rows


def _inducing_rows(reference: Reference, kernels: list[Kernel], most: int, k: int = 0) -> np.ndarray | None:
    """For one kernel at each of the reference's values of θ."""
    return inducing_rows(
        kernels, reference.X, reference.scales[k] * reference.weights, Allowance(most, error=LIMITS.design_error)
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
    if program.shape[1] > 1 or program.kept(is_sparse):
        return None
    reference = region.reference(program)
    for column in sorted(markov_columns(reference.kernels[0][0])):
        if found := _in_column(reference, column):
            markov = program.represented([found], region.modes)
            return markov if markov.move_work < LIMITS.state_saving * program.move_work else None
    return None


def _rough(reference: Reference, k: int) -> tuple[int, ...]:
    """The summands of kernel k without levels that are Matérn series, or else have no small basis."""
    trial, found = (
        reference.on_rows(some_rows(len(reference.X), LIMITS.trial_rows)),
        long_series(reference.kernels[0][k], reference.X),
    )
    for j, summand in enumerate(reference.kernels[0][k].terms):
        if not any(leaf.groups_rows for leaf in summand.leaves):
            kernels = [each[k].terms[j] for each in reference.kernels]
            is_series = is_markov(summand, trial.X.shape[1])
            found += [j] * (is_series or _inducing_rows(trial, kernels, LIMITS.border_points, k) is None)
    return tuple(sorted(found))


def nearest_neighbours(program: Program, region: Region) -> Sequence[Representation] | None:
    """Vecchia's approximation, if each summand that has no small basis is stationary in a few columns."""
    reference = region.reference(program)
    kernels, width = reference.kernels[0], reference.X.shape[1]
    rough = [_rough(reference, k) for k in range(len(kernels))]
    summands = [kernel.terms[j] for kernel, own in zip(kernels, rough) for j in own]
    for summand in summands:
        has_length = any(isinstance(leaf, Stationary) for leaf in summand.leaves)
        if len(used_columns([summand], width)) > LIMITS.few_columns or not (has_length or is_white(summand)):
            return None
    if not (columns := used_columns(summands, width)):
        return None
    is_one_field = all(used_columns([each], width) in (columns, set()) for each in summands)
    has_no_more = columns == used_columns(kernels, width) and not has_levels(kernels, reference.X)
    if program.likelihood.conjugate and is_one_field and has_no_more and not program.kept(is_sparse):
        return [Vecchia(LIMITS.neighbours).settle(kernels[0], reference.X)]
    allowance = Allowance(len(kernels[0].terms) * LIMITS.border_points, error=LIMITS.design_error)
    return sparse_sum(reference, allowance, rough, LIMITS.neighbours)
