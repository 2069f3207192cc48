"""The posteriors that every sampler draws from.

All have standardised inputs, an RBF kernel, zero mean and a jitter of 1e-6, with log length-scale ~ N(½ log d, 1),
log amplitude ~ N(0, 1) and, where there is noise, log noise ~ N(-1, 1).
"""

import csv
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# Read by path, so that a peer's environment does not need bayesgp.
DATASETS = Path(__file__).resolve().parents[1] / "bayesgp" / "datasets"

JITTER = 1e-6
STUDENT_DF = 4.0
AMPLITUDE_PRIOR = (0.0, 1.0)
NOISE_PRIOR = (-1.0, 1.0)


@dataclass(frozen=True)
class Problem:
    """Data and a likelihood, named as in `bayesgp.models`. Class labels are 0, 1, ..."""

    X: np.ndarray
    y: np.ndarray
    likelihood: str
    ard: bool = False

    @property
    def lengthscale_prior(self) -> tuple[float, float]:
        return 0.5 * math.log(self.X.shape[1]), 1.0

    @property
    def lengthscale_shape(self) -> tuple[int, ...]:
        return (self.X.shape[1],) if self.ard else ()

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return (len(self.y), int(self.y.max()) + 1) if self.likelihood == "softmax" else (len(self.y),)

    @property
    def has_noise(self) -> bool:
        return self.likelihood in ("gaussian", "student_t")

    @property
    def sites(self) -> list[str]:
        """What ESS and agreement are measured on. Normal noise integrates t out."""
        noise = ["noise"] if self.has_noise else []
        latent = [] if self.likelihood == "gaussian" else ["t"]
        return ["lengthscale", "amplitude", *noise, *latent]


def _read(name: str) -> dict[str, np.ndarray]:
    with (DATASETS / f"{name}.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, np.array(rows).T))


def _standardise(values: np.ndarray) -> np.ndarray:
    values = values.astype(float)
    return (values - values.mean(axis=0)) / values.std(axis=0)


def _codes(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


def _classification(table: dict[str, np.ndarray], target: str, ard: bool = False) -> Problem:
    y = _codes(table[target])
    X = np.column_stack([column.astype(float) for name, column in table.items() if name != target])
    return Problem(_standardise(X), y, "logistic" if y.max() == 1 else "softmax", ard)


def coal() -> Problem:
    """112 yearly counts of mining disasters."""
    edges = np.arange(1851, 1964)
    counts, _ = np.histogram(_read("coal")["date"].astype(float), edges)
    return Problem(_standardise(edges[:-1, None]), counts, "poisson")


def mcycle() -> Problem:
    """133 standardised accelerations, with Student-t noise."""
    table = _read("mcycle")
    return Problem(_standardise(table["times"][:, None]), _standardise(table["accel"]), "student_t")


def pima() -> Problem:
    """200 rows, 7 length-scales."""
    return _classification(_read("pima_train"), "type", ard=True)


def ripley() -> Problem:
    """250 rows, 2 inputs."""
    return _classification(_read("ripley_synth_train"), "yc")


def crabs() -> Problem:
    """200 nearly separable rows: sex from species and five measurements."""
    table = _read("crabs")
    del table["index"]
    table["sp"] = _codes(table["sp"])
    return _classification(table, "sex")


def iris() -> Problem:
    """150 rows, three classes, one shared kernel."""
    return _classification(_read("iris"), "Species")


def ionosphere() -> Problem:
    """351 rows, 33 length-scales."""
    table = _read("ionosphere")
    del table["V2"]  # constant
    return _classification(table, "Class", ard=True)


def normal500() -> Problem:
    """500 synthetic rows, 2 inputs, normal noise."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (500, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 0] * np.cos(X[:, 1]) + rng.normal(0, 0.3, 500)
    return Problem(_standardise(X), _standardise(y), "gaussian")


PROBLEMS: dict[str, Callable[[], Problem]] = {
    load.__name__: load for load in (coal, mcycle, pima, ripley, crabs, iris, ionosphere, normal500)
}
HEADLINE = ("coal", "mcycle", "pima", "ripley", "crabs", "iris")
