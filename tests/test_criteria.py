import numpy as np
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp import criteria, kernels, models

RNG = np.random.default_rng(0)
X = np.linspace(-2, 2, 40)
SIGNS = np.where(X + 0.3 * RNG.standard_normal(40) > 0, 1.0, -1.0)
KERNEL = kernels.RBF(1.0, 1.5)
K = KERNEL(X)


def test_alignment():
    assert criteria.alignment(kernels.Linear(1.0), SIGNS, np.where(SIGNS > 0, "a", "b")) == pytest.approx(1)
    assert criteria.alignment(kernels.White(2.0), X, SIGNS) == pytest.approx(40**-0.5)
    assert criteria.alignment(kernels.Linear(1.0), X, 3 * X + 100) == pytest.approx(1)
    with pytest.raises(bg.InputError, match="free hyperparameters"):
        criteria.alignment(kernels.RBF(), X, SIGNS)


def test_margin_and_bound_match_their_closed_forms():
    fit = bg.fit(bg.Model(models.discriminant, kernel=KERNEL, noise=0.5, mean=0.0), X, SIGNS, bg.Exact())
    inverse = np.linalg.inv(K + 0.25 * np.eye(40))
    alpha = inverse @ SIGNS
    assert criteria.margin(fit) == pytest.approx(alpha @ K @ alpha, rel=1e-5)

    divergence = 0.5 * (alpha @ K @ alpha - np.trace(K @ inverse) - np.linalg.slogdet(0.25 * inverse)[1])
    training = stats.norm.cdf(0, SIGNS * (K @ alpha), np.sqrt(np.diag(K - K @ inverse @ K))).mean()
    bound = criteria.pac_bayes(fit, delta=0.1)
    assert training < bound < criteria.pac_bayes(fit, delta=0.01) < 1
    gap = stats.entropy([training, 1 - training], [bound, 1 - bound])
    assert gap == pytest.approx((divergence + np.log(41 / 0.1)) / 40, rel=1e-4)
    with pytest.raises(bg.InputError, match="delta"):
        criteria.pac_bayes(fit, delta=1)


def test_the_margin_of_the_logistic_mode():
    fit = bg.fit(bg.Model(models.logistic, kernel=KERNEL, mean=0.0), X, SIGNS, bg.MAP())
    t = fit.predict(X).latent.mean
    alpha = SIGNS / (1 + np.exp(SIGNS * t))  # the slope of the log likelihood
    assert criteria.margin(fit) == pytest.approx(alpha @ K @ alpha, rel=1e-4)


def test_refusals():
    fit = bg.fit(bg.Model(models.gaussian, kernel=KERNEL, noise=0.5, mean=0.0), X, X, bg.Exact())
    with pytest.raises(bg.UnsupportedError, match="two classes"):
        criteria.pac_bayes(fit)
    with pytest.raises(bg.UnsupportedError, match="one Gaussian"):
        criteria.margin(bg.fit(bg.Model(fit.model, noise=None), X, SIGNS, bg.Exact("integrate")))
