import numpy as np
import pytest

import bayesgp as bg
from bayesgp import machines
from tests.machines import by_hand
from tests.machines.by_hand import FIXED, NEW, NOISE, X, Y, rbf

K = rbf(X, X)


def greedy(**options):
    return machines.sparse_greedy(X, Y, **FIXED, noise=NOISE, **options)


def best_on(rows):
    """The least negative log posterior over expansions on these rows, and the weights that reach it."""
    alpha = np.linalg.solve(K[rows] @ K[:, rows] + NOISE**2 * K[np.ix_(rows, rows)], K[rows] @ Y)
    return 0.5 * Y @ (Y - K[:, rows] @ alpha) / NOISE**2, alpha


def test_the_bounds_hold_the_exact_minimum_and_stop_at_the_gap():
    fit, least = greedy(gap=0.1), 0.5 * Y @ np.linalg.solve(K + NOISE**2 * np.eye(len(X)), Y)
    sizes, upper, lower = fit.bounds.T
    gaps = 2 * (upper - lower) / (upper + lower)
    assert np.all(lower <= least) and np.all(upper >= least)
    assert np.all(gaps[:-1] > 0.1) and gaps[-1] == fit.info["gap"] <= 0.1
    np.testing.assert_allclose(upper, [best_on(fit.subset[: int(size)])[0] for size in sizes], rtol=1e-6)
    assert len(fit.subset) < 45
    np.testing.assert_allclose(fit.predict(NEW).mean, rbf(NEW, X[fit.subset]) @ best_on(fit.subset)[1], atol=1e-5)


def test_each_step_takes_the_best_candidate_and_a_short_run_warns():
    with pytest.warns(bg.ConvergenceWarning, match="stopped at 5 rows"):
        chosen = greedy(max_size=5, candidates=60).subset.tolist()
    for k, row in enumerate(chosen):
        assert row == min(set(range(60)) - set(chosen[:k]), key=lambda j: best_on([*chosen[:k], j])[0])


def test_without_a_gap_it_is_the_full_gp():
    assert by_hand.distance(greedy(gap=0.0)) < 1e-6


def test_repeated_rows_are_taken_once():
    fit = machines.sparse_greedy(np.tile(X[:6], (10, 1)), Y, **FIXED, noise=NOISE, gap=0.0)
    assert sorted(fit.subset % 6) == list(range(6))


@pytest.mark.parametrize("options", [{"gap": -1.0}, {"max_size": 0}, {"candidates": 1.5}, {"seed": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(bg.InputError, match=next(iter(options))):
        greedy(**options)
