import signal
import warnings

import jax
import joblib
import numpy as np
import pytest
from scipy import special
from scipy.spatial.distance import cdist

import bayesgp as bg
from bayesgp import datasets, inference, kernels, models
from bayesgp.inference.samplers import chains, diagnosis, methods, schemes
from bayesgp.inference.samplers.pilot import pilot
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.runtime import compiled
from tests import oracle

MODEL, X, Y, X_NEW, _ = oracle.problem("poisson")


def draws(seed):
    return bg.fit(MODEL, X, Y, seed=seed).to_arviz().posterior["t"].values


@pytest.mark.thorough
def test_a_seed_repeats_on_any_number_of_cores(monkeypatch):
    first = draws(3)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    assert np.array_equal(first, draws(3))
    assert not np.array_equal(first, draws(4))
    assert not np.array_equal(first[0], first[1])


def test_a_second_fit_of_the_same_shapes_compiles_nothing(caplog):
    def analyse(scale, seed):
        prior = oracle.dist.LogNormal(0.0, scale)
        for method in (bg.NUTS(draws=500 + seed), bg.Laplace()):
            fit = bg.fit(bg.Model(MODEL, kernel=kernels.RBF(prior, prior)), X * scale, Y + seed, method, seed=seed)
            assert fit.predict(X_NEW).mean > 0

    analyse(0.5, 0)
    jax.config.update("jax_log_compiles", True)  # for every thread
    try:
        analyse(0.6, 1)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text
    finally:
        jax.config.update("jax_log_compiles", False)


@pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
@pytest.mark.parametrize("model", [models.gaussian, models.poisson])
@pytest.mark.slow
def test_the_chains_compiled_beside_the_pilot_are_the_ones_that_run(model, monkeypatch):
    traced, unfactorised = [], schemes.Position.unfactorised
    monkeypatch.setattr(schemes.Position, "unfactorised", lambda *given: traced.append(1) or unfactorised(*given))
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(chains.Chains, "warm_up", lambda *_: traced.append("warm-up"))
    bg.fit(model, np.arange(53.0), np.arange(53) % 4, bg.NUTS(draws=5))
    assert traced == [1, "warm-up"]


def test_ctrl_c_stops_the_chains(monkeypatch, ctrl_c):
    calls, advance = [], chains.advance

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 6:
            signal.raise_signal(signal.SIGINT)
        return advance(*arguments)

    monkeypatch.setattr(chains, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bg.fit(MODEL, X, Y)
    assert len(calls) <= 12


def test_a_short_run_warns_and_shows_progress(capsys):
    with pytest.warns(bg.ConvergenceWarning, match="more draws"):
        fit = bg.fit(MODEL, X, Y, bg.NUTS(warmup=20, draws=30, progress=True))
    assert not fit.diagnostics.converged
    assert "NUTS" in capsys.readouterr().err


def test_a_run_that_is_thrown_away_is_counted(monkeypatch):
    advance, spoilt = chains.advance, []

    def diverging_once(scheme, target, tuning, *rest):
        chain, records = advance(scheme, target, tuning, *rest)
        if not tuning.adapting and not spoilt:
            spoilt.append(1)
            records["stats"]["diverging"] = np.arange(schemes.CHUNK) < 3
        return chain, records

    monkeypatch.setattr(chains, "advance", diverging_once)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    fit = bg.fit(MODEL, X, Y)
    assert fit.diagnostics.divergences == 0
    assert [fit.info[key] for key in ("restarts", "discarded_draws", "discarded_divergences")] == [1, 200, 3]
    assert "0 divergences (after discarding 200 draws with 3 divergences)" in repr(fit)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
def test_without_draws_a_run_goes_on_until_it_converges_or_meets_its_cap(monkeypatch, capsys):
    short = bg.NUTS(draws=methods.AsNeeded(60), progress=True)
    fit = bg.fit(MODEL, X, Y, short)
    posterior = fit.to_arviz().posterior["t"].values
    assert posterior.shape == (4, 60, 5) and len(np.unique(posterior[..., 0])) > 235
    assert fit.info["thinning"] == 16 and not fit.diagnostics.converged  # 240 draws cannot have an ESS of 400
    assert "run × 16" in capsys.readouterr().err

    lengths = iter([8, 8, 1000, 8])  # of the chains that are diagnosed
    monkeypatch.setattr(methods, "diagnose", lambda draws, count: diagnosis.diagnose(draws[:, : next(lengths)], count))
    fit = bg.fit(MODEL, X, Y)
    assert fit.diagnostics.converged and fit.info["thinning"] == 4
    fixed = bg.fit(MODEL, X, Y, bg.NUTS(draws=1000))
    assert not fixed.diagnostics.converged and "thinning" not in fixed.info
    np.testing.assert_array_equal(fit.state.mixture.theta[:250], fixed.state.mixture.theta[3:1000:4])


def test_chains_in_two_modes_and_divergences_are_reported():
    apart = np.random.default_rng(0).normal(size=(4, 500, 1)) + np.array([0, 0, 0, 3])[:, None, None]
    doubts = diagnosis.diagnose(apart, 2).doubts
    assert "disagree" in doubts[0]
    assert "2 transitions diverged" in doubts[1]


def test_arviz_gets_named_dimensions_and_statistics():
    from arviz_stats import ess, rhat

    fit = bg.fit(MODEL, X, Y)
    tree = fit.to_arviz()
    assert tree.posterior["t"].dims == tree.posterior_predictive["y"].dims == ("chain", "draw", "row")
    assert {"diverging", "energy", "lp", "step_size", "n_steps"} <= set(tree.sample_stats)
    assert np.array_equal(tree.observed_data["y"], Y)
    assert fit.diagnostics.max_rhat == pytest.approx(max(v.values.max() for v in rhat(tree).values()), abs=1e-3)
    assert fit.diagnostics.min_ess_bulk == pytest.approx(min(v.values.min() for v in ess(tree).values()))


def test_independent_draws_get_no_rhat():
    fit = bg.fit(MODEL, X, Y, bg.Laplace("integrate"))
    assert "hat" not in repr(fit) + fit._repr_html_()
    assert "r_hat" in repr(bg.fit(MODEL, X, Y))


def test_pareto_k_has_the_right_sign():
    weights = np.random.default_rng(0).pareto(1 / 0.75, 40_000) + 1
    assert arviz_adapter.pareto_smooth(np.log(weights))[1] == pytest.approx(0.75, abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "target", "model"),
    [
        ("crabs", "sex", models.logistic),
        ("crabs", "sex", models.probit),
        ("pima_train", "type", bg.Model(models.probit, kernel=kernels.RBF(ard=True))),
        ("ripley_synth_train", "yc", models.probit),
        ("iris", "Species", models.softmax),
        ("mcycle", "accel", models.student_t),
        ("mcycle", "accel", models.laplacian),
        ("mcycle", "accel", models.huber),
        ("mcycle", "accel", models.heteroscedastic),
        ("coal_yearly", "disasters", models.poisson),
    ],
)
def test_defaults_converge_on_real_data(table, target, model):
    data = datasets.load(table).drop(columns="index", errors="ignore")
    with warnings.catch_warnings(action="error", category=bg.ConvergenceWarning):
        fit = bg.fit(model, data.drop(columns=target), data[target])
    found = fit.diagnostics
    assert found.max_rhat < 1.01
    assert found.min_ess_bulk > 400
    # Of over 4,000 transitions, counting those of the runs that were thrown away.
    assert found.divergences == 0 and fit.info.get("discarded_divergences", 0) <= 4
    assert fit.info.get("restarts", 0) <= 1


@pytest.mark.slow
def test_the_joint_gradient_is_right_where_products_go_by_blocks():
    x = np.linspace(0, 3, 70)
    program = inference.prepare(MODEL, x, np.round(3 + 2 * np.sin(3 * x)))[0]
    target = pilot(program).target(program)
    z, theta = np.random.default_rng(0).normal(size=70), np.array([-0.8, 0.3])
    at = compiled(jax.value_and_grad(lambda theta: target.log_density(target.factorise(theta), z)))
    differences = [(at(theta + step)[0] - at(theta - step)[0]) / 2e-3 for step in 1e-3 * np.eye(2)]
    assert at(theta)[1] == pytest.approx(differences, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3, 4, 6])
def test_chains_reach_the_arm_where_the_curve_passes_through_every_row(seed):
    """Laplacian noise is normal noise of variance 2b² Exp(1), so t can be integrated out of a sum over the prior."""
    x, y, rng = np.linspace(0, 1, 10), np.random.default_rng(seed).normal(size=10), np.random.default_rng(0)
    centres, widths, count = np.array([-1.14, 0.0, -1.4]), np.array([1.0, 1.0, 1.5]), 200_000
    lengthscale, amplitude, noise = np.exp(centres + widths * rng.normal(size=(count, 3))).T[..., None, None]
    covariance = amplitude**2 * np.exp(-0.5 * (np.subtract.outer(x, x) / lengthscale) ** 2)
    covariance += 2 * noise**2 * rng.exponential(size=(count, 10, 1)) * np.eye(10)
    weights = np.exp(-0.5 * (np.linalg.solve(covariance, y) @ y + np.linalg.slogdet(covariance)[1]))
    weights /= weights.sum()
    truth = weights @ (noise.ravel() < 0.2)

    priors = [oracle.dist.LogNormal(centre, width) for centre, width in zip(centres, widths)]
    model = bg.Model(models.laplacian, kernel=kernels.RBF(*priors[:2]), mean=0.0, noise=priors[2])
    inside = 1.0 * (bg.fit(model, x, y).to_arviz(predictive=False).posterior["noise"].values < 0.2)
    variance = (
        truth * (1 - truth) / arviz_adapter.ess(inside, "mean") + weights**2 @ ((noise.ravel() < 0.2) - truth) ** 2
    )
    assert 4.5 * np.sqrt(variance) < truth, "a chain that never gets there must fail"
    assert inside.mean() == pytest.approx(truth, abs=4.5 * np.sqrt(variance))


@pytest.mark.thorough
def test_chains_reach_that_arm_among_more_rows_of_pure_noise():
    """The truth is a sum over a grid of the three hyperparameters."""
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(72, 4)), rng.normal(size=72)
    lengths, amplitudes, noises = np.linspace(-5, 5, 41), np.linspace(-5, 3, 81), np.linspace(-7.95, 1.95, 100)
    heights = []
    for length in lengths:
        values, vectors = np.linalg.eigh(np.exp(-0.5 * (cdist(X, X) / np.exp(length)) ** 2))
        variances = np.exp(2 * amplitudes)[:, None, None] * np.maximum(values, 0) + np.exp(2 * noises)[:, None]
        deviance = np.sum((y @ vectors) ** 2 / variances + np.log(variances), axis=2)
        heights.append(-0.5 * (deviance + (length - 0.7) ** 2 + amplitudes[:, None] ** 2 + ((noises + 1.4) / 1.5) ** 2))
    truth = special.softmax(np.array(heights))[..., noises < -1.2].sum()

    kernel = kernels.RBF(oracle.dist.LogNormal(0.7, 1.0), oracle.dist.LogNormal(0.0, 1.0))
    model = bg.Model(models.gaussian, kernel=kernel, mean=0.0, noise=oracle.dist.LogNormal(-1.4, 1.5))
    inside = 1.0 * (bg.fit(model, X, y).to_arviz(predictive=False).posterior["noise"].values < np.exp(-1.2))
    error = np.sqrt(truth * (1 - truth) / arviz_adapter.ess(inside, "mean"))
    assert 4.5 * error < truth, "a chain that never gets there must fail"
    assert inside.mean() == pytest.approx(truth, abs=4.5 * error)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["blocked", "joint"])
def test_chains_enter_the_funnel_where_a_varying_noise_nears_zero(scheme):
    """Given the log noise, the signal can be integrated out of a sum over the prior."""
    x, rng, count = np.linspace(0, 1, 6), np.random.default_rng(0), 400_000
    y, squared = np.array([0.3, -0.9, 0.8, 0.1, -1.2, 0.6]), np.subtract.outer(x, x) ** 2
    log_noise = rng.multivariate_normal(np.full(6, -2.0), 9 * np.exp(-0.5 * squared / 0.5**2), count)
    lengthscale = np.exp(-2 + 0.5 * rng.normal(size=(count, 1, 1)))
    covariance = np.exp(-0.5 * squared / lengthscale**2) + np.exp(2 * log_noise)[..., None] * np.eye(6)
    weights = np.exp(-0.5 * (np.linalg.solve(covariance, y) @ y + np.linalg.slogdet(covariance)[1]))
    weights /= weights.sum()
    truth = weights @ (log_noise[:, 2] < -6)

    pair = [kernels.RBF(oracle.dist.LogNormal(-2.0, 0.5), 1.0), kernels.RBF(0.5, 3.0)]
    fit = bg.fit(bg.Model(models.heteroscedastic, kernel=pair, mean=[0.0, -2.0]), x, y, bg.NUTS(scheme=scheme))
    inside = 1.0 * (fit.to_arviz(predictive=False).posterior["t"].values[:, :, 2, 1] < -6)
    variance = (
        truth * (1 - truth) / arviz_adapter.ess(inside, "mean") + weights**2 @ ((log_noise[:, 2] < -6) - truth) ** 2
    )
    assert 4.5 * np.sqrt(variance) < truth / 2, "a chain that seldom gets there must fail"
    assert inside.mean() == pytest.approx(truth, abs=4.5 * np.sqrt(variance))
    assert fit.diagnostics.converged
