"""A small table for every noise model, with a number, a category and the columns that the model reads."""

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesgp as bg

REAL = ("gaussian", "student_t", "laplacian", "huber", "quantile", "heteroscedastic")
POSITIVE = ("gamma", "lognormal", "weibull", "loglogistic", "cox")
AMOUNTS = ("tweedie", "hurdle_gamma", "hurdle_lognormal")
COUNTS = ("poisson", "negative_binomial", "zero_inflated_poisson", "zero_inflated_negative_binomial")
COUNTS += ("hurdle_negative_binomial",)
SUCCESSES = ("binomial", "beta_binomial")


def table_for(name, n=40, seed=0):
    rng = np.random.default_rng(seed)
    x, arm = rng.uniform(10, 20, n), rng.choice(["a", "b", "c"], n)
    t = 0.15 * (x - 15) + 0.6 * (arm == "b")
    noisy, is_zero = t + 0.4 * rng.normal(size=n), rng.random(n) < 0.25
    latent = 2 * t + rng.logistic(size=n)
    y = {
        **dict.fromkeys(REAL, noisy),
        **dict.fromkeys(POSITIVE, np.exp(noisy)),
        **dict.fromkeys(AMOUNTS, np.exp(noisy) * ~is_zero),
        **dict.fromkeys(COUNTS, rng.poisson(3 * np.exp(noisy)) * ~(is_zero & ("zero" in name))),
        **dict.fromkeys(SUCCESSES, rng.binomial(8, expit(noisy))),
        **dict.fromkeys(("softmax", "ordinal"), np.digitize(latent, [-0.6, 1.2])),
        "beta": expit(noisy),
        "ordered_beta": np.where(latent < -2, 0.0, np.where(latent > 2.5, 1.0, expit(noisy))),
    }.get(name, 1 * (latent > 0))
    return pd.DataFrame({"y": y, "x": x, "arm": arm, "w": rng.integers(0, 4, n), "n": 8, "size": rng.uniform(1, 2, n)})


def model_for(name, text="y ~ x + arm", **options):
    own = {"trials": "n"} if name in SUCCESSES else {"exposure": "size"} if name in COUNTS else {}
    own |= {"noise": "~ x"} if name == "heteroscedastic" else {}
    return bg.formula(text, getattr(bg.models, name), **own | options)


def cheap_method(name):
    """One that serves the model."""
    return {"gaussian": bg.Exact(), "discriminant": bg.Exact(), "laplacian": bg.EP(), "quantile": bg.EP()}.get(
        name, bg.Laplace()
    )
