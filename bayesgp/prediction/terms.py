"""A fit's named terms. Each is a set of summands of the GP's kernel, and all that is read of one is a `Query`."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from bayesgp.kernels import RBF, Constant, Group, Kernel, White
from bayesgp.kernels.base import Leaf
from bayesgp.kernels.coefficients import Offset, Weights
from bayesgp.posterior.mixture import Mixture
from bayesgp.posterior.query import Query, Shares
from bayesgp.process import INTERCEPT
from bayesgp.utilities.errors import InputError, UnsupportedError
from bayesgp.utilities.messages import listed, nearest_names, quoted
from bayesgp.utilities.runtime import some_rows

REFERENCE_ROWS = 2000  # the most over which a term is centred, since their covariance is held whole
FEW_REFERENCE_ROWS = 256  # which stand for those in a figure or a contrast, as each draw pays for their square


class NamedTerm(NamedTuple):
    """A named part of t, with its kernels at typical hyperparameters."""

    name: str
    kernel: int  # which of the GP's kernels it is in
    summands: dict[int, Kernel]  # by their positions in that kernel
    has_mean: bool = False  # whether the model's own mean belongs to it
    is_level: bool = False  # whether it carries the level of t, as an intercept does
    mean_part: int = 0  # which part of the own mean it has

    @property
    def leaves(self) -> list[Leaf]:
        return [leaf for summand in self.summands.values() for leaf in summand.leaves]

    @property
    def varies(self) -> bool:
        """Whether it is uncertain and differs between rows, as intercepts and offsets do not."""
        return any(leaf.columns and not isinstance(leaf, Constant | Offset) for leaf in self.leaves)

    @property
    def grouping(self) -> tuple[int, ...]:
        """The encoded columns by which it is grouped."""
        return tuple(dict.fromkeys(j for leaf in self.leaves if leaf.groups_rows for j in leaf.columns))

    @property
    def weights(self) -> Weights | None:
        """Its coefficients, if that is what it is."""
        summands = list(self.summands.values())
        return summands[0] if len(summands) == 1 and isinstance(summands[0], Weights) else None


def _kind(leaf: Leaf) -> str:
    return "coefficients" if isinstance(leaf, Weights) else type(leaf).__name__.lower()


def _default_names(kernels: Sequence[Kernel]) -> list[list[str]]:
    """For each summand, the first name among its factors, or else their kinds."""
    found = []
    for kernel in kernels:
        seen: Counter[str] = Counter()
        names = []
        for summand in kernel.terms:
            given = [leaf.name for leaf in summand.leaves if leaf.name]
            name = given[0] if given else "*".join(map(_kind, summand.leaves))
            seen[name] += 1
            names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
        found.append(names)
    return found


class Terms:
    """The terms of a mixture's program, by name."""

    def __init__(self, mixture: Mixture) -> None:
        self.mixture = mixture
        self.program = program = mixture.program
        self.kernels, self.inputs, loc, self.own_mean = program.gp(mixture.weights @ mixture.theta)
        self.X = np.reshape(program.X, (len(program.X), -1))
        self.sees_X = np.array_equal(self.inputs, self.X)  # so that the kernels' columns are those of X
        formula = program.model.formula
        names = _default_names(self.kernels)
        self.by_name: dict[str, NamedTerm] = {}
        for c, kernel in enumerate(self.kernels):
            if formula is not None and len(formula.terms) == len(names) and len(formula.terms[c]) == len(names[c]):
                self._add(c, kernel, formula.terms[c], "")
                continue
            if program.layout.terms:
                self._add_sites(c, kernel, loc)
                continue
            prefix = self.prefix(c)
            self._add(c, kernel, names[c], prefix)
            own = loc if len(self.kernels) == 1 else loc[:, c]
            if prefix + INTERCEPT in self.by_name:
                intercept = self.by_name[prefix + INTERCEPT]
                self.by_name[intercept.name] = intercept._replace(has_mean=True, is_level=True)
            elif np.any(own) and not _is_zero(program.model.options.get("mean"), c):
                self.by_name[f"{prefix}mean"] = NamedTerm(f"{prefix}mean", c, {}, has_mean=True)
        self.by_name = dict(sorted(self.by_name.items(), key=lambda item: _place(item[1])))

    def _add_sites(self, c: int, kernel: Kernel, loc: np.ndarray) -> None:
        """Those of a rewritten program, whose mean has a part for some of its sites after the first."""
        layout, formula = self.program.layout, self.program.model.formula
        names, written = list(layout.terms[c]), formula.terms[c] if formula and c < len(formula.terms) else ()
        for site in layout.latent_sites:  # the one that has the formula's kernel keeps the formula's terms
            own = [j for j, name in enumerate(names) if name == site or name not in layout.latent_sites]
            if len(own) == len(written) > 1:
                names = [dict(zip(own, written)).get(j, name) for j, name in enumerate(names)]
                break
        self._add(c, kernel, [name for name in names if name], "")
        for part, name in enumerate(layout.means, 1):
            if name in names or np.any(self.own_mean[:, part * loc.shape[1] + c]):
                term = self.by_name.get(name, NamedTerm(name, c, {}))
                self.by_name[name] = term._replace(has_mean=True, mean_part=part)
        if np.any(np.abs(self.own_mean[:, c]) > 1e-12 * np.abs(loc[:, c]).max()):
            self.by_name[f"{self.prefix(c)}mean"] = NamedTerm(f"{self.prefix(c)}mean", c, {}, has_mean=True)

    @functools.cached_property
    def _origins(self) -> list[tuple[int, ...]]:
        """For each input of the GP, the columns of X that it changes with."""
        X, theta = self.X[some_rows(len(self.X), FEW_REFERENCE_ROWS)], self.mixture.theta[0]
        tables = [np.where(np.arange(X.shape[1]) == j, X[::-1], X) for j in range(-1, X.shape[1])]
        same, *moved = (self.program.gp(theta, each.reshape(-1, *self.program.X.shape[1:])).X for each in tables)
        changes = np.array([np.any(each != same, axis=0) for each in moved])
        return [tuple(np.flatnonzero(column).tolist()) for column in changes.T]

    def on_users_columns(self, term: NamedTerm) -> NamedTerm:
        """For choosing a view: the term with plain kernels on X in place of those on the program's own inputs."""

        def is_users(j: int) -> bool:
            return j < self.X.shape[1] and np.array_equal(self.inputs[:, j], self.X[:, j])

        def plain(leaf: Leaf) -> Leaf:
            if self.sees_X or all(map(is_users, leaf.columns or ())) or isinstance(leaf, Constant | White):
                return leaf
            columns = sorted({k for j in leaf.columns for k in self._origins[j]})
            return Group(columns) if leaf.groups_rows else RBF(1e300, columns=columns)

        return term._replace(summands=jax.tree.map(plain, term.summands, is_leaf=lambda node: isinstance(node, Leaf)))

    def prefix(self, c: int) -> str:
        """What the names of kernel c begin with."""
        second = getattr(self.program.snapshot.original.program, "second_output", None) if c == 1 else None
        return f"{second or f'output {c}'}: " if c else ""

    def carried(self, X: np.ndarray, direction: np.ndarray, step: float) -> np.ndarray:
        """A direction at encoded rows, as one in the inputs that the program makes of them for its GP."""
        shape = (len(X), *self.program.X.shape[1:])
        moved = ((X + sign * step * direction).reshape(shape) for sign in (1, -1))
        ahead, behind = (self.program.gp(np.zeros(self.program.size), rows).X for rows in moved)
        return (ahead - behind) / (2 * step)

    def _add(self, c: int, kernel: Kernel, names: Sequence[str], prefix: str) -> None:
        for j, (name, summand) in enumerate(zip(names, kernel.terms)):
            level = isinstance(summand, Weights) and summand.level
            self.by_name.setdefault(prefix + name, NamedTerm(prefix + name, c, {}, is_level=level)).summands[j] = (
                summand
            )

    def of_kernel(self, c: int) -> list[NamedTerm]:
        return [term for term in self.by_name.values() if term.kernel == c]

    def named(self, names: Sequence[str]) -> list[NamedTerm]:
        """The terms of these names, which must belong to one output."""
        if not names:
            raise InputError(f"Name at least one of the terms {listed(self.by_name, 30)}.")
        for name in names:
            if not isinstance(name, str) or name not in self.by_name:
                nearest = nearest_names(name, self.by_name)
                others = f" It has {listed(self.by_name, 30)}." if nearest.startswith("Did") else ""
                raise InputError(f"{self.program.snapshot.original!r} has no term {quoted(name)}. {nearest}{others}")
        terms = [self.by_name[name] for name in dict.fromkeys(names)]
        if len({term.kernel for term in terms}) > 1:
            raise InputError(f"The terms {listed(names)} belong to different outputs, and cannot be added.")
        self.check_separable()
        return terms

    def check_separable(self) -> None:
        """Refuse a covariance that cannot give the posterior of one term."""
        if not self.mixture.latent.separates_terms:
            raise UnsupportedError("A kernel machine's function is not a sum of the kernel's terms. Use bayesgp.fit.")
        if not self.program.representation.separates_terms:
            raise UnsupportedError(
                f"{self.program.representation!r} predicts from a row's neighbours, which cannot tell terms apart. "
                "Leave out approx=, or use Nystrom or Hilbert."
            )

    def query(self, points: Sequence[np.ndarray], weighted: Sequence[tuple[NamedTerm, Sequence[object]]]) -> Query:
        """Σ weights[k] · term(points[k]) over terms. Points are encoded rows (m, d); a weight is one number or m."""
        m = len(points[0])
        k = len(points)
        summands = [np.zeros((m, k, len(kernel.terms))) for kernel in self.kernels]
        mean = np.zeros((m, k, self.own_mean.shape[1] // self.program.shape[1], self.program.shape[1]))
        for term, weights in weighted:
            shares = np.stack([np.broadcast_to(np.asarray(weight, dtype=float), m) for weight in weights], axis=1)
            summands[term.kernel][:, :, list(term.summands)] += shares[:, :, None]
            if term.has_mean:
                outputs = slice(None) if len(self.kernels) == 1 else slice(term.kernel, term.kernel + 1)
                mean[:, :, term.mean_part, outputs] += shares[:, :, None]
        stacked = np.stack([np.reshape(each, (m, *self.program.X.shape[1:])) for each in points], axis=1)
        return Query(stacked, Shares(tuple(summands), mean.reshape(m, k, -1)))

    def outputs(self, c: int, contrasts: bool = False) -> np.ndarray | None:
        """`Query.outputs` for the terms of kernel c. With `contrasts`, classes lose their mean, which is unknown."""
        count = self.program.shape[1]
        if len(self.kernels) > 1:
            return np.eye(count)[c]
        return np.eye(count) - 1 / count if contrasts and count > 1 else None

    def coefficient_terms(self, c: int) -> list[NamedTerm]:
        """The terms of kernel c that are coefficients, the intercept among them."""
        terms = self.of_kernel(c) if self.sees_X else []
        return [term for term in terms if term.weights is not None or term.is_level]

    def _own_columns(self, terms: Sequence[NamedTerm]) -> list[int]:
        return [j for term in terms if term.weights is not None for j in term.weights.own_columns]

    def origin(self, c: int) -> np.ndarray:
        """A training row with 0 in every column that has a coefficient, shape (1, d)."""
        row = self.X[:1].copy()
        row[:, self._own_columns(self.coefficient_terms(c))] = 0.0
        return row

    def means(self, c: int) -> np.ndarray:
        """The same with the means of those columns."""
        row, columns = self.X[:1].copy(), self._own_columns(self.coefficient_terms(c))
        row[:, columns] = np.average(self.X[:, columns], 0, self.program.layout.weights(self.X))
        return row

    def steps(self, columns: Sequence[int]) -> np.ndarray:
        """A step along each of some columns that is of its own size."""
        spreads = self.X[:, list(columns)].std(axis=0)
        return np.where(spreads > 0, spreads, 1.0)

    def carriers(self, chosen: Sequence[NamedTerm]) -> tuple[list[NamedTerm], np.ndarray]:
        """The terms whose summands hold the chosen terms' coefficients, and which columns those multiply, shape (d,).

        A summand of higher order holds a part of each lower-order coefficient.
        """
        columns = self._own_columns(chosen) if self.sees_X else []
        names = {term.name for term in chosen}
        linear = self.coefficient_terms(chosen[0].kernel)
        found = [t for t in linear if t.weights and (t.name in names or set(t.weights.lower_columns) & set(columns))]
        return found, np.isin(np.arange(self.X.shape[1]), columns)

    def _rows(self, prediction: Query, chosen: Sequence[NamedTerm]) -> np.ndarray:
        if left_out := [term.name for term in chosen if not _counts(prediction, term)]:
            raise InputError(f"This prediction was made without the term {listed(left_out)}.")
        return np.reshape(prediction.X, (len(prediction), -1))

    def summands(self, prediction: Query, name: str, centred: bool) -> Query:
        """A term's summands at the rows of a prediction. Unlike its `share`, they depend on no column's origin."""
        (term,) = self.named([name])
        query = self.query([self._rows(prediction, [term])], [(term, (1.0,))])
        reference = self.reference if centred else None
        return dataclasses.replace(query, reference=reference, outputs=self.outputs(term.kernel))

    def share(self, prediction: Query, names: Sequence[str], centred: bool) -> Query:
        """The share that some terms have of a prediction. That of a term of coefficients is β x.

        The summands G of the coefficients are linear, so β x is G at x in its own columns and 0 in the others, less
        G(0), which belongs to the intercept. Centred, the columns' means stand for 0.
        """
        chosen = self.named(names)
        c, X = chosen[0].kernel, self._rows(prediction, chosen)
        carriers, columns = self.carriers(chosen)
        base = self.means(c) if centred else self.origin(c)
        linear = self.coefficient_terms(c)
        weighted: list[tuple[NamedTerm, Sequence[object]]] = [(term, (0.0, 1.0, -1.0)) for term in carriers]
        weighted += [(term, (1.0, 0.0, 0.0)) for term in chosen if term.weights is None or not self.sees_X]
        if not centred and any(term.is_level for term in chosen):
            weighted += [(term, (0.0, 0.0, 1.0)) for term in linear if term.weights is not None]
        elif not centred and not any(term.is_level for term in linear):
            weighted += [(term, (0.0, 0.0, 1.0)) for term in carriers]
        query = self.query([X, np.where(columns, X, base), np.broadcast_to(base, X.shape)], weighted)
        return dataclasses.replace(query, reference=self.reference if centred else None, outputs=self.outputs(c))

    @property
    def reference(self) -> np.ndarray:
        """The training rows over which terms are centred."""
        return np.asarray(self.program.X)[self._reference_rows]

    @property
    def _reference_rows(self) -> np.ndarray:
        return self.program.typical_rows(REFERENCE_ROWS)

    def few_reference_rows(self, term: NamedTerm) -> np.ndarray:
        """Fewer rows, over which this term has nearly the same mean. Chen, Welling & Smola (2010), kernel herding."""
        rows = self._reference_rows
        if len(rows) <= FEW_REFERENCE_ROWS:
            return self.reference
        K = sum(summand.entries(self.inputs, rows, rows) for summand in term.summands.values())
        return self.reference[_herded(np.asarray(K), FEW_REFERENCE_ROWS)]


def _place(term: NamedTerm) -> tuple[int, bool]:
    """Terms come by kernel, and the level of each comes first."""
    return term.kernel, not term.has_mean or term.mean_part > 0


def _herded(K: np.ndarray, count: int) -> list[int]:
    """Rows that are added one by one, each to bring their mean of the kernel nearest to that of all rows."""
    mean, excess, chosen = K.mean(axis=0), np.diagonal(K) / 2, []
    for _ in range(count):
        excess = excess - mean
        chosen.append(int(np.argmin(excess)))
        excess = excess + K[chosen[-1]]
    return chosen


def _counts(prediction: Query, term: NamedTerm) -> bool:
    """Whether a prediction keeps a term."""
    if prediction.shares is None or not term.summands:
        return True
    return bool(np.any(prediction.shares.summands[term.kernel][:, 0, list(term.summands)]))


def _is_zero(mean: object, c: int) -> bool:
    """Whether the option `mean` is the number 0 for output c."""
    own = mean[min(c, len(mean) - 1)] if isinstance(mean, list | tuple) else mean
    return isinstance(own, int | float | np.ndarray) and not np.any(own)
