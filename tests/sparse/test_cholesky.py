"""The sparse factor and its selected inverse, against NumPy's dense algebra."""

import jax
import numpy as np
import pytest
from scipy import sparse

import bayesgp as bg
from bayesgp.sparse import cholesky, elimination
from bayesgp.sparse.cholesky import SparseRoot
from bayesgp.sparse.elimination import Elimination
from bayesgp.terms.neighbours import earlier_neighbours
from bayesgp.utilities.runtime import compiled, float64

rng = np.random.default_rng(0)
CLIQUES = {  # each row lists values that are all linked
    "a field": np.c_[np.arange(1200), np.maximum(earlier_neighbours(rng.uniform(size=(1200, 2)), 4), 0)],
    "crossed groups": np.c_[rng.integers(500, size=2000), 500 + rng.integers(300, size=2000)],
    "a band": np.arange(700)[:, None] + np.arange(20),
    "pairs within a hub": np.c_[np.arange(600).reshape(300, 2), np.full(300, 600)],
    "a diagonal": np.arange(5)[:, None],
}


def stored(cliques):
    starts = np.arange(0, cliques.size + 1, cliques.shape[1])
    Z = sparse.csr_array((rng.normal(size=cliques.size), cliques.ravel(), starts))
    A = (Z.T @ Z).toarray() + np.eye(Z.shape[1])
    rows, columns = np.nonzero(np.tril(A))
    plan = Elimination(len(A), rows, columns)
    return A, plan, np.bincount(plan.places(rows, columns), A[rows, columns], plan.stored)


@pytest.mark.parametrize("name", CLIQUES)
def test_solves_products_the_determinant_and_the_inverse(name):
    A, plan, values = stored(CLIQUES[name])
    root = SparseRoot(plan, cholesky.factorise(plan, values))
    assert root.log_det == pytest.approx(np.linalg.slogdet(A)[1] / 2, rel=1e-12)
    for x in rng.normal(size=len(A)), rng.normal(size=(len(A), 3)):
        np.testing.assert_allclose(root.backward(root.forward(x)), np.linalg.solve(A, x), atol=1e-11)
        np.testing.assert_allclose(root.times(root.transposed_times(x)), A @ x, atol=1e-10)
    places = plan.places(*np.indices(A.shape)).reshape(A.shape)
    assert np.all(places[A != 0] >= 0)
    found = cholesky.selected_inverse(plan, root.values)[places]
    np.testing.assert_allclose(found[places >= 0], np.linalg.inv(A)[places >= 0], atol=1e-12)


@pytest.mark.parametrize("place", [0, -1], ids=["in a round", "in a supernode"])
@float64
def test_a_matrix_that_is_not_positive_definite_gives_nan(place):
    _, plan, values = stored(CLIQUES["a field"])
    assert plan.rounds and plan.supernodes
    values[plan.diagonal[place]] = -1.0
    assert np.isnan(SparseRoot(plan, cholesky.factorise(plan, values)).log_det)


def test_compiled_code_gets_the_solve_and_its_gradient_in_full_precision():
    A, plan, values = stored(CLIQUES["a field"])
    root, x = SparseRoot(plan, cholesky.factorise(plan, values)), rng.normal(size=len(A))
    assert values.nbytes > 200_000  # so large an argument hung `jax.pure_callback` on one core
    found = compiled(jax.grad(lambda x, root: 0.5 * (root.forward(x) ** 2).sum()))(x, root)
    np.testing.assert_allclose(found, np.linalg.solve(A, x), atol=1e-11)


def test_a_factor_that_would_be_too_dense_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(elimination, "LONGEST", 50)
    with pytest.raises(bg.InputError, match=r"too large: its 800 effects .* the limit is 50"):
        stored(CLIQUES["crossed groups"])
