"""Real tables, each with a fixed split of 70 to 30."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from sklearn import datasets

import bayesgp as bg
from bayesgp.tables.encoding import split

MOST_ROWS = 700  # of a table; a longer one is sampled


class Table(NamedTuple):
    """`kind` is "real", "count" or "classes"."""

    target: str
    kind: str
    dropped: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    load: Callable[[], pd.DataFrame] | None = None


def _bundled(load: Callable[..., object]) -> Callable[[], pd.DataFrame]:
    return lambda: load(as_frame=True).frame  # type: ignore[attr-defined]


TABLES = {
    "mcycle": Table("accel", "real"),
    "servo": Table("Class", "count"),
    "mpg": Table("hwy", "real"),
    "meuse": Table("zinc", "real", ("cadmium", "copper", "lead", "om", "landuse")),
    "airquality": Table("Ozone", "count"),
    "la_ozone": Table("ozone", "count"),
    "sleepstudy": Table("Reaction", "real", categories=("Subject",)),
    "diabetes": Table("target", "real", load=_bundled(datasets.load_diabetes)),
    "diamonds": Table("price", "real"),
    "abalone": Table("rings", "count"),
    "coal": Table("disasters", "count", load=lambda: bg.datasets.load("coal_yearly")),
    "epilepsy": Table("count", "count", ("obs", "zAge", "zBase"), ("patient",)),
    "salamanders": Table("count", "count"),
    "grouseticks": Table("TICKS", "count", ("BROOD",), ("LOCATION",)),
    "crabs": Table("sex", "classes", ("index",)),
    "pima_train": Table("type", "classes"),
    "birthwt": Table("low", "classes", categories=("race",)),
    "bacteria": Table("y", "classes"),
    "ionosphere": Table("Class", "classes", ("V2",)),
    "breast_cancer": Table("target", "classes", load=_bundled(datasets.load_breast_cancer)),
    "iris": Table("Species", "classes"),
    "wine": Table("target", "classes", load=_bundled(datasets.load_wine)),
    "wine_ratings": Table("rating", "classes", categories=("judge",)),
}


class Halves(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series


def halves(name: str, data: Path) -> Halves:
    """The complete rows, as the file has them."""
    table = TABLES[name]
    frame = table.load() if table.load else pd.read_csv(data / f"{name}.csv")
    frame = frame.drop(columns=list(table.dropped)).dropna().astype(dict.fromkeys(table.categories, str))
    frame = frame.sample(min(len(frame), MOST_ROWS), random_state=0).sort_index().reset_index(drop=True)
    X, y = frame.drop(columns=table.target), frame[table.target]
    train, test = split(y, 0.3, 0, X)
    return Halves(X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test])
