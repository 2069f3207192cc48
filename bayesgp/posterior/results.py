"""What a method hands back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from bayesgp.posterior.curvature import Deferred
from bayesgp.posterior.mixture import Mixture
from bayesgp.utilities.errors import Doubt

MAX_RHAT, MIN_ESS = 1.01, 400  # Vehtari, Gelman, Simpson, Carpenter & Bürkner (2021)
Rule = Literal["point", "quadrature", "importance sampling", "chains", "particles"]


@dataclass(frozen=True)
class Evidence:
    """The log evidence, in the units of the user's y.

    Attributes:
        value: in nats. `float` gives it too.
        se: the numerical error of the integral. It leaves out the error of a Gaussian approximation.
        method: how it was found.
        integrates: "t", at fitted or fixed hyperparameters, or "t and hyperparameters".
        bound: whether the value is a lower bound.
        doubts: a `Doubt` for each reason not to trust it.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> round(float(bg.evidence(fit)))
        -4
    """

    value: float
    se: float
    method: str
    integrates: str
    bound: bool = False
    doubts: tuple[Doubt, ...] = ()

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        error = f" ± {self.se:.2g}" if self.se else ""
        head = f"log evidence {'≥' if self.bound else '='} {self.value:.3f}{error}"
        return "\n".join([f"{head} ({self.method}; integrates {self.integrates})", *self.doubts])


@dataclass(frozen=True)
class Diagnostics:
    """Whether a run can be trusted. R-hat and ESS cover the hyperparameters and t, and are None without chains.

    Vehtari, Gelman, Simpson, Carpenter & Bürkner (2021).

    Attributes:
        converged: whether the run reached its answer.
        max_rhat: the largest rank-normalised split R-hat.
        min_ess_bulk, min_ess_tail: the smallest effective sample sizes.
        divergences: the number of transitions that diverged.
        doubts: a `Doubt` for each warning that the fit gave.
        discarded_draws, discarded_divergences: those of runs that diverged, and were begun again with shorter steps.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> fit.diagnostics.converged, fit.diagnostics.doubts
        (True, ())
    """

    converged: bool
    max_rhat: float | None = None
    min_ess_bulk: float | None = None
    min_ess_tail: float | None = None
    divergences: int = 0
    doubts: tuple[Doubt, ...] = ()
    discarded_draws: int = 0
    discarded_divergences: int = 0

    @classmethod
    def of(cls, doubts: Sequence[Doubt]) -> "Diagnostics":
        """Those of a method without chains, which has converged unless it has a doubt."""
        return cls(not doubts, doubts=tuple(doubts))

    @property
    def status(self) -> str:
        """One line, without the doubts."""
        line = "converged" if self.converged else "NOT converged"
        if self.min_ess_bulk is not None:
            rhat = f"R-hat ≤ {self.max_rhat:.3f}, " if self.max_rhat and math.isfinite(self.max_rhat) else ""
            line += f": {rhat}bulk ESS ≥ {self.min_ess_bulk:.0f}, tail ESS ≥ {self.min_ess_tail:.0f}"
            line += f", {self.divergences} divergences"
        if self.discarded_draws:
            line += f" (after discarding {self.discarded_draws:,} draws with {self.discarded_divergences} divergences)"
        return line

    def __repr__(self) -> str:
        return "\n".join([self.status, *self.doubts])


@dataclass(frozen=True)
class Outcome:
    """A method's posterior, and what it found on the way."""

    mixture: Mixture
    diagnostics: Diagnostics
    evidence: Evidence | None = None  # if the method gives one as it runs
    chains: int = 0  # Markov chains, whose draws are the components, chain after chain; 0 for other methods
    stats: dict[str, np.ndarray] = field(default_factory=dict)  # ArviZ's sample statistics, each (chains, draws)
    facts: dict[str, Any] = field(default_factory=dict)  # plain values, such as the scheme that `auto` chose
    latent: np.ndarray | None = None  # each component's f at the training rows, (S, n, C), if that is at hand
    fitted: np.ndarray | None = None  # the mean of f under the heaviest component, if that is at hand
    rule: Rule = "point"  # how the components stand for the posterior of θ
    curvature: Deferred | None = None  # around an estimate of θ, for the methods whose tables allow for its error

    def doubting(self, doubts: Sequence[Doubt]) -> "Outcome":
        """The same outcome, with further doubts among its diagnostics."""
        return replace(self, diagnostics=replace(self.diagnostics, doubts=(*self.diagnostics.doubts, *doubts)))
