"""Each of the sampler's plans against an exact answer, at a size that selects it.

A weight of 1 on the observed site sends normal noise down the general path, in which t is sampled. The exact answer
integrates t in closed form, and the hyperparameters by importance sampling from their prior.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.inference.samplers.plan import PLAN
from bayesgp.utilities import arviz_adapter

NOISE, slow = 0.5, pytest.mark.slow


def general(X, y=None, kernel=None):
    t = numpyro.sample("t", bg.GaussianProcess(kernel, X))
    with numpyro.handlers.scale(scale=1.0):
        numpyro.sample("y", dist.Normal(t, NOISE), obs=y)


def exact(X, y, logs):
    """At each row of log length-scales: the log evidence, and the mean and variance of t at the first row."""
    K = np.exp(-0.5 * (np.exp(-2 * logs) @ ((X[:, None] - X) ** 2).reshape(-1, X.shape[1]).T)).reshape(
        -1, len(X), len(X)
    )
    root = np.linalg.cholesky(K + NOISE**2 * np.eye(len(X)))
    white, pull = np.linalg.solve(root, np.stack([np.broadcast_to(y, K[:, 0].shape), K[:, 0]], axis=2)).T
    log_det = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    return stats.norm.logpdf(white).sum(axis=0) - log_det, np.sum(white * pull, axis=0), 1 - np.sum(pull**2, axis=0)


def assert_mean(draws, weights, values, name):
    truth = weights @ values
    error = np.sqrt(draws.var() / arviz_adapter.ess(draws, "mean") + weights**2 @ (values - truth) ** 2)
    assert draws.mean() == pytest.approx(truth, abs=4.5 * error), name
    return abs(truth - values.mean()) / error


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("rows", "columns", "scheme"),
    [
        (PLAN.few_rows + 10, 1, "blocked"),
        pytest.param(PLAN.few_rows - 10, 1, "blocked", marks=slow),
        pytest.param(PLAN.few_rows + 10, PLAN.many_hyperparameters - 1, "blocked", marks=slow),
        pytest.param(PLAN.few_rows + 10, PLAN.many_hyperparameters + 2, "blocked", marks=slow),
        pytest.param(PLAN.few_rows - 30, PLAN.many_hyperparameters + 2, "blocked", marks=slow),
        pytest.param(PLAN.few_rows + 10, PLAN.joint_above + 1, "joint", marks=slow),
    ],
)
def test_each_plan_finds_the_exact_posterior(rows, columns, scheme):
    rng = np.random.default_rng(columns)
    X = rng.normal(size=(rows, columns)) * np.r_[1.0, np.full(columns - 1, 0.3 / columns**0.5)]
    y = np.sin(2 * X[:, 0]) + NOISE * rng.normal(size=rows)
    fit = bg.fit(bg.Model(general, kernel=kernels.RBF(dist.LogNormal(0.3, 0.5), 1.0, ard=True)), X, y)
    assert fit.info["scheme"] == scheme and fit.diagnostics.converged
    assert fit.state.outcome.latent is not None, "t must have been sampled"

    logs = 0.3 + 0.5 * special.ndtri(stats.qmc.Sobol(columns, rng=0).random_base2(11 if columns == 1 else 14))
    log_evidences, means, variances = np.hstack([exact(X, y, part) for part in np.split(logs, 16)])
    weights, posterior = special.softmax(log_evidences), fit.to_arviz(predictive=False).posterior
    drawn, t = np.log(posterior["lengthscale"].values), posterior["t"].values[..., 0]
    assert assert_mean(drawn[..., 0], weights, logs[:, 0], "first") > 10, "chains that stay with the prior must fail"
    assert_mean(drawn[..., 0] ** 2, weights, logs[:, 0] ** 2, "first, squared")
    assert_mean(drawn[..., -1], weights, logs[:, -1], "last")
    assert_mean(t, weights, means, "t")
    assert_mean(t**2, weights, means**2 + variances, "t, squared")
    found, error = bg.evidence(fit), np.sqrt(np.sum(weights**2) - 1 / len(weights))
    truth = special.logsumexp(log_evidences) - np.log(len(weights))
    assert found.value == pytest.approx(truth, abs=4.5 * np.hypot(found.se, error))


@slow
def test_the_amplitude_of_separable_classes_does_not_stick():
    """One run's ESS varies twofold with the seed, so the median is held to 1.5 times what convergence needs."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 30))
    y = X[:, :3] @ [1, -1, 0.5] + 0.05 * rng.normal(size=90) > 0
    model = bg.Model(models.probit, kernel=kernels.Linear(dist.LogNormal(0.0, 1.0)))
    fits = [bg.fit(model, X, y, seed=seed) for seed in range(5)]
    assert all(fit.diagnostics.converged and "restarts" not in fit.info for fit in fits)
    lengths = np.array([fit.info.get("thinning", 1) for fit in fits])  # in default runs
    assert np.median([fit.diagnostics.min_ess_bulk for fit in fits] / lengths) > 600
    assert np.median([fit.diagnostics.min_ess_tail for fit in fits] / lengths) > 300
