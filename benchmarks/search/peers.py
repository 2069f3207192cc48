"""The obvious models. Each returns the log score of every held-out row."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, stats
from sklearn import ensemble, gaussian_process, linear_model
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_predict

from benchmarks.search.tables import Halves

MOST_ARD = 13  # inputs, up to which each has a length-scale of its own


def _standardised(data: Halves) -> tuple[np.ndarray, np.ndarray]:
    both = pd.get_dummies(pd.concat([data.X, data.X_test])).astype(float)
    both = both.loc[:, both[: len(data.X)].std() > 0]
    train, test = both[: len(data.X)], both[len(data.X) :]
    return tuple(((each - train.mean()) / train.std()).to_numpy() for each in (train, test))  # type: ignore[return-value]


def _of_classes(model: Any, X: np.ndarray, y: pd.Series) -> np.ndarray:
    return np.log(model.predict_proba(X)[np.arange(len(y)), np.searchsorted(model.classes_, y)])


def plain_gp(data: Halves, kind: str) -> np.ndarray:
    """scikit-learn's, with Matérn 5/2. Counts get the better of a GP on y and on log(1 + y), which is rounded."""
    X, X_test = _standardised(data)
    length = np.full(X.shape[1], X.shape[1] ** 0.5) if data.X.shape[1] <= MOST_ARD else X.shape[1] ** 0.5
    kernel = ConstantKernel(1.0, (1e-3, 300.0)) * Matern(length, (0.2, 300.0), nu=2.5)  # without bounds it overfits
    if kind == "classes":
        return _of_classes(gaussian_process.GaussianProcessClassifier(kernel).fit(X, data.y), X_test, data.y_test)

    def fitted(y: pd.Series) -> Any:
        return gaussian_process.GaussianProcessRegressor(kernel + WhiteKernel(0.1), normalize_y=True).fit(X, y)

    def evidence(model: Any, y: pd.Series) -> float:
        return model.log_marginal_likelihood_value_ - len(y) * np.log(y.std(ddof=0))

    model, scale = fitted(data.y), np.positive
    if kind == "real":
        return stats.norm.logpdf(data.y_test, *model.predict(X_test, return_std=True))
    logs = np.log1p(data.y)
    if evidence(of_logs := fitted(logs), logs) - logs.sum() > evidence(model, data.y):
        model, scale = of_logs, np.log1p
    forecast, y = stats.norm(*model.predict(X_test, return_std=True)), data.y_test.to_numpy()
    low, high = np.where(y > 0, scale(y - 0.5), -np.inf), scale(y + 0.5)
    return np.log(np.maximum(forecast.sf(low) - forecast.sf(high), forecast.cdf(high) - forecast.cdf(low)))


def _tuned(data: Halves, kind: str, model: Any, grid: dict[str, Any]) -> np.ndarray:
    """By five-fold cross-validation, whose errors also give the noise's sd or the dispersion of counts."""
    X, X_test = _standardised(data)
    folds = (StratifiedKFold if kind == "classes" else KFold)(5, shuffle=True, random_state=0)
    scoring = {"classes": "neg_log_loss", "count": "neg_mean_poisson_deviance", "real": "neg_mean_squared_error"}
    best = GridSearchCV(model, grid, scoring=scoring[kind], cv=folds).fit(X, data.y).best_estimator_
    if kind == "classes":
        return _of_classes(best, X_test, data.y_test)
    held_out, mean = cross_val_predict(best, X, data.y, cv=folds), best.predict(X_test)
    if kind == "real":
        return stats.norm.logpdf(data.y_test, mean, np.sqrt(np.mean((data.y - held_out) ** 2)))

    def score(log_size: float, y: pd.Series, mean: np.ndarray) -> np.ndarray:
        return stats.nbinom.logpmf(y, np.exp(log_size), 1 / (1 + mean / np.exp(log_size)))

    log_size = optimize.minimize_scalar(lambda each: -score(each, data.y, held_out).sum(), bounds=(-4, 10)).x
    return score(log_size, data.y_test, mean)


def penalised_linear(data: Halves, kind: str) -> np.ndarray:
    """With a ridge penalty."""
    if kind == "classes":
        return _tuned(data, kind, linear_model.LogisticRegression(max_iter=2000), {"C": np.logspace(-3, 4, 15)})
    model = linear_model.Ridge() if kind == "real" else linear_model.PoissonRegressor(max_iter=500)
    return _tuned(data, kind, model, {"alpha": np.logspace(-3, 3, 13)})


def boosting(data: Halves, kind: str) -> np.ndarray:
    """Trees, with their number and depth tuned."""
    options = {"learning_rate": 0.08, "min_samples_leaf": 5, "random_state": 0}
    model = ensemble.HistGradientBoostingClassifier(**options)
    if kind != "classes":
        model = ensemble.HistGradientBoostingRegressor("poisson" if kind == "count" else "squared_error", **options)
    return _tuned(data, kind, model, {"max_iter": [15, 45, 135], "max_depth": [2, 4]})


def mgcv(data: Halves, kind: str) -> np.ndarray:
    """By gam.R."""
    with tempfile.TemporaryDirectory() as folder:
        train, test, out = (Path(folder) / f"{name}.csv" for name in ("train", "test", "out"))
        for path, X, y in ((train, data.X, data.y), (test, data.X_test, data.y_test)):
            frame = X.assign(outcome="c" + y.astype(str) if kind == "classes" else y)
            frame = frame.set_axis([*(f"x{j}" for j in range(X.shape[1])), "y"], axis=1)
            words = frame.select_dtypes(exclude="number").columns
            frame.assign(**{name: "c" + frame[name].astype(str) for name in words}).to_csv(path, index=False)
        subprocess.run(["Rscript", Path(__file__).with_name("gam.R"), train, test, kind, out], check=True)
        return pd.read_csv(out)["score"].to_numpy()


PEERS = {"plain GP": plain_gp, "penalised linear": penalised_linear, "mgcv": mgcv, "boosting": boosting}
