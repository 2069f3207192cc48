"""Each structured covariance against the dense one, on the sums and products that it exists for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bayesgp.kernels import RBF, Constant, Group, Laplacian, Linear, Matern32, Matern52, Periodic, White
from bayesgp.linalg import ExactSites, Functional, Sites
from bayesgp.linalg.banded import Bidiagonal, band_places
from bayesgp.terms import Dense, Hilbert, LatentVecchia, StateSpace
from bayesgp.terms.markov import is_white, markov_split
from bayesgp.terms.selection import Allowance, Reference, inducing_points, inducing_rows
from bayesgp.utilities.arrays import namespace
from bayesgp.utilities.runtime import compiled, float64
from tests.terms.building import prior_of, taped

N, THETA = 60, np.array([0.9, 1.2, 0.5])
rng = np.random.default_rng(1)
X = np.column_stack([rng.uniform(0, 6, N), rng.normal(size=N), np.arange(N) % 12])
X[7, :2] = X[3, :2]  # two rows at one time
NEW = np.array([[2.5, 0.3, 4.0], [6.4, -1.0, 99.0], X[5]])  # the second is of a new level
SITES = Sites(rng.uniform(-0.05, 2, (N, 1, 1)), rng.normal(size=(N, 1)))
EXACT = ExactSites(rng.normal(size=N), rng.uniform(0.1, 0.5, N))
ONES = np.ones(N)


def series(theta):
    season = Periodic(2.0, 1.0, period=1.7, columns=0) * Laplacian(3 * theta[0], theta[2], columns=0)
    return Matern52(theta[0], theta[1], columns=0) + season + Constant(2.0, columns=0) + White(0.1, columns=0)


def grouped(theta):
    curves = Group(2, theta[2]) * RBF(3 * theta[0], 1.0, columns=0)
    return RBF(theta[0], theta[1], columns=0) + Group(2, theta[2]) + curves


def seasonal(theta):
    season = Periodic(theta[0], theta[2], period=1.7, columns=0)
    return RBF(theta[0], theta[1], columns=0) + season + Group(2, theta[2]) * Linear(1.0, lengthscale=1.0, columns=1)


def field(theta):
    return Matern32(theta[0], theta[1], columns=[0, 1]) + Group(2, theta[2])


def state_space(kernel):
    rests = [None if is_white(term) else markov_split(term, 0)[1] for term in kernel.terms]
    rows = [inducing_rows([rest], X, ONES, Allowance(40, error=0.0)) if rest else np.arange(0) for rest in rests]
    return StateSpace.of(kernel, X, 0, rows)


def interpolation(kernel, X=X):
    return inducing_points(Reference([[kernel]], X, ONES[:1], np.ones(len(X))), Allowance(len(X), error=0.0))[0]


CASES = {
    "state space": (series, state_space),
    "blocks": (grouped, interpolation),
    "exact terms": (
        grouped,
        lambda kernel: inducing_points(Reference([[kernel]], X, ONES[:1], ONES), Allowance(N, N))[0],
    ),
    "harmonics and groups": (seasonal, lambda kernel: Hilbert(48, boundary=3.0).settle(kernel, X)),
    "sparse precision": (field, lambda kernel: LatentVecchia(N).settle(kernel, X)),
}


def predictions(approx, kernel_of, theta, new):
    posterior = approx.build([approx], prior_of([kernel_of(theta)], X), truncated=True).condition(SITES)
    first = (namespace(new).eye(len(kernel_of(theta).terms))[0],)
    at = [posterior.functional(Functional(new[None], np.ones(1), terms)) for terms in (None, first)]
    return [(each.mean, each.covariance()) for each in at]


def answers(approx, kernel_of):
    def normal(prior, tape):
        posterior = approx.for_normal_noise([approx], prior).regress(EXACT)
        return posterior.pull_back(tape, shared_noise=False), posterior.log_normaliser

    def sites(prior, tape):
        posterior = approx.build([approx], prior, truncated=True).condition(SITES)
        posterior.pull_back(tape, SITES, SITES.shift, ONES[:, None])
        return posterior.log_normaliser, posterior.mean, posterior.marginals()

    found = {note.__name__: taped(lambda at: prior_of([kernel_of(at)], X), THETA, note) for note in (normal, sites)}
    return found | {
        "new rows": (compiled if approx.is_recursive else float64)(predictions)(approx, kernel_of, THETA, NEW)
    }


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_dense_answers(name):
    kernel_of, settle = CASES[name]
    approx = float64(settle)(*prior_of([kernel_of(THETA)], X).kernels)
    found, expected = (answers(each, kernel_of) for each in (approx, Dense()))
    for key in expected:
        for ours, dense in zip(jax.tree.leaves(found[key]), jax.tree.leaves(expected[key]), strict=True):
            np.testing.assert_allclose(ours, dense, rtol=1e-4, atol=1e-5, err_msg=key)


@float64
def test_a_banded_factor_against_numpy():
    lower = np.tril(np.triu(rng.normal(size=(12, 12)), -3), -1)
    A = lower + lower.T + 8 * np.eye(12)
    rows, columns = np.nonzero(np.tril(A))
    band = np.zeros((4, 3, 6))
    band[band_places(rows, columns, 3)] = A[rows, columns]
    factor, L, x = Bidiagonal.of(jnp.asarray(band)).cholesky(), np.linalg.cholesky(A), rng.normal(size=(12, 2))
    np.testing.assert_allclose(factor.forward(x), np.linalg.solve(L, x))
    np.testing.assert_allclose(factor.backward(x), np.linalg.solve(L.T, x))
    np.testing.assert_allclose(factor.transposed_times(x), L.T @ x)
    inverse = factor.selected_inverse()[band_places(rows, columns, 3)]
    np.testing.assert_allclose(inverse, np.linalg.inv(A)[rows, columns])


def evidence(approx, X, sites):
    def note(prior, tape):
        posterior = approx.for_normal_noise([approx], prior).regress(sites)
        posterior.pull_back(tape, shared_noise=False)
        return posterior.log_normaliser

    return taped(lambda theta: prior_of([Matern52(theta[0], theta[1], columns=0)], X), THETA, note)


@pytest.mark.parametrize("is_multiple", [True, False])
def test_a_kept_gram_matrix_serves_multiples_of_its_sites_and_no_others(is_multiple):
    x, y, variance = np.repeat(np.linspace(0, 60, 130), 2)[:, None], rng.normal(size=260), rng.uniform(0.1, 0.5, 260)
    prior = prior_of([Matern52(0.5, 1.0, columns=0)], x)
    approx = interpolation(*prior.kernels, x)
    (approx,) = approx.with_gram([approx], prior, ExactSites(y, variance).natural())
    sites = ExactSites(y, 3 * variance if is_multiple else variance[::-1])
    found, expected = (evidence(each, x, sites) for each in (approx, Dense()))
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-6)
