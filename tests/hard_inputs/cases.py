"""The pairs of noise model and method that hard inputs are tried on. All share their shapes, and so compile once."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

import bayesgp as bg
from bayesgp import models

N = 40
rng = np.random.default_rng(0)
X, NEW = rng.uniform(-2, 2, (N, 2)), rng.uniform(-1.5, 1.5, (16, 2))
NOISE = 0.2
SIGNAL = np.sin(X[:, 0]) + 0.3 * X[:, 1]
REAL = SIGNAL + NOISE * rng.standard_normal(N)
BLURRED = SIGNAL + 0.4 * rng.standard_normal(N)
Y = {
    "real": REAL,
    "binary": (BLURRED > 0).astype(int),
    "classes": np.digitize(BLURRED, [-0.5, 0.5]),
    "count": rng.poisson(np.exp(1 + SIGNAL)),
}
KINDS = {
    **dict.fromkeys(["gaussian", "laplacian", "huber", "student_t", "heteroscedastic"], "real"),
    **dict.fromkeys(["logistic", "probit", "label_noise", "discriminant"], "binary"),
    **dict.fromkeys(["softmax", "ordinal"], "classes"),
    **dict.fromkeys(["poisson", "negative_binomial"], "count"),
}
METHODS = {
    **{name: getattr(bg, name)() for name in ("Exact", "MAP", "Laplace", "EP", "Variational")},
    "NUTS": bg.NUTS(chains=2, warmup=150, draws=400),
    "Gibbs": bg.Gibbs(chains=2, warmup=150, draws=400),
    "SMC": bg.SMC(particles=800),
}


class Case(NamedTuple):
    model: str
    method: str

    @property
    def kind(self):
        return KINDS[self.model]

    @property
    def y(self):
        return Y[self.kind]

    @property
    def samples(self):
        return self.method in ("NUTS", "Gibbs", "SMC")

    def fit(self, X, y, **options):
        """The fit. Its doubts are in its diagnostics."""
        with warnings.catch_warnings(action="ignore", category=bg.ConvergenceWarning):
            return bg.fit(bg.Model(getattr(models, self.model), **options), X, y, METHODS[self.method])


QUICK = [("gaussian", "Exact"), ("student_t", "Laplace"), ("probit", "Laplace"), ("poisson", "Laplace")]
QUICK += [("softmax", "Laplace")]
EVERY_MODEL = [(model, "EP" if model == "laplacian" else "Laplace") for model in KINDS if model != "gaussian"]
EVERY_METHOD = [("probit", method) for method in METHODS if method != "Exact"]
HARDEST = [("laplacian", "MAP"), ("student_t", "EP"), ("poisson", "EP"), ("poisson", "Variational")]
HARDEST += [("gaussian", "NUTS"), ("student_t", "NUTS"), ("poisson", "NUTS")]


def over(*wanted):
    """Run a test on each case whose kind of target, model or method is named, or on all."""
    cases = [Case(*pair) for pair in dict.fromkeys(QUICK + EVERY_MODEL + EVERY_METHOD + HARDEST)]
    chosen = [case for case in cases if not wanted or {case.kind, *case} & set(wanted)]
    marked = [pytest.param(c, id="-".join(c), marks=() if c in QUICK else pytest.mark.slow) for c in chosen]
    return pytest.mark.parametrize("case", marked)


@cache
def plain(case):
    """The fit to the data as they are."""
    return case.fit(X, case.y)


def ess(fit):
    """SMC has no ESS of its own; a tenth of its particles is a low figure for it."""
    return fit.diagnostics.min_ess_bulk or fit.settings["particles"] / 10


def assert_agree(case, fit, new, mean=None, sd=None):
    """`fit` predicts t at `new` as the plain fit does at NEW, or with the given mean and sd.

    Samplers agree within 5 Monte Carlo standard errors, and the others within the tolerance of their optimiser.
    """
    reference, found = plain(case).predict(NEW).latent, fit.predict(new).latent
    mean, sd = reference.mean if mean is None else mean, reference.sd if sd is None else sd
    allowed = 5 * sd * np.sqrt(1 / ess(fit) + 1 / ess(plain(case))) if case.samples else 2e-3 * np.std(mean, axis=0)
    assert np.all(np.abs(found.mean - mean) <= allowed)
    assert np.all(np.abs(found.sd - sd) <= allowed)


def assert_finite(fit, new=NEW):
    prediction = fit.predict(new)
    assert np.isfinite(prediction.mean).all() and np.isfinite(prediction.latent.mean).all()
    assert np.isfinite(prediction.latent.sd).all() and not np.isnan(prediction.sd).any()
