"""With `approx` left out, a fit chooses a cheap representation and gives the dense answer."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import inference, kernels, models
from bayesgp.inference.representation import within_budget
from bayesgp.inference.representation.limits import LIMITS
from bayesgp.inference.samplers.balancing import balanced_subset
from bayesgp.posterior import Conjugate, Mixture
from bayesgp.prediction.terms import Terms
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.runtime import compiled
from tests.states import with_outcome

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
N = 800
rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": rng.uniform(0, 10, N), "z": rng.normal(size=N), "g": rng.integers(60, size=N)})
T = np.sin(TABLE.x) + 0.3 * np.sin(2 * np.pi * TABLE.x) + 0.4 * TABLE.z + rng.normal(0, 0.4, 60)[TABLE.g]
TABLE = TABLE.assign(y=T + rng.normal(0, 0.3, N), count=rng.poisson(np.exp(T)))
NEW = pd.DataFrame({"x": [0.5, 4.2, 10.3, 40.0], "z": [0.0, 1.0, -1.0, 2.0], "g": [3, 7, 99, 3]})  # far, and unseen
SMOOTH, ROUGH = "z + gp(x) + periodic(x, period=1) + (1 + z | g)", "z + gp(x, kernel='matern32')"
CASES = {
    "state space": (f"y ~ {ROUGH}", models.gaussian, bg.Exact(), N),
    "fixed basis": (f"count ~ {SMOOTH}", models.poisson, bg.Laplace(), N),
    "block diagonal": (f"y ~ {SMOOTH}", models.gaussian, bg.Exact(), N),
    "distinct rows": ("count ~ z + gp(x) + (1 | g)", models.poisson, bg.Laplace(), 200),
    "states in all": (f"count ~ {ROUGH}", models.poisson, bg.EP(), N),
}


@pytest.mark.parametrize("kind", ["state space", "fixed basis", "block diagonal", "distinct rows"])
def test_a_chosen_representation_is_saved_and_gives_the_dense_answers_at_its_estimate(kind, tmp_path):
    text, program, method, rows = CASES[kind]
    chosen = bg.fit(bg.formula(text, program), TABLE[:rows], method)
    assert any(kind in words for words in chosen.info["representation"].values())
    chosen.save(tmp_path / "fit.nc")
    state = chosen.state
    full = state.program.as_dense()
    point = method.objective(full).at(state.mixture.theta[0], with_gradient=False)
    mixture = Mixture.single(full, point.theta, method.component(full, point)[0])
    assert bg.evidence(chosen).value == pytest.approx(point.log_evidence, abs=0.05)
    found, expected = (
        fit.predict(NEW).latent for fit in (bg.load(tmp_path / "fit.nc"), with_outcome(chosen, mixture=mixture))
    )
    assert np.all(np.abs([found.mean - expected.mean, found.sd - expected.sd]) < 0.02 * expected.sd)


@pytest.mark.slow
@pytest.mark.parametrize("kind", CASES)
def test_a_type_two_fit_matches_the_dense_one(kind):
    text, program, method, rows = CASES[kind]
    chosen, dense = (
        bg.fit(bg.formula(text, program, approx=each), TABLE[:rows], method) for each in (None, bg.Dense())
    )
    assert any(kind in words for words in chosen.info["representation"].values())
    assert (kind in repr(chosen)) == (rows == N)  # a small fit's terms are exact, and go without saying
    assert set(dense.info["representation"].values()) == {"dense"}
    assert bg.evidence(chosen).value == pytest.approx(bg.evidence(dense).value, abs=0.05)
    found, expected = (fit.predict(NEW).latent for fit in (chosen, dense))
    assert np.all(np.abs([found.mean - expected.mean, found.sd - expected.sd]) < 0.02 * expected.sd)
    found, expected = (fit.coefficients() for fit in (chosen, dense))
    assert np.all(np.abs(found - expected).max(axis=1) < 0.02 * expected["sd"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "approx"),
    [(f"count ~ {SMOOTH}", None), (f"count ~ {ROUGH}", None), (f"count ~ {ROUGH}", bg.Vecchia(8))],
    ids=["blocks", "state space", "sparse precision"],
)
def test_nuts_on_a_structure_agrees_with_dense_ep(text, approx):
    """With so many counts EP is all but exact, so at fixed hyperparameters it is an independent answer."""
    estimates = bg.fit(bg.formula(text, models.poisson), TABLE, bg.Laplace()).summary()["estimate"].dropna()
    fixed = {name: value for name, value in estimates.items() if not name.endswith("period")}
    ep = bg.fit(bg.formula(text, models.poisson, priors=fixed, approx=bg.Dense()), TABLE, bg.EP())
    full = bg.fit(bg.formula(text, models.poisson, priors=fixed, approx=approx), TABLE, bg.NUTS(draws=400))
    found, expected = full.predict(NEW).latent, ep.predict(NEW).latent
    error = 5 / np.sqrt(full.diagnostics.min_ess_bulk)
    assert np.all(np.abs([found.mean - expected.mean, found.sd - expected.sd]) < error * expected.sd)
    evidence = bg.evidence(full)
    assert evidence.value == pytest.approx(bg.evidence(ep).value, abs=5 * evidence.se + 0.05)
    assert bg.loo(full).elpd == pytest.approx(bg.loo(ep).elpd, abs=2.0)


@pytest.mark.slow
@pytest.mark.parametrize("approx", [None, bg.Hilbert(64)], ids=["nodes", "Hilbert"])
def test_nuts_under_a_kept_gram_matrix_has_the_posterior_of_theta_that_a_grid_finds(approx):
    model = bg.Model(models.gaussian, kernel=kernels.RBF(), approx=approx)
    table = TABLE[:560]
    draws = bg.fit(model, table.x, table.y).state.mixture.theta.reshape(4, 1000, -1)
    grid = bg.fit(bg.Model(model, approx=approx or bg.Dense()), table.x, table.y, bg.Exact("integrate")).state.mixture
    mean = grid.weights @ grid.theta
    error = np.sqrt(grid.weights @ (grid.theta - mean) ** 2 / arviz_adapter.ess(draws, "mean"))
    assert np.all(np.abs(draws.mean(axis=(0, 1)) - mean) < 5 * error)


@pytest.mark.slow
def test_past_the_budget_the_fit_says_what_stands_in_and_how_far_off_it_is():
    X = rng.uniform(size=(LIMITS.dense_size + 200, 2))
    y = np.sin(30 * X[:, 0]) * np.cos(30 * X[:, 1]) + rng.normal(0, 0.1, len(X))
    with pytest.warns(bg.ConvergenceWarning, match=r"uses Vecchia\(neighbours=20\). Doubling its neighbours"):
        fit = bg.fit(bg.Model(models.gaussian, kernel=kernels.Laplacian()), X, y, bg.Exact())
    assert [doubt.kind for doubt in fit.diagnostics.doubts] == ["approximated"]


@pytest.mark.slow
def test_a_basis_that_a_budget_cuts_short_says_what_it_misses():
    """The signal needs over 100 inducing points. What the cut costs is held against the exact GP."""
    x = np.linspace(0, 1, 1600)
    y = np.cos(np.outer(x, rng.normal(0, 110, 200)) + rng.uniform(0, 7, 200)).sum(axis=1) / 10 + rng.normal(
        0, 0.5, 1600
    )
    model = bg.Model(models.gaussian, kernel=kernels.RBF(lengthscale=1 / 110))
    program, *coding = inference.prepare(model, x, y)
    cut = inference.run(bg.Exact(), within_budget(program, 1.0), *coding, 0)
    assert "(99 inducing points)" in cut.info["representation"]["rbf"]  # the intercept takes the hundredth

    amplitude, noise = cut.summary()["estimate"][["amplitude", "noise"]]
    kernel, nodes = kernels.RBF(1 / 110, amplitude), x[cut.state.program.representation.border[-1].rows]
    explained = np.sum(kernel(x, nodes) * np.linalg.solve(kernel(nodes), kernel(nodes, x)).T, axis=1)
    assert cut.info["missed_against_noise"] == pytest.approx(np.mean(amplitude**2 - explained) / noise**2, rel=0.1)
    exact = bg.fit(model, x, y, bg.Exact())
    assert "missed_against_noise" not in exact.info
    found, expected = (fit.predict(x[::16]) for fit in (cut, exact))
    assert np.sqrt(np.mean(((found.mean - expected.mean) / expected.sd) ** 2)) < 0.2


def test_a_few_rows_centre_a_term_as_all_do():
    model = bg.formula(f"y ~ {SMOOTH}")
    program = inference.prepare(model, TABLE, TABLE.y)[0]
    terms = Terms(Mixture.single(program, np.zeros(program.size), Conjugate()))
    for name in ("gp(x)", "periodic(x)"):
        (kernel,) = terms.by_name[name].summands.values()
        K = compiled(type(kernel).matrix)(kernel, np.r_[terms.few_reference_rows(terms.by_name[name]), terms.reference])
        weights = np.r_[np.full(len(K) - N, 1 / (len(K) - N)), np.full(N, -1 / N)]
        assert len(K) - N < N / 3 and weights @ K @ weights < 0.005**2 * K[0, 0]  # rows at random would give 0.05²


def test_vecchia_with_every_neighbour_is_exact_for_several_latent_functions():
    model = bg.Model(models.softmax, kernel=bg.kernels.Matern32(2.0, 1.5))
    found, dense = (
        bg.fit(bg.Model(model, approx=approx), np.arange(6.0), [0, 0, 2, 1, 1, 2], bg.Laplace())
        for approx in (bg.Vecchia(6), bg.Dense())
    )
    assert bg.evidence(found).value == pytest.approx(bg.evidence(dense).value, abs=1e-4)
    np.testing.assert_allclose(found.predict([2.5]).probs, dense.predict([2.5]).probs, atol=1e-3)


def test_a_balanced_subset_has_the_moments_of_all_draws():
    theta = rng.normal(size=(4000, 2))
    t = np.exp(0.3 * theta[:, :1]) * rng.normal(size=(4000, 8)) @ rng.normal(size=(8, 300))
    kept, both_ = balanced_subset(theta, t), np.c_[theta, t]
    assert kept.sum() == 500
    error = 1 / np.sqrt(4000)  # of all the draws themselves; that of 500 at random would be 2.8 times as large
    assert np.sqrt(np.mean(((both_[kept].mean(axis=0) - both_.mean(axis=0)) / both_.std(axis=0)) ** 2)) < error
    assert np.sqrt(np.mean((both_[kept].std(axis=0) / both_.std(axis=0) - 1) ** 2)) < error
