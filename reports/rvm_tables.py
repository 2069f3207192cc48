"""The relevance vector machine beside the SVM on two published tables: `python reports/rvm_tables.py DATA`."""

import argparse
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import bayesgp as bg
from bayesgp import datasets, kernels, machines

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # X and y to train on, then to test on
COSTS = 10.0 ** np.arange(-1, 4)
REPEATS = 10  # of sinc and Ripley


class Score(NamedTuple):
    """Over the splits of one problem."""

    errors: np.ndarray  # the number of wrong labels, or the RMS error, in each split
    kept: np.ndarray


def _rvm(X: np.ndarray, y: np.ndarray, width: float | None) -> bg.Fit:
    """The published kernel exp(-‖x - x'‖²/w²) has length-scale w/√2."""
    return machines.rvm(X, y, None if width is None else kernels.RBF(lengthscale=width / np.sqrt(2)))


def _loss(predicted: np.ndarray, y: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predicted - y) ** 2)) if y.dtype.kind == "f" else np.sum(predicted != y))


def _best_width(X: np.ndarray, y: np.ndarray, widths: list[float], folds: KFold) -> float:
    def loss(width: float) -> float:
        return sum(_loss(_rvm(X[a], y[a], width).predict(X[b]).decide(), y[b]) for a, b in folds.split(X, y))

    return min(widths, key=loss) if len(widths) > 1 else widths[0]


def run(splits: Iterable[Split], widths: list[float] | None, own_width: bool = False) -> dict[str, Score]:
    """Both machines on each split. Without `widths` they are linear. Only the training rows choose anything."""
    found: dict[str, list[tuple[float, int]]] = {"RVM": [], "SVM": []}
    for X, y, X_test, y_test in splits:
        real = y.dtype.kind == "f"
        folds = (KFold if real else StratifiedKFold)(5, shuffle=True, random_state=0)
        grid = (
            {"C": COSTS, "gamma": np.power(widths, -2.0)} if widths else {"C": COSTS / X.shape[1], "kernel": ["linear"]}
        )
        if real:
            search = GridSearchCV(SVR(), grid | {"C": COSTS[:3], "epsilon": [0.05, 0.1, 0.15]}, cv=folds)
        else:
            search = GridSearchCV(SVC(), grid, cv=folds)
        svm = search.fit(X, y).best_estimator_
        width = None if not widths else _best_width(X, y, widths, folds) if own_width else svm.gamma**-0.5
        fit = _rvm(X, y, width)
        found["RVM"].append((_loss(fit.predict(X_test).decide(), y_test), len(fit.relevance_vectors)))
        found["SVM"].append((_loss(svm.predict(X_test), y_test), len(svm.support_)))
    return {name: Score(*np.transpose(pairs)) for name, pairs in found.items()}


def standardised(X: pd.DataFrame, y: pd.Series, splits: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[Split]:
    """Each split, with missing cells filled and columns scaled by its training rows."""
    X, y = X.to_numpy(float), y.to_numpy(str)
    for train, test in splits:
        scaler = make_pipeline(SimpleImputer(), StandardScaler()).fit(X[train])
        yield scaler.transform(X[train]), y[train], scaler.transform(X[test]), y[test]


def _widths(columns: int) -> list[float]:
    return list(np.sqrt(columns) * 2.0 ** np.arange(3, -2, -1))


def tipping() -> list[str]:
    """The rows of the first table."""
    rng, x, grid = np.random.default_rng(0), *(np.linspace(-10, 10, n)[:, None] for n in (100, 1000))
    truth, wanted = np.sinc(x[:, 0] / np.pi), np.sinc(grid[:, 0] / np.pi)
    sinc = run(((x, truth + rng.normal(0, 0.1, 100), grid, wanted) for _ in range(REPEATS)), [4.5, 3.0, 2.0], True)
    train, test = (datasets.load(f"ripley_synth_{part}").to_numpy() for part in ("train", "test"))
    subsets = (rng.permutation(train)[:100] for _ in range(REPEATS))
    ripley = run(((s[:, :2], s[:, 2] > 0, test[:, :2], test[:, 2] > 0) for s in subsets), [0.5])
    table, rows = pd.concat([datasets.load("pima_train"), datasets.load("pima_test")]), np.arange(532)
    pima = run(standardised(table.drop(columns="type"), table.type, [(rows[:200], rows[200:])]), _widths(7), True)

    def row(name: str, scores: dict[str, Score], tested: int, form: str, *published: str) -> str:
        def cell(score: Score) -> str:
            errors = score.errors / tested
            spread = f" ± {errors.std(ddof=1):{form}}" if len(errors) > 1 else ""
            return f"{errors.mean():{form}}{spread} ({score.kept.mean():.3g})"

        return f"| {name} | {cell(scores['RVM'])} | {published[0]} | {cell(scores['SVM'])} | {published[1]} |"

    return [
        row("sinc, RMS error", sinc, 1, ".4f", "0.0326 (6.7)", "0.0378 (45.2)"),
        row("Ripley", ripley, 1000, ".1%", "9.3% (4)", "10.6% (38)"),
        row("Pima", pima, 332, ".1%", "19.6% (4)", "20.1% (109)"),
    ]


def sparseness(data: Path) -> list[str]:
    """The rows of the second table."""
    crabs, iris, glass = map(datasets.load, ("crabs", "iris", "fgl"))
    names = ("golub_leukaemia", "alon_colon", "yeast_brown_selected", "fgl_folds")
    golub, colon, yeast, folds = (pd.read_csv(data / f"{name}.csv") for name in names)
    ten, fold = StratifiedKFold(10, shuffle=True, random_state=0), folds.sort_values("row").fold.to_numpy()

    def parts(*trains: np.ndarray | pd.Series) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(np.flatnonzero(train), np.flatnonzero(~train)) for train in trains]

    eighty = ShuffleSplit(1, train_size=80, random_state=0).split(crabs)
    thirty = ShuffleSplit(30, test_size=12, random_state=0).split(colon)
    problems = [  # X, y, splits, and the published RVM and SVM
        ("Crabs, RBF, random split", crabs.loc[:, "FL":], crabs.sex, eighty, "0 (4)", "2 (53)"),
        ("Crabs, RBF, split by index", crabs.loc[:, "FL":], crabs.sex, parts(crabs["index"] <= 20), "0 (4)", "2 (53)"),
        ("Iris, RBF", iris.iloc[:, :4], iris.Species, ten.split(iris, iris.Species), "10 (37)", "5 (124)"),
        ("Glass, RBF", glass.iloc[:, :9], glass.type, parts(*(fold != k for k in set(fold))), "61 (74)", "62 (365)"),
        ("AML/ALL, linear", golub.iloc[:, 3:], golub["class"], parts(golub.split == "train"), "5 (3)", "3 (31)"),
        ("Colon, linear", colon.iloc[:, 2:], colon["class"], thirty, "84 (6)", "75 (32)"),
        ("Yeast, linear", yeast.iloc[:, 2:], yeast.function, ten.split(yeast, yeast.function), "12 (49)", "7 (155)"),
    ]
    lines = []
    for name, X, y, splits, *published in problems:
        splits = list(standardised(X, y, splits))
        scores = run(splits, _widths(X.shape[1]) if "RBF" in name else None)
        rvm, svm = (f"{score.errors.sum():.0f} ({score.kept.mean():.3g})" for score in scores.values())
        tested = sum(len(split[3]) for split in splits)
        lines.append(f"| {name} | {tested} | {rvm} | {published[0]} | {svm} | {published[1]} |")
    return lines


PAGE = """\
# The relevance vector machine beside the SVM

`bayesgp.machines.rvm` and scikit-learn's SVM on two published tables. Brackets give the number of basis functions
kept, as a mean over the splits. The RBF kernel is exp(-‖x - x'‖²/w²). Test rows choose nothing.

To rebuild this page, run `python reports/rvm_tables.py DATA`. The folder DATA holds `golub_leukaemia.csv`,
`alon_colon.csv`, `yeast_brown_selected.csv` and `fgl_folds.csv`, which bayesgp does not ship.

## Tipping (2001), JMLR 1

Test error, with ± the standard deviation over {repeats} repeats.

| Problem | Our RVM | Published RVM | Our SVM | Published SVM |
|---|---|---|---|---|
{first}

- **sinc:** 100 even points in [-10, 10] with noise 0.1, and the error to the true function on 1,000 points. The noise
  draws are ours. Five-fold cross-validation picks w from 2, 3 and 4.5 for each machine, and the SVM's C from 0.1 to 10
  and ε from 0.05 to 0.15. The RVM learns the noise, and works on y less its mean.
- **Ripley:** w = 0.5 and the 1,000 test rows. The published figure is for one random subset of 100 of the 250 training
  rows, which is not known. Ours is the mean over {repeats} subsets.
- **Pima:** the standard split of 200 and 332 rows, with standardised columns. Five-fold cross-validation picks w for
  each machine from √d times ½, 1, 2, 4 and 8, for d columns. The folds and this grid are ours.
- A classifying SVM takes C from 0.1, 1, 10, 100 and 1,000 by five-fold cross-validation. The bias is not counted as a
  basis function. Our RVM uses the sequential algorithm of Tipping and Faul (2003), which is later than the table and
  can stop at another local maximum of the evidence. It keeps the better of two starts.

## Sparseness of the RVM

Total test errors. The published figures are attributed to Krishnapuram, Carin, Figueiredo and Hartemink (2005). We
could not open that paper, so **the protocol below is an assumption**, and the columns are not strictly comparable.

| Problem | Test rows | Our RVM | Published RVM | Our SVM | Published SVM |
|---|--:|---|---|---|---|
{second}

- **Splits.** Crabs: sex from the five measurements, 80 rows to train and 120 to test, in two ways. The split by index
  (≤ 20) trains on the smallest crabs of each group, so its test rows lie outside the training data. Iris and yeast: ten
  stratified folds of our own. Glass: Ripley's ten folds. AML/ALL: the standard 38 and 34. Colon: thirty random splits
  into 50 and 12, of our own.
- **Yeast is another data set:** 186 genes in 3 classes, with missing cells set to the training mean. The published one
  has 208 genes in 5 classes.
- Columns are standardised on each split's training rows. Expression levels get no other transformation.
- **RBF.** Five-fold cross-validation of the SVM picks w and C from the grids above. The RVM takes the same w, which
  favours the SVM.
- **Linear.** The RVM selects genes (`kernel=None`), so its count is of genes, and the SVM's is of support vectors. The
  SVM's C is the grid above over the number of genes.
- **Several classes.** The RVM is one softmax model and the SVM is one against one. We count each row or gene once,
  however many classes use it. The published counts cannot be made that way: 365 is more than glass has rows.

{doubts} of the RVM fits, cross-validation included, gave a convergence warning.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the gene tables and the folds of glass")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("rvm-tables.md"))
    args = parser.parse_args()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bg.ConvergenceWarning)
        second, first = "\n".join(sparseness(args.data)), "\n".join(tipping())
    doubts = sum(each.category is bg.ConvergenceWarning for each in caught) or "None"
    args.out.write_text(PAGE.format(first=first, second=second, repeats=REPEATS, doubts=doubts), encoding="utf-8")


if __name__ == "__main__":
    main()
