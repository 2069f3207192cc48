import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import norm

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.terms.vecchia import earlier_neighbours
from tests.machines import by_hand
from tests.machines.by_hand import FIXED, NEW, NOISE, X, Y


def regress(neighbours):
    return bg.fit(bg.Model(models.gaussian, **FIXED, noise=NOISE, approx=bg.Vecchia(neighbours)), X, Y, bg.Exact())


def test_neighbours_are_the_nearest_earlier_points():
    points = np.random.default_rng(0).normal(size=(200, 2))
    for i, (row, distances) in enumerate(zip(earlier_neighbours(points, 5), cdist(points, points))):
        assert row.tolist() == [*np.argsort(distances[:i])[:5], *[-1] * (5 - i)]


def test_it_converges_to_the_dense_answer():
    errors = [by_hand.distance(regress(neighbours)) for neighbours in (3, 12, 100)]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 1e-9
    assert bg.evidence(regress(100)).value == pytest.approx(by_hand.log_evidence(), abs=1e-8)


def test_the_evidence_is_a_product_of_small_conditionals():
    fit, total = regress(3), 0.0
    for i, row in enumerate(fit.state.program.approx[0].earlier):
        mean, variance = by_hand.regression(X[row[row >= 0]], Y[row[row >= 0]], X[[i]]) if row[0] >= 0 else (0, 1.5**2)
        total += norm.logpdf(Y[i], mean, np.sqrt(variance + NOISE**2)).item()
    assert bg.evidence(fit).value == pytest.approx(total, abs=1e-8)


def test_joint_draws_have_the_dense_covariance():
    draws, covariance = regress(100).predict(NEW).latent.sample(40_000), by_hand.regression()[1]
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.03 * covariance.max())


@pytest.mark.slow
def test_learnt_hyperparameters_and_loo_are_the_dense_ones():
    dense, near = (bg.fit(bg.Model(models.gaussian, approx=a), X, Y, bg.Exact()) for a in (None, bg.Vecchia(59)))
    np.testing.assert_allclose(near.summary().estimate, dense.summary().estimate, rtol=1e-3)
    np.testing.assert_allclose(bg.loo(near).elpd_i, bg.loo(dense).elpd_i, atol=5e-3)


def test_no_array_is_n_by_n():
    x = np.linspace(0, 1, 5000)
    assert by_hand.largest_compiled_array(bg.Model(models.gaussian, approx=bg.Vecchia(10)), x, np.sin(x)) <= 5000 * 11


def test_what_it_cannot_serve_is_refused():
    with pytest.raises(bg.InputError, match="length-scale"):
        bg.fit(bg.Model(models.gaussian, kernel=kernels.Linear(), approx=bg.Vecchia()), X, Y, bg.Exact())
    with pytest.raises(bg.InputError, match="neighbours"):
        bg.Vecchia(0)


@pytest.mark.slow
def test_evaluations_side_by_side_finish():
    """Two batches of factorisations at once would each wait for the other's thread, where there are only two."""
    script = """
import os, numpy as np, bayesgp as bg
from bayesgp import inference
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
X = np.random.default_rng(0).uniform(size=(1000, 2))
model = bg.Model(bg.models.gaussian, approx=bg.Vecchia(20))
objective = bg.Exact().objective(inference.prepare(model, X, X[:, 0])[0])
print(objective.covariance(objective.at(np.zeros(3))).shape)
"""
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("the cores cannot be limited here")
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300).stdout == b"(3, 3)\n"
