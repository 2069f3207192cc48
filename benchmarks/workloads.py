"""One timed piece of work in a cold process: `python -m benchmarks.workloads NAME ARGUMENT...` prints JSON.

Imports are not timed, and compilation is.
"""

import json
import resource
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.run import Stopwatch


def synthetic(n: int, task: str) -> tuple[np.ndarray, np.ndarray]:
    """A smooth function of two inputs, seen with normal noise or through the logistic or probit link."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (n, 2))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    t = np.sin(2 * X[:, 0]) + X[:, 0] * np.cos(X[:, 1])
    return X, t + 0.3 * rng.normal(size=n) if task == "regression" else (2 * t + rng.logistic(size=n) > 0).astype(int)


def _bayesgp(task: str) -> Callable[[np.ndarray, np.ndarray], float]:
    import bayesgp as bg

    program = getattr(bg.models, task.replace("regression", "gaussian"))
    model, method = bg.Model(program, mean=0.0, approx=bg.Dense()), bg.Laplace("ml")
    fit, evidence = bg.fit, bg.evidence
    return lambda X, y: evidence(fit(model, X, y, method)).value


def _sklearn(task: str) -> Callable[[np.ndarray, np.ndarray], float]:
    from sklearn import gaussian_process as gp

    kernel = gp.kernels.ConstantKernel() * gp.kernels.RBF()
    regressor = gp.GaussianProcessRegressor(kernel + gp.kernels.WhiteKernel())
    model = regressor if task == "regression" else gp.GaussianProcessClassifier(kernel)
    return lambda X, y: model.fit(X, y).log_marginal_likelihood()


def _gpy(task: str) -> Callable[[np.ndarray, np.ndarray], float]:
    import GPy

    def fit(X: np.ndarray, y: np.ndarray) -> float:
        laplace = GPy.inference.latent_function_inference.Laplace()
        if task == "regression":
            model = GPy.models.GPRegression(X, y[:, None])
        else:
            model = GPy.core.GP(X, y[:, None], GPy.kern.RBF(2), GPy.likelihoods.Bernoulli(), inference_method=laplace)
        model.optimize()
        return model.log_likelihood()

    return fit


def type_two(library: str, task: str) -> dict[str, Any]:
    """Type-II maximum likelihood on 2,000 rows, with each library's defaults."""
    fit = {"bayesgp": _bayesgp, "scikit-learn": _sklearn, "GPy": _gpy}[library](task)
    with Stopwatch() as clock:
        value = fit(*synthetic(2000, task))
    return {"seconds": clock.wall, "log_evidence": float(value)}


def nuts(n: str, draws: str = "1000", repeats: str = "1") -> dict[str, Any]:
    """Default NUTS for two classes with two hyperparameters. A repeat has nothing to compile."""
    import arviz_stats  # noqa: F401

    from bayesgp import NUTS, fit, models

    seconds = []
    for _ in range(int(repeats)):
        with Stopwatch() as clock:
            result = fit(models.logistic, *synthetic(int(n), "logistic"), NUTS(draws=int(draws)))
        seconds.append(clock.wall)
    return {"seconds": seconds[0], "again": seconds[-1], "ess": result.diagnostics.min_ess_bulk}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    found = {f.__name__: f for f in (type_two, nuts)}[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(found | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}))
