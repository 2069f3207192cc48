"""Decides which of a program's latent sites are terms of t, and which must be sampled.

The trace shows which sites enter linearly. The training data then show how the rows read each: one entry or several,
and by which columns of X.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesgp.priors import Record
from bayesgp.program.handlers import Message, placeholder, run, unwrap
from bayesgp.program.rewriting.forms import Reading
from bayesgp.program.rewriting.linear import LinearRun, at_mean
from bayesgp.program.rewriting.merging import LEVELS, inputs_of
from bayesgp.program.rewriting.plan import Plan, Source, TermPlan
from bayesgp.program.rewriting.sites import axis_of_columns, is_normal_vector, process_of
from bayesgp.program.rewriting.visiting import Sites, visit
from bayesgp.program.sites import check_names, check_process, is_free, observed_site
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, row_numbers
from bayesgp.utilities.runtime import evaluated_once

FEW_COEFFICIENTS = 10  # in a normal vector that all rows read alike, up to which they are hyperparameters
DENSE = 0.45  # the share of them that a row must read; indicators of three groups give a third


def _typical(site: Message) -> Array:
    """A value inside the support that is not just 0 or 1, where a coefficient would vanish."""
    transform = dist.biject_to(site["fn"].support)
    shape = transform.inverse_shape(site["fn"].shape())
    return transform(0.3 + 0.1 * jnp.cos(jnp.arange(math.prod(shape)) + sum(site["name"].encode())).reshape(shape))


class _Measured(NamedTuple):
    """A linear run, in numbers."""

    readings: list[dict[Source, Reading]]
    points: dict[str, tuple[Any, Any]]  # each GP's inputs and mean


class _Planner:
    def __init__(self, model: Callable[..., Any], X: np.ndarray, y: np.ndarray, record: Record) -> None:
        self.model, self.X, self.y, self.record = model, X, y, record
        self.sites, self.observed = self._shapes(len(X))
        self.free = {name: site for name, site in self.sites.items() if is_free(site)}
        self.processes = [name for name, site in self.sites.items() if check_process(site)]
        observed = [name for name, site in self.sites.items() if site.get("is_observed")]
        self.factors = [name for name in observed if name != self.observed]
        self.vectors = [name for name, site in self.free.items() if math.prod(site["fn"].shape()) > 1]
        self.product: frozenset[str] = frozenset()

    def _shapes(self, n: int) -> tuple[Sites, str | None]:
        """The sites on n rows, whose arrays have shapes alone, and the name of y's."""
        found = []

        def trial(X: Array, y: Array) -> None:
            sites = run(self.model, X, y, self.record.for_another_run(), placeholder)
            check_names(sites)
            site = observed_site(sites, y)
            found.append(({each["name"]: each for each in sites}, site and site["name"]))

        jax.eval_shape(trial, *(jax.ShapeDtypeStruct((n, *each.shape[1:]), each.dtype) for each in (self.X, self.y)))
        return found[0]  # type: ignore[return-value]

    @property
    def has_one_process(self) -> bool:
        """Whether there is one GP, on all the rows, and no factor."""
        if len(self.processes) != 1 or self.factors:
            return False
        fn = self.sites[self.processes[0]]["fn"]
        return not fn.batch_shape and fn.event_shape[0] == len(self.X)

    def following_rows(self) -> set[str]:
        """The sites that grow with the number of rows."""
        with contextlib.suppress(Exception):  # the user's own code, which may hold arrays of the training data
            longer = self._shapes(len(self.X) + 1)[0]
            return {name for name, site in self.free.items() if site["fn"].shape() != longer[name]["fn"].shape()}
        return {name for name, site in self.free.items() if len(self.X) in site["fn"].shape()}

    def measured(self, axes: dict[str, int | None], X: np.ndarray) -> tuple[_Measured, frozenset[str]]:
        """A run with these sites as terms, and those of them that are unfit."""
        unfit, observed = [], self.observed
        assert observed is not None

        def measure(X: Array, y: Array) -> _Measured:
            found = []

            def program(X: Array, y: Array) -> None:
                sites = visit(self.model, X, y, observed, dict.fromkeys(axes, at_mean))
                linear = LinearRun(self.model, X, y, observed, sites, axes)
                unfit.append(linear.unfit)
                self.product = linear.product
                points = {name: (gp.X, gp.loc) for name in axes if (gp := process_of(sites[name]))}
                found.append(_Measured([] if linear.unfit else linear.readings, points))

            run(program, X, y, self.record.for_another_run(), _typical)
            return jax.tree.map(jnp.asarray, found[0])

        return evaluated_once(measure, X, self.y), unfit[0]

    def is_few(self, name: str) -> bool:
        """Whether a vector is a few numbers outside any plate."""
        site = self.sites[name]
        return math.prod(site["fn"].shape()) <= FEW_COEFFICIENTS and not site["cond_indep_stack"]

    def _are_coefficients(self, name: str, readings: list[Reading], is_alone: bool) -> bool:
        """Whether the rows read much of a short vector. If they look it up, it must be no part of a sum."""
        size = math.prod(self.sites[name]["fn"].shape())
        if name in self.processes or size > FEW_COEFFICIENTS:
            return False
        is_alike = all(np.all(each.entries == each.entries[:, :1]) for each in readings)
        read = sum(int(np.count_nonzero(each.filled)) for each in readings)
        return (is_alike or is_alone) and read > DENSE * size * len(self.X)

    def terms(self, axes: dict[str, int | None], found: _Measured, follow: set[str]) -> tuple[list[TermPlan], set[str]]:
        """Those of a run, and the sites that its numbers show to be none."""
        terms, unfit = [], set[str]()
        for name in axes:
            used = {
                (source, c): reading
                for c, readings in enumerate(found.readings)
                for source, reading in readings.items()
                if source[0] == name and (np.any(reading.entries) or len(found.readings) == 1)
            }
            is_shared = len({source for source, _ in used}) < len(used)  # between outputs, which must be independent
            is_alone = len(axes) > 1 and all(other[0] == name for _, c in used for other in found.readings[c])
            are_coefficients = name not in follow and self._are_coefficients(name, list(used.values()), is_alone)
            if is_shared or not used or are_coefficients:
                unfit.add(name)
            for (source, c), reading in used.items():
                if np.any(beyond := np.isnan(reading.entry)):
                    raise InputError(
                        f"The index into site {name!r} lies beyond its shape {self.sites[name]['fn'].shape()} in "
                        f"{row_numbers(beyond)}. Indices count from 0."
                    )
                is_dense, read = bool(reading.reads_several.any()), reading.entry[reading.entry > 0]
                unfit |= {name} if is_dense and name in follow else set()
                is_by_row = name in follow and len(np.unique(read)) == len(read)
                is_multiplied = reading.weights is not None or bool(np.any(reading.coefficient != 1))
                terms.append(TermPlan(source, c, is_dense, is_by_row, is_multiplied))
        return terms, unfit

    def with_shared_columns(
        self, terms: list[TermPlan], axes: dict[str, Any], found: _Measured, follow: set[str]
    ) -> list[TermPlan]:
        """An input that is a column of X need not be added to it, and tables and plots then know it by its name.

        It must match in the training rows and in a second table. That has each column shuffled, for an input that a row
        looks up, such as a level or one of a column's distinct values. For other inputs it has wild numbers.
        """
        rng = np.random.default_rng(0)
        wild = (self.X + rng.uniform(size=self.X.shape)) * rng.choice([-1e3, 1e-3, 1e3], self.X.shape)
        tables = {"training": self.X, "shuffled": rng.permuted(self.X, axis=0), "wild": wild}
        runs = functools.cache(lambda kind: found if kind == "training" else self.measured(axes, tables[kind])[0])

        def matching(term: TermPlan, label: str, kind: str) -> set[int]:
            reading, points = runs(kind).readings[term.output][term.source], runs(kind).points.get(term.source[0])
            values = inputs_of(reading, points and points[0])[label]
            rows = np.ones(len(values), bool) if label == "multiplier" else reading.entry > 0
            matches, columns = (
                _same_levels if label in LEVELS else np.array_equal,
                tables[kind].reshape(len(values), -1),
            )
            return {j for j, column in enumerate(columns.T) if matches(values[rows], column[rows])}

        def shared(term: TermPlan) -> TermPlan:
            name, places = term.source[0], {}
            points, mean = found.points.get(name, (None, np.zeros(1)))
            is_looked_up = name not in follow and not np.ptp(mean, axis=0).any()
            for label in inputs_of(found.readings[term.output][term.source], points):
                kind = "shuffled" if is_looked_up and label != "multiplier" else "wild"
                if (columns := matching(term, label, "training")) and (
                    columns := columns & matching(term, label, kind)
                ):
                    places[label] = min(columns)
            return term._replace(shared=tuple(places.items()))

        return [term if term.is_dense else shared(term) for term in terms]

    def sizes(self, terms: list[TermPlan], found: _Measured) -> tuple[tuple[int, float], ...]:
        """As in `Plan`."""
        sizes = {}
        for term in terms:
            if term.output == 0 and (gp := process_of(self.sites[term.source[0]])):
                weights = found.readings[0][term.source].filled
                sizes[gp.number] = float(np.sqrt(np.sum(weights**2) / max(1, np.any(weights, axis=0).sum()))) or 1.0
        return tuple(sizes.items())

    def plan(self, in_theta: list[str], follow: set[str], obstacle: str, **settled: Any) -> Plan:
        """With these sites, which are no GPs, sampled."""
        by_row = tuple(name for name in in_theta if name in follow)
        measured = [(name, factor) for name in by_row for factor in self.factors if self._measures(factor, name)]
        if self.factors:
            is_factor = isinstance(unwrap(self.sites[self.factors[0]]["fn"]), dist.Unit)
            obstacle = f"the site {self.factors[0]!r} is {'a numpyro.factor' if is_factor else 'observed beside y'}, "
            obstacle += "which is no term for each row of y"
            obstacle += "" if is_factor else " (handlers.substitute would fix its value without that)"
        return Plan(
            self._new_name("t"),
            self.observed or self._new_name("y"),
            self.observed is not None,
            by_row=by_row,
            factors=tuple(self.factors),
            measured=tuple(dict(measured).items()),
            obstacle=obstacle,
            **settled,
        )

    def _measures(self, factor: str, name: str) -> bool:
        error, prior = (unwrap(self.sites[each]["fn"]) for each in (factor, name))
        return type(error) is type(prior) is dist.Normal and error.loc is self.sites[name]["value"]

    def _new_name(self, name: str) -> str:
        return self._new_name(f"{name}_") if name in self.sites else name

    def sampling_all(self, follow: set[str], culprits: list[str]) -> Plan:
        """The plan in which no site is a term."""
        n, shapes = len(self.X), {name: self.sites[name]["fn"] for name in self.processes}
        if not shapes:
            raise InputError(
                "A program needs a GaussianProcess site, or a normal vector with a value for each row or group that "
                "enters y's distribution through a sum. This one has none."
            )
        return self.plan(
            [name for name in self.vectors if name not in shapes],
            follow,
            f"{listed(culprits)} is no term of a sum, since a row depends on other rows of it, or a prior does",
            sampled=tuple((name, fn.shape()) for name, fn in shapes.items()),
            outputs=tuple(
                name for name, fn in shapes.items() if name in follow and fn.shape()[0] == n and not fn.batch_shape
            ),
        )


def _same_levels(levels: Array, column: Array) -> bool:
    """Whether a column of whole numbers groups the rows as the levels do."""
    counts = {len(np.unique(each, axis=0)) for each in (levels, column, np.c_[levels, column])}
    return len(counts) == 1 and bool(np.all(column == np.round(column)))


def has_one_process(model: Callable[..., Any], X: np.ndarray, y: np.ndarray, record: Record) -> bool:
    """Whether a program can be read without a plan."""
    return _Planner(model, X, y, record).has_one_process


def plan_of(
    model: Callable[..., Any], X: np.ndarray, y: np.ndarray, record: Record, form: str | None = None
) -> Plan | None:
    """With as many terms as there can be, or for the form "sampled" none.

    Unless a form is asked for, a program that has one GP on its rows and no other latent site gets no plan.
    """
    planner = _Planner(model, X, y, record)
    if form is None and planner.has_one_process and set(planner.vectors) <= set(planner.processes):
        return None
    follow, processes = planner.following_rows(), planner.processes
    candidates = [name for name, site in planner.free.items() if name in processes or is_normal_vector(site)]
    axes = {name: axis_of_columns(planner.sites[name]) for name in candidates}
    loadings: list[str] = []
    while axes and form != "sampled" and planner.observed is not None:
        found, unfit = planner.measured(axes, X)
        terms: list[TermPlan] = []
        if not unfit and (unfit := planner.product - follow - set(processes)):  # each scales a GP for some rows
            loadings += filter(planner.is_few, unfit)
        if not unfit:
            terms, unfit = planner.terms(axes, found, follow)  # type: ignore[assignment]
        if culprits := [name for name in processes if name in unfit]:
            return planner.sampling_all(follow, culprits)
        if unfit:
            axes = {name: axis for name, axis in axes.items() if name not in unfit}
            continue
        in_theta = [name for name in planner.vectors if name not in axes]
        if (
            form is None
            and planner.has_one_process
            and len(axes) == 1
            and not (loadings or follow.intersection(in_theta))
        ):
            return None
        product = [name for name in axes if name in planner.product]
        obstacle = product and f"it multiplies the sites {listed(product)}, so their posterior is far from normal"
        terms = planner.with_shared_columns(terms, axes, found, follow)
        plan = planner.plan(in_theta, follow, obstacle or "", axes=tuple(axes.items()), terms=tuple(terms))
        return dataclasses.replace(plan, sizes=planner.sizes(terms, found), loadings=tuple(sorted(loadings)))
    return planner.sampling_all(follow, processes)
