"""How long predictions and cross-validation take after default NUTS."""

from pathlib import Path

import numpy as np
import pandas as pd

import bayesgp as bg
from bayesgp import models
from benchmarks.structure.common import Record, twice


def _inputs(n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(seed).uniform(-2, 2, (n, 2))
    return X, np.sin(2 * X[:, 0]) + X[:, 0] * np.cos(X[:, 1])


def predicting(_: Path) -> Record:
    """Class probabilities at new rows, and a negative binomial's 90% band."""
    rng, found = np.random.default_rng(0), {}
    for n, m in ((100, 200), (200, 10_000)):
        (X, t), new = _inputs(n, 0), _inputs(m, 1)[0]
        labels = rng.logistic(size=n) < 2 * t
        fit, found[f"fit_{n}"] = twice(lambda X=X, labels=labels: bg.fit(models.logistic, X, labels))
        found[f"predict_{m}_from_{n}"] = twice(lambda fit=fit, new=new: fit.predict(new).probs)[1]
    X, t = _inputs(100, 0)
    fit = bg.fit(models.negative_binomial, X, rng.negative_binomial(5, 5 / (5 + np.exp(2 + t))))
    return found | {"negative_binomial_band": twice(lambda: fit.predict(X).quantile([0.05, 0.95]))[1]}


def leaving_groups_out(_: Path) -> Record:
    """Counts in 20 groups of 10, each left out in turn, against 20 fits. The ratio leaves compilation out."""
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(20), 10), rng.uniform(-2, 2, 200)
    table = pd.DataFrame(
        {"g": group, "x": x, "y": rng.poisson(np.exp(1 + np.sin(2 * x) + rng.normal(0, 0.5, 20)[group]))}
    )
    fit, fitting = twice(lambda: bg.fit(bg.formula("y ~ gp(x) + (1 | g)", models.poisson), table))
    result, validating = twice(lambda: bg.cross_validate(fit, groups="g"))
    ratio = validating["seconds"] / (20 * fitting["seconds"])
    return {"time_ratio": ratio, "fit": fitting, "cross_validate": validating, "refitted": len(result.refitted)}


CASES = {"predicting": predicting, "leaving_groups_out": leaving_groups_out}
