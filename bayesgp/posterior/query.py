"""What is asked of a posterior: t at new rows, or any linear functional of its terms."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from bayesgp.linalg import Functional
from bayesgp.program import Program
from bayesgp.terms.base import Prior
from bayesgp.utilities.arrays import Array, Module, Theta, namespace


class Shares(Module):
    """How much of each part of t counts at each of a row's k points."""

    summands: tuple[Array, ...]  # for each kernel, (m, k, its summands)
    mean: Array  # of the model's own mean, which is in no summand, (m, k, its columns)


class Query(Module):
    """m weighted sums of the parts of t over k points each, in the program's own columns.

    Without `shares` it is t at one point a row. With a `reference`, each part loses its mean over those rows, in its
    share at the first point. `outputs` combines the C outputs: a vector picks one, and a matrix keeps several.
    """

    points: Array  # (m, k, d), or (m, k) for a program that takes a flat X
    shares: Shares | None = None
    reference: Array | None = None
    outputs: np.ndarray | None = None

    @classmethod
    def at(cls, X: Array) -> "Query":
        return cls(X[:, None])

    @classmethod
    def joined(cls, queries: Sequence["Query"]) -> "Query":
        """The rows of queries that have the same number of points and the same reference, one after another."""
        by_row = [(query.points, query.shares) for query in queries]
        points, shares = jax.tree.map(lambda *parts: np.concatenate(parts), *by_row)
        return dataclasses.replace(queries[0], points=points, shares=shares)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def X(self) -> Array:
        """The first point of each row."""
        return self.points[:, 0]

    def take(self, rows: Any) -> "Query":
        """Some of the m rows. This is what compiled code is given, so it leaves `outputs` to the host."""
        points, shares = jax.tree.map(lambda leaf: leaf[rows], (self.points, self.shares))
        return Query(points, shares, self.reference)

    def functional(self, program: Program, theta: Theta) -> tuple[Array, Functional]:
        """The prior mean, shape (m, C), and the functional of f."""
        if self.shares is None:
            gp = program.gp(theta, self.X)
            return gp.loc, Functional.at(gp.X)
        tables = [self.points[:, k] for k in range(self.points.shape[1])]
        gps = _priors(program, theta, tables + ([] if self.reference is None else [self.reference]))
        centre = None if self.reference is None else gps.pop()
        terms = tuple(each.swapaxes(0, 1) for each in self.shares.summands)
        xp = namespace(gps[0].X)
        points = xp.stack([gp.X for gp in gps])
        functional = Functional(points, np.ones(len(gps)), terms, None if centre is None else centre.X)

        loc: Any = sum(self.shares.mean[:, k] * gp.own_mean for k, gp in enumerate(gps))
        if centre is not None:
            loc -= self.shares.mean[:, 0] * centre.own_mean.mean(axis=0)
        by_kernel = [
            sum(functional.of_kernel(c).apply(summand.mean, j) for j, summand in enumerate(kernel.terms))
            for c, kernel in enumerate(gps[0].kernels)
        ]
        loc = loc.reshape(len(loc), -1, program.shape[1]).sum(axis=1)
        return loc + xp.stack(by_kernel, axis=1), functional


def _priors(program: Program, theta: Theta, tables: list[Array]) -> list[Prior]:
    """The GP on each table of rows. Sites that are drawn there must be drawn on all the tables together."""
    if not program.layout.draws_sites:
        return [program.gp(theta, X) for X in tables]
    kernels, *by_row = program.gp(theta, namespace(*tables).concatenate(tables))
    ends = np.cumsum([0, *map(len, tables)])
    return [Prior(kernels, *(each[start:end] for each in by_row)) for start, end in itertools.pairwise(ends)]
