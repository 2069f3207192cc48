"""The factorisation in weight space: f is a sum of terms, Σ_j Φ_j u_j, and I + ΦᵀWΦ is factorised.

The terms of one grouping give a block for each level, and the others a dense border. Time and memory are linear in
the rows and in the levels. An output's weights are those of the border, and then those of each level in turn.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayesgp.kernels import Kernel
from bayesgp.linalg import algebra
from bayesgp.linalg.base import ExactPosterior, LatentPoint
from bayesgp.linalg.columns import Columns, side_by_side, slices
from bayesgp.linalg.factored import Factored, FactoredRegression, SitePosterior
from bayesgp.linalg.fixed_gram import BlockDiagonal, FixedGram, TermRoots
from bayesgp.linalg.function_space import least_noise
from bayesgp.linalg.functional import Functional, Remainder, Unexplained, row_covariance
from bayesgp.linalg.roots import ArrowRoot, AxisRoot, BlockRoot, DenseRoot, Root
from bayesgp.linalg.sensitivity import Sensitivity, Weighted
from bayesgp.linalg.sites import AxisSites, ExactSites, Sites, each_output
from bayesgp.linalg.tape import Tape
from bayesgp.linalg.term import Term
from bayesgp.utilities.arrays import Array, Latents, RowMatrices, namespace, on_host, static
from bayesgp.utilities.runtime import Held


class KernelTerms(NamedTuple):
    """Those of one kernel."""

    kernel: Kernel
    border: tuple[Term, ...]
    grouped: Term | None = None


def _widened(parts: Sequence[Array]) -> tuple[Array, ...]:
    """Matrices with columns of zeros added, so that every output has as many weights."""
    most = max((part.shape[1] for part in parts), default=0)
    return tuple(with_width(part, most) for part in parts)


def with_width(part: Array, width: int) -> Array:
    """The matrix with columns of zeros added."""
    return part if part.shape[1] == width else side_by_side([part, np.zeros((len(part), width - part.shape[1]))])


def _formed(terms: Sequence[KernelTerms], layout: Columns) -> Columns:
    border = _widened([side_by_side([term.factor() for term in own.border]) for own in terms])
    return layout.replace(border=border, blocks=_widened([own.grouped.factor() for own in terms if own.grouped]))


def _roots(terms: Sequence[KernelTerms], outputs: int) -> TermRoots:
    ranks = [sum(term.root.shape[1] for term in own.border) for own in terms]
    border = [[term.root for term in own.border] for own in terms]
    for parts, rank in zip(border, ranks):
        parts[-1] = with_width(parts[-1], parts[-1].shape[1] + max(ranks) - rank)
    blocks = _widened([own.grouped.root for own in terms if own.grouped])
    border_parts = tuple(part for parts in each_output(border, outputs) for part in parts)
    return TermRoots(BlockDiagonal(border_parts), BlockDiagonal(tuple(blocks and each_output(blocks, outputs))))


class WeightSpace(Factored):
    """Φ is held as it is, or as fixed columns A and the terms' roots L if AᵀWA is known."""

    terms: tuple[KernelTerms, ...]  # one for all outputs, or one for each
    X: Any  # the inputs of the kernels
    factor: Columns | None  # Φ
    roots: Any  # L, as `TermRoots`
    fixed: Held[FixedGram] | None = static()
    widths: tuple[int, int] = static()  # an output's weights in the border, and in each level

    @classmethod
    def of(cls, terms: Sequence[KernelTerms], X: Array, layout: Columns, fixed: FixedGram | None = None) -> Any:
        """`layout` says how the rows repeat and are grouped, and has no columns yet."""
        if fixed is None:
            factor = _formed(terms, layout)
            widths = factor.border[0].shape[1], factor.blocks[0].shape[1] if factor.blocks else 0
            return cls(tuple(terms), X, factor, None, None, widths)
        roots = _roots(terms, layout.outputs)
        r, q = (sum(part.shape[1] for part in each.parts) // layout.outputs for each in roots)
        return cls(tuple(terms), X, None, roots, Held(fixed), (r, q))

    @property
    def columns(self) -> Columns:
        """Φ or A, whichever is held."""
        return self.factor or self.fixed.value.columns  # type: ignore[union-attr]

    @property
    def formed(self) -> Columns:
        """Φ."""
        return self.factor or _formed(self.terms, self.columns)

    @property
    def rank(self) -> int:
        return self.widths[0] + self.widths[1] * self.columns.levels

    def without_terms(self) -> Factored:
        return self.replace(terms=(), X=None)

    def pack(self, weights: Array) -> Array:
        (r, q), C, rest = self.widths, len(weights), weights.shape[2:]
        if not q:
            return weights.reshape(-1, *rest)
        by_level = weights[:, r:].reshape(C, -1, q, *rest).swapaxes(0, 1)
        return side_by_side([by_level.reshape(-1, *rest), weights[:, :r].reshape(-1, *rest)], 0)

    def unpack(self, packed: Array) -> Array:
        (r, q), C = self.widths, self.columns.outputs
        if not q:
            return packed.reshape(C, r)
        by_level = packed[: -C * r].reshape(-1, C, q).swapaxes(0, 1)
        return side_by_side([packed[-C * r :].reshape(C, r), by_level.reshape(C, -1)])

    def latent(self, weights: Array) -> LatentPoint:
        packed = self.pack(weights)
        return LatentPoint(self.columns.times(packed if self.factor else self.roots.T.before(packed)), weights, weights)

    def project(self, v: Latents) -> Array:
        projected = self.columns.transposed_times(v)
        return self.unpack(projected if self.factor else self.roots.before(projected))

    def factorise(self, sites: Sites | AxisSites) -> tuple[Root, Array]:
        columns = self.columns
        if isinstance(sites, AxisSites):
            if self.factor and not columns.blocks and columns.outputs > 1:
                grams = [columns.product(a, columns.merged(W), a) for a, W in enumerate(sites.precisions)]
                factors = tuple(algebra.cholesky(algebra.plus_identity(gram)) for gram in grams)
                return AxisRoot(factors, sites.rotation), self.project(sites.joined().shift)
            sites = sites.joined()
        if self.fixed is None:
            gram, projected = columns.gram(sites.precision), columns.transposed_times(sites.shift)
        else:
            gram, projected = self.fixed.value.reduce(sites)
            gram, projected = self.roots.congruent(gram), self.roots.before(projected)
        border = algebra.plus_identity(gram.border)
        if gram.blocks is None or gram.cross is None:
            return DenseRoot(algebra.cholesky(border)), self.unpack(projected)
        large = BlockRoot.of(algebra.plus_identity(gram.blocks))
        return ArrowRoot.of(large, large.forward(gram.cross.reshape(-1, len(border))), border), self.unpack(projected)

    def _border_loadings(self, root: Any, formed: Columns) -> Array:
        """R⁻¹Φ_iᵀ for the border alone, on the distinct rows, shape (m, C, Cr)."""
        C, r, parts = self.columns.outputs, self.widths[0], []
        for c, P in enumerate(each_output(formed.border, C)):
            if isinstance(root, AxisRoot):
                parts.append(root.forward(self.pack(np.eye(C)[c, :, None, None] * P.T)).T)
                continue
            L = root.L if isinstance(root, DenseRoot) else root.border
            solved = algebra.forward_rows(L[c * r :, c * r :], with_width(P, (C - c) * r))  # it is 0 before that
            parts.append(side_by_side([np.zeros((len(P), c * r)), solved]) if c else solved)
        return side_by_side([part[:, None] for part in parts], 1)

    def loadings(self, posterior: SitePosterior) -> tuple[Array, Array | None]:
        """Each row's loadings on the white noise of the border, and on that of its own level if there is a grouping.

        The shapes are (rows, C, Cr) and (n, C, Cq). Without a grouping the rows are the distinct ones.
        """
        if "loadings" in posterior.kept:
            return posterior.kept["loadings"]
        root, columns = posterior.root, self.formed
        border, own = self._border_loadings(root, columns), None
        if columns.blocks:
            by_column = root.large.inverses.mT  # what each of a level's columns has of that level's noise
            carried = by_column @ algebra.forward_rows(root.border, root.cross).reshape(*by_column.shape[:2], -1)
            own = self._at_rows(columns, by_column)
            border = columns.at_rows(border) - self._at_rows(columns, carried)
        if on_host(border):  # a trace must not leave its values behind
            posterior.kept["loadings"] = border, own
        return border, own

    def _at_rows(self, columns: Columns, by_column: Array) -> Array:
        """Q times a matrix that has a row for each column of each level, shape (G, Cq, k)."""
        q, parts = self.widths[1], []
        for c, Q in enumerate(each_output(columns.blocks, columns.outputs)):
            first, *others = (Q[:, j, None] * by_column[:, c * q + j][columns.level] for j in range(q))
            parts.append(sum(others, first)[:, None])
        return side_by_side(parts, 1)

    def marginals(self, posterior: SitePosterior) -> RowMatrices:
        border, own = self.loadings(posterior)
        return (
            self.columns.at_rows(row_covariance(border))
            if own is None
            else row_covariance(border) + row_covariance(own)
        )

    def features(self, functional: Functional) -> list[Array]:
        (r, q), found = self.widths, []
        for k, own in enumerate(self.terms):
            of_kernel = functional.of_kernel(k)
            parts = [with_width(side_by_side([term.features(of_kernel) for term in own.border]), r)]
            if own.grouped:
                by_level = own.grouped.features(of_kernel)
                parts.append(with_width(by_level.reshape(-1, by_level.shape[2]), q).reshape(len(by_level), -1))
            found.append(side_by_side(parts))
        return found

    def remainders(self, functional: Functional, features: list[Array]) -> list[Remainder]:
        return [Unexplained(own.kernel, functional.of_kernel(k), features[k]) for k, own in enumerate(self.terms)]

    def pull_back(self, tape: Tape, posterior: SitePosterior, sites: Sites, left: Latents, right: Latents) -> None:
        self.pull_back_weighted(tape, Weighted(posterior, sites.precision), left, right)

    def pull_back_weighted(self, tape: Tape, weighted: Weighted, left: Latents, right: Latents) -> None:
        """The same, for a caller that needs some of its intermediate results too."""
        for k, own in enumerate(self.terms):
            outputs = range(self.columns.outputs) if len(self.terms) == 1 else range(k, k + 1)
            places = slices([0 if self.factor else len(term.root) for term in own.border])
            for term, place in zip([*own.border, own.grouped], [*places, slice(0)]):
                if term is not None and tape.follows(term.kernel, self.X):
                    term.pull_back(tape, self.X, Sensitivity(weighted, left, right, outputs, place))

    def regress(self, sites: ExactSites) -> ExactPosterior:
        floor = _floor(self.terms[0].kernel, self.X[self.typical_rows], np.array(len(self.X)))
        sites = sites._replace(variance=namespace(floor, sites.variance).maximum(sites.variance, floor))
        return WeightRegression(sites, self.condition(sites.natural()), floor)

    @property
    def typical_rows(self) -> np.ndarray:
        return np.arange(8) * len(self.X) // 8


def _floor(kernel: Kernel, X: Array, n: Array, factor: Array | float = 1.0) -> Array:
    """The least variance of the noise, from some rows."""
    return factor * least_noise(kernel.diagonal(X).mean(), n)


class WeightRegression(FactoredRegression):
    """Normal noise in weight space."""

    floor: Array  # under the noise's variance

    has_trace_term: ClassVar[bool] = False

    def missed(self) -> Array | float:
        """The prior variance of each row that the trace term pays for."""
        return 0.0

    def pull_back(self, tape: Tape, shared_noise: bool) -> ExactSites:
        residual, variance = self.sites
        prior: Any = self.weights.covariance
        W = 1 / variance
        alpha = W * (residual - self.mean[:, 0])
        weighted = Weighted(self.weights, W[:, None, None], self.has_trace_term)
        prior.pull_back_weighted(tape, weighted, alpha[:, None], alpha[:, None])
        if shared_noise and not prior.columns.blocks:  # the rows' leverages add up to tr(I - (I + ΦᵀWΦ)⁻¹)
            leverage = (len(weighted.covariance) - np.trace(weighted.covariance)) * W / W.sum()
        else:
            leverage = W * self.marginals()[:, 0, 0]
        slopes, is_floored = 0.5 * (alpha**2 - W * (1 - leverage) + W**2 * self.missed()), variance <= self.floor
        if is_floored.any():
            rows = tape.take(prior.X, prior.typical_rows)
            tape.add(_floor, prior.terms[0].kernel, rows, np.array(len(W)), slopes[is_floored].sum())
        return ExactSites(-alpha, np.where(is_floored, 0.0, slopes))
