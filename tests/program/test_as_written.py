"""Programs and kernels as people write them: each is fitted rightly, or refused with a way forward."""

import typing

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import bayesgp as bg
from bayesgp import inference, kernels, models
from bayesgp.kernels.base import Leaf
from bayesgp.kernels.stationary import Stationary

X = np.linspace(0.1, 5, 12)
Y = np.sin(X)
COUNTS = np.random.default_rng(0).poisson(np.exp(1 + Y))
KERNEL = kernels.RBF(1.0, 1.0)
WEIGHTS = np.array([1.0, 2.0, 4.0])


def through(link):
    def program(X, y=None):
        t = numpyro.sample("t", bg.GaussianProcess(KERNEL, X))
        numpyro.sample("y", dist.Normal(link(t, X), 0.3), obs=y)

    return program


class Brownian(Leaf):
    amplitude: typing.Any = None

    def formula(self, X, Z):
        return jnp.minimum(X[:, :1], Z[:, 0])


class Doubled(Stationary):
    def profile(self, squared):
        return 2 * jnp.exp(-squared)


def test_a_kernel_of_your_own_has_the_diagonal_of_its_formula():
    np.testing.assert_allclose(Doubled(1.0, 1.0)(X), 2 * np.exp(-(np.subtract.outer(X, X) ** 2)))
    fit = bg.fit(bg.Model(models.gaussian, kernel=Brownian(1.0), mean=0.0, noise=0.05), X, Y, bg.Exact())
    exact = stats.multivariate_normal.logpdf(Y, cov=np.minimum.outer(X, X) + 0.05**2 * np.eye(12))
    assert bg.evidence(fit).value == pytest.approx(exact)


@pytest.mark.parametrize("kernel", [kernels.Graph([(1, 2)], amplitude=1.0, rho=1.0), kernels.RBF(-1.0, 1.0)])
def test_a_kernel_that_is_called_checks_its_values(kernel):
    with pytest.raises(bg.InputError, match="must lie in"):
        kernel([1, 2])


def test_a_small_graph_needs_no_factorisation():
    """Two batches of them at once can hang XLA's threads, as they did when a fit with two graphs was saved."""
    graph = kernels.Graph([(1, 2), (2, 3)], amplitude=1.0)
    traced = jax.make_jaxpr(lambda rho: graph.changed(rho=rho).formula(*jnp.ones((2, 3, 1))))(0.5)
    assert "cholesky" not in str(traced) and "solve" not in str(traced)
    precision = np.diag([1.0, 2.0, 1.0]) - 0.5 * (np.eye(3, k=1) + np.eye(3, k=-1))
    np.testing.assert_allclose(graph.changed(rho=0.5)([1, 2, 3]), np.linalg.inv(precision))


def ruled(rate):
    link = jax.custom_jvp(lambda t: 2 * t)
    link.defjvp(lambda primals, tangents: (link(*primals), rate * tangents[0]))
    return lambda t, X: link(t)


def rooted(rate):
    return lambda t, X: jax.lax.custom_root(lambda v: v - rate * t, t, lambda f, v: v - f(v), lambda g, b: b)


def stepped(rate):
    return lambda t, X: t + jnp.searchsorted(jnp.array([5.0]), X, side="left" if rate < 2 else "right")


@pytest.mark.parametrize("link", [ruled, rooted, stepped])
def test_an_edited_program_shares_no_compiled_code(link):
    first, second = (inference.prepare(through(link(rate)), X, Y)[0].snapshot for rate in (1.0, 2.0))
    assert first != second


def test_the_rules_of_libraries_do_not_stop_code_from_being_shared():
    first, second = (inference.prepare(through(lambda t, X: jax.nn.softplus(t)), X, Y)[0].snapshot for _ in range(2))
    assert first == second


def test_numpy_works_on_a_global_array():
    def link(t, X):
        assert str(X.dtype) == "float64"
        return t + WEIGHTS.mean() * WEIGHTS.clip(0, 1).std()

    assert inference.prepare(through(link), X, Y)[0].likelihood.conjugate


def test_a_float64_callback_runs_or_names_the_remedy():
    def mean(X):
        shape = jax.ShapeDtypeStruct((len(X),), float)
        return jax.pure_callback(lambda X: special.j0(np.asarray(X, float)[:, 0]), shape, X, vmap_method="sequential")

    x = np.linspace(0, 9, 300)
    try:
        fit = bg.fit(bg.Model(models.gaussian, kernel=KERNEL, mean=mean, noise=0.1), x, special.j0(x), bg.Exact())
        np.testing.assert_allclose(fit.predict([20.0]).mean, special.j0(20.0), atol=1e-5)
    except bg.InputError as error:
        assert "jax_enable_x64" in str(error)


def with_vector(size, effect, prior=dist.Normal):
    def link(t, X):
        with numpyro.plate("levels", size):
            return t + effect(numpyro.sample("u", prior(0.0, 1.0)), X)

    return inference.prepare(through(link), X, Y)[0]


@pytest.mark.parametrize(("size", "effect"), [(12, lambda u, X: u), (5, lambda u, X: u[X.astype(int) % 5])])
def test_no_method_maximises_over_a_vector_of_effects(size, effect):
    assert with_vector(size, effect).size == 0
    program = with_vector(size, effect, dist.Laplace)
    for method in (bg.Exact(), bg.MAP(), bg.Laplace(), bg.EP(), bg.Variational("ml")):
        with pytest.raises(bg.UnsupportedError, match=r"'u' is a vector of effects.*Use NUTS"):
            method.check(program)
    assert not bg.NUTS().obstacle(program)


def test_a_few_coefficients_in_a_plate_are_hyperparameters():
    assert not bg.Exact().obstacle(with_vector(3, jnp.polyval))


def weighted(X, y=None):
    t = numpyro.sample("t", bg.GaussianProcess(KERNEL, X))
    with numpyro.handlers.scale(scale=1 + X):
        numpyro.sample("y", dist.Normal(t, 0.5), obs=y)


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [pytest.param(bg.Laplace(), 1e-4, id="Laplace"), pytest.param(bg.NUTS(), None, id="NUTS", marks=pytest.mark.slow)],
)
def test_a_weighted_row_is_left_out_wholly_and_counts_by_its_weight(method, tolerance):
    noise = 0.25 / (1 + X)
    precision = np.linalg.inv(KERNEL(X) + np.diag(noise))
    errors, variances = precision @ Y / np.diag(precision), 1 / np.diag(precision) - noise
    expected = (1 + X) * stats.norm.logpdf(errors, scale=np.sqrt(variances + 0.25))
    fit = bg.fit(weighted, X, Y, method)
    # A log density from 1,000 effective draws, of a density that varies about as its mean, has an error of 0.03.
    tolerance = tolerance or 4 * 0.03 * np.linalg.norm(1 + X)
    for found in (bg.loo(fit), bg.cross_validate(fit, folds=np.arange(12))):
        assert found.elpd == pytest.approx(expected.sum(), abs=tolerance)


def test_draws_without_a_seed_differ_in_a_loop_and_repeat_in_a_script():
    def script(seed):
        fit = bg.fit(bg.Model(models.gaussian, kernel=KERNEL, noise=0.2), X, Y, bg.Exact(), seed=seed)
        return [
            part.sample(1).item()
            for p in (fit.predict([7.0]), fit.predict([7.0]))
            for part in (p, p.latent, p.expected)
        ]

    assert script(0) == script(0) and len({*script(0), *script(1)}) == 12


@pytest.mark.thorough
def test_calibration_runs_where_joblib_would_fork():
    model = bg.Model(models.gaussian, kernel=KERNEL, noise=0.2)
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        ranks = bg.calibrate(model, X[:4], bg.Exact(), simulations=10).ranks
    assert ranks.equals(bg.calibrate(model, X[:4], bg.Exact(), simulations=10).ranks)
