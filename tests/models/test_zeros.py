"""The models with exact zeros, against glmmTMB 1.1.5 and against their own densities."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, special, stats

import bayesgp as bg
from bayesgp import likelihoods as fn
from tests import oracle
from tests.tables_for import model_for, table_for

# On 400 rows: the estimates of Intercept, x, arm[b] and arm[c], their standard errors, the other options, and logLik.
GLMMTMB = {
    "tweedie": (
        [-2.83957848, 0.17012888, 0.52261376, 0.06528899],
        [0.29064, 0.016682, 0.10668, 0.12573],
        {"dispersion": 0.8731958, "power": 1 + special.expit(-1.807646)},
        -533.7769,
    ),
    "hurdle_gamma": (
        [-2.40493792, 0.16238591, 0.55454352, 0.01548045],
        [0.12059, 0.0073673, 0.052348, 0.054280],
        {"shape": 0.3694472**-2, "zero: Intercept": -0.74475941, "zero: x": -0.01719351},
        -428.1699,
    ),
    "hurdle_negative_binomial": (
        [-1.883253, 0.163550, 0.698408, 0.138729],
        [0.24779, 0.014139, 0.089433, 0.10438],
        {"dispersion": 1 / 4.614356, "zero: Intercept": 3.2442825, "zero: x": -0.4314546},
        -915.4379,
    ),
    "ordered_beta": (
        [-2.44408648, 0.16233914, 0.50003392, 0.01080694],
        [0.11939, 0.0074235, 0.050601, 0.051172],
        {"concentration": 33.05706, "cuts": [-2.050197, 1.838084]},
        18.73288,
    ),
}
NAMES = ["Intercept", "x", "arm[b]", "arm[c]"]


@pytest.mark.thorough
@pytest.mark.parametrize("name", GLMMTMB)
def test_against_glmmtmb(name):
    (estimates, errors, others, log_lik), table = GLMMTMB[name], table_for(name, 400)
    second = {"zero": "~ x"} if name.startswith("hurdle") else {}
    found = bg.fit(model_for(name, **second), table, bg.Laplace()).coefficients().loc[NAMES]
    assert np.all(np.abs(found["mean"] - estimates) < 0.1 * np.array(errors))
    assert found["sd"].to_numpy() == pytest.approx(errors, rel=0.05)
    fixed = bg.fit(model_for(name, priors=dict(zip(NAMES, estimates)) | others, **second), table, bg.MAP())
    assert fixed.predict(table).log_prob(table["y"]).sum() == pytest.approx(log_lik, abs=1e-3)


@pytest.mark.parametrize("power", [1.02, 1.5, 1.98])
@pytest.mark.parametrize("dispersion", [0.01, 0.3, 5.0])
def test_the_tweedie_series_is_the_whole_sum(power, dispersion):
    y = np.array([0.0, 1.7, 2.0, 2.4])
    with jax.enable_x64(True):
        found = np.exp(fn.Tweedie(np.log(2.0), dispersion, power).log_prob(y))
    assert found == pytest.approx(oracle.tweedie_density(y, 2.0, dispersion, power, most=6500), rel=1e-6)


def cases():
    t, knots = np.array(0.4), np.array([0.5, 0.8, 1.0, 1.5, 2.0, 3.0])
    return {
        "tweedie": fn.Tweedie(t, 1.2, 1.4),
        "hurdle": fn.Hurdle(dist.Gamma(3.0, 2.0), -0.7),
        "counts": fn.CountHurdle(fn.PositiveNegativeBinomial(t, 0.8), -0.7),
        "share": fn.OrderedBeta(t, 6.0, np.array([-1.0, 1.5])),
        "cox": fn.ProportionalHazards(t, fn.spline_weights(oracle.STEPS, knots), knots),
    }


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["tweedie", "hurdle", "counts", "share", "cox"])
def test_moments_draws_and_cdf_follow_from_the_density(name):
    with jax.enable_x64(True):
        own = cases()[name]
        atoms = np.arange(200.0) if name == "counts" else np.array(getattr(own, "atoms", ()))
        grid = np.linspace(*{"share": (1e-9, 1 - 1e-9), "cox": (0.5, 60.5)}.get(name, (1e-9, 60)), 120_001)
        masses = np.exp(jax.jit(own.log_prob)(atoms))
        heights = np.exp(jax.jit(own.log_prob)(grid)) * (name != "counts")
        moment = [masses @ atoms**k + integrate.simpson(heights * grid**k, x=grid) for k in range(3)]
        assert [1.0, float(own.mean), float(own.variance + own.mean**2)] == pytest.approx(moment, rel=2e-4)
        draws = np.asarray(jax.jit(lambda key: own.sample(key, (20_000,)))(jax.random.key(0)))
        below = integrate.cumulative_trapezoid(heights, grid, initial=0.0)
        for x in (0.0, 0.7, 1.0, 2.0):
            share = masses @ (atoms <= x) + np.interp(x, grid, below)
            assert np.mean(draws <= x) == pytest.approx(share, abs=4.5 * np.sqrt(0.25 / len(draws)))
            assert name == "tweedie" or float(own.cdf(np.array(x))) == pytest.approx(share, abs=2e-4)


def test_predictions_put_mass_on_zero():
    table = table_for("hurdle_lognormal")
    fit = bg.fit(model_for("hurdle_lognormal", "y ~ x", zero=0.3, noise=0.5), table, bg.Laplace())
    new = fit.predict(table[:3])
    assert new.cdf(0.0) == pytest.approx(0.3) and np.all(new.quantile(0.29) == 0)
    expected = stats.lognorm.ppf(5 / 7, np.hypot(0.5, new.latent.sd), scale=np.exp(new.latent.mean))
    assert new.quantile(0.8) == pytest.approx(expected, rel=1e-3)
    with pytest.raises(bg.InputError, match="a probability at 0"):
        bg.compare({"hurdle": fit, "normal": bg.fit(bg.formula("y ~ x"), table, bg.Exact())})


@pytest.mark.parametrize(
    ("name", "y", "message"),
    [
        ("gamma", 0.0, "hurdle_gamma.*tweedie"),
        ("beta", 1.0, "ordered_beta"),
        ("tweedie", -1.0, "'y' is negative in row 2"),
        ("ordered_beta", 40.0, "Divide percentages"),
    ],
)
def test_an_impossible_value_points_to_a_remedy(name, y, message):
    with pytest.raises(bg.InputError, match=message):
        bg.fit(getattr(bg.models, name), [0.0, 1.0, 2.0, 3.0], [0.2, 0.4, y, 0.5], bg.Laplace())
