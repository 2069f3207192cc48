"""New rows in pages, so that memory does not grow with their number, under a mixture over components and models."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bayesgp.posterior.mixture import Mixture
from bayesgp.posterior.query import Query
from bayesgp.prediction import quantiles
from bayesgp.prediction.marginals import Page, page_slices
from bayesgp.program.censored import known_values
from bayesgp.tables.encoding import Target
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.errors import InputError

HEAVY = 1e4  # a predictive sd of this many sds of the training y comes from a tail, and says little of the quantiles


class Part(NamedTuple):
    """One model's share of a prediction."""

    weight: float
    mixture: Mixture
    query: Query
    whole: Mixture | None = None  # if `mixture` is a subset that stands for it in summaries
    added: np.ndarray | None = None  # to the variance of each row of a table, (m, outputs)
    stream: np.random.Generator | None = None  # the fit's, for draws without a seed
    offsets: np.ndarray | None = None  # to the mean of each row of a table under each component, (S, m)

    @property
    def X(self) -> np.ndarray:
        """The new rows, as its program takes them."""
        return np.asarray(self.query.X)


class Pages:
    """The new rows in pages. A single page is kept; of several, only one is held at a time."""

    def __init__(self, parts: Sequence[Part], target: Target) -> None:
        self.whole = target.kind == "count"
        self.parts, self.rows = parts, len(parts[0].X)
        self.weights = np.concatenate([part.weight * part.mixture.weights for part in parts])
        self.slices = list(page_slices([part.mixture for part in parts], self.rows, len(target.labels)))
        self._is_whole = any(part.mixture.program.layout.draws_sites for part in parts)
        self._kept: list[Page] = []

    @property
    def whole_parts(self) -> list[Part]:
        """The parts with all their components, for what is joint over the rows."""
        return [part._replace(mixture=part.whole or part.mixture) for part in self.parts]

    def map(self, function: Callable[[list[Page], slice], np.ndarray], axis: int = 0) -> np.ndarray:
        """Join `function(each part's page, rows)` along the axis that runs over rows."""
        results = []
        for rows in self.slices:
            pages = self._kept or [Page(part.mixture, part.query.take(rows), self._is_whole) for part in self.parts]
            if not all(np.isfinite(page.t).all() and np.isfinite(page.covariance).all() for page in pages):
                raise InputError(
                    "The prediction of t is not finite. Check that the new rows are in the training units."
                )
            results.append(np.take(function(pages, rows), np.arange(pages[0].rows), axis))
            self._kept = pages if len(self.slices) == 1 else []
            del pages
        return np.concatenate(results, axis)

    def moments(self, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """The mean and sd of the mixture, stacked, from those of its components."""
        mean = np.tensordot(self.weights, means, 1)
        with np.errstate(invalid="ignore"):
            variance = np.tensordot(self.weights, variances + (means - mean) ** 2, 1)
        return np.stack([mean, np.sqrt(np.where(np.isnan(variance), np.inf, variance))])

    def log_mean(self, logs: Sequence[np.ndarray]) -> np.ndarray:
        """The log of the weighted mean over components."""
        joined = np.concatenate(logs)
        return logsumexp(joined, axis=0, b=self.weights.reshape(-1, *[1] * (joined.ndim - 1)))

    def _cdf(self, pages: list[Page], resolution: int = quantiles.NODES) -> quantiles.Cdf:
        each = [quantiles.predictive_cdf(page, resolution) for page in pages]
        return lambda x: np.sum([part.weight * cdf(x) for part, cdf in zip(self.parts, each)], axis=0)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """The distribution function of y, shape (m,)."""
        return self.map(lambda pages, rows: self._cdf(pages)(pages[0].pad(y[rows])))

    def quantiles(self, levels: Sequence[quantiles.Level], resolution: int = quantiles.NODES) -> np.ndarray:
        """Those of y, shape (len(levels), m). The search starts from its moments, or those of the training y."""
        y = known_values(self.parts[0].mixture.program)
        rough = np.array([[np.median(y)], [np.std(y) or 1.0]])
        atoms = {atom for part in self.parts for atom in part.mixture.program.likelihood.atoms}

        def page(pages: list[Page], rows: slice) -> np.ndarray:
            own = [level if isinstance(level, float) else pages[0].pad(level[rows]) for level in levels]
            moments = self.moments(*np.hstack([page.moments for page in pages]))
            centre, width = np.where(moments[1] < HEAVY * rough[1], moments, rough)
            cdf = self._cdf(pages, resolution)
            return quantiles.on_atoms(cdf, own, atoms, quantiles.solve(cdf, own, centre, width, self.whole))

        return self.map(page, 1)

    def sample(
        self, count: int, seed: int | None, draw: Callable[[Part, int, np.random.Generator], np.ndarray]
    ) -> np.ndarray:
        """`count` of `draw(part, size, rng)`, from each model in proportion to its weight."""
        check_count("The number of draws", count)
        rng = np.random.default_rng(self.parts[0].stream if seed is None else seed)
        sizes = rng.multinomial(count, [part.weight for part in self.parts])
        found = [draw(part, size, rng) for part, size in zip(self.whole_parts, sizes) if size]
        return found[0] if len(found) == 1 else rng.permutation(np.concatenate(found))
