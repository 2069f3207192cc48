"""Each structured covariance against the dense one, on the sums and products that it exists for."""

import jax
import numpy as np
import pytest

from bayesgp.kernels import RBF, Constant, Graph, Group, Laplacian, Linear, Matern32, Matern52, Periodic, White
from bayesgp.kernels.networks import FEW_NODES
from bayesgp.linalg import ExactSites, Functional, Sites
from bayesgp.terms import Dense, Hilbert, SparseSum, StateSpace
from bayesgp.terms.markov import is_white, markov_split
from bayesgp.terms.selection import Allowance, Reference, inducing_points, inducing_rows
from bayesgp.terms.sparse_sum import sparse_sum
from bayesgp.utilities.arrays import namespace
from bayesgp.utilities.runtime import compiled, float64
from tests.terms.building import prior_of, taped

N, THETA = 60, np.array([0.9, 1.2, 0.5])
rng = np.random.default_rng(1)
X = np.column_stack([rng.uniform(0, 6, N), rng.normal(size=N), np.arange(N) % 12, rng.permutation(N) % 11])
X[7, :2] = X[3, :2]  # two rows at one time
NEW = np.array([[2.5, 0.3, 4.0, 20.0], [6.4, -1.0, 99.0, -5.0], X[5]])  # the second is of new levels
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


def ring(count, theta):
    """Level 0 is an island, and most nodes have no rows."""
    return Graph([(1 + j, 1 + (j + 1) % count) for j in range(count)], 3, theta[1], rho=theta[2])


def everything(theta):
    rough = (
        Matern32(theta[0], theta[1], columns=[0, 1]) + Laplacian(theta[0], theta[2], columns=0) + White(0.2, columns=0)
    )
    slopes = Group(2, theta[2]) * Linear(1.0, lengthscale=1.0, columns=1)
    crossed = Group(2, theta[1]) + slopes + Group(3, theta[0]) + Group([2, 3], theta[2])
    return rough + crossed + ring(24, theta) + Periodic(theta[0], theta[2], period=1.7, columns=0)


def on_a_ring(theta):
    return ring(FEW_NODES + 1, theta) + Constant(2.0, columns=0)


def reference(kernel):
    return Reference([[kernel]], X, ONES[:1], ONES)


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
        lambda kernel: inducing_points(reference(kernel), Allowance(N, N))[0],
    ),
    "harmonics and groups": (seasonal, lambda kernel: Hilbert(48, boundary=3.0).settle(kernel, X)),
    "sparse precision": (field, lambda kernel: SparseSum(neighbours=N).settle(kernel, X)),
    "sparse sum": (everything, lambda kernel: sparse_sum(reference(kernel), Allowance(N, N), [(0, 1, 2)], N)[0]),
    "a large graph": (on_a_ring, lambda kernel: sparse_sum(reference(kernel), Allowance(N, N))[0]),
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


@pytest.mark.thorough
@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_dense_answers(name):
    kernel_of, settle = CASES[name]
    approx = float64(settle)(*prior_of([kernel_of(THETA)], X).kernels)
    found, expected = (answers(each, kernel_of) for each in (approx, Dense()))
    for key in expected:
        for ours, dense in zip(jax.tree.leaves(found[key]), jax.tree.leaves(expected[key]), strict=True):
            np.testing.assert_allclose(ours, dense, rtol=1e-4, atol=1e-5, err_msg=key)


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
