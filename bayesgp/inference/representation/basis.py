"""Inducing points that are exact at every θ, or that interpolate within a region of θ; and their error there."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesgp.inference.representation.limits import LIMITS
from bayesgp.inference.search.student import StudentT
from bayesgp.program import Program
from bayesgp.terms.base import ENTRY
from bayesgp.terms.selection import Allowance, Reference
from bayesgp.terms.sparse_sum import needs_sparse, terms_for
from bayesgp.utilities.runtime import some_rows

CHECKED_ROWS = 4000  # on which an error is measured


class Region(NamedTuple):
    """Where a basis must match the exact GP."""

    thetas: np.ndarray  # (S, d); the first is typical
    precision: np.ndarray  # of the sites there, (n, C)
    modes: np.ndarray | None = None  # from which a search starts, (k, d); None if it starts from the prior

    @classmethod
    def around(cls, students: Sequence[StudentT], precision: np.ndarray, reach: float) -> "Region":
        """The modes, and the points of their ellipsoids at which each coordinate is greatest and least."""
        modes, extremes = np.array([each.centre for each in students]), []
        for centre, root in students:
            covariance = root @ root.T
            steps = reach * covariance / np.sqrt(np.diag(covariance))[:, None]
            extremes += [centre + steps, centre - steps]
        return cls(np.concatenate([modes, *extremes]), precision, modes)

    def reference(self, program: Program) -> Reference:
        """What inducing points are chosen from."""
        priors = [program.gp(theta) for theta in self.thetas]
        means = self.precision.mean(axis=0) + 1e-300
        scales = means if len(program.approx) > 1 else means.sum(keepdims=True)
        weights = np.mean(self.precision / means, axis=1) + 0.25  # a row with a weak site is still predicted
        return Reference([prior.kernels for prior in priors], priors[0].X, scales, weights)


def is_sparse(program: Program) -> bool:
    """Whether it has so many levels that they must be sparse terms."""
    prior = program.gp(np.zeros(program.size))
    return not program.host.inputs_move and needs_sparse(prior.kernels, prior.X)


def by_structure(program: Program) -> Program | None:
    """The program on terms that are exact at every θ, if its kernels have such and they cost less than the matrix.

    A curve on m distinct inputs costs m² entries, and a truncated root of their matrix. Twice that root's rank at a
    typical θ stands for its rank during the search.
    """
    if program.host.inputs_move:
        return None
    n = program.shape[0]
    typical = 0.1 * np.cos(np.arange(program.size))  # where no hyperparameter is just 0
    reference = Region(typical[None], np.ones(program.shape)).reference(program)
    found = terms_for(reference, Allowance(min(n, LIMITS.most_points), LIMITS.most_distinct), program.kept(is_sparse))
    if found is not None and program.kept(is_sparse):
        found = tuple(each.with_typical_width(program.gp(typical), k) for k, each in enumerate(found))
        return (
            program.represented(found)
            if n * max(each.border.width(0) for each in found) ** 2 <= LIMITS.most_work
            else None
        )
    if found is None or n * max(each.sizes[2] for each in found) ** 2 > LIMITS.most_work:
        return None
    covariance: Any = found[0].build(found, program.gp(typical), truncated=True)
    width = min(2 * sum(covariance.widths), max(each.width(0) for each in found))
    entries = sum(len(points.rows) ** 2 for each in found for points in each.border)
    dense = n**2 * (n / 3 + ENTRY * sum(len(kernel.terms) for kernel in reference.kernels[0]))
    if n * width**2 > LIMITS.most_work or n * width**2 + ENTRY * entries > dense:
        return None
    return program.represented([dataclasses.replace(each, typical_width=width) for each in found])  # type: ignore[call-arg]


def may_interpolate(program: Program, region: Region, most: int, slack: float = 0.0) -> bool:
    """Whether `interpolated` is likely to succeed, by a trial on some of the rows."""
    reference = region.reference(program).on_rows(some_rows(program.shape[0], LIMITS.trial_rows))
    allowance = Allowance(most, error=LIMITS.design_error, slack=slack * program.shape[0])
    return terms_for(reference, allowance, program.kept(is_sparse)) is not None


def interpolated(program: Program, region: Region, most: int, slack: float = 0.0) -> Program | None:
    """The program on at most `most` inducing points for the region. With so many, the error may be `slack` a row."""
    allowance = Allowance(most, error=LIMITS.design_error, slack=slack * program.shape[0])
    if (found := terms_for(region.reference(program), allowance, program.kept(is_sparse))) is None:
        return None
    program = program.represented(found, region.modes)
    return program.with_exact_gram(region.thetas[0]) if program.likelihood.conjugate else program


def error(program: Program, region: Region, theta: np.ndarray) -> float:
    """δ at one θ, under the region's sites."""
    n = program.shape[0]
    rows = some_rows(n, CHECKED_ROWS)
    errors = program.representation.errors(program.approx, program.gp(theta), rows)
    return float(np.sum(0.5 * region.precision[rows] * errors) * n / len(rows))


def holds(program: Program, region: Region) -> bool:
    """Whether δ is small enough throughout the region."""
    if not error(program, region, region.thetas[0]) <= LIMITS.allowed_error:
        return False
    return all(error(program, region, theta) <= LIMITS.extreme_error for theta in region.thetas[1:])
