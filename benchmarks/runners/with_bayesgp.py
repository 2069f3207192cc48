"""bayesgp's NUTS on the full matrix, like the peers here: four chains, one after another on the one core."""

from importlib.metadata import version

import arviz_base  # noqa: F401  (bayesgp imports ArviZ lazily, and imports are not timed)
import arviz_stats  # noqa: F401
import numpy as np
import numpyro.distributions as dist

from bayesgp import NUTS, Dense, Model, fit, kernels, models
from benchmarks.problems import AMPLITUDE_PRIOR, NOISE_PRIOR, STUDENT_DF, Problem
from benchmarks.run import Run, Settings, Stopwatch


def model_of(problem: Problem) -> Model:
    """The problem's model. It lacks the peers' jitter, as the library adds a smaller one itself."""
    rbf = kernels.RBF(
        lengthscale=dist.LogNormal(*problem.lengthscale_prior),
        amplitude=dist.LogNormal(*AMPLITUDE_PRIOR),
        ard=problem.ard,
    )
    options: dict[str, object] = {"kernel": rbf, "mean": 0.0}
    if problem.has_noise:
        options["noise"] = dist.LogNormal(*NOISE_PRIOR)
    if problem.likelihood == "student_t":
        options["df"] = STUDENT_DF
    return Model(getattr(models, problem.likelihood), **options)


def sample(problem: Problem, settings: Settings) -> Run:
    with Stopwatch() as clock:
        result = fit(
            Model(model_of(problem), approx=Dense()),
            problem.X,
            problem.y,
            NUTS(draws=settings.draws),
            seed=settings.seed,
        )
    posterior = result.to_arviz(predictive=False).posterior
    draws = {site: np.asarray(posterior[site]) for site in problem.sites}
    versions = {name: version(name) for name in ("bayesgp", "numpyro", "jax")}
    return Run(draws, int(result.diagnostics.divergences), clock, versions)
