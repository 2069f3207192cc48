"""The incomplete beta function against SciPy's."""

import itertools

import numpy as np
from scipy import special

from bayesgp.likelihoods.cdfs import incomplete_beta, log_beta
from bayesgp.utilities.runtime import compiled


def test_the_incomplete_beta_function_is_scipys():
    shapes = [1e-3, 0.5, 1.0, 3.0, 40.0, 1e4]
    a, b, x = np.transpose(list(itertools.product(shapes, shapes, [0.0, 1e-9, 0.01, 0.3, 0.5, 0.93, 1 - 1e-6, 1.0])))
    np.testing.assert_allclose(compiled(incomplete_beta)(a, b, x), special.betainc(a, b, x), rtol=1e-6, atol=1e-300)


def test_the_log_beta_function_holds_for_tiny_and_huge_shapes():
    a, b = np.transpose(list(itertools.product([1e-8, 0.01, 0.5, 1.0, 7.9, 300.0], repeat=2)))
    np.testing.assert_allclose(compiled(log_beta)(a, b), special.betaln(a, b), rtol=1e-12, atol=1e-11)
    huge = np.array([1e6, 1e12, 1e60])  # B(a, 2) = 1 / a(a + 1)
    np.testing.assert_allclose(compiled(log_beta)(huge, 2 + 0 * huge), -np.log(huge * (huge + 1)), rtol=1e-12)
