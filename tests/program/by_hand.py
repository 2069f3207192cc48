"""Tiny data, and the answers of GP models on them in NumPy and SciPy alone."""

import numpy as np
import numpyro
import pytest
from scipy import optimize, special, stats

import bayesgp as bg
from bayesgp import inference, kernels

X, NEW = np.linspace(0, 3, 6), np.array([0.4, 1.7, 3.5])
Y = np.array([0.1, 0.9, 0.6, -0.5, -1.1, -0.2])
KERNEL = kernels.RBF(1.0, 1.0)


def slow(*case, **options):
    return pytest.param(*case, marks=pytest.mark.slow, **options)


def gp(X):
    return numpyro.sample("t", bg.GaussianProcess(KERNEL, X))


def likelihood(program, X=X, y=Y):
    """What a fit would take the program's likelihood to be."""
    return inference.prepare(program, X, y)[0].likelihood


def rbf(x, z):
    return np.exp(-0.5 * np.subtract.outer(x, z) ** 2)


def regression(new=NEW, kernel=rbf, noise=0.3, mean=np.zeros_like, x=X, y=Y):
    """The log evidence, and the mean and covariance of t at new rows. Rasmussen & Williams (2006), algorithm 2.1."""
    noisy = kernel(x, x) + noise**2 * np.eye(len(x))
    weights = np.linalg.solve(noisy, kernel(x, new))
    evidence = stats.multivariate_normal(mean(x), noisy).logpdf(y)
    return evidence, mean(new) + (y - mean(x)) @ weights, kernel(new, new) - kernel(new, x) @ weights


def laplace(log_lik, new=NEW, x=X):
    """Laplace's log evidence, and mean and sd of t at new rows, with the derivatives of `log_lik(t)` by differences."""
    K, h = rbf(x, x), 1e-3
    root = np.linalg.cholesky(K)

    def loss(u):
        t = root @ u
        return u @ u / 2 - log_lik(t).sum(), u - (log_lik(t + 1e-5) - log_lik(t - 1e-5)) / 2e-5 @ root

    found = optimize.minimize(loss, np.zeros(len(x)), jac=True, tol=1e-8)
    t = root @ found.x
    W = (2 * log_lik(t) - log_lik(t + h) - log_lik(t - h)) / h**2
    precision = np.eye(len(x)) + (root.T * W) @ root
    features = np.linalg.solve(root, rbf(x, new))
    variance = 1 - np.sum(features * (features - np.linalg.solve(precision, features)), axis=0)
    return -found.fun - np.linalg.slogdet(precision)[1] / 2, found.x @ features, np.sqrt(variance)


def normal_grid(mean, sd, count=2001):
    """Values of t with shape (count, rows) and their weights, to integrate over a normal at each row."""
    scores = np.linspace(-8, 8, count)
    return mean + sd * scores[:, None], special.softmax(-(scores**2) / 2)
