"""The sparse factorisation beside SciPy's SuperLU, and beside qdldl if that is installed. Seconds on one core."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu
from threadpoolctl import threadpool_limits

from bayesgp.sparse import cholesky
from bayesgp.sparse.elimination import Elimination
from bayesgp.terms.neighbours import earlier_neighbours


def _gram(columns: np.ndarray) -> sparse.csc_array:
    """I + ZᵀZ, where each row of Z has a 1 in these columns."""
    Z = sparse.csr_array((np.ones(columns.size), columns.ravel(), np.arange(0, columns.size + 1, columns.shape[1])))
    return sparse.csc_array(Z.T @ Z + sparse.eye_array(Z.shape[1]))


def matrices(data: Path) -> dict[str, sparse.csc_array]:
    codes = pd.read_csv(data / "insteval.csv.gz")[["s", "d", "dept"]].apply(lambda each: pd.factorize(each)[0])
    cells = np.arange(200 * 200).reshape(200, 200)
    edges = np.c_[np.r_[cells[1:].ravel(), cells[:, 1:].ravel()], np.r_[cells[:-1].ravel(), cells[:, :-1].ravel()]]
    points = np.random.default_rng(0).uniform(size=(20_000, 2))
    earlier = earlier_neighbours(points, 20)
    return {
        "insteval": _gram(codes.to_numpy() + np.r_[0, np.cumsum(codes.nunique())[:-1]]),
        "a 200 × 200 grid": _gram(edges),
        "Vecchia on 20,000 points": _gram(np.c_[np.arange(len(points)), np.maximum(earlier, 0)]),
    }


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), round(time.process_time() - start, 2)


def race(A: sparse.csc_array) -> dict[str, float]:
    lower, found = sparse.tril(A, format="coo"), {}
    plan, found["plan, once"] = _timed(lambda: Elimination(A.shape[0], lower.row, lower.col))
    values = np.bincount(plan.places(lower.row, lower.col), lower.data, plan.stored)
    factor, found["factorisation"] = _timed(lambda: cholesky.factorise(plan, values))
    _, found["selected inverse"] = _timed(lambda: cholesky.selected_inverse(plan, factor))
    ordered = sparse.csc_matrix(A[plan.first_order][:, plan.first_order])
    _, found["SuperLU"] = _timed(lambda: splu(ordered, "NATURAL", 0.0, options={"SymmetricMode": True}))
    try:
        import qdldl
    except ImportError:
        return found
    solver = qdldl.Solver(sparse.csc_matrix(A))
    return found | {"qdldl": _timed(lambda: solver.update(sparse.csc_matrix(A)))[1]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds insteval.csv.gz")
    with threadpool_limits(1):
        print(pd.DataFrame({name: race(A) for name, A in matrices(parser.parse_args().data).items()}).T.to_string())
