"""The shortcuts of the linear algebra against LAPACK."""

import numpy as np
from scipy.linalg import solve_triangular

from bayesgp.linalg import algebra
from bayesgp.utilities.runtime import compiled


def test_many_rows_through_an_inverse_keep_the_tiny_variance_that_a_nearly_singular_kernel_leaves():
    x, new = np.random.default_rng(0).uniform(-2, 2, 60), np.linspace(-3, 3, 400)
    root = np.linalg.cholesky(np.exp(-0.5 * (x[:, None] - x) ** 2) + algebra.JITTER * np.eye(len(x)))
    cross = np.exp(-0.5 * (new[:, None] - x) ** 2)
    found, solved = compiled(algebra.forward_rows)(root, cross), solve_triangular(root, cross.T, lower=True).T
    left = 1 - np.sum(solved**2, axis=1)
    assert left.min() < 1e-10
    np.testing.assert_allclose(found, solved, atol=1e-8)
    np.testing.assert_allclose(1 - np.sum(found**2, axis=1), left, rtol=0.01)
