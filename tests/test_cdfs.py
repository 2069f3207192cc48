"""The incomplete beta function against SciPy's."""

import itertools

import numpy as np
from scipy import special

from bayesgp.noise.cdfs import incomplete_beta
from bayesgp.runtime import compiled


def test_the_incomplete_beta_function_is_scipys():
    shapes = [1e-3, 0.5, 1.0, 3.0, 40.0, 1e4]
    a, b, x = np.transpose(list(itertools.product(shapes, shapes, [0.0, 1e-9, 0.01, 0.3, 0.5, 0.93, 1 - 1e-6, 1.0])))
    np.testing.assert_allclose(compiled(incomplete_beta)(a, b, x), special.betainc(a, b, x), rtol=1e-6, atol=1e-300)
