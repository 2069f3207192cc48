import numpy as np
import pytest

import bayesgp as bg
from tests import oracle


@pytest.mark.slow
def test_a_gross_outlier_is_explained_both_by_noise_and_by_amplitude():
    """Both modes lie far out in the prior. The second holds over a quarter of the mass."""
    model, X, y, *_ = oracle.problem("gaussian")
    y, axis = y + 60 * (np.arange(5) == 2), np.arange(-7, 11, 0.25)
    scores = np.stack(np.meshgrid(axis, axis, axis)).reshape(3, -1)
    lengthscale, amplitude, noise = np.exp(oracle.WIDTH * scores + np.array([[0], [0], [-0.3]]))[..., None, None]
    covariance = amplitude**2 * np.exp(-0.5 * (np.subtract.outer(X, X) / lengthscale) ** 2) + noise**2 * np.eye(5)
    squares = np.linalg.solve(covariance, y) @ y + np.sum(scores**2, axis=0)
    heights = -0.5 * (squares + np.linalg.slogdet(covariance)[1] + 8 * np.log(2 * np.pi))
    found = bg.evidence(bg.fit(model, X, y, bg.Exact("integrate")))
    assert found.value == pytest.approx(np.logaddexp.reduce(heights) + 3 * np.log(0.25), abs=0.03)
