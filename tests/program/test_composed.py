"""Small programs composed at random, against brute force in NumPy and SciPy."""

import warnings
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesgp as bg
from bayesgp import kernels
from tests.program.by_hand import rbf

X = np.array([0.0, 0.8, 1.9, 1.3])  # the last row is new
REAL, COUNTS = np.array([1.4, -0.3, 0.9, 0.5]), np.array([3, 0, 2, 1])
PARTICLES = 8000
# At the centre of its prior g is 0, where each of these looks like the first.
LOCATIONS = {
    "plain": lambda xp, t, g, x: t,
    "scaled": lambda xp, t, g, x: xp.exp(g) * t,
    "shifted": lambda xp, t, g, x: t + g * x,
    "squared": lambda xp, t, g, x: t + g * t**2 / 2,
}
SCALES = {
    "fixed": lambda xp, t, g: 0.7,
    "learnt": lambda xp, t, g: 0.7 * xp.exp(g),
    "of_t": lambda xp, t, g: 0.7 * xp.exp(g * xp.tanh(t)),
}
NOISES = {  # NumPyro's distribution, SciPy's log density, and y
    "normal": (dist.Normal, stats.norm.logpdf, REAL),
    "laplace": (dist.Laplace, stats.laplace.logpdf, REAL),
    "student": (lambda m, s: dist.StudentT(4.0, m, s), lambda y, m, s: stats.t.logpdf(y, 4, m, s), REAL),
    "binomial": (
        lambda m, s: dist.Binomial(4, logits=m / s),
        lambda y, m, s: stats.binom.logpmf(y, 4, special.expit(m / s)),
        COUNTS,
    ),
}


class Recipe(NamedTuple):
    location: str
    scale: str
    noise: str
    masked: int | None  # the row that does not count

    def parameters(self, xp, t, g, x):
        return LOCATIONS[self.location](xp, t, g, x), SCALES[self.scale](xp, t, g)

    def program(self, X, y=None):
        g = numpyro.sample("g", dist.Normal(0.0, 0.5))
        t = numpyro.sample("t", bg.GaussianProcess(kernels.RBF(1.0, 1.0, columns=0), X))
        with numpyro.handlers.mask(mask=True if self.masked is None else X[:, 1] > 0):
            numpyro.sample("y", NOISES[self.noise][0](*self.parameters(jnp, t, g, X[:, 0])), obs=y)


def check(recipe):
    _, log_density, y = NOISES[recipe.noise]
    kept = np.arange(4) != recipe.masked
    scores = special.ndtri(stats.qmc.Sobol(5, rng=0).random_base2(17) + 2.0**-31)
    g, t = 0.5 * scores[:, :1], scores[:, 1:] @ np.linalg.cholesky(rbf(X, X)).T
    terms = log_density(y, *recipe.parameters(np, t, g, X))
    log_weights = terms[:, :3][:, kept[:3]].sum(axis=1)
    weights = special.softmax(log_weights)
    error = 5 * np.sqrt(4 / PARTICLES + weights @ weights)  # a quarter of the particles count, and brute force errs too

    with warnings.catch_warnings(action="error", category=bg.ConvergenceWarning):
        rows = np.c_[X, kept]
        fit = bg.fit(recipe.program, rows[:3], y[:3], bg.SMC(particles=PARTICLES, progress=False))
        evidence, new = bg.evidence(fit), fit.predict(rows[3:])
    is_linear = recipe.location in ("plain", "shifted") and recipe.scale != "of_t"
    assert fit.state.program.likelihood.conjugate == (is_linear and recipe.noise == "normal" and recipe.masked is None)
    assert evidence.value == pytest.approx(special.logsumexp(log_weights) - 17 * np.log(2), abs=error)
    for found, values in [(new.latent.mean, t[:, 3]), (np.exp(new.log_prob(y[3:])), np.exp(terms[:, 3]))]:
        mean = weights @ values
        assert found[0] == pytest.approx(mean, abs=error * np.sqrt(weights @ (values - mean) ** 2))


PARTS = [st.sampled_from(list(table)) for table in (LOCATIONS, SCALES, NOISES)]
RECIPES = st.builds(Recipe, *PARTS, st.sampled_from([None, 0, 2]))
UNSHRUNK = [Phase.explicit, Phase.generate]  # each example compiles


@pytest.mark.thorough
@settings(max_examples=2, phases=UNSHRUNK)
@given(st.sampled_from(["shifted", "plain"]), st.sampled_from(["learnt", "fixed"]))
def test_composed_programs_whose_t_integrates_out(location, scale):
    check(Recipe(location, scale, "normal", None))


@pytest.mark.slow
@settings(max_examples=5, phases=UNSHRUNK)
@given(RECIPES)
@example(Recipe("scaled", "of_t", "normal", 0))
def test_more_composed_programs(recipe):
    check(recipe)
