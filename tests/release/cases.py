"""The fits that each release saved: one for each form of posterior, each representation and each coding."""

import functools
import typing

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.kernels.base import Leaf

rng = np.random.default_rng(0)
X, NEW = np.sort(rng.uniform(-3, 3, 20)), np.linspace(-2.5, 2.5, 7)
REAL = np.sin(X) + 0.2 * rng.standard_normal(20)
COUNTS = rng.poisson(np.exp(1 + np.sin(X)))
THREE = np.array(["low", "middle", "high"])[np.digitize(REAL, [-0.4, 0.4])]
FRAME = pd.DataFrame({"site": np.resize(["north", "south", "west"], 20), "x": X})
SHORT = {"chains": 2, "warmup": 20, "draws": 20}


def table(n):
    """Columns of every kind that a formula codes."""
    rng = np.random.default_rng(n)
    rows = pd.DataFrame({"x": rng.uniform(-3, 3, n), "z": rng.normal(37, 0.5, n), "year": rng.integers(2010, 2020, n)})
    rows["arm"] = np.resize(["control", "high", "low"], n)
    rows["treated"] = rng.random(n) < 0.5
    rows["id"] = [f"{k:03d}" for k in rng.integers(1, 3 + n // 10, n)]
    rows["when"] = pd.date_range("2023-03-24", periods=n, freq="3h", tz="Europe/Berlin")
    t = np.sin(rows.x) + 0.1 * (rows.year - 2015) * rows.treated + np.cos(rows.id.astype(int))
    rows["y"] = t + np.sin(rows.when.dt.hour * np.pi / 12) + 0.3 * rng.standard_normal(n)
    rows["count"] = rng.poisson(np.exp(t))
    rows["grade"] = np.digitize(t + rng.logistic(size=n), [-1, 1])
    rows["status"] = pd.Categorical(np.where(rows.grade > 0, "diseased", "healthy"), ["healthy", "diseased"])
    return rows


SMALL, LARGE = table(40), table(520)
CLUSTERS = np.r_[X[:10], 500 + X[10:]]


class Case(typing.NamedTuple):
    recorded_in: str
    model: typing.Any
    X: typing.Any
    y: typing.Any
    method: typing.Any
    new: typing.Any = NEW
    is_code: bool = False  # whether `bg.load` must be given the model


def own(X, y=None):
    t = numpyro.sample("t", bg.GaussianProcess(kernels.Matern32(), X))
    numpyro.sample("y", dist.Normal(t, numpyro.sample("noise", dist.HalfNormal(1.0))), obs=y)


def in_a_plate(X, y=None):
    t = numpyro.sample("t", bg.GaussianProcess(kernels.RBF(1.0, 1.0), X))
    with numpyro.plate("groups", 6):
        effects = numpyro.sample("effects", dist.Normal(0.0, 0.3))
    numpyro.sample("y", dist.Poisson(jnp.exp(t + effects[(X + 3).astype(int)])), obs=y)


class Halved(Leaf):
    """A kernel whose diagonal is not 1."""

    amplitude: typing.Any = None

    def formula(self, X, Z):
        return 0.5 * jnp.exp(-jnp.abs(X[:, :1] - Z[:, 0]))


gaussian, poisson = functools.partial(bg.Model, models.gaussian), functools.partial(bg.Model, models.poisson)
first, second = functools.partial(Case, "format-1"), functools.partial(Case, "format-2")


def written(text, method, program=models.gaussian, rows=SMALL, is_code=False, **options):
    return second(bg.formula(text, program, **options), rows, None, method, rows.tail(7), is_code)


CASES = {
    "conjugate-dense": first(gaussian(), X, REAL, bg.Exact()),
    "conjugate-dense-nuts": first(gaussian(), X, REAL, bg.NUTS(**SHORT)),
    "conjugate-dense-map": first(gaussian(), X, REAL, bg.MAP()),
    "conjugate-dense-noise-free": first(gaussian(noise=0.0, kernel=kernels.Matern32()), X, np.sin(X), bg.Exact()),
    "conjugate-dense-own-program": first(own, X, REAL, bg.Exact(), is_code=True),
    "conjugate-dense-positions": first(
        gaussian(kernel=kernels.RBF(columns=3)), FRAME, REAL, bg.Exact(), FRAME.head(7).assign(x=NEW)
    ),
    "conjugate-nystrom": first(gaussian(approx=bg.Nystrom(8)), X, REAL, bg.Exact()),
    "conjugate-hilbert": first(gaussian(approx=bg.Hilbert(12)), X, REAL, bg.Exact()),
    "conjugate-vecchia": first(gaussian(approx=bg.Vecchia(4)), X, REAL, bg.Exact()),
    "gaussians-dense-grid": first(poisson(kernel=kernels.RBF(1.0)), X, COUNTS, bg.EP("integrate")),
    "gaussians-dense-mean-field": first(poisson(), X, COUNTS, bg.Variational(mean_field=True)),
    "gaussians-dense-dual": first(bg.Model(models.laplacian), X, REAL, bg.MAP()),
    "gaussians-dense-softmax": first(bg.Model(models.softmax), X, THREE, bg.Laplace()),
    "gaussians-nystrom": first(poisson(approx=bg.Nystrom(8)), X, COUNTS, bg.Laplace()),
    "gaussians-hilbert": first(poisson(approx=bg.Hilbert(12)), X, COUNTS, bg.Laplace()),
    "points-dense": first(poisson(), X, COUNTS, bg.NUTS(**SHORT)),
    "points-dense-smc": first(poisson(), X, COUNTS, bg.SMC(particles=100)),
    "points-dense-two-kernels": first(bg.Model(models.heteroscedastic), X, REAL, bg.Gibbs(**SHORT)),
    "points-nystrom": first(poisson(approx=bg.Nystrom(8)), X, COUNTS, bg.NUTS(**SHORT)),
    "points-hilbert": first(poisson(approx=bg.Hilbert(12)), X, COUNTS, bg.NUTS(**SHORT)),
    "expansion-dense": first(gaussian(), X, REAL, bg.Exact(solver="cg", rank=10)),
    "expansion-dense-map": first(poisson(), X, COUNTS, bg.MAP(solver="cg")),
    # Each representation.
    "dense-clusters": second(gaussian(), CLUSTERS, REAL, bg.Exact()),
    "nystrom": written("y ~ x * arm + gp(z)", bg.Exact(), approx=bg.Nystrom(12)),
    "hilbert": written("count ~ year + gp(x)", bg.Laplace(), models.poisson, approx=bg.Hilbert(12)),
    "vecchia": second(gaussian(approx=bg.Vecchia(4)), X, REAL, bg.Exact()),
    "latent-vecchia": second(poisson(approx=bg.Vecchia(4)), X, COUNTS, bg.Laplace()),
    "basis": written("y ~ year * treated + gp(x)", bg.Exact(), rows=LARGE),
    "blocks": written("count ~ x + (1 + year | id)", bg.Laplace(), models.poisson, LARGE),
    "state-space": written("y ~ gp(x, kernel='matern32')", bg.Exact(), rows=LARGE),
    "graph": written("count ~ car(arm)", bg.Laplace(), models.poisson, graphs={"arm": [("control", "low")]}),
    # Each coding.
    "interaction": written("y ~ year * arm + z + z:z", bg.Exact()),
    "no-intercept": written("y ~ 0 + arm + x + arm:z", bg.Exact()),
    "logical": written("y ~ treated/x + (0 + treated | id)", bg.Exact()),
    "squares": written("y ~ (x + z):(x + z)", bg.Exact()),
    "group-slopes": written("y ~ year + (1 + year | id)", bg.NUTS(**SHORT)),
    "categorical-y": written("status ~ x + (1 | id)", bg.Laplace(), models.logistic),
    "ordinal": written("grade ~ x", bg.Laplace(), models.ordinal),
    "zoned-season": written("y ~ periodic(when, period='day', decay=True)", bg.Exact()),
    "prior-as-code": written(
        "y ~ year * arm + treated:x + (1 + z | id)", bg.Exact(), priors={"id_sd[z]": dist.Gompertz(1.0)}, is_code=True
    ),
    # Programs that are now read differently.
    "own-units": second(own, X, 30 * REAL, bg.Exact(), is_code=True),
    "own-kernel": second(gaussian(kernel=Halved()), X, REAL, bg.Exact(), is_code=True),
    "own-plate": second(in_a_plate, X, COUNTS, bg.Laplace(), is_code=True),
}


def answers(fit, case):
    """What a fit says, as plain values."""
    prediction = fit.predict(case.new)
    numbers = {"mean": prediction.mean, "latent_mean": prediction.latent.mean, "latent_sd": prediction.latent.sd}
    numbers["hyperparameters"] = fit.summary().iloc[:, 0].dropna().to_numpy()
    if fit.method not in ("NUTS", "Gibbs") and fit.settings.get("solver") != "cg":
        numbers["evidence"] = np.array(bg.evidence(fit).value)
    words = {"method": fit.method, "settings": fit.settings, "info": fit.info, "doubts": list(fit.diagnostics.doubts)}
    if case.y is None:
        numbers["coefficients"] = fit.coefficients().to_numpy()
        numbers["last_term"] = prediction.term(fit.terms[-1]).mean
        words["names"] = [*fit.coefficients().index, *fit.summary().index]
    return {"numbers": {key: value.tolist() for key, value in numbers.items()}, "words": words}
