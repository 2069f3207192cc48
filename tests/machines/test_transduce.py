import numpy as np
import pytest
from scipy.special import log_expit

import bayesgp as bg
from bayesgp import kernels, machines
from tests.machines import by_hand

FIXED = {"kernel": kernels.RBF(lengthscale=0.5, amplitude=3.0), "mean": 0.0}


def rbf(A, B):
    return by_hand.rbf(A, B, 0.5, 3.0)


def moons(seed):
    """Three labelled rows of each moon, then 80 more rows and their hidden labels."""
    rng, upper = np.random.default_rng(seed), np.arange(86) % 2 == 0
    arc = np.exp(1j * rng.uniform(0, np.pi, 86))
    z = np.where(upper, arc, 1 + 0.5j - arc)
    X, y = np.c_[z.real, z.imag] + 0.05 * rng.standard_normal((86, 2)), np.where(upper, "up", "down")
    return X[:6], y[:6], X[6:], y[6:]


@pytest.fixture(scope="module")
def fits():
    return [machines.transduce(*moons(seed)[:3], **FIXED) for seed in range(6)]


@pytest.mark.thorough
def test_the_objective_never_worsens(fits):
    for fit in fits:
        assert np.diff(fit.objective).min() > -1e-9
        assert fit.objective[-1] > fit.objective[0] + 1
        assert fit.objective[-1] == max(fit.info["objectives"])


def test_the_soft_form_stays_at_the_labelled_map():
    X, y, unlabelled, _ = moons(0)
    fit = machines.transduce(X, y, unlabelled, **FIXED, soft=True)
    start = by_hand.logistic(X, y == "up", unlabelled, rbf)[0]
    np.testing.assert_allclose(fit.predict(unlabelled).latent.mean, start, atol=1e-6)
    assert np.ptp(fit.objective) < 1e-10


def test_annealing_beats_the_labelled_map_on_two_moons(fits):
    errors = []
    for seed, fit in enumerate(fits):
        X, y, unlabelled, truth = moons(seed)
        alone = by_hand.logistic(X, y == "up", unlabelled, rbf)[0] > 0
        errors.append([np.mean(fit.predict(unlabelled).decide() != truth), np.mean(alone != (truth == "up"))])
    annealed, labelled = np.mean(errors, axis=0)
    assert annealed < labelled / 2


def test_it_ends_at_the_mode_given_its_labels(fits):
    X, y, unlabelled, _ = moons(0)
    rows, up = np.r_[X, unlabelled], np.r_[y, fits[0].labels] == "up"
    t = by_hand.logistic(rows, up, rows, rbf)[0]
    np.testing.assert_allclose(fits[0].predict(rows).latent.mean, t, atol=1e-4)
    joint = np.sum(log_expit(np.where(up, t, -t))) - 0.5 * t @ (up - np.exp(log_expit(t)))
    assert fits[0].objective[-1] == pytest.approx(joint, abs=0.1)


def test_the_balance_is_held(fits):
    assert np.sum(fits[0].labels == "up") == 40
    assert np.sum(machines.transduce(*moons(0)[:3], **FIXED, balance=0.25, restarts=0).labels == "up") == 20


def test_bad_input_is_refused():
    X, y, unlabelled, _ = moons(0)
    for rows, options, cause in [(unlabelled[:, :1], {}, "column"), (unlabelled, {"balance": 1.0}, "balance")]:
        with pytest.raises(bg.InputError, match=cause):
            machines.transduce(X, y, rows, **FIXED, **options)
    with pytest.raises(bg.InputError, match="one class"):
        machines.transduce(X, np.ones(6, int), unlabelled, **FIXED)
