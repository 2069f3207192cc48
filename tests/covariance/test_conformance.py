"""Every covariance against dense formulas in NumPy, at a size where each is exact or nearly so."""

import ast
import dataclasses
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bayesgp.covariance.columns import Columns
from scipy import linalg, stats

import bayesgp as bg
from bayesgp import covariance, kernels
from bayesgp.linalg import AxisSites, ExactSites, Functional, Sites
from bayesgp.terms import Dense, Hilbert, Nystrom, Vecchia
from bayesgp.utilities.runtime import compiled

N = 7
X = np.array([0.0, 0.7, 1.1, 2.0, 2.6, 3.3, 4.0])[:, None]
EVERY_ROW = np.arange(N)
APPROXES = {
    "Dense": Dense(),
    "Nystrom": Nystrom(7),
    "Hilbert": Hilbert(40, boundary=3.0),
    "ScaledColumns": Hilbert(40, boundary=3.0),
    "Vecchia": Vecchia(7),
    "LatentVecchia": covariance.LatentVecchia(7),
    "InducingPoints": covariance.InducingPoints(Columns(EVERY_ROW[::-1], np.eye(N)[::-1])),
    "StateSpace": covariance.StateSpace(0, N + 1, EVERY_ROW, (EVERY_ROW, EVERY_ROW[-1:])),
}
ONE_OUTPUT, ONE_KERNEL = {"LatentVecchia", "StateSpace"}, {"ScaledColumns"}
A, B, REFERENCE = np.array([[0.3], [1.1], [3.7]]), np.array([[2.2], [1.5], [3.6]]), X[::2]
THETA = np.array([0.8, 1.3, 0.4])  # the length-scale and amplitude of the smooth term, and the amplitude of the line
# Each functional's weights on the points A and B, its terms, and whether it is centred.
FUNCTIONALS = {
    "points": ([1.0], None, False),
    "term": ([1.0], [1.0, 0.0], False),
    "difference": ([1.0, -1.0], None, False),
    "centred": ([1.0], [0.0, 1.0], True),
    "centred_slope": ([2.0, -0.5], [1.0, 0.0], True),
}
rng = np.random.default_rng(0)
EXACT = ExactSites(rng.standard_normal(N), rng.uniform(0.1, 0.5, N))
SHIFT, LEFT, RIGHT, SLOPE = rng.standard_normal((4, N, 2))
SPREAD, PRECISION = rng.standard_normal((N, 2, 2)), rng.uniform(0.5, 3, (N, 2))
PRECISION[2, 0] = -0.4
FULL = SPREAD @ SPREAD.mT + np.eye(2)
FULL[2] = [[0.5, 0.7], [0.7, 0.2]]  # indefinite
ROTATION, ROWS = np.array([[0.6, -0.8], [0.8, 0.6]]), np.array([4, 1])
# Each case's sites, and its numbers of outputs and of kernels.
CASES = {
    "one": (Sites(PRECISION[:, :1, None], SHIFT[:, :1]), 1, 1),
    "two_kernels": (Sites(FULL, SHIFT), 2, 2),
    "one_kernel": (Sites(FULL, SHIFT), 2, 1),
    "flat_axis": (AxisSites((PRECISION[:, 0],), (SHIFT[:, 0],), ROTATION), 2, 1),
    "axes_two_kernels": (AxisSites(tuple(PRECISION.T), tuple(SHIFT.T), np.eye(2)), 2, 2),
}


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-6)  # the jitter sets this


def kernel_of(theta, index=0):
    smooth = kernels.RBF(theta[0] * (1 - 0.1 * index), theta[1] / (1 + index), columns=0)
    return smooth + kernels.Linear(theta[2], lengthscale=1.0, columns=0)


def k(x, z, theta=THETA, index=0, terms=None):
    smooth = (theta[1] / (1 + index)) ** 2 * np.exp(-0.5 * ((x - z.T) / (theta[0] * (1 - 0.1 * index))) ** 2)
    return np.tensordot(terms or [1, 1], [smooth, theta[2] ** 2 * x * z.T], 1)


def by_output(blocks):
    """The matrix over (row, output) of independent outputs."""
    return sum(np.kron(block, np.diag(axis)) for block, axis in zip(blocks, np.eye(len(blocks))))


def prior(outputs, count, x=X, z=X, **options):
    return by_output([k(x, z, index=c % count, **options) for c in range(outputs)])


def by_row(matrix, outputs):
    return np.einsum("iaib->iab", matrix.reshape(-1, outputs, len(matrix) // outputs, outputs))


def gradient(function, at=THETA):
    return np.array([(function(at + h) - function(at - h)) / 2e-5 for h in 1e-5 * np.eye(len(at))])


def functionals(count):
    return {
        name: Functional(
            np.stack([A, B][: len(weights)]),
            np.array(weights),
            terms and (np.array(terms),) * count,
            REFERENCE if centred else None,
        )
        for name, (weights, terms, centred) in FUNCTIONALS.items()
    }


def moments(conditional):
    """The mean, each row's covariance, and the pieces of the joint covariance, with its columns out of order."""
    columns = [remainder.columns(jnp.arange(3)[::-1]) for remainder in conditional.remainders]
    return conditional.mean, conditional.covariance(), conditional.loadings, columns


def assert_functional(found, name, alpha, Q, outputs=1, count=1):
    """Lf has mean L K α and covariance L (K - K Q K) Lᵀ."""
    (weights, terms, centred), points = FUNCTIONALS[name], np.r_[A, B, REFERENCE]
    L = np.c_[np.kron([*weights, 0.0][:2], np.eye(3)), np.full((3, len(REFERENCE)), -centred / len(REFERENCE))]
    L = np.kron(L, np.eye(outputs))
    cross = L @ prior(outputs, count, points, terms=terms)
    expected = L @ prior(outputs, count, points, points, terms=terms) @ L.T - cross @ Q @ cross.T

    mean, marginals, loadings, columns = found
    joint = by_output([each[:, ::-1] for each in columns])
    if loadings is not None:
        joint = joint + loadings.reshape(len(L), -1) @ loadings.reshape(len(L), -1).T
    close(mean.ravel(), cross @ alpha)
    close(marginals, by_row(expected, outputs))
    close(joint, expected)


def settled(name, count=1):
    found = tuple(APPROXES[name].settle(kernel_of(THETA, c), X) for c in range(count))
    if name == "ScaledColumns":
        return (found[0].on_fixed_columns([kernel_of(THETA), kernel_of(2 * THETA)], X),)
    return found


def build(approx, theta, outputs):
    return approx[0].build(approx, [kernel_of(theta, c) for c in range(len(approx))], jnp.asarray(X), outputs)


def affine(function, size):
    """The value at 0 and the covariance under standard normal noise of an affine function."""
    values = jax.vmap(function)(jnp.eye(size + 1, size)).reshape(size + 1, -1)
    return values[-1], (values[:-1] - values[-1]).T @ (values[:-1] - values[-1])


@compiled
def _regression(approx, theta, sites, wanted):
    def log_normaliser(theta, sites):
        posterior = build(approx, theta, 1).condition(sites)
        return posterior.log_normaliser, posterior

    (value, posterior), slopes = jax.value_and_grad(log_normaliser, (0, 1), has_aux=True)(theta, sites)
    found = {"value": value, "slopes": slopes, "mean": posterior.mean, "marginals": posterior.marginals()}
    found["loo"] = posterior.leave_one_out()
    if approx[0].accepts_sites:
        found["draw"] = affine(posterior.draw, 2 * (N + approx[0].dimension(kernel_of(THETA), X)))
    return found | {name: moments(posterior.functional(each)) for name, each in wanted.items()}


@cache
def regression(name):
    return _regression(settled(name), THETA, EXACT, functionals(1))


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "Dense")) for n in APPROXES])
class TestExactSites:
    Q = np.linalg.inv(k(X, X) + np.diag(EXACT.variance))

    def test_the_log_normaliser_and_its_gradient(self, name):
        def density(theta=THETA, residual=EXACT.residual, variance=EXACT.variance):
            return stats.multivariate_normal(np.zeros(N), k(X, X, theta) + np.diag(variance)).logpdf(residual)

        in_theta, in_sites = regression(name)["slopes"]
        close(regression(name)["value"], density())
        close(in_theta, gradient(density))
        close(in_sites.residual, gradient(lambda r: density(residual=r), EXACT.residual))
        close(in_sites.variance, gradient(lambda v: density(variance=v), EXACT.variance))

    def test_the_training_rows(self, name):
        found, K = regression(name), k(X, X)
        mean, V = K @ self.Q @ EXACT.residual, K - K @ self.Q @ K
        close(found["mean"][:, 0], mean)
        close(found["marginals"], by_row(V, 1))
        if APPROXES[name].accepts_sites:
            close(found["draw"][0], mean)
            close(found["draw"][1], V)

    def test_leave_one_out(self, name):
        noisy = k(X, X) + np.diag(EXACT.variance)
        for i, (error, variance) in enumerate(zip(*regression(name)["loo"])):
            rest = np.arange(N) != i
            weights = np.linalg.solve(noisy[rest][:, rest], noisy[rest, i])
            close(error, EXACT.residual[i] - weights @ EXACT.residual[rest])
            close(variance, noisy[i, i] - weights @ noisy[rest, i])

    @pytest.mark.parametrize("functional", FUNCTIONALS)
    def test_a_functional(self, name, functional):
        assert_functional(regression(name)[functional], functional, self.Q @ EXACT.residual, self.Q)


@compiled
def _conditioned(approx, theta, sites, outputs, wanted):
    K = build(approx, theta, outputs)
    posterior, size = K.condition(sites), outputs * approx[0].dimension(kernel_of(THETA), X)
    z = jnp.cos(jnp.arange(size))
    point = posterior.transform(z)
    found = {
        "value": (posterior.log_normaliser, posterior.half_log_det),
        "mean": posterior.mean,
        "marginals": posterior.marginals(),
        "transform": affine(lambda z: posterior.transform(z).f, size),
        "draw": affine(posterior.draw, 2 * (outputs * N + size)),
        "whitened": (posterior.whiten(point.weights), z),
        "prior": affine(lambda u: K.latent(u.reshape(outputs, -1)).f, size),
        "times": K.times(SLOPE[:, :outputs]),
        "newton": (point.f, posterior.newton_step(point, SLOPE[:, :outputs]).f, posterior.mode.penalty),
    }
    if isinstance(sites, Sites):
        left, right = LEFT[:, :outputs], RIGHT[:, :outputs]
        found["pullback"] = jax.grad(lambda th: posterior.pullback(build(approx, th, outputs), sites, left, right))(
            theta
        )
    else:
        found["columns"] = [posterior.columns(ROWS, axis).f for axis in range(len(sites.shifts))]
    return found | {name: moments(posterior.functional(each)) for name, each in wanted.items()}


@dataclasses.dataclass
class Conditioned:
    """What a covariance gave, and the dense matrices over (row, output) to check it by."""

    found: dict
    sites: Sites | AxisSites
    outputs: int
    count: int

    def __post_init__(self):
        if isinstance(self.sites, Sites):
            precision, shift = self.sites
        else:
            axes = self.sites.rotation[:, : len(self.sites.shifts)]
            precision = np.einsum("an,ca,da->ncd", np.array(self.sites.precisions), axes, axes)
            shift = np.transpose(self.sites.shifts) @ axes.T
        self.K, self.W, self.b = prior(self.outputs, self.count), linalg.block_diag(*precision), shift.ravel()
        self.V = np.linalg.inv(np.linalg.inv(self.K) + self.W)
        self.mean = self.V @ self.b

    def half_log_det(self, K):
        return np.linalg.slogdet(np.eye(len(K)) + K @ self.W)[1] / 2


def site_cases():
    quick = [("Dense", "flat_axis"), ("Hilbert", "one")]
    pairs = [(name, case) for name, approx in APPROXES.items() if approx.accepts_sites for case in CASES]
    pairs = [(name, case) for name, case in pairs if name not in ONE_OUTPUT or CASES[case][1] == 1]
    pairs = [(name, case) for name, case in pairs if name not in ONE_KERNEL or CASES[case][2] == 1]
    return [pytest.param(pair, id="-".join(pair), marks=() if pair in quick else pytest.mark.slow) for pair in pairs]


@pytest.fixture(scope="module", params=site_cases())
def case(request):
    name, (sites, outputs, count) = request.param[0], CASES[request.param[1]]
    wanted = {key: functionals(count)[key] for key in ("points", "centred_slope")}
    return Conditioned(_conditioned(settled(name, count), THETA, sites, outputs, wanted), sites, outputs, count)


class TestSites:
    def test_the_log_normaliser_and_the_marginals(self, case):
        half_log_det = case.half_log_det(case.K)
        close(case.found["value"], [case.b @ case.mean / 2 - half_log_det, half_log_det])
        close(case.found["mean"].ravel(), case.mean)
        close(case.found["marginals"], by_row(case.V, case.outputs))

    def test_white_noise_gives_the_posterior_and_comes_back(self, case):
        for mean, V in (case.found["transform"], case.found["draw"]):
            close(mean, case.mean)
            close(V, case.V)
        close(*case.found["whitened"])

    def test_the_prior(self, case):
        close(case.found["prior"][1], case.K)
        close(case.found["times"].ravel(), case.K @ SLOPE[:, : case.outputs].ravel())

    def test_the_newton_step(self, case):
        f, step, penalty = case.found["newton"]
        close(step.ravel(), case.V @ (SLOPE[:, : case.outputs].ravel() - np.linalg.solve(case.K, f.ravel())))
        close(penalty, case.mean @ np.linalg.solve(case.K, case.mean) / 2)

    def test_the_pullback_or_the_columns(self, case):
        def objective(theta):
            K = prior(case.outputs, case.count, theta=theta)
            return LEFT[:, : case.outputs].ravel() @ K @ RIGHT[:, : case.outputs].ravel() / 2 - case.half_log_det(K)

        if isinstance(case.sites, Sites):
            close(case.found["pullback"], gradient(objective))
            return
        for found, axis in zip(case.found["columns"], case.sites.rotation.T):
            close(found.reshape(len(ROWS), -1), np.kron(np.eye(N)[ROWS], axis) @ case.V)

    @pytest.mark.parametrize("name", ["points", "centred_slope"])
    def test_a_functional(self, case, name):
        alpha, Q = case.b - case.W @ case.mean, case.W - case.W @ case.V @ case.W
        assert_functional(case.found[name], name, alpha, Q, case.outputs, case.count)


def test_every_representation_is_listed():
    assert {cls.__name__ for cls in covariance.Representation.__subclasses__()} == set(APPROXES)


def test_no_method_asks_for_the_class_of_a_covariance():
    package = Path(bg.__file__).parent
    trees = {path.relative_to(package): ast.parse(path.read_text(encoding="utf-8")) for path in package.rglob("*.py")}
    inside = [node for path, tree in trees.items() if path.parts[0] == "covariance" for node in ast.walk(tree)]
    concrete = {node.name for node in inside if isinstance(node, ast.ClassDef) and node.bases} - {"Representation"}
    asked = [
        f"{path}:{node.lineno}"
        for path, tree in trees.items()
        for node in ast.walk(tree)
        if path.parts[0] != "covariance" and isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
        if concrete & {getattr(part, "id", getattr(part, "attr", None)) for part in ast.walk(node.args[1])}
    ]
    assert {"Dense", "WeightSpace"} <= concrete and asked == []
