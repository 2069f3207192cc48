"""A parameter of the mean with many modes, against its posterior on a grid."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special

import bayesgp as bg
from bayesgp import kernels
from bayesgp.utilities import arviz_adapter
from tests.program.by_hand import rbf, slow

TIMES = np.sort(np.random.default_rng(0).uniform(0, 10, 70))
COVARIANCE = 0.25 * rbf(TIMES / 2, TIMES / 2) + 0.15**2 * np.eye(len(TIMES))
SHAPES = {  # at unit size, for a place between 0 and 10
    "transit": lambda xp, x, place: -xp.exp(-0.5 * ((x - place) / 0.25) ** 4),
    "orbit": lambda xp, x, place: xp.sin(2 * np.pi * (1 + 2 * place) * x),
}


def program(X, y=None, shape="transit"):
    place, size = numpyro.sample("place", dist.Uniform(0, 10)), numpyro.sample("size", dist.HalfNormal(0.5))
    t = numpyro.sample("t", bg.GaussianProcess(kernels.RBF(2.0, 0.5), X))
    numpyro.sample("y", dist.Normal(t + size * SHAPES[shape](jnp, X, place), 0.15), obs=y)


def on_a_grid(shape, y):
    """Places, and their posterior masses. The size is integrated out in closed form."""
    places = np.linspace(0, 10, 20_001)
    signals = SHAPES[shape](np, TIMES, places[:, None])
    solved = np.linalg.solve(COVARIANCE, signals.T).T
    precision = np.sum(solved * signals, axis=1) + 1 / 0.25
    score = solved @ y / np.sqrt(precision)
    return places, special.softmax(score**2 / 2 + special.log_ndtr(score) - np.log(precision) / 2)


@pytest.mark.thorough
@pytest.mark.filterwarnings("error::bayesgp.ConvergenceWarning")
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ("transit", 0.25),
        *(slow("transit", size) for size in (0.0, 0.4, 1.0)),
        *(slow("orbit", size) for size in (0.0, 0.08, 0.12, 0.5)),
    ],
)
def test_nuts_gives_each_mode_its_mass(shape, size):
    y = size * SHAPES[shape](np, TIMES, 7.3) + np.random.default_rng(1).multivariate_normal(0 * TIMES, COVARIANCE)
    fit, (places, masses) = bg.fit(bg.Model(program, shape=shape), TIMES, y), on_a_grid(shape, y)
    draws = fit.to_arviz(predictive=False).posterior["place"].values
    levels = np.array([0.05, 0.2, 0.4, 0.6, 0.8, 0.95])
    ends = np.searchsorted(np.cumsum(masses), levels)
    below, truth = 1.0 * (draws[..., None] < places[ends] + 0.00025), np.cumsum(masses)[ends]
    error = np.sqrt(truth * (1 - truth) / arviz_adapter.ess(below, "mean"))
    assert np.all(np.abs(below.mean(axis=(0, 1)) - truth) < 4.5 * error)
