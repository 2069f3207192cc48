"""One small problem and its dense answers in plain NumPy, for the approximations and the machines to be held to."""

import math
import re
import tracemalloc

import jax
import numpy as np
from scipy.optimize import root
from scipy.spatial.distance import cdist
from scipy.special import expit
from scipy.stats import multivariate_normal

from bayesgp import kernels
from bayesgp.inference import prepare
from bayesgp.inference.approximations import Laplace
from bayesgp.utilities.runtime import signature, trace_of

_rng = np.random.default_rng(0)
X, NEW = _rng.uniform(-2, 2, (60, 2)), _rng.uniform(-1.8, 1.8, (12, 2))
Y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.2 * _rng.standard_normal(60)
LABELS = np.where(Y + 0.5 * _rng.standard_normal(60) > 0, "yes", "no")
LENGTH, AMPLITUDE, NOISE = 1.0, 1.5, 0.2
FIXED = {"kernel": kernels.RBF(lengthscale=LENGTH, amplitude=AMPLITUDE), "mean": 0.0}


def rbf(A, B, length=LENGTH, amplitude=AMPLITUDE):
    A, B = (np.reshape(M, (len(M), -1)) for M in (A, B))
    return amplitude**2 * np.exp(-0.5 * cdist(A, B, "sqeuclidean") / length**2)


def regression(X=X, y=Y, new=NEW, kernel=rbf, noise=NOISE):
    """The mean and covariance of t at new rows."""
    solved = np.linalg.solve(kernel(X, X) + noise**2 * np.eye(len(X)), kernel(X, new))
    return y @ solved, kernel(new, new) - kernel(new, X) @ solved


def log_evidence(X=X, y=Y, kernel=rbf, noise=NOISE):
    return multivariate_normal(cov=kernel(X, X) + noise**2 * np.eye(len(X))).logpdf(y)


def logistic(X=X, y=LABELS == "yes", new=NEW, kernel=rbf):
    """The mean and variance of t at new rows under the Laplace approximation."""
    K, cross = kernel(X, X), kernel(X, new)
    alpha = root(lambda alpha: y - expit(K @ alpha) - alpha, np.zeros(len(X)), tol=1e-12).x
    noisy = K + np.diag(1 / (expit(K @ alpha) * expit(-K @ alpha)))
    return alpha @ cross, np.diag(kernel(new, new) - cross.T @ np.linalg.solve(noisy, cross))


def distance(fit):
    """The largest error in a fit's latent mean and sd at NEW."""
    (mean, covariance), latent = regression(), fit.predict(NEW).latent
    return max(np.abs(latent.mean - mean).max(), np.abs(latent.sd - np.sqrt(np.diag(covariance))).max())


def most_numbers(model, X, y):
    """The most numbers that the host holds at once, in all arrays, on the way to the evidence and its gradient."""
    objective = Laplace().objective(prepare(model, X, y)[0])
    theta = np.zeros(objective.program.size)
    objective.at(theta + 0.1)  # which traces
    tracemalloc.start()
    try:
        objective.at(theta)
        return tracemalloc.get_traced_memory()[1] / 8
    finally:
        tracemalloc.stop()


def largest_compiled_array(model, X, y):
    """The most numbers in any one array of the same, under normal noise."""
    program = prepare(model, X, y)[0]
    gradient = jax.grad(lambda theta, program: program.exact_posterior(theta).log_normaliser)
    text = str(trace_of(gradient, signature(np.zeros(program.size), program)[1]).trace)
    return max(math.prod(map(int, shape.split(","))) for shape in re.findall(r"\w\d*\[(\d[\d,]*)\]", text))
