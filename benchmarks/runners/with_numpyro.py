"""Textbook NumPyro: NUTS on t = chol(K) z, or on the marginal likelihood where the noise is normal."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_median

from benchmarks.problems import AMPLITUDE_PRIOR, JITTER, NOISE_PRIOR, STUDENT_DF, Problem
from benchmarks.run import Run, Settings, Stopwatch


def _squared_distances(X: np.ndarray, lengthscale: jax.Array) -> jax.Array:
    if lengthscale.ndim == 0:
        return ((X[:, None] - X[None]) ** 2).sum(axis=-1) / lengthscale**2
    scaled = X / lengthscale
    norms = (scaled**2).sum(axis=1)
    return norms[:, None] + norms[None] - 2 * scaled @ scaled.T


def _model(problem: Problem) -> None:
    n, y = len(problem.y), problem.y
    prior = dist.LogNormal(*problem.lengthscale_prior).expand(problem.lengthscale_shape)
    lengthscale = numpyro.sample("lengthscale", prior)
    amplitude = numpyro.sample("amplitude", dist.LogNormal(*AMPLITUDE_PRIOR))
    noise = numpyro.sample("noise", dist.LogNormal(*NOISE_PRIOR)) if problem.has_noise else 0.0
    K = amplitude**2 * jnp.exp(-0.5 * _squared_distances(problem.X, lengthscale)) + JITTER * jnp.eye(n)
    if problem.likelihood == "gaussian":
        numpyro.sample("y", dist.MultivariateNormal(jnp.zeros(n), K + noise**2 * jnp.eye(n)), obs=y)
        return
    z = numpyro.sample("z", dist.Normal().expand(problem.latent_shape))
    t = numpyro.deterministic("t", jnp.linalg.cholesky(K) @ z)
    match problem.likelihood:
        case "poisson":
            numpyro.sample("y", dist.Poisson(jnp.exp(t)), obs=y)
        case "student_t":
            numpyro.sample("y", dist.StudentT(STUDENT_DF, t, noise), obs=y)
        case "logistic":
            numpyro.sample("y", dist.Bernoulli(logits=t), obs=y)
        case "softmax":
            numpyro.sample("y", dist.Categorical(logits=t), obs=y)


def _covered(spans: list[tuple[float, float]]) -> float:
    """The length of a union of intervals. Traces nest, so their durations cannot be added."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def sample(problem: Problem, settings: Settings) -> Run:
    numpyro.enable_x64()
    numpyro.enable_validation(False)
    compiling: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith("/jax/core/compile/"):  # tracing, lowering and XLA
            compiling.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(listen)
    with Stopwatch() as clock:
        kernel = NUTS(
            lambda: _model(problem), init_strategy=init_to_median, dense_mass=problem.likelihood == "gaussian"
        )
        mcmc = MCMC(kernel, num_warmup=settings.warmup, num_samples=settings.draws, progress_bar=False)
        mcmc.run(jax.random.key(settings.seed))
        samples = mcmc.get_samples(group_by_chain=True)
        draws = {site: np.asarray(samples[site]) for site in problem.sites}
    compilation = _covered(compiling)
    divergences = int(np.sum(mcmc.get_extra_fields()["diverging"]))
    return Run(draws, divergences, clock, {"numpyro": numpyro.__version__, "jax": jax.__version__}, compilation)
