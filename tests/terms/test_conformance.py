"""Every covariance against dense formulas in NumPy, at a size where each is exact or nearly so."""

import ast
import dataclasses
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import linalg, stats

import bayesgp as bg
from bayesgp import kernels, terms
from bayesgp.linalg import AxisSites, ExactSites, Functional, Sites
from bayesgp.linalg.term import DesignMatrix
from bayesgp.terms import Dense, Hilbert, InducingPoints, Nystrom, SparseSum, StateSpace, Vecchia
from bayesgp.terms.inducing import InducingSet
from bayesgp.utilities.arrays import in_turn
from bayesgp.utilities.runtime import compiled, float64
from tests.terms.building import differences, prior_of, taped

N = 7
X = np.array([0.0, 0.7, 1.1, 2.0, 2.6, 3.3, 4.0])[:, None]
EVERY_ROW = np.arange(N)
SMOOTH = InducingSet((0,), EVERY_ROW[::-1], DesignMatrix(N, None, EVERY_ROW[::-1]))
POINTS = InducingPoints((SMOOTH, InducingSet((1,), EVERY_ROW[-1:], DesignMatrix(1, X / X[-1]))))
APPROXES = {
    "Dense": Dense(),
    "Nystrom": Nystrom(7),
    "Hilbert": Hilbert(40, boundary=3.0),
    "fixed Hilbert": Hilbert(40, boundary=3.0),
    "Vecchia": Vecchia(7),
    "SparseSum": SparseSum(neighbours=7),
    "InducingPoints": POINTS,
    "fixed InducingPoints": POINTS,
    "StateSpace": StateSpace(0, N + 1, EVERY_ROW, (EVERY_ROW, EVERY_ROW[-1:])),
}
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
    return differences(function, at)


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
    columns = [remainder.columns(np.arange(3)[::-1]) for remainder in conditional.remainders]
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


def prior_at(theta, outputs=1, count=1):
    return prior_of([kernel_of(theta, c) for c in range(count)], X, outputs)


@float64
def settled(name, sites, outputs=1, count=1):
    """A "fixed" one knows its Gram matrix for a multiple of the sites."""
    priors = [prior_at(theta, outputs, count) for theta in (THETA, 2 * THETA)]
    found = tuple(APPROXES[name].settle(kernel, X) for kernel in priors[0].kernels)
    if not name.startswith("fixed"):
        return found
    found = tuple(each.seen_at(priors, c) for c, each in enumerate(found))
    found = found[0].with_gram(found, priors[0], Sites(3 * sites.precision, 2 * sites.shift))
    assert found[0].fixed is not None
    return found


def affine(function, size):
    """The value at 0 and the covariance under standard normal noise of an affine function of each row."""
    values = function(np.eye(size + 1, size)).reshape(size + 1, -1)
    return values[-1], (values[:-1] - values[-1]).T @ (values[:-1] - values[-1])


def _regression(approx, theta, sites, wanted):
    posterior = approx[0].for_normal_noise(approx, prior_at(theta)).regress(sites)
    found = {"value": posterior.log_normaliser, "mean": posterior.mean, "marginals": posterior.marginals()}
    found["loo"] = posterior.leave_one_out()
    if approx[0].accepts_sites:
        found["draw"] = affine(posterior.draws, 2 * (N + approx[0].dimension(kernel_of(THETA), X)))
    return found | {name: moments(posterior.functional(each)) for name, each in wanted.items()}


def _log_normaliser(theta, sites, approx):
    return approx[0].for_normal_noise(approx, prior_at(theta)).regress(sites).log_normaliser


@cache
def regression(name):
    """On the host the gradient comes from a tape, and in compiled code from JAX."""
    name, where = name.split(" in ")
    approx = settled(name, EXACT.natural())
    run = compiled if where == "XLA" or approx[0].is_recursive else float64
    found = run(_regression)(approx, THETA, EXACT, functionals(1))
    if where == "XLA":
        return found | {"slopes": compiled(jax.grad(_log_normaliser, (0, 1)))(THETA, EXACT, approx)}

    def note(prior, tape):
        posterior = approx[0].for_normal_noise(approx, prior).regress(EXACT)
        slopes = posterior.pull_back(tape, shared_noise=False)
        close(posterior.log_normaliser, found["value"])
        return slopes

    return found | {"slopes": taped(prior_at, THETA, note)}


def places(name):
    """The recursive ones are compiled in any case, and other tests run them."""
    for where in ("NumPy",) if APPROXES[name].stays_on_host else ("NumPy", "XLA"):
        is_quick = where == "NumPy" and not APPROXES[name].is_recursive
        yield where, () if is_quick else pytest.mark.slow


@pytest.mark.parametrize("name", [pytest.param(f"{n} in {w}", marks=m) for n in APPROXES for w, m in places(n)])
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
        if not name.startswith("Vecchia"):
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


def _conditioned(approx, theta, sites, outputs, wanted):
    K = approx[0].build(approx, prior_at(theta, outputs, len(approx)))
    posterior, size = K.condition(sites), outputs * K.rank
    z = np.cos(np.arange(size))
    point = posterior.transform(z)
    found = {
        "value": (posterior.log_normaliser, posterior.half_log_det),
        "mean": posterior.mean,
        "marginals": posterior.marginals(),
        "draw": affine(posterior.draws, 2 * (outputs * N + size)),
        "whitened": (posterior.whiten(point.weights), z),
        "prior": affine(lambda rows: in_turn(lambda u: K.latent(u.reshape(outputs, -1)).f, rows), size),
        "times": (K.times(SLOPE[:, :outputs]), posterior.covariance_times(SLOPE[:, :outputs]).f),
        "newton": (point.f, posterior.newton_step(point, SLOPE[:, :outputs]).f, posterior.mode.penalty),
    }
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
    for name, approx in APPROXES.items():
        for case, (_, outputs, _) in CASES.items():
            if approx.accepts_sites and not (approx.is_recursive and outputs > 1):
                for where, marks in places(name):
                    yield pytest.param((name, case, where), id=f"{name}-{case}-{where}", marks=marks)


@pytest.fixture(scope="module", params=list(site_cases()))
def case(request):
    name, key, where = request.param
    sites, outputs, count = CASES[key]
    joined = sites if isinstance(sites, Sites) else sites.joined()
    approx, wanted = settled(name, joined, outputs, count), functionals(count)
    run = compiled if where == "XLA" or approx[0].is_recursive else float64
    found = run(_conditioned)(approx, THETA, sites, outputs, {key: wanted[key] for key in ("points", "centred_slope")})

    def note(prior, tape):
        posterior = approx[0].build(approx, prior, truncated=True).condition(joined)
        posterior.pull_back(tape, joined, LEFT[:, :outputs], RIGHT[:, :outputs])

    found["pullback"] = taped(lambda theta: prior_at(theta, outputs, count), THETA, note)[0]
    return Conditioned(found, sites, outputs, count)


class TestSites:
    def test_the_log_normaliser_and_the_marginals(self, case):
        half_log_det = case.half_log_det(case.K)
        close(case.found["value"], [case.b @ case.mean / 2 - half_log_det, half_log_det])
        close(case.found["mean"].ravel(), case.mean)
        close(case.found["marginals"], by_row(case.V, case.outputs))

    def test_white_noise_gives_the_posterior_and_comes_back(self, case):
        close(case.found["draw"][0], case.mean)
        close(case.found["draw"][1], case.V)
        close(*case.found["whitened"])

    def test_the_prior(self, case):
        close(case.found["prior"][1], case.K)
        for found, matrix in zip(case.found["times"], (case.K, case.V)):
            close(found.ravel(), matrix @ SLOPE[:, : case.outputs].ravel())

    def test_the_newton_step(self, case):
        f, step, penalty = case.found["newton"]
        close(step.ravel(), case.V @ (SLOPE[:, : case.outputs].ravel() - np.linalg.solve(case.K, f.ravel())))
        close(penalty, case.mean @ np.linalg.solve(case.K, case.mean) / 2)

    def test_the_pullback(self, case):
        def objective(theta):
            K = prior(case.outputs, case.count, theta=theta)
            return LEFT[:, : case.outputs].ravel() @ K @ RIGHT[:, : case.outputs].ravel() / 2 - case.half_log_det(K)

        close(case.found["pullback"], gradient(objective))

    @pytest.mark.parametrize("name", ["points", "centred_slope"])
    def test_a_functional(self, case, name):
        alpha, Q = case.b - case.W @ case.mean, case.W - case.W @ case.V @ case.W
        assert_functional(case.found[name], name, alpha, Q, case.outputs, case.count)


def test_every_representation_is_listed():
    assert set(terms.__all__) - {"Representation"} <= set(APPROXES)


def test_no_method_asks_for_the_class_of_a_covariance():
    package = Path(bg.__file__).parent
    trees = {path.relative_to(package): ast.parse(path.read_text(encoding="utf-8")) for path in package.rglob("*.py")}
    inside = [node for path, tree in trees.items() if path.parts[0] in ("terms", "linalg") for node in ast.walk(tree)]
    concrete = {node.name for node in inside if isinstance(node, ast.ClassDef) and node.bases} - {
        "Representation",
        "DesignMatrix",
        "Term",
    }
    asked = [
        f"{path}:{node.lineno}"
        for path, tree in trees.items()
        for node in ast.walk(tree)
        if path.parts[0] not in ("terms", "linalg", "storage")
        and isinstance(node, ast.Call)
        and ast.unparse(node.func) == "isinstance"
        if concrete & {getattr(part, "id", getattr(part, "attr", None)) for part in ast.walk(node.args[1])}
    ]
    assert {"Dense", "WeightSpace"} <= concrete and asked == []
