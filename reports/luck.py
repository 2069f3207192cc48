"""How often could any verdict agree with fresh rows? python reports/luck.py writes luck.md.

The noise is normal, and θ takes one of a few hundred values, so that the posterior is a finite sum.
"""

from pathlib import Path

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import logsumexp, softmax

from bayesgp.assess.judging import LOSS

SIZES, TABLES, DRAWS = (30, 200), 100, 100
FRESH = np.linspace(-2, 2, 25)
SCORES = np.random.default_rng(0).standard_normal((300, 3))
THETAS = np.exp(0.7 * SCORES) * [0.8, 0.8, 0.4]  # length-scale, amplitude and noise
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
PAGE = """# How often could any verdict be right?

Whether MAP loses over {loss} nats a row on fresh rows depends on the true curve, which a table shows only in part.
Here the curve and the noise are drawn from the model's own prior, with one input and normal noise. The posterior then
gives the exact chance that MAP loses so much, and no rule can do better than to take the likelier side.

| Rows | The expected loss agrees with fresh rows | The best possible rule is expected to |
|--:|--:|--:|
{rows}

Each row is of {tables} tables, so its first figure is known to about 5 points.
`python reports/luck.py` rebuilds this page.
"""


def kernel(a: np.ndarray, b: np.ndarray, theta: np.ndarray) -> np.ndarray:
    return theta[1] ** 2 * np.exp(-0.5 * ((a[:, None] - b) / theta[0]) ** 2)


def conditioned(x: np.ndarray, y: np.ndarray, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The log evidence, and the mean and covariance of t at the fresh inputs."""
    factor, cross = cho_factor(kernel(x, x, theta) + theta[2] ** 2 * np.eye(len(x))), kernel(FRESH, x, theta)
    alpha = cho_solve(factor, y)
    covariance = kernel(FRESH, FRESH, theta) - cross @ cho_solve(factor, cross.T)
    return -0.5 * alpha @ y - np.log(np.diag(factor[0])).sum(), cross @ alpha, covariance


def log_normal(y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return -0.5 * ((y - mean) ** 2 / variance + np.log(variance))


def draw(mean: np.ndarray, covariance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return mean + np.linalg.cholesky(covariance + 1e-7 * np.eye(len(mean))) @ rng.standard_normal(len(mean))


def trial(n: int, rng: np.random.Generator) -> tuple[bool, float]:
    """Whether the expected loss is on the same side of the limit as the true one, and the likelier side's chance."""
    theta, x = THETAS[rng.integers(len(THETAS))], rng.uniform(-2, 2, n)
    both = np.r_[x, FRESH]
    t = draw(0 * both, kernel(both, both, theta), rng)
    y = rng.normal(t[:n], theta[2])
    evidences, means, covariances = map(np.array, zip(*(conditioned(x, y, each) for each in THETAS)))
    weights, best = softmax(evidences), np.argmax(evidences - 0.5 * np.sum(SCORES**2, axis=1))
    variances, kept = np.diagonal(covariances, axis1=1, axis2=2) + THETAS[:, 2:] ** 2, weights > 1e-6

    def loss(truth: np.ndarray, noise: float) -> float:
        values = truth + noise * NODES[:, None]
        each = log_normal(values, means[kept, None], variances[kept, None])
        full = logsumexp(each, axis=0, b=weights[kept, None, None])
        gaps = full - log_normal(values, means[best], THETAS[best, 2] ** 2)
        return np.average(gaps.mean(axis=1), weights=WEIGHTS)

    chosen = rng.choice(len(THETAS), DRAWS, p=weights)
    possible = np.array([loss(draw(means[k], covariances[k], rng), THETAS[k, 2]) for k in chosen])
    chance = np.mean(possible > LOSS)
    return (possible.mean() > LOSS) == (loss(t[n:], theta[2]) > LOSS), max(chance, 1 - chance)


def main() -> None:
    rng, rows = np.random.default_rng(1), []
    for n in SIZES:
        agreed, ceiling = np.mean([trial(n, rng) for _ in range(TABLES)], axis=0)
        rows.append(f"| {n} | {agreed:.0%} | {ceiling:.0%} |")
    text = PAGE.format(loss=LOSS, tables=TABLES, rows="\n".join(rows))
    Path(__file__).with_suffix(".md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
