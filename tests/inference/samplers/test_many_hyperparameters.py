"""Ten length-scales, which are moved in blocks, against a weighted sum over the prior."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.inference.samplers import chains
from bayesgp.inference.samplers.plan import Plan
from bayesgp.inference.samplers.schedule import MoveSchedule
from bayesgp.utilities import arviz_adapter

N, D = 6, 10
X = np.random.default_rng(0).normal(size=(N, D)) * np.r_[2.0, np.full(D - 1, 0.3)]
Y = np.array([0, 4, 0, 1, 3, 0])
KERNEL = kernels.RBF(dist.LogNormal(1.0, 1.0), 1.2, ard=True)


def from_the_prior(name, count=300_000):
    """Log length-scales, and their weights under the likelihood."""
    rng = np.random.default_rng(1)
    logs = 1 + rng.normal(size=(count, D))
    K = 1.2**2 * np.exp(-0.5 * np.einsum("sd,abd->sab", np.exp(-2 * logs), (X[:, None] - X) ** 2))
    if name == "gaussian":
        K += 0.7**2 * np.eye(N)
        weights = np.exp(-0.5 * (np.linalg.solve(K, Y) @ Y + np.linalg.slogdet(K)[1]))
    else:
        t = np.linalg.cholesky(K + 1e-10 * np.eye(N)) @ rng.normal(size=(count, N, 1))
        weights = stats.poisson.pmf(Y, np.exp(t[..., 0])).prod(axis=1)
    return logs, weights / weights.sum()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "method", "from_prior"),
    [
        ("gaussian", bg.NUTS(), False),
        ("poisson", bg.NUTS(), True),
        pytest.param("poisson", bg.NUTS(), False, marks=pytest.mark.slow),
        pytest.param("poisson", bg.NUTS(scheme="joint"), False, marks=pytest.mark.slow),
        pytest.param("poisson", bg.Gibbs(), False, marks=pytest.mark.slow),
    ],
)
def test_means_and_spreads_match_brute_force(name, method, from_prior, monkeypatch):
    if not from_prior:
        monkeypatch.setattr(chains, "PLAN", Plan(few_rows=0))
    monkeypatch.setattr(MoveSchedule, "tune", lambda *_: 8)  # every kind of move stays in use
    model = bg.Model(getattr(models, name), kernel=KERNEL, mean=0.0, **({"noise": 0.7} if name == "gaussian" else {}))
    draws = np.log(bg.fit(model, X, Y, method).to_arviz(predictive=False).posterior["lengthscale"].values)
    logs, weights = from_the_prior(name)
    shifts = []
    for power, j in np.ndindex(2, D):
        found, exact = (draws[..., j] - 1) ** (power + 1), (logs[:, j] - 1) ** (power + 1)
        truth = weights @ exact
        error = np.sqrt(found.var() / arviz_adapter.ess(found, "mean") + weights**2 @ (exact - truth) ** 2)
        assert found.mean() == pytest.approx(truth, abs=4 * error)
        shifts.append(abs(truth - exact.mean()) / error)
    assert max(shifts) > 8, "chains that stay with the prior must fail"


def test_a_slow_coordinate_is_picked_more_often():
    rng, schedule = np.random.default_rng(0), MoveSchedule(D, from_prior=False)
    s = rng.normal(size=(4, 200, D))
    s[..., 3] = s[..., 3].cumsum(axis=1)
    schedule.favour_slow(s)
    kinds, move_noise = schedule.draw(rng, schedule.choose(rng, 2000), None)
    assert np.array_equal(move_noise.moving.sum(axis=-1), schedule.sizes[kinds])
    picked = move_noise.moving[schedule.sizes[kinds] == 2].mean(axis=0)
    assert picked[3] > 2.5 * np.delete(picked, 3).max()


def test_a_lucky_long_jump_does_not_win_over_a_block_that_is_accepted():
    schedule = MoveSchedule(30, from_prior=False)
    kinds = np.repeat(np.arange(len(schedule.sizes)), 100)
    rates = np.select([kinds == 0, schedule.sizes[kinds] == 4], [0.08, 0.3])
    schedule.tune(kinds, rates, explore=False)
    assert schedule.sizes[schedule.shares.argmax()] == 4
