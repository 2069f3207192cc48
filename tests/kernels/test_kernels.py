import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import interpolate, spatial, stats
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from bayesgp import kernels
from bayesgp.kernels.base import Context, labels

rng = np.random.default_rng(0)
X, Z = rng.normal(size=(9, 2)), rng.normal(size=(4, 2))
LENGTHS, DIFFERENCE = np.array([0.7, 1.9]), X[:, None] - Z
R = spatial.distance.cdist(X, Z) / 2.5
SPLINE = interpolate.BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
CENTRES, SIGMA = np.array([[0.0, 1.0], [-1.0, 0.5]]), np.array([[2.0, 0.5], [0.5, 1.0]])
MIXTURE = dist.MixtureSameFamily(dist.Categorical(np.array([0.3, 0.7])), dist.Normal(CENTRES, 1.0).to_event(1))


def densities(points):
    return stats.norm.pdf(points[:, None], CENTRES).prod(axis=2)


CASES = {
    "rbf": (kernels.RBF(LENGTHS, 2.0), 4 * sk.RBF(LENGTHS)(X, Z)),
    "laplacian": (kernels.Laplacian(LENGTHS, 1.0), sk.Matern(LENGTHS, nu=0.5)(X, Z)),
    "matern32": (kernels.Matern32(LENGTHS, 1.0), sk.Matern(LENGTHS, nu=1.5)(X, Z)),
    "matern52": (kernels.Matern52(LENGTHS, 1.0), sk.Matern(LENGTHS, nu=2.5)(X, Z)),
    "rational": (kernels.RationalQuadratic(0.7, 1.0, 1.5), sk.RationalQuadratic(0.7, 1.5)(X, Z)),
    "periodic": (
        kernels.Periodic(0.8, 1.0, 1.3),
        np.prod([sk.ExpSineSquared(0.8, 1.3)(X[:, [j]], Z[:, [j]]) for j in (0, 1)], axis=0),
    ),
    "spherical": (kernels.Spherical(2.5, 1.0), np.where(R < 1, 1 - 1.5 * R + 0.5 * R**3, 0)),
    "spline": (kernels.Spline(1.2, 1.0), np.nan_to_num(SPLINE(DIFFERENCE / 1.2) / SPLINE(0)).prod(axis=2)),
    "linear": (kernels.Linear(3.0), 9 * X @ Z.T),
    "polynomial": (kernels.Polynomial(1.0, degree=3, offset=0.5), (X @ Z.T + 0.5) ** 3),
    "features": (kernels.Features(jnp.sin, SIGMA), np.sin(X) @ SIGMA @ np.sin(Z).T),
    "mixture": (kernels.ConditionalExpectation(MIXTURE, amplitude=1.0), densities(X) * [0.3, 0.7] @ densities(Z).T),
    "sum": (kernels.Constant(2.0) + kernels.White(1.0), np.full((9, 4), 4.0)),
    "product": (
        kernels.RBF(0.7, 1.0, columns=0) * kernels.Linear(1.0, columns=[1]),
        sk.RBF(0.7)(X[:, :1], Z[:, :1]) * np.outer(X[:, 1], Z[:, 1]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_formula(name):
    kernel, expected = CASES[name]
    assert kernel(X, Z) == pytest.approx(expected, abs=1e-7 if name == "mixture" else 1e-12)


def test_many_columns_far_from_the_origin():
    wide = rng.normal(size=(6, 9))
    assert kernels.Matern32(2.0, 1.0)(wide + 1e6) == pytest.approx(sk.Matern(2.0, nu=1.5)(wide), abs=1e-8)


def test_white_belongs_to_the_row():
    assert kernels.White(2.0)(np.zeros(3)) == pytest.approx(4 * np.eye(3))


@pytest.mark.parametrize("kind", [kernels.Laplacian, kernels.Matern32, kernels.Matern52, kernels.Spherical])
def test_gradient_at_repeated_rows(kind):
    def total(length):
        kernel, rows = kind(length, 1.0), jnp.array([[0.0], [0.0], [0.5]])
        return kernel.resolve(Context(rows, (0,), 1.0, labels([kernel]))).matrix(rows).sum()

    with jax.enable_x64(True):
        assert jax.jit(jax.grad(total))(1.0) == pytest.approx((jax.jit(total)(1.0001) - jax.jit(total)(0.9999)) / 2e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kernels.RBF(lenghtscale=1.0), "lengthscale"),
        (lambda: kernels.RBF()(X), "free"),
        (lambda: kernels.RBF(np.ones(3), 1.0)(X), "2 columns"),
        (lambda: kernels.Spline(order=2), "odd"),
        (lambda: kernels.Spherical(1.0, 1.0)(np.ones((2, 4))), "3 dimensions"),
        (lambda: bg.fit(bg.Model(bg.models.gaussian, kernel=kernels.RBF(-1.0)), X, X[:, 0]), "lengthscale must lie"),
    ],
)
def test_bad_kernels_are_refused(make, message):
    with pytest.raises(bg.InputError, match=message):
        make()
