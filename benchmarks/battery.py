"""Does the search find the best mode, and do right fits keep quiet? `python -m benchmarks.battery --help`.

Each generated problem hides its signal from a search that starts at the centre of the prior. The reference is the best
of a local search from the truth and of others from wide random starts. Both are judged by the log evidence plus the
log prior, which is what a type-II fit maximises.
"""

import argparse
import itertools
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy.special import ndtri

import bayesgp as bg
from bayesgp import inference, kernels, models
from bayesgp.inference.search.maxima import Search
from bayesgp.utilities.parallel import one_blas_thread

ROWS, COLUMNS = 120, 8
WITHIN = 2.0  # nats


class Signal(NamedTuple):
    """Inputs, a signal of about unit size, the kernel to fit, and its true lengths and periods in the order of θ."""

    X: np.ndarray
    t: np.ndarray
    kernel: kernels.Kernel
    truth: list[float]
    mean: Callable[..., Any] | None = None
    score: float | None = None  # of the mean's last parameter, under its prior


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _draw(rng: np.random.Generator, X: np.ndarray, lengthscale: float) -> np.ndarray:
    """From a GP with an RBF kernel, by 200 random Fourier features."""
    X = X.reshape(len(X), -1)
    return 0.1 * np.cos(X @ rng.normal(size=(X.shape[1], 200)) / lengthscale + rng.uniform(0, 2 * np.pi, 200)).sum(1)


def _season(rng: np.random.Generator, x: np.ndarray, period: float) -> np.ndarray:
    harmonics = zip((1, 2, 3), (1.2, rng.uniform(0, 0.8), rng.uniform(0, 0.3)))
    return np.sum([size * np.sin(2 * np.pi * (k * x / period + rng.random())) for k, size in harmonics], axis=0)


def regular_period(rng: np.random.Generator) -> Signal:
    x, period = np.arange(float(ROWS)), _log_uniform(rng, 3, 30)
    return Signal(x, _season(rng, x, period), kernels.Periodic(), [1.0, period])


def irregular_period(rng: np.random.Generator) -> Signal:
    x, period = rng.uniform(0, ROWS, ROWS), _log_uniform(rng, 2, 30)
    return Signal(x, _season(rng, x, period), kernels.Periodic(), [1.0, period])


def trend_and_period(rng: np.random.Generator) -> Signal:
    x, period = np.arange(float(ROWS)), _log_uniform(rng, 4, 20)
    t = 0.6 * _season(rng, x, period) + _draw(rng, x, 30.0)
    return Signal(x, t, kernels.RBF() + kernels.Periodic(), [30.0, 1.0, period])


def clusters(rng: np.random.Generator) -> Signal:
    count, apart = rng.choice([3, 4, 6]), _log_uniform(rng, 50, 2000)
    x = (apart * np.arange(count)[:, None] + rng.uniform(0, 5, (count, ROWS // count))).ravel()
    lengthscale = rng.uniform(0.5, 1.2)
    return Signal(x, _draw(rng, x, lengthscale), kernels.RBF(), [lengthscale])


def far_rows(rng: np.random.Generator) -> Signal:
    far = rng.integers(1, 4)
    x = np.r_[rng.uniform(0, 10, ROWS - far), [_log_uniform(rng, 100, 10_000) for _ in range(far)]]
    lengthscale = rng.uniform(0.4, 1.2)
    return Signal(x, _draw(rng, x, lengthscale), kernels.RBF(), [lengthscale])


def fast_and_slow(rng: np.random.Generator) -> Signal:
    x, fast, slow = rng.uniform(0, 100, ROWS), rng.uniform(1.0, 2.5), rng.uniform(15, 40)
    t = rng.uniform(0.3, 0.8) * _draw(rng, x, fast) + _draw(rng, x, slow)
    return Signal(x, t, kernels.RBF() + kernels.RBF(), [fast, slow])


def few_relevant(rng: np.random.Generator) -> Signal:
    X, count = rng.normal(size=(ROWS, COLUMNS)), rng.integers(1, 3)
    relevant, lengthscale = rng.permutation(COLUMNS)[:count], rng.uniform(0.25, 0.5) * count
    truth = np.where(np.isin(np.arange(COLUMNS), relevant), lengthscale, 20.0)
    return Signal(X, _draw(rng, X[:, relevant], lengthscale), kernels.RBF(ard=True), truth.tolist())


def only_together(rng: np.random.Generator) -> Signal:
    """Neither of two columns says anything alone."""
    X, pair = rng.uniform(-1, 1, (ROWS, COLUMNS)), rng.permutation(COLUMNS)[:2]
    t = 2 * np.prod(np.sin(rng.uniform(3, 4.5) * X[:, pair]), axis=1)
    return Signal(X, t, kernels.RBF(ard=True), np.where(np.isin(np.arange(COLUMNS), pair), 0.5, 20.0).tolist())


def _local(rng: np.random.Generator, shape: Callable[[np.ndarray], np.ndarray]) -> Signal:
    """A slow wave on 1,000 to 2,000 rows, and a feature that is a few rows wide."""
    x, width = rng.uniform(0, 10, rng.choice([1000, 2000])), _log_uniform(rng, 0.015, 0.05)
    return Signal(x, 0.7 * np.sin(x) + shape((x - rng.uniform(1, 9)) / width), kernels.RBF(), [2 * width])


def peak(rng: np.random.Generator) -> Signal:
    return _local(rng, lambda u: 3 * np.exp(-0.5 * u**2))


def burst(rng: np.random.Generator) -> Signal:
    return _local(rng, lambda u: 2.5 * np.exp(-0.5 * (u / 3) ** 2) * np.sin(u))


def step(rng: np.random.Generator) -> Signal:
    return _local(rng, lambda u: 2.0 * (u > 0) - 1)


def _in_the_mean(rng: np.random.Generator, shape: Callable[..., Any], prior: dist.Distribution, value: float) -> Signal:
    """A slow GP, and a mean with a size and one other parameter."""

    def mean(X: jax.Array) -> jax.Array:
        return numpyro.sample("size", dist.HalfNormal(2.0)) * shape(X[:, 0], numpyro.sample("parameter", prior))

    x = rng.uniform(0, 10, ROWS)
    t = 0.5 * _draw(rng, x, 2.0) + 1.5 * np.asarray(shape(x, value))
    return Signal(x, t, kernels.RBF(dist.LogNormal(0.7, 0.3)), [2.0], mean, float(ndtri(prior.cdf(value))))


def dip(rng: np.random.Generator) -> Signal:
    place = rng.uniform(1, 9)
    return _in_the_mean(rng, lambda x, at: -jnp.exp(-0.5 * ((x - at) / 0.2) ** 4), dist.Uniform(0, 10), place)


def orbit(rng: np.random.Generator) -> Signal:
    return _in_the_mean(rng, lambda x, rate: jnp.sin(rate * x), dist.Uniform(2, 20), rng.uniform(4, 18))


_SMALL = (regular_period, irregular_period, trend_and_period, clusters, far_rows, fast_and_slow, few_relevant)
SIGNALS = {f.__name__: f for f in (*_SMALL, only_together, dip, orbit, peak, burst, step)}
NOISES: dict[str, tuple[Callable[..., None], Callable[[np.random.Generator, np.ndarray], np.ndarray]]] = {
    "real": (models.gaussian, lambda rng, t: t + _log_uniform(rng, 0.05, 0.5) * rng.normal(size=len(t))),
    "count": (models.poisson, lambda rng, t: rng.poisson(np.exp(rng.uniform(0.5, 2.5) + t))),
    "binary": (models.probit, lambda rng, t: 2 * (t - np.median(t)) + rng.normal(size=len(t)) > 0),
}


def problem(signal: str, noise: str, seed: int) -> tuple[bg.Model, Signal, np.ndarray]:
    """The model, the signal and y."""
    rng = np.random.default_rng([seed, list(SIGNALS).index(signal), list(NOISES).index(noise)])
    found, (program, observe) = SIGNALS[signal](rng), NOISES[noise]
    return bg.Model(program, kernel=found.kernel, mean=found.mean), found, observe(rng, found.t)


def shortfall(fit: bg.Fit, signal: Signal, random_starts: int) -> float:
    """Nats by which the reference beats the mode that a fit reached, or that lies under its best draw."""
    program = fit.state.program.on_rows(np.arange(len(signal.X)))  # with the full matrix, whatever the fit chose
    objective, rng = bg.Laplace().objective(program), np.random.default_rng(1)
    search, start = Search(objective, tolerance=0.02), np.zeros(program.size)
    for coordinate, value in zip([c for c in objective.roles[0] if c.role not in ("amplitude", "noise")], signal.truth):
        start = coordinate.set(start, np.log(value))
    if signal.score is not None:
        start[program.layout.slices["parameter"]] = signal.score
    starts = [start, *rng.uniform(-6, 2, (random_starts, len(start)))]
    with one_blas_thread():
        reference = max(search.maximise(objective.at(theta), []).value for theta in starts)
        thetas = fit.state.mixture.theta
        reached = max((objective.at(theta) for theta in thetas[::100]), key=lambda point: point.value)
        return reference - (search.maximise(reached, []) if len(thetas) > 1 else reached).value


def modes(method: str, signals: list[str], seeds: range, random_starts: int) -> None:
    rows = []
    for signal, noise, seed in itertools.product(signals, NOISES, seeds):
        model, found, y = problem(signal, noise, seed)
        fit = bg.fit(model, found.X, y, inference.METHODS[method]())
        gap, kinds = shortfall(fit, found, random_starts), [doubt.kind for doubt in fit.diagnostics.doubts]
        rows.append({"signal": signal, "noise": noise, "right": gap <= WITHIN, "warns": bool(kinds)})
        if gap > WITHIN or kinds:
            print(f"{signal} {noise} {seed}: {gap:.1f} nats short; {kinds}", flush=True)
    table = pd.DataFrame(rows)
    print(table.pivot_table("right", "signal", "noise", "sum"), pd.crosstab(table.right, table.warns), sep="\n")


def false_alarms(seeds: range) -> None:
    """Data drawn from the prior of the very model that is fitted."""
    for (program, _), columns in itertools.product([*NOISES.values(), (models.student_t, None)], (1, 3)):
        X, alarms, fitted = np.random.default_rng(columns).uniform(0, 10, (ROWS, columns)), 0, 0
        for y in bg.simulate(program, X, len(seeds), seed=seeds[0])["y"]:
            if np.ptp(y.astype(float)):
                doubts = bg.fit(program, X, y, bg.Laplace()).diagnostics.doubts
                alarms, fitted = alarms + any(d.kind == "residual_structure" for d in doubts), fitted + 1
        print(f"{program.__name__} on {columns} columns: {alarms} alarms in {fitted} fits", flush=True)


def cost(method: str, noise: str, plain: bool) -> None:
    """CPU seconds for an easy problem, cold and then compiled. With `plain`, the data propose no starts."""
    if plain:
        Search._follow_data = Search._follow_features = lambda *_, **__: None
    rng, (program, observe), seconds = np.random.default_rng(0), NOISES[noise], []
    x = rng.uniform(0, 10, ROWS)
    y = observe(rng, np.sin(x))
    for _ in range(4):
        start = time.process_time()
        bg.fit(program, x, y, inference.METHODS[method]())
        seconds.append(time.process_time() - start)
    print(f"{method} {noise}: cold {seconds[0]:.2f} s, compiled {np.median(seconds[1:]):.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["modes", "false-alarms", "cost"])
    parser.add_argument("--method", default="Laplace", choices=list(inference.METHODS))
    parser.add_argument("--seeds", type=int, nargs=2, default=[100, 110], metavar=("FIRST", "END"))
    parser.add_argument("--signals", nargs="+", default=list(SIGNALS), choices=list(SIGNALS))
    parser.add_argument("--random-starts", type=int, default=10)
    parser.add_argument("--noise", default="real", choices=list(NOISES), help="for cost")
    parser.add_argument("--plain", action="store_true", help="for cost: without the starts that the data propose")
    given = parser.parse_args()
    warnings.simplefilter("ignore", bg.ConvergenceWarning)
    if given.task == "modes":
        modes(given.method, given.signals, range(*given.seeds), given.random_starts)
    elif given.task == "false-alarms":
        false_alarms(range(*given.seeds))
    else:
        cost(given.method, given.noise, given.plain)
