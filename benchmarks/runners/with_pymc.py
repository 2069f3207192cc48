"""PyMC's `gp.Latent`, which whitens t, sampled by nutpie on the Numba backend."""

import numba
import numpy as np
import nutpie
import pymc as pm

from benchmarks.problems import AMPLITUDE_PRIOR, JITTER, NOISE_PRIOR, STUDENT_DF, Problem
from benchmarks.run import Run, Settings, Stopwatch


def _model(problem: Problem) -> pm.Model:
    X, y = problem.X, problem.y
    with pm.Model() as model:
        lengthscale = pm.LogNormal("lengthscale", *problem.lengthscale_prior, shape=problem.lengthscale_shape)
        amplitude = pm.LogNormal("amplitude", *AMPLITUDE_PRIOR)
        gp = pm.gp.Latent(cov_func=amplitude**2 * pm.gp.cov.ExpQuad(X.shape[1], ls=lengthscale))
        if problem.likelihood == "softmax":  # one factorisation serves all classes
            by_class = gp.prior("by_class", X=X, n_outputs=problem.latent_shape[1], jitter=JITTER)
            t = pm.Deterministic("t", by_class.T)
        else:
            t = gp.prior("t", X=X, jitter=JITTER)
        match problem.likelihood:
            case "poisson":
                pm.Poisson("y", pm.math.exp(t), observed=y)
            case "student_t":
                pm.StudentT("y", nu=STUDENT_DF, mu=t, sigma=pm.LogNormal("noise", *NOISE_PRIOR), observed=y)
            case "logistic":
                pm.Bernoulli("y", logit_p=t, observed=y)
            case "softmax":
                pm.Categorical("y", logit_p=t, observed=y)
    return model


def sample(problem: Problem, settings: Settings) -> Run:
    with Stopwatch() as clock:
        with Stopwatch() as compilation:
            compiled = nutpie.compile_pymc_model(_model(problem), backend="numba")
        trace = nutpie.sample(
            compiled,
            tune=settings.warmup,
            draws=settings.draws,
            chains=1,
            cores=1,
            seed=settings.seed,
            save_warmup=False,
            progress_bar=False,
        )
    draws = {site: np.asarray(trace.posterior[site]) for site in problem.sites}
    versions = {module.__name__: module.__version__ for module in (pm, nutpie, numba)}
    return Run(draws, int(trace.sample_stats["diverging"].sum()), clock, versions, compilation.wall)
