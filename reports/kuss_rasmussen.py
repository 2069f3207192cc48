"""Laplace against EP for probit classification, beside table 1 of Kuss & Rasmussen (2005), JMLR 6.

python reports/kuss_rasmussen.py    # writes reports/kuss-rasmussen.md
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import entropy

import bayesgp as bg
from bayesgp import kernels, models

FOLDS = 10
METHODS = {"Laplace": bg.Laplace, "EP": bg.EP}
PUBLISHED = {  # error in percent, information in bits
    ("Ionosphere", "Laplace"): (8.84, 0.591),
    ("Ionosphere", "EP"): (7.99, 0.661),
    ("Crabs", "Laplace"): (2.0, 0.682),
    ("Crabs", "EP"): (2.0, 0.908),
}
PAGE = """# Laplace against EP: Kuss & Rasmussen's table

Probit classification with an RBF kernel, one length-scale, a zero mean and standardised inputs. Hyperparameters are
fitted by type-II ML in each of ten folds. Information is the mean log₂ probability of the true label plus the entropy
of the training labels, and ± is its standard error over rows. Crabs predicts sex from the species and five
measurements.

The published figures are those of Kuss & Rasmussen (2005), JMLR 6, table 1. Their folds were not published, so ours
differ, and one row more or less in error is 0.3% of Ionosphere and 0.5% of Crabs.

| Data | Method | Error | Published | Bits | Published | Median amplitude | Folds that warned |
|---|---|---|---|---|---|---|---|
{scores}

A fold warns when the amplitude runs to a boundary, as type-II ML lets it where the classes nearly separate.
More than two standard errors from the published information: **{apart}**.

## The evidence

The paper found EP's log evidence within 1 nat of annealed importance sampling. Here the reference is bridge sampling
from NUTS, on the training rows of the first fold, at the hyperparameters that EP chose there.

| Data | Laplace | EP | Bridge sampling |
|---|---|---|---|
{evidences}

Rebuild this page with `python reports/kuss_rasmussen.py`.
"""


def problems() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    ionosphere, crabs = bg.datasets.load("ionosphere"), bg.datasets.load("crabs")
    crabs["sp"] = crabs["sp"] == "O"
    found = {}
    for name, X, y in [
        ("Ionosphere", ionosphere.drop(columns="Class"), ionosphere["Class"]),
        ("Crabs", crabs.drop(columns=["sex", "index"]), crabs["sex"]),
    ]:
        X = X.loc[:, X.nunique() > 1].astype(float)
        found[name] = ((X - X.mean()) / X.std()).to_numpy(), y.to_numpy()
    return found


def folds(n: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n) % FOLDS


def probit(**hyperparameters: float) -> bg.Model:
    return bg.Model(models.probit, kernel=kernels.RBF(**hyperparameters), mean=0.0)


def cross_validate(X: np.ndarray, y: np.ndarray, method: str) -> pd.DataFrame:
    """One row for each row of the data, scored by the fit that did not see it."""
    scores = []
    for fold in range(FOLDS):
        test = folds(len(y)) == fold
        with warnings.catch_warnings(action="ignore", category=bg.ConvergenceWarning):  # they are counted
            fit = bg.fit(probit(), X[~test], y[~test], METHODS[method]("ml", starts=1))
        prediction, estimates = fit.predict(X[test]), fit.summary()["estimate"]
        bits = prediction.log_prob(y[test]) / np.log(2) + entropy(np.unique(y[~test], return_counts=True)[1], base=2)
        row = {"fold": fold, "wrong": prediction.decide() != y[test], "bits": bits}
        row |= {"warned": not fit.diagnostics.converged, **estimates[["lengthscale", "amplitude"]]}
        scores.append(pd.DataFrame(row))
    return pd.concat(scores)


def evidence_row(X: np.ndarray, y: np.ndarray, chosen: pd.Series) -> str:
    train = folds(len(y)) > 0
    model = probit(lengthscale=chosen["lengthscale"], amplitude=chosen["amplitude"])  # the columns have unit spread
    methods = bg.Laplace(), bg.EP(), bg.NUTS(draws=500, progress=False)
    laplace, ep, bridge = (bg.evidence(bg.fit(model, X[train], y[train], method)) for method in methods)
    return f"{laplace.value:.2f} | {ep.value:.2f} | {bridge.value:.2f} ± {bridge.se:.2f}"


def main() -> None:
    scores, evidences, apart = [], [], []
    for name, (X, y) in problems().items():
        for method in METHODS:
            rows, (error, bits) = cross_validate(X, y, method), PUBLISHED[name, method]
            by_fold = rows.groupby("fold").first()
            scores.append(
                f"| {name} | {method} | {rows['wrong'].mean():.2%} | {error:.2f}% | {rows['bits'].mean():.3f} ± "
                f"{rows['bits'].sem():.3f} | {bits} | {by_fold['amplitude'].median():,.0f} | "
                f"{by_fold['warned'].sum()} |"
            )
            apart += [f"{name} by {method}"] * bool(abs(rows["bits"].mean() - bits) > 2 * rows["bits"].sem())
            print(scores[-1], flush=True)
        evidences.append(f"| {name} | {evidence_row(X, y, by_fold.iloc[0])} |")
    page = PAGE.format(scores="\n".join(scores), evidences="\n".join(evidences), apart=", ".join(apart) or "none")
    Path(__file__).with_name("kuss-rasmussen.md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
