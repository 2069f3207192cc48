"""The Gaussian that maximises the ELBO, by natural-gradient steps on its sites.

Opper & Archambeau (2009) show that the best Gaussian has one site for each row. Khan & Lin (2017) give the steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.inference.search.solution import Solution
from bayesgp.likelihoods.quadrature import normal_rule, place, small_root
from bayesgp.linalg import Factored, SitePosterior, Sites, Tape
from bayesgp.program.reader import ModelAt
from bayesgp.program.rows import RowDensity, Rows
from bayesgp.terms.base import Prior, Representation
from bayesgp.utilities.arrays import Array, Latents, RowMatrices
from bayesgp.utilities.runtime import staged


class _Bound(NamedTuple):
    """The ELBO under one set of sites."""

    sites: Sites
    posterior: SitePosterior
    mean: Latents
    marginals: RowMatrices
    elbo: Any
    wanted: Sites  # where a full natural-gradient step leads
    slopes: tuple[Latents, RowMatrices]  # of the expected log likelihood, in the mean and the marginals


def expected_log_lik(density: RowDensity, mean: Latents, marginals: RowMatrices) -> Array:
    """Σ_i E log p(y_i | f_i) for f_i ~ N(mean_i, marginals_i), on fixed nodes."""
    scores, weights = normal_rule(256 if mean.shape[1] == 1 else 128, mean.shape[1])
    return weights @ jax.vmap(lambda f: jnp.sum(density(f)))(place(mean, small_root(marginals), scores))


@staged
def _with_slopes(density: RowDensity, mean: Latents, marginals: RowMatrices) -> Any:
    return jax.value_and_grad(expected_log_lik, (1, 2))(density, mean, marginals)


def _through_factor(approx: Sequence[Representation], prior: Prior, root: Any, offset: Array, slopes: Any) -> Array:
    """With the distribution of the weights held, θ acts through their map to f."""
    moving = SitePosterior(approx[0].build(approx, prior), root, offset)
    return jnp.sum(slopes[0] * moving.mean) + jnp.sum(slopes[1] * moving.marginals())


@dataclass(frozen=True)
class VariationalSolver:
    """ELBO = E_q log p(y | f) - KL(q ‖ prior) ≤ log p(y | θ). With `mean_field`, q is a product over the weights."""

    tolerance: float = 1e-8  # the gain of a full step, in nats, that ends it
    mean_field: bool = False
    max_steps: int = 500  # the steps converge only linearly

    def _bound(self, rows: Rows, covariance: Factored, sites: Sites) -> _Bound:
        posterior = covariance.condition(sites).mean_field() if self.mean_field else covariance.condition(sites)
        mode, marginals = posterior.mode, posterior.marginals()
        expected, (slope, bend) = rows.call(_with_slopes, mode.f, marginals)
        divergence = mode.penalty - 0.5 * np.sum(sites.precision * marginals) + posterior.half_log_det
        wanted = Sites.through(mode.f, slope, -(bend + bend.mT))
        elbo = expected - divergence if np.isfinite(wanted.shift.sum()) else np.nan
        return _Bound(sites, posterior, mode.f, marginals, elbo, wanted, (slope, bend))

    def _ascend(self, rows: Rows, covariance: Factored, best: _Bound) -> tuple[_Bound, bool]:
        length, gain = 0.6, np.inf  # the gain is that of the last accepted step, per unit of its length
        for _ in range(self.max_steps):
            tried = self._bound(rows, covariance, best.sites.towards(best.wanted, length))
            if tried.elbo >= best.elbo:
                best, gain = tried, (tried.elbo - best.elbo) / length
                # Far from the optimum a step may have to be tiny, and must then be able to grow quickly.
                length = min(length * (4.0 if length < 0.05 else 1.2), 0.9)
            else:
                length *= 0.4
            is_at_a_kink = length < 1e-4 and gain < 1e-2
            if gain < self.tolerance or is_at_a_kink:
                return best, True
        return best, False

    def __call__(self, model: ModelAt, start: Sites, tape: Tape | None) -> Solution:
        rows, covariance = model.rows, model.covariance(truncated=not self.mean_field)
        first = self._bound(rows, covariance, start)
        if not first.elbo > -np.inf:  # an improper start gives way to the prior
            first = self._bound(rows, covariance, Sites.flat(*start.shift.shape))
        if not first.elbo > -np.inf:
            return Solution(np.nan, start, start.shift, False)
        best, settled = self._ascend(rows, covariance, first)
        if tape is not None:
            rows.pull_back(tape, expected_log_lik, best.mean, best.marginals)
            if self.mean_field:
                held = (best.posterior.root, best.posterior.offset, best.slopes)
                tape.add(_through_factor, model.program.approx, model.prior, *held)
            else:
                alpha = best.sites.slope(best.mean)
                best.posterior.pull_back(tape, best.sites, alpha, alpha)
        return Solution(best.elbo, best.sites, best.mean, settled)
