"""The factorisation in weight space for any sum of terms: f = Zv + Bw, with Z sparse and a dense border B.

The values v of groups, graphs and fields have a sparse prior precision Q = MMᵀ, and the weights are Mᵀv and w. The
sparse matrix H = Q + ZᵀWZ = SSᵀ is factorised first, and then its Schur complement in the border. The rows' variances
and the gradient need H⁻¹ only where S has entries. Rue & Held (2005); Bates, Mächler, Bolker & Walker (2015).

The sparse algebra runs on the host, where compiled chains call it.
"""

import functools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesgp.linalg import algebra
from bayesgp.linalg.base import ExactPosterior, LatentPoint
from bayesgp.linalg.columns import Columns, side_by_side, slices
from bayesgp.linalg.factored import Factored, FactoredRegression, SitePosterior
from bayesgp.linalg.functional import Conditional, Functional, Together, Unexplained, row_covariance
from bayesgp.linalg.roots import ArrowRoot
from bayesgp.linalg.sites import AxisSites, ExactSites, Sites, each_output
from bayesgp.linalg.sparse_term import SparseLayout, SparseTerm
from bayesgp.linalg.tape import Tape
from bayesgp.linalg.term import DesignMatrix, Term
from bayesgp.linalg.weight_space import with_width
from bayesgp.sparse import cholesky
from bayesgp.sparse.cholesky import SparseRoot
from bayesgp.sparse.elimination import pairs_within
from bayesgp.utilities.arrays import Array, Latents, RowMatrices, Tree, constant, namespace, static
from bayesgp.utilities.callbacks import call_on_host

SOLVED = 128  # functionals whose loadings are held at once
LEAST_NOISE = 1e-14  # as a share of the residuals' mean square; H is singular to rounding under less


class SparseTerms(NamedTuple):
    """Those of one kernel."""

    border: tuple[Term, ...]
    sparse: tuple[SparseTerm, ...]


class PriorRoot(Tree):
    """M, with a block for each term."""

    layout: SparseLayout = static()
    blocks: tuple[Any, ...]  # None is the identity

    @property
    def log_det(self) -> Any:
        return sum(block.log_det for block in self.blocks if block is not None)

    def apply(self, operation: str, x: Array) -> Array:
        """An operation of the blocks, such as "forward", on their parts of x."""
        pieces, end = [], 0
        for part, block in zip(self.layout.parts, self.blocks):
            if block is not None:
                pieces += [x[end : part.start], getattr(block, operation)(x[part])]
                end = part.stop
        return side_by_side([*pieces, x[end:]], 0)


class WhitenedRoot(NamedTuple):
    """M⁻¹S, the root of the precision of the sparse terms' weights."""

    M: PriorRoot
    S: SparseRoot

    @property
    def log_det(self) -> Array:
        return self.S.log_det - self.M.log_det

    def forward(self, x: Array) -> Array:
        return self.S.forward(self.M.apply("times", x))

    def backward(self, x: Array) -> Array:
        return self.M.apply("transposed_times", self.S.backward(x))

    def transposed_times(self, x: Array) -> Array:
        return self.S.transposed_times(self.M.apply("backward", x))


def _with_border(layout: SparseLayout, entries: Any, border: Any, W: np.ndarray) -> np.ndarray:
    """ZᵀWB."""
    (n, C, _), Z, parts = W.shape, layout.design(entries), []
    for c, B in enumerate(each_output(border, C)):
        weights = sparse.csc_array((W[:, :, c].ravel(), np.arange(n * C), C * np.arange(n + 1)))
        parts.append(Z.T @ (weights @ B))
    return np.hstack(parts)


def _factorised(layout: SparseLayout, entries: Any, precisions: Any, border: Any, W: np.ndarray) -> list[Array]:
    """S as it is stored, S⁻¹ZᵀWB, and the factor of the Schur complement."""
    S = SparseRoot(layout.plan, cholesky.factorise(layout.plan, layout.matrix(entries, W, precisions)))
    cross, gram = S.forward(_with_border(layout, entries, border, W)), Columns(W.shape[1], border).gram(W).border
    return [S.values, cross, ArrowRoot.of(S, cross, algebra.plus_identity(gram)).border]


class SparseSpace(Factored):
    """An output's weights are those of its sparse terms, and then its border's. R has all sparse ones first."""

    terms: tuple[SparseTerms, ...]  # one for all outputs, or one for each
    X: Any  # the inputs of the kernels
    layout: SparseLayout = static()
    entries: Array  # of Z, (n, K)
    precisions: tuple[Array, ...]  # the entries of each term's Q
    M: PriorRoot
    border: tuple[Array, ...]  # each kernel's B, (n, t)

    @classmethod
    def of(cls, terms: Sequence[SparseTerms], X: Array, layout: SparseLayout) -> "SparseSpace":
        C = layout.total // layout.size
        entries, precisions, roots = zip(*(term.numbers for own in each_output(terms, C) for term in own.sparse))
        border = [side_by_side([term.factor() for term in own.border]) for own in terms]
        border = [with_width(B, max(each.shape[1] for each in border)) for B in border]
        return cls(tuple(terms), X, layout, side_by_side(entries), precisions, PriorRoot(layout, roots), tuple(border))

    @property
    def outputs(self) -> int:
        return self.layout.total // self.layout.size

    @property
    def rank(self) -> int:
        return self.layout.size + self.border[0].shape[1]

    def without_terms(self) -> Factored:
        return self.replace(terms=(), X=None)

    def pack(self, weights: Array) -> Array:
        parts = weights[:, : self.layout.size], weights[:, self.layout.size :]
        return side_by_side([part.reshape(-1, *weights.shape[2:]) for part in parts], 0)

    def unpack(self, packed: Array) -> Array:
        parts = packed[: self.layout.total], packed[self.layout.total :]
        return side_by_side([part.reshape(self.outputs, -1) for part in parts])

    def _values(self, weights: Array) -> tuple[Array, Array]:
        """v for all outputs together, and w for each."""
        return self.M.apply("backward", weights[:, : self.layout.size].ravel()), weights[:, self.layout.size :]

    def _at_values(self, x: Latents) -> Array:
        """Zᵀx."""
        products = self.entries * (x if self.outputs == 1 else x[:, self.layout.outputs])
        return algebra.segment_sum(products.ravel(), self.layout.columns.ravel(), self.layout.total)

    def latent(self, weights: Array) -> LatentPoint:
        v, w = self._values(weights)
        f = (self.entries * v[self.layout.columns]) @ np.eye(self.outputs)[self.layout.outputs]
        f += side_by_side([B @ own[:, None] for B, own in zip(each_output(self.border, self.outputs), w)])
        return LatentPoint(f, weights, weights)

    def project(self, v: Latents) -> Array:
        border = [v[:, c] @ B for c, B in enumerate(each_output(self.border, self.outputs))]
        return self.unpack(side_by_side([self.M.apply("forward", self._at_values(v)), *border]))

    def factorise(self, sites: Sites | AxisSites) -> tuple[ArrowRoot, Array]:
        sites = sites if isinstance(sites, Sites) else sites.joined()
        layout, width = self.layout, self.outputs * self.border[0].shape[1]
        shapes = [(layout.plan.stored,), (layout.total, width), (width, width)]
        given = self.entries, self.precisions, self.border, sites.precision
        values, cross, border = call_on_host(functools.partial(_factorised, layout), shapes, *given)
        large = WhitenedRoot(self.M, SparseRoot(layout.plan, values))
        return ArrowRoot(large, cross, border), self.project(sites.shift)

    def condition(self, sites: Sites | AxisSites) -> "SparsePosterior":
        root, projected = self.factorise(sites)
        return SparsePosterior(self, root, root.forward(self.pack(projected)))

    def marginals(self, posterior: Any) -> RowMatrices:
        shape = (len(self.entries), self.outputs, self.outputs)
        return call_on_host(lambda each: [each.row_covariance], [shape], posterior)[0]

    def sparse_features(self, functional: Functional) -> "_Features":
        """What gives the functionals from v and w."""
        of_kernels = []
        for k, own in enumerate(self.terms):
            of_kernel = functional.of_kernel(k)
            pairs = [term.features(of_kernel.of_terms(term.summands)) for term in own.sparse]
            border = [term.features(of_kernel) for term in own.border]
            left = [Unexplained(t.kernel, of_kernel.of_terms(t.summands), φ) for t, φ in zip(own.border, border)]
            remainder = functools.reduce(Together, [*left, *(each for _, each in pairs)])  # type: ignore[arg-type]
            B = with_width(side_by_side(border), self.border[0].shape[1])
            of_kernels.append(([Z for Z, _ in pairs], B, remainder))
        m, found = len(B), list[Any]()
        for c, (parts, B, remainder) in enumerate(each_output(of_kernels, self.outputs)):
            Z = sparse.hstack([sparse.csr_array((m, c * self.layout.size)), *parts], format="csr")
            Z.resize((m, self.layout.total))
            found.append((Z, np.kron(np.eye(self.outputs)[c], B), remainder))
        return _Features(*zip(*found))

    def given(self, weights: Array, functional: Functional, features: Any = None) -> Conditional:
        found = self.sparse_features(functional)
        return Conditional(found.times(*self._values(weights)), None, found.remainders)

    def pull_back(self, tape: Tape, posterior: Any, sites: Sites, left: Latents, right: Latents) -> None:
        layout, sides = self.layout, (self._at_values(left), self._at_values(right))
        every = [term for own in each_output(self.terms, self.outputs) for term in own.sparse]
        for term, part, places, pairs in zip(every, layout.parts, layout.of_priors, layout.pairs):
            if tape.follows(term.kernel, self.X):
                covariance = posterior.inverse[places] + _products(posterior.loadings[part], *pairs)
                term.pull_back(tape, self.X, covariance, *(np.asarray(side[part]) for side in sides))
        for k, own in enumerate(self.terms):
            outputs = range(self.outputs) if len(self.terms) == 1 else range(k, k + 1)
            sensitivity: Any = _BorderSensitivity(posterior, sites.precision, left, right, outputs)
            for in_border in own.border:
                if tape.follows(in_border.kernel, self.X):
                    in_border.pull_back(tape, self.X, sensitivity)

    def regress(self, sites: ExactSites) -> ExactPosterior:
        floor = LEAST_NOISE * constant(sites.residual**2).mean()
        sites = sites._replace(variance=namespace(floor, sites.variance).maximum(sites.variance, floor))
        return SparseRegression(sites, self.condition(sites.natural()), floor)


def _products(loadings: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some entries of FFᵀ."""
    return np.concatenate([np.vecdot(loadings[rows[k]], loadings[columns[k]]) for k in algebra.batches(len(rows))])


class _Features(NamedTuple):
    """For each output, the matrices by which all of v and all of w give some functionals, and what they leave open."""

    Z: tuple[sparse.csr_array, ...]
    B: tuple[np.ndarray, ...]
    remainders: tuple[Any, ...]

    def times(self, v: Array, w: Array) -> np.ndarray:
        return np.stack([Z @ v + B @ w.ravel() for Z, B in zip(self.Z, self.B)], axis=1)


class SparsePosterior(SitePosterior):
    """On the host it keeps what the rows' variances, the gradient and predictions share."""

    covariance: SparseSpace

    @cached_property
    def inverse(self) -> np.ndarray:
        """H⁻¹ on the pattern of S. It is the covariance of v, given w."""
        return cholesky.selected_inverse(self.covariance.layout.plan, self.root.large.S.values)

    @cached_property
    def loadings(self) -> np.ndarray:
        """Those of v on the white noise of the border, shape (total, Ct)."""
        return -algebra.forward_rows(self.root.border, self.root.large.S.backward(self.root.cross))  # type: ignore[return-value]

    @cached_property
    def row_covariance(self) -> np.ndarray:
        prior, C = self.covariance, self.covariance.outputs
        entries, t = np.asarray(prior.entries), prior.border[0].shape[1]
        V = (prior.layout.design(entries) @ self.loadings).reshape(len(entries), C, -1)
        inverse = algebra.lower_inverse(self.root.border)
        for c, (B, part) in enumerate(zip(each_output(prior.border, C), slices([t] * C))):
            V[:, c] += B @ inverse[:, part].T
        return prior.layout.row_covariance(entries, self.inverse) + np.asarray(row_covariance(V))

    @cached_property
    def _means(self) -> tuple[Array, Array]:
        return self.covariance._values(self.covariance.unpack(self.root.backward(self.offset)))

    def functional(self, functional: Functional) -> Any:
        features = self.covariance.sparse_features(functional)
        return _SparseConditional(self, features, features.times(*self._means))


class _SparseConditional:
    """A `Conditional` whose loadings, which take a solve for each functional, are found only if they are needed."""

    def __init__(self, posterior: SparsePosterior, features: _Features, mean: np.ndarray) -> None:
        self.posterior, self.features = posterior, features
        self.mean, self.remainders = mean, features.remainders

    def _on_border(self) -> np.ndarray:
        root, (Zs, Bs, _) = self.posterior.root, self.features
        return np.stack([Z @ self.posterior.loadings + algebra.forward(root.border, B.T).T for Z, B in zip(Zs, Bs)], 1)

    def _on_values(self, rows: Any) -> np.ndarray:
        return np.stack([self.posterior.root.large.S.forward(Z[rows].T.toarray()).T for Z in self.features.Z], 1)

    @cached_property
    def loadings(self) -> np.ndarray:
        return np.concatenate([self._on_values(slice(None)), self._on_border()], axis=2)

    def _from_inverse(self) -> np.ndarray:
        """The covariance given w. NaN for a functional that reads values which H does not link, as no row's do."""
        layout, (m, C) = self.posterior.covariance.layout, self.mean.shape
        Z = sparse.vstack(self.features.Z, format="csr")[np.arange(m * C).reshape(C, m).T.ravel()].tocoo()
        owner, output = np.divmod(Z.row, C)
        counts = np.bincount(owner, minlength=m)
        is_short = counts <= layout.columns.shape[1]
        found = np.where(is_short[:, None, None], np.zeros((m, C, C)), np.nan)
        short = np.flatnonzero(is_short[owner])
        if len(short):
            a, b = (short[each] for each in pairs_within(np.r_[0, np.cumsum(counts * is_short)]))
            places = layout.plan.places(Z.col[a], Z.col[b])
            products = np.where(places < 0, np.nan, self.posterior.inverse[places]) * Z.data[a] * Z.data[b]
            np.add.at(found, (owner[a], output[a], output[b]), np.where(a == b, 0.5, 1.0) * products)
        return found + found.mT

    def covariance(self) -> Array:
        found = self._from_inverse()
        unknown = np.flatnonzero(np.isnan(found).any(axis=(1, 2)))
        for rows in (unknown[start : start + SOLVED] for start in range(0, len(unknown), SOLVED)):
            found[rows] = row_covariance(self._on_values(rows))
        return found + Conditional(self.mean, self._on_border(), self.remainders).covariance()


class _BorderSensitivity(NamedTuple):
    """As `Sensitivity`, for a term of the border."""

    posterior: SparsePosterior
    W: RowMatrices
    left: Latents
    right: Latents
    outputs: range

    def between(self, design: DesignMatrix) -> np.ndarray:
        """AᵀGA, where 2G = left rightᵀ - W + WΦ(RRᵀ)⁻¹ΦᵀW."""
        prior, root, total = self.posterior.covariance, self.posterior.root, 0.0
        for c in self.outputs:
            first = root.large.S.forward(design.after(self._weighted_design(c).T))
            pairs = zip(self.W[:, c].T, each_output(prior.border, prior.outputs))
            with_border = np.hstack([design.transposed_times(W[:, None] * B) for W, B in pairs]).T
            last = algebra.forward(root.border, with_border - root.cross.T @ first)
            left, right = (design.transposed_times(side[:, c]) for side in (self.left, self.right))
            total = total + np.outer(left, right) - design.gram(self.W[:, c, c]) + first.T @ first + last.T @ last
        return 0.5 * np.asarray(total)

    def _weighted_design(self, c: int) -> sparse.csr_array:
        """The rows of WZ for one output."""
        prior = self.posterior.covariance
        columns, entries = prior.layout.columns, prior.entries * self.W[:, c][:, prior.layout.outputs]
        starts = columns.shape[1] * np.arange(len(columns) + 1)
        return sparse.csr_array((entries.ravel(), columns.ravel(), starts), (len(columns), prior.layout.total))


class SparseRegression(FactoredRegression):
    """Normal noise."""

    floor: Array  # under the noise's variance

    def pull_back(self, tape: Tape, shared_noise: bool) -> ExactSites:
        residual, variance = self.sites
        W = 1 / variance
        alpha = W * (residual - self.mean[:, 0])
        self.weights.pull_back(tape, self.sites.natural(), alpha[:, None], alpha[:, None])
        slopes = 0.5 * (alpha**2 - W * (1 - W * self.marginals()[:, 0, 0]))
        return ExactSites(-alpha, np.where(variance <= self.floor, 0.0, slopes))
