"""Data at the edge of what a noise model or a kernel can hold."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import optimize, stats

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.posterior import Mixture
from tests.hard_inputs.cases import NEW, NOISE, REAL, SIGNAL, Case, N, X, assert_finite, over, plain
from tests.states import with_outcome

slow = pytest.mark.slow


@over("binary", "softmax")
def test_separable_classes(case):
    codes = np.arange(N) % (case.y.max() + 1)
    apart = X / 4 + 5 * np.c_[codes == 1, codes == 2]
    fit = case.fit(apart, codes)
    assert fit.diagnostics.max_rhat < 1.05 if fit.diagnostics.max_rhat else fit.diagnostics.converged
    right = fit.predict(apart[:16]).probs[np.arange(16), codes[:16]]
    # Laplace's Gaussian sits at the mode, far below the mass, and so is timid here. Kuss & Rasmussen (2005).
    assert right.min() > (0.7 if case.method == "Laplace" else 0.9)


@pytest.mark.parametrize("method", ["Laplace", *(pytest.param(name, marks=slow) for name in ("EP", "NUTS"))])
def test_student_t_with_little_noise_is_right(method):
    x, new = np.linspace(0, 6, 80), np.linspace(0.5, 5.5, 16)
    fit = Case("student_t", method).fit(x, np.sin(x) + 0.007 * np.random.default_rng(0).standard_normal(80))
    assert_finite(fit, new)
    assert np.max(np.abs(fit.predict(new).mean - np.sin(new))) < 0.01


@over("student_t", "laplacian", "huber")
def test_gross_outliers(case):
    spoilt = REAL + 30 * NOISE * np.isin(np.arange(N), [5, 18, 31])
    found, clean = case.fit(X, spoilt).predict(NEW).latent, plain(case).predict(NEW).latent
    normal = Case("gaussian", "Exact").fit(X, spoilt).predict(NEW).mean
    robust_shift, normal_shift = (np.sqrt(np.mean((mean - clean.mean) ** 2)) for mean in (found.mean, normal))
    assert robust_shift < NOISE < normal_shift
    assert np.all(found.sd > 0) or case.method == "MAP"


@pytest.mark.slow
def test_student_t_has_no_sd_at_two_degrees_of_freedom():
    for df in (2.0, 1.5):
        found = Case("student_t", "Laplace").fit(X, REAL, df=df).predict(NEW)
        assert np.isposinf(found.sd).all() and np.isfinite(found.mean).all()
    cauchy = Case("student_t", "Laplace").fit(X, REAL, df=1.0).predict(NEW)
    with pytest.raises(bg.UnsupportedError, match="no finite mean"):
        _ = cauchy.mean


@over("count")
def test_large_counts(case):
    counts = np.random.default_rng(0).poisson(20_000 * np.exp(0.1 * SIGNAL))
    expected = 20_000 * np.exp(0.1 * (np.sin(NEW[:, 0]) + 0.3 * NEW[:, 1]))
    np.testing.assert_allclose(case.fit(X, counts).predict(NEW).mean, expected, rtol=0.02)


@over("count")
def test_counts_that_are_all_zero(case):
    found = case.fit(X, np.zeros(N)).predict(NEW)
    # The rate has a heavy tail, which one draw can carry. The probability of a count is bounded, and so is its error.
    rate = -found.log_prob(np.zeros(len(NEW))) if case.samples else found.mean
    assert np.all((rate > 0) & (rate < 3 / N))  # the rule of three


@over()
def test_joint_draws_on_a_dense_grid_with_repeats(case):
    line = np.linspace(X[0], X[1], 100)
    found = plain(case).predict(np.r_[X, line, X[:1]])
    draws = found.latent.sample(4)
    assert np.isfinite(draws).all() and np.all(found.latent.sd >= 0)
    np.testing.assert_allclose(draws[:, 0], draws[:, -1], atol=5e-3 * np.std(draws))


@pytest.mark.parametrize(
    "case",
    [
        Case("gaussian", "Exact"),
        *(
            pytest.param(Case(*pair), marks=slow)
            for pair in [("gaussian", "NUTS"), ("poisson", "Laplace"), ("probit", "EP"), ("student_t", "NUTS")]
        ),
    ],
    ids="-".join,
)
def test_far_from_the_data_the_prior_returns(case):
    far = case.fit(X, case.y, kernel=kernels.RBF(1.0, 2.0), mean=3.0).predict([[100.0, 100.0]]).latent
    np.testing.assert_allclose([far.mean, far.sd], [[3.0], [2.0]], rtol=1e-9)


def test_two_length_scales_give_a_mixture():
    def model(lengthscale):
        return bg.Model(models.gaussian, kernel=kernels.RBF(lengthscale, 1.0), noise=NOISE, mean=0.0)

    fit, lengths = bg.fit(model(dist.LogNormal(0, 1)), X, REAL, bg.Exact()), np.array([0.1, 30.0])
    program, form = fit.state.program, fit.state.mixture.latent
    mixture = Mixture(program, (np.log(lengths)[:, None] - program.centre) / program.scale, np.full(2, 0.5), form)
    found = with_outcome(fit, mixture=mixture).predict(NEW)

    def exact(length):
        K, cross = (np.exp(-0.5 * np.sum((X[:, None] - Z) ** 2, axis=2) / length**2) for Z in (X, NEW))
        weights = np.linalg.solve(K + NOISE**2 * np.eye(N), cross)
        return REAL @ weights, np.sqrt(1 + NOISE**2 - np.sum(cross * weights, axis=0))

    means, sds = np.stack([exact(length) for length in lengths], axis=1)
    np.testing.assert_allclose(found.sd**2, np.mean(sds**2, axis=0) + np.var(means, axis=0), rtol=1e-8)
    upper = [
        optimize.brentq(lambda y, m=m, s=s: stats.norm.cdf(y, m, s).mean() - 0.9, -9, 9) for m, s in zip(means.T, sds.T)
    ]
    np.testing.assert_allclose(found.quantile(0.9), upper, atol=1e-7)


@pytest.mark.parametrize("method", ["EP", *(pytest.param(name, marks=slow) for name in ("NUTS", "Gibbs", "SMC"))])
def test_probit_on_independent_points_has_the_evidence_of_coin_tosses(method):
    case = Case("probit", method)
    found = bg.evidence(case.fit(X, case.y, kernel=kernels.RBF(1e-4, 1.5), mean=0.0))
    assert found.se < 0.25 and found.value == pytest.approx(N * np.log(0.5), abs=max(1e-6, 4 * found.se))


def every_kernel(d):
    centres = dist.Normal(np.linspace(-1, 1, 3 * d).reshape(3, d), 1.0).to_event(1)
    simple = [getattr(kernels, name) for name in ("RBF", "Laplacian", "Matern32", "Matern52", "Spherical", "Spline")]
    return [
        *(kernel(1.3, 1.0) for kernel in simple),
        kernels.RationalQuadratic(1.3, 1.0, alpha=0.5),
        kernels.Periodic(0.8, 1.0, period=1.7),
        kernels.Linear(1.0),
        kernels.Polynomial(1.0, degree=3, offset=0.5),
        kernels.Features(abs, amplitude=1.0),
        kernels.ConditionalExpectation(
            dist.MixtureSameFamily(dist.Categorical(np.full(3, 1 / 3)), centres), amplitude=1
        ),
        kernels.Constant(1.0),
        kernels.White(1.0),
        kernels.Coefficients(amplitude=1.0),
        kernels.Group(0, 1.0),
        kernels.Graph([(0, 1), (1, 2), (0, 2), (2, 3)], 0, 1.0, 0.99),
    ]


@pytest.mark.parametrize("d", [2, pytest.param(3, marks=slow)])
def test_every_kernel_is_positive_semi_definite(d):
    points, found = np.random.default_rng(d).uniform(-2, 2, (100, d)), every_kernel(d)
    points[:20, 0] = np.arange(20) % 5  # shared levels, four of which are nodes of the graph
    assert {type(kernel).__name__ for kernel in found} == set(kernels.__all__) - {"Kernel"}
    for kernel in found:
        K = kernel(points)
        assert np.linalg.eigvalsh(K)[0] > -1e-10 * np.trace(K), kernel
