"""A tiny problem for each noise model, and its posterior by brute force in NumPy and SciPy alone.

The integral over the hyperparameters and t is a weighted sum over half a million Sobol' points of the prior.
`problem(name)` gives the model and its data, and `truth(name)` the answers.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from scipy import integrate, interpolate, linalg, optimize, special, stats

import bayesgp as bg
from bayesgp import kernels, models

X, X_NEW = np.array([-1.2, -0.5, 0.1, 0.6, 1.4]), np.array([0.9])
REAL, BINARY, COUNTS = [-0.6, -0.9, 0.4, 1.9, 0.7, 1.0], [0, 0, 1, 0, 1, 1], [0, 1, 3, 1, 4, 2]
Y = {  # the last is the new row's
    **dict.fromkeys(["gaussian", "laplacian", "huber", "student_t", "heteroscedastic"], REAL),
    **dict.fromkeys(["logistic", "probit", "label_noise", "discriminant"], BINARY),
    **dict.fromkeys(["poisson", "negative_binomial"], COUNTS),
    **dict.fromkeys(["softmax", "ordinal"], (0, 0, 1, 2, 2, 1)),
    **dict.fromkeys(["binomial", "beta_binomial", "zero_inflated_poisson", "zero_inflated_negative_binomial"], COUNTS),
    **dict.fromkeys(["gamma", "lognormal", "weibull", "loglogistic"], (0.5, 0.4, 1.3, 3.1, 1.6, 2.0)),
    "beta": (0.3, 0.2, 0.55, 0.8, 0.6, 0.7),
    "quantile": REAL,
    "cox": (0.5, 0.4, 1.3, 3.1, 1.6, 2.0),
    **dict.fromkeys(["tweedie", "hurdle_gamma", "hurdle_lognormal"], (0.0, 0.4, 1.3, 3.1, 0.0, 2.0)),
    "hurdle_negative_binomial": COUNTS,
    "ordered_beta": (0.0, 0.2, 0.55, 1.0, 0.6, 0.7),
}
NAMES = tuple(Y)
NOISY = ("gaussian", "laplacian", "huber", "student_t", "discriminant", "quantile")
EXTRA = {  # the noise model's own hyperparameter, which is log-normal with this centre
    **dict.fromkeys([*NOISY, "lognormal", "hurdle_lognormal"], ("noise", -0.3)),
    **dict.fromkeys(["negative_binomial", "zero_inflated_negative_binomial"], ("dispersion", -1.0)),
    **dict.fromkeys(["beta", "beta_binomial", "ordered_beta"], ("concentration", 1.8)),
    **dict.fromkeys(["gamma", "weibull", "loglogistic", "hurdle_gamma"], ("shape", 0.6)),
    **dict.fromkeys(["tweedie", "hurdle_negative_binomial"], ("dispersion", -0.5)),
}
UNIFORM = {"label_noise": "flip", "zero_inflated_poisson": "zero"}  # or uniform up to 0.4
TRIALS, ZERO, LEVEL, POWER = 5, 0.2, 0.7, 1.4
STEPS = np.array([0.5, -0.3, 0.2, 0.6, -0.4, 0.1, 0.3])  # of the Cox model's baseline
WIDTH, CUTS = 0.5, np.array([-0.5, 0.7])


class Problem(NamedTuple):
    model: bg.Model
    X: np.ndarray
    y: np.ndarray
    X_new: np.ndarray
    y_new: np.ndarray


class Truth(NamedTuple):
    log_evidence: float
    mean: dict  # by site: of t, and of the logarithm of each hyperparameter
    sd: dict
    square_sd: dict  # the sd of the squared standard scores
    loo: np.ndarray  # log p(y_i | the other rows)
    new_mean: np.ndarray  # of t at the new row
    new_sd: np.ndarray
    new_log_prob: float
    ess: float  # the sum is at least as accurate as this many independent draws


def problem(name):
    prior = dist.LogNormal(0.0, WIDTH)
    options = {"kernel": kernels.RBF(prior, prior), "mean": 0.0}
    if name in EXTRA:
        options[EXTRA[name][0]] = dist.LogNormal(EXTRA[name][1], WIDTH)
    options |= {
        "student_t": {"df": 4.0},
        "label_noise": {"flip": dist.Uniform(0.0, 0.4)},
        "ordinal": {"cuts": CUTS},
        "binomial": {"trials": TRIALS},
        "beta_binomial": {"trials": TRIALS},
        "zero_inflated_poisson": {"zero": dist.Uniform(0.0, 0.4)},
        "zero_inflated_negative_binomial": {"zero": ZERO},
        "quantile": {"level": LEVEL},
        "cox": {"baseline": STEPS},
        "tweedie": {"power": POWER},
        **{hurdle: {"zero": ZERO} for hurdle in NAMES if hurdle.startswith("hurdle")},
        "ordered_beta": {"cuts": CUTS},
        "heteroscedastic": {"kernel": [options["kernel"], kernels.RBF(1.0, 0.4)], "mean": [0.0, -0.2]},
    }.get(name, {})
    y = np.array(Y[name])
    return Problem(bg.Model(getattr(models, name), **options), X, y[:-1], X_NEW, y[-1:])


def huber_density(y, t, noise, k=1.345):
    mass = 2 * sum(integrate.quad(lambda u: np.exp(-special.huber(k, u)), *ends)[0] for ends in ((0, k), (k, np.inf)))
    return np.exp(-special.huber(k, (y - t) / noise)) / (mass * noise)


def cox_density(y, t):
    """The knots are the least times that have 1/5, 2/5, ... of the five training times at or below them."""
    times = np.r_[0.0, np.sort(Y["cox"][:-1])]
    knots = 0.99 * times + 0.01 * np.linspace(0, times[-1], 6)
    logs = np.r_[0.0, np.cumsum(STEPS)]
    hazard = interpolate.BSpline(
        np.pad(knots, 3, "edge"), np.exp(logs - np.average(logs, weights=[1, 2, 3, 4, 4, 3, 2, 1])) / knots[-1], 3
    )
    return np.exp(t) * hazard(y) * np.exp(-np.exp(t) * hazard.antiderivative()(y))


def tweedie_density(y, mean, dispersion, power=POWER, most=40):
    """As the mixture that it is: a Poisson number of gamma amounts."""
    events, scale = mean ** (2 - power) / (dispersion * (2 - power)), dispersion * (power - 1) * mean ** (power - 1)
    amounts, shape = np.where(y > 0, y, 1.0), (2 - power) / (power - 1)
    base, each = -events - amounts / scale - np.log(amounts), np.log(events) + shape * np.log(amounts / scale)
    total = sum(np.exp(base + k * each - special.gammaln(k + 1) - special.gammaln(k * shape)) for k in range(1, most))
    return np.where(y > 0, total, np.exp(-events))


def hurdle_density(name, y, t, extra):
    positive = likelihood(name, np.where(y > 0, y, 1), t, extra)
    if name == "negative_binomial":
        positive = positive / (1 - likelihood(name, 0 * y, t, extra))
    return np.where(y > 0, (1 - ZERO) * positive, ZERO)


def ordered_beta_density(y, t, extra):
    above = special.expit(t[..., :1] - CUTS)
    inside = (above[..., 0] - above[..., 1]) * likelihood("beta", np.clip(y, 0.01, 0.99), t, extra)
    return np.where(y == 0, 1 - above[..., 0], np.where(y == 1, above[..., 1], inside))


def likelihood(name, y, t, extra):
    """p(y | t) for t of shape (draws, rows, outputs). `extra` is the noise model's own hyperparameter."""
    f, sign, cuts = t[..., 0], 2 * y - 1, np.r_[-np.inf, CUTS, np.inf]
    return {
        "gaussian": lambda: stats.norm.pdf(y, f, extra),
        "laplacian": lambda: stats.laplace.pdf(y, f, extra),
        "huber": lambda: huber_density(y, f, extra),
        "student_t": lambda: stats.t(4).pdf((y - f) / extra) / extra,
        "heteroscedastic": lambda: stats.norm.pdf(y, f, np.exp(t[..., 1])),
        "logistic": lambda: special.expit(sign * f),
        "probit": lambda: special.ndtr(sign * f),
        "label_noise": lambda: extra + (1 - 2 * extra) * special.expit(sign * f),
        "discriminant": lambda: stats.norm.pdf(sign, f, extra),
        "poisson": lambda: stats.poisson.pmf(y, np.exp(f)),
        "negative_binomial": lambda: stats.nbinom.pmf(y, 1 / extra, 1 / (1 + extra * np.exp(f))),
        "softmax": lambda: special.softmax(t, axis=2)[:, np.arange(len(y)), y],
        "ordinal": lambda: special.expit(cuts[y + 1] - f) - special.expit(cuts[y] - f),
        "binomial": lambda: stats.binom.pmf(y, TRIALS, special.expit(f)),
        "beta_binomial": lambda: stats.betabinom.pmf(y, TRIALS, extra * special.expit(f), extra * special.expit(-f)),
        "beta": lambda: stats.beta.pdf(y, extra * special.expit(f), extra * special.expit(-f)),
        "gamma": lambda: stats.gamma.pdf(y, extra, scale=np.exp(f) / extra),
        "lognormal": lambda: stats.lognorm.pdf(y, extra, scale=np.exp(f)),
        "weibull": lambda: stats.weibull_min.pdf(y, extra, scale=np.exp(f)),
        "loglogistic": lambda: stats.fisk.pdf(y, extra, scale=np.exp(f)),
        "quantile": lambda: LEVEL * (1 - LEVEL) / extra * np.exp(-(y - f) * (LEVEL - (y < f)) / extra),
        "cox": lambda: cox_density(y, f),
        "tweedie": lambda: tweedie_density(y, np.exp(f), extra),
        "ordered_beta": lambda: ordered_beta_density(y, t, extra),
        **{each: lambda: hurdle_density(name[7:], y, t, extra) for each in NAMES if each.startswith("hurdle")},
        "zero_inflated_poisson": lambda: extra * (y == 0) + (1 - extra) * likelihood("poisson", y, t, None),
        "zero_inflated_negative_binomial": lambda: (
            ZERO * (y == 0) + (1 - ZERO) * likelihood("negative_binomial", y, t, extra)
        ),
    }[name]()


def _root(lengthscale, amplitude):
    x = np.r_[X, X_NEW]
    correlation = np.exp(-0.5 * (np.subtract.outer(x, x) / np.reshape(lengthscale, (-1, 1, 1))) ** 2)
    return np.reshape(amplitude, (-1, 1, 1)) * np.linalg.cholesky(correlation + 1e-10 * np.eye(len(x)))


@cache
def _prior(C):
    """Sobol' points, their normal scores, the root of K at each, and t."""
    uniform = stats.qmc.Sobol(3 + (len(X) + 1) * C, rng=0).random_base2(19) + 2.0**-31
    normal = special.ndtri(uniform)
    root = _root(*np.exp(WIDTH * normal[:, :2].T))
    return uniform[:, 2], normal, root, root @ normal[:, 3:].reshape(-1, len(X) + 1, C)


@cache
def _towards_the_data(y, centre):
    """Half the draws moved to the posterior under normal noise, and each draw's prior over that mixture's density.

    Draws from the prior alone all but miss the part of the posterior where the noise is small.
    """
    (_, normal, root, t), rng, n = _prior(1), np.random.default_rng(0), len(X)
    cross, y, noise = root @ root[:, :n].mT, np.array(y[:n]), np.exp(centre + WIDTH * normal[:, 2:3])
    marginal = cross[:, :n] + noise[..., None] ** 2 * np.eye(n)
    error = y - t[:, :n, 0] - noise * rng.normal(size=(len(t), n))
    t = t + (rng.random((len(t), 1, 1)) < 0.5) * (cross @ np.linalg.solve(marginal, error[..., None]))
    log_evidence = -0.5 * (np.linalg.solve(marginal, y) @ y + np.linalg.slogdet(2 * np.pi * marginal)[1])
    return t, 2 * special.expit(log_evidence - stats.norm.logpdf(y, t[:, :n, 0], noise).sum(axis=1))


@cache
def truth(name):
    C, y = {"softmax": 3, "heteroscedastic": 2}.get(name, 1), np.array(Y[name])
    uniform, normal, _, t = _prior(C)
    values = {"lengthscale": WIDTH * normal[:, 0], "amplitude": WIDTH * normal[:, 1]}
    if name == "heteroscedastic":
        t = np.stack([t[..., 0], -0.2 + normal[:, 4::2] @ _root(1.0, 0.4)[0].T], axis=2)
    site, centre = EXTRA.get(name, (UNIFORM.get(name), None))
    extra = np.log(0.4 * uniform) if centre is None else centre + WIDTH * normal[:, 2]
    if name in EXTRA or name in UNIFORM:
        values[site] = extra
    ratio = np.ones(len(t))
    if name in NOISY:
        t, ratio = _towards_the_data(tuple(2.0 * y - 1 if name == "discriminant" else y), centre)
    terms = likelihood(name, y, t, np.exp(extra)[:, None])
    weights = ratio * terms[:, :-1].prod(axis=1)
    evidence, share = weights.mean(), weights / weights.sum()

    t = t if C > 1 else t[..., 0]
    values |= {"t": t[:, :-1], "new": t[:, -1:]}
    mean = {site: np.tensordot(share, value, 1) for site, value in values.items()}
    sd = {site: np.tensordot(share, (value - mean[site]) ** 2, 1) ** 0.5 for site, value in values.items()}
    loo = np.log([evidence / np.mean(ratio * np.delete(terms[:, :-1], i, axis=1).prod(axis=1)) for i in range(len(X))])
    new = share @ terms[:, -1]
    if name == "discriminant":  # its class probabilities weigh the density at one label against that at the other
        new /= new + share @ likelihood(name, 1 - y, t[..., None], np.exp(extra)[:, None])[:, -1]
    fourth = {
        site: np.tensordot(share, np.square(((value - mean[site]) / sd[site]) ** 2), 1)
        for site, value in values.items()
    }
    square_sd, ess = {site: np.sqrt(moment - 1) for site, moment in fourth.items()}, 1 / np.sum(share**2)
    return Truth(np.log(evidence), mean, sd, square_sd, loo, mean.pop("new"), sd.pop("new"), np.log(new), ess)


def new_mode(name, values):
    """t at the new row when the others are at their mode, for hyperparameters given by name."""
    C, y = {"softmax": 3, "heteroscedastic": 2}.get(name, 1), np.array(Y[name][:-1])
    roots, means = np.repeat(_root(values["lengthscale"], values["amplitude"]), C, axis=0), np.zeros(C)
    extra = values.get(EXTRA.get(name, [UNIFORM.get(name)])[0])
    if name == "heteroscedastic":
        roots[1], means[1] = _root(1.0, 0.4)[0], -0.2
    if name in ("laplacian", "quantile"):  # the dual is least squares in a box
        seen, box = roots[0, :-1, :-1], np.array([-1, 1] if name == "laplacian" else [LEVEL - 1, LEVEL]) / extra
        alpha = optimize.lsq_linear(seen.T, np.linalg.solve(seen, y), tuple(box), method="bvls").x
        return roots[0, -1:, :-1] @ seen.T @ alpha

    def latent(u):
        return means + np.einsum("cij,cj->ic", roots[:, :, :-1], u.reshape(C, -1))

    def loss(u):
        return u @ u / 2 - np.log(likelihood(name, y, latent(u)[None, :-1], extra)).sum()

    return latent(optimize.minimize(loss, np.zeros(C * len(y)), jac="3-point", tol=1e-7).x)[-1]


def heteroscedastic_laplace():
    """Laplace's method on a Gauss-Hermite grid of θ: the log evidence, and the mean and sd of t at the new row."""
    y, n = np.array(Y["heteroscedastic"][:-1]), len(X)
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)
    masses, means, variances = [], [], []
    for a, b in np.ndindex(21, 21):
        root = linalg.block_diag(_root(*np.exp(WIDTH * nodes[[a, b]]))[0], _root(1.0, 0.4)[0])
        seen, new = np.delete(root, [n, 2 * n + 1], axis=0), root[[n, 2 * n + 1]]

        def expansion(u, seen=seen):
            centre, log_sd = (seen @ u).reshape(2, n) + np.array([[0.0], [-0.2]])
            gap, precision = y - centre, np.exp(-2 * log_sd)
            value = u @ u / 2 - stats.norm.logpdf(gap, 0, np.exp(log_sd)).sum()
            slope = u - seen.T @ np.r_[gap * precision, gap**2 * precision - 1]
            bend = np.block([[np.diag(precision * w) for w in row] for row in ((1, 2 * gap), (2 * gap, 2 * gap**2))])
            return value, slope, np.eye(len(u)) + seen.T @ bend @ seen

        start = np.zeros(len(root))
        u = optimize.minimize(
            lambda u: expansion(u)[:2], start, jac=True, hess=lambda u: expansion(u)[2], method="trust-exact"
        ).x
        value, _, hessian = expansion(u)
        masses.append(weights[a] * weights[b] / (2 * np.pi) * np.exp(-value) / np.sqrt(np.linalg.det(hessian)))
        means.append(new @ u + [0.0, -0.2])
        variances.append(np.diag(new @ np.linalg.solve(hessian, new.T)))
    mean = np.average(means, axis=0, weights=masses)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=masses)
    return np.log(np.sum(masses)), mean, np.sqrt(variance)
