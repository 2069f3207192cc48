"""What the kernel machines share: their result, and how they come by a model and its hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from bayesgp.fits import Fit
from bayesgp.inference import prepare
from bayesgp.inference.approximations import MAP
from bayesgp.inference.defaults import DEFAULTS
from bayesgp.inference.search.subset import clustered_subset
from bayesgp.posterior import Diagnostics, LatentPosterior, Mixture, Outcome
from bayesgp.program import Model, Program
from bayesgp.tables.encoding import Inputs, Target, guess_kind
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.errors import Doubt, InputError, UnsupportedError


@dataclass(frozen=True, eq=False, repr=False)
class Machine(Fit):
    """A fit that predicts, but is not the posterior of its GP model: it has no evidence, LOO or saved form."""

    def save(self, *args: Any, **kwargs: Any) -> NoReturn:
        """A machine has no saved form."""
        raise UnsupportedError(f"A {self.method} fit cannot be saved. Use pickle, or fit with approx=bg.Nystrom(rank).")


def usual_model(y: Any) -> Callable[..., Any]:
    """Logistic for two labels, softmax for more, and normal noise for numbers."""
    return DEFAULTS[guess_kind(y)].for_machines


def bound(model: Callable[..., Any], X: Any, y: Any, seed: int, **options: Any) -> tuple[Program, Inputs, Target]:
    """`model`, with those options that are not None, on the data. Its dense covariance need not fit in memory."""
    check_count("seed", seed, least=0)
    if y is None:
        raise InputError("A kernel machine needs y.")
    given = {name: value for name, value in options.items() if value is not None}
    program, inputs, target = prepare(Model(model, **given), X, y, whole=False)
    if program.likelihood.noise_free:
        raise InputError("A kernel machine cannot interpolate: noise must be positive.")
    if program.layout.column_of("weights") is not None:
        raise UnsupportedError("A kernel machine takes no weights. Repeat the rows, or use bayesgp.fit.")
    if not program.representation.exact:
        raise InputError("A kernel machine takes no approx=. Leave it out, or use bayesgp.fit.")
    return program, inputs, target


def tuned(program: Program, rng: np.random.Generator) -> tuple[np.ndarray, list[Doubt]]:
    """θ as the full GP's type-II MAP finds it on a subset of the rows, and any doubts about it."""
    if not program.size:
        return np.zeros(0), []
    outcome = MAP().run(clustered_subset(program, rng), rng)
    return outcome.mixture.theta[0], list(outcome.diagnostics.doubts)


def outcome_of(
    program: Program, theta: np.ndarray, component: LatentPosterior, doubts: list[Doubt], **facts: Any
) -> Outcome:
    """A posterior of one component, with no evidence."""
    return Outcome(Mixture.single(program, theta, component), Diagnostics.of(doubts), facts=facts)
