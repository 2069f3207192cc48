"""Users' own programs."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bayesgp as bg
from bayesgp import kernels, models

X, KERNEL = np.linspace(0, 3, 6), kernels.RBF(1.0, 1.0)
Y = np.sin(2 * X)


def gp(X, name="t"):
    return numpyro.sample(name, bg.GaussianProcess(KERNEL, X))


def no_gp(X, y=None):
    numpyro.sample("y", dist.Normal(X, 1.0), obs=y)


def unobserved(X, y=None):
    numpyro.sample("y", dist.Normal(gp(X), 1.0))


def discrete(X, y=None):
    numpyro.sample("y", dist.Normal(gp(X), 1.0 + numpyro.sample("coin", dist.Bernoulli(0.5))), obs=y)


def transformed(X, y=None):
    numpyro.sample("y", dist.Normal(gp(X), 1.0), obs=None if y is None else 2 * y)


def with_numpy(X, y=None):
    numpyro.sample("y", dist.Normal(np.exp(gp(X)), 1.0), obs=y)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (no_gp, "GaussianProcess site"),
        (unobserved, "observed site"),
        (discrete, "'coin'"),
        (transformed, "y itself"),
        (with_numpy, "jax.numpy"),
    ],
)
def test_a_broken_contract_names_the_site(program, message):
    with pytest.raises(bg.InputError, match=message):
        bg.fit(program, X, Y, bg.Laplace())


def bernoulli(X, y=None):
    t = gp(X)
    with numpyro.plate("rows", len(X)):
        numpyro.sample("y", dist.Bernoulli(logits=t), obs=y)


def test_numpyros_bernoulli_gives_the_logistic_model():
    own = bg.fit(bernoulli, X, Y > 0, bg.Laplace())
    ours = bg.fit(bg.Model(models.logistic, kernel=KERNEL, mean=0.0), X, Y > 0, bg.Laplace())
    assert own.predict(X + 0.1).probs == pytest.approx(ours.predict(X + 0.1).probs, abs=1e-9)


def test_fits_leave_jax_in_float32():
    bg.fit(bernoulli, X, Y > 0, bg.Laplace())
    assert not jax.config.jax_enable_x64
