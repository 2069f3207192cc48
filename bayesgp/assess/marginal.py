"""The evidence of any fit."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from bayesgp.assess.bridge import LEAST_DRAWS, bridge
from bayesgp.fits import Fit
from bayesgp.inference import warn
from bayesgp.inference.approximations import Exact
from bayesgp.posterior import Evidence, Outcome
from bayesgp.utilities.errors import InputError, UnsupportedError
from bayesgp.utilities.progress import step
from bayesgp.utilities.runtime import float64

T = TypeVar("T")


def once_per_fit(function: Callable[..., T]) -> Callable[..., T]:
    """Keep `function(fit, *arguments)` for as long as the fit lives."""
    kept: WeakKeyDictionary[Fit, dict[Any, T]] = WeakKeyDictionary()

    @functools.wraps(function)
    def cached(fit: Fit, *arguments: Any) -> T:
        if not isinstance(fit, Fit):
            raise InputError(f"A result of bayesgp.fit is needed, and this is a {type(fit).__name__}.")
        results = kept.setdefault(fit, {})
        if arguments not in results:
            results[arguments] = float64(function)(fit, *arguments)
        return results[arguments]

    return cached


def evidence(fit: Fit) -> Evidence:
    """The log evidence, log p(y) = log ∫ p(y | t, θ) p(t | θ) p(θ) dt dθ, in the units of the user's y.

    The result has `value`, `se`, `method` and `integrates`: an approximation with `hyper="map"` or `"ml"` holds θ at
    its estimate, and integrates t alone. NUTS and Gibbs use bridge sampling, which is done once for each fit. A value
    that cannot be trusted warns with `ConvergenceWarning`, and keeps the reasons in `doubts`.

    Args:
        fit: a result of `fit` or `load`.

    Returns:
        An `Evidence`.

    Raises:
        InputError: `fit` is not a fit.
        UnsupportedError: an improper prior would be integrated, or the fit has no evidence, as a kernel machine has
            none.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> found = bg.evidence(fit)
        >>> round(found.value), found.integrates
        (-4, 't')
    """
    found = quiet_evidence(fit)
    warn(found.doubts)
    return found


@once_per_fit
@step("finding the evidence")
def quiet_evidence(fit: Fit) -> Evidence:
    """`evidence` without its warnings."""
    outcome, improper = fit.state.outcome, fit.state.program.layout.improper
    if outcome.evidence is None and not outcome.chains:
        raise UnsupportedError(f"{fit.method} gives no evidence. Use bayesgp.fit, with any method.")
    if improper and (outcome.evidence is None or outcome.evidence.integrates != "t"):
        raise UnsupportedError(
            f"There is no evidence under the improper prior of {', '.join(map(repr, improper))}. "
            "Give it a proper prior, or compare by bg.loo."
        )
    return integral(outcome, np.random.default_rng([fit.seed, 2]))


def integral(outcome: Outcome, rng: np.random.Generator) -> Evidence:
    """The evidence that a method carries, or that its draws give."""
    program = outcome.mixture.program
    if program.likelihood.conjugate and not program.size and outcome.rule in ("chains", "particles"):
        outcome = Exact().run(program, rng)
    if outcome.evidence is not None:
        return outcome.evidence
    if len(outcome.mixture) < LEAST_DRAWS * outcome.chains:
        raise InputError(f"Bridge sampling needs at least {LEAST_DRAWS} draws in each chain, and is best with 1,000.")
    return bridge(outcome, rng)
