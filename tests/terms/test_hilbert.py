import numpy as np
import pytest

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.utilities.runtime import float64
from tests.machines import by_hand
from tests.machines.by_hand import FIXED, LABELS, NEW, NOISE, X, Y
from tests.terms.building import prior_of

pytestmark = pytest.mark.filterwarnings("ignore:Hilbert.*misses")


def regress(size, boundary=2.5, **options):
    model = bg.Model(models.gaussian, **FIXED | options, noise=NOISE, approx=bg.Hilbert(size, boundary))
    return bg.fit(model, X, Y, bg.Exact())


def test_it_converges_to_the_dense_answer_and_warns_until_then():
    with pytest.warns(bg.ConvergenceWarning, match="size is too low"):
        coarse = regress(6)
    fine = regress(22)
    assert by_hand.distance(coarse) > 0.1
    assert by_hand.distance(fine) < 1e-4
    assert not fine.diagnostics.doubts
    assert bg.evidence(fine).value == pytest.approx(by_hand.log_evidence(), abs=1e-3)


def test_walls_close_to_the_data_warn():
    with pytest.warns(bg.ConvergenceWarning, match="Raise boundary"):
        regress(22, kernel=kernels.RBF(lengthscale=8.0, amplitude=1.5))


@pytest.mark.parametrize(
    ("kernel", "size", "tolerance"),
    [
        (kernels.Laplacian(lengthscale=0.7, amplitude=1.0, columns=0), 3000, 2e-3),
        (kernels.Matern32(lengthscale=np.array([0.7, 1.0]), amplitude=1.0, columns=[0, 2]), 100, 1e-3),
        (kernels.Matern52(lengthscale=1.0, amplitude=1.0), 40, 1e-3),
        (kernels.RBF(lengthscale=0.5, amplitude=1.0, columns=1) + kernels.Linear(amplitude=0.5), 50, 1e-9),
    ],
    ids=["Laplacian", "Matern32", "Matern52", "sum"],
)
def test_the_prior_covariance_is_the_kernel(kernel, size, tolerance):
    inputs = np.random.default_rng(0).uniform(-1, 1, (6, 3))
    resolved = kernel.resolve(kernels.base.Context(inputs, (0, 1, 2), 1.0, kernels.base.labels([kernel])))
    approx = bg.Hilbert(size, 5.0).settle(resolved, inputs)
    factor = float64(approx.build)([approx], prior_of([resolved], inputs)).formed.border[0]
    np.testing.assert_allclose(factor @ factor.T, kernel(inputs), atol=max(tolerance, 1e-7))


def test_a_classifier_matches_the_dense_one():
    fit = bg.fit(bg.Model(models.logistic, **FIXED, approx=bg.Hilbert(18, 2.5)), X, LABELS, bg.Laplace())
    latent = fit.predict(NEW).latent
    np.testing.assert_allclose([latent.mean, latent.sd**2], by_hand.logistic(), atol=1e-3)


def test_the_domain_is_fixed_at_the_fit():
    fit = regress(22)
    alone, beside = fit.predict(NEW[:1]), fit.predict(np.r_[NEW[:1], [[3.0, -3.0]]])
    assert alone.mean[0] == pytest.approx(beside.mean[0], abs=1e-12)
    with pytest.raises(bg.InputError, match="rows 1 lie outside the domain"):
        fit.predict([[0.0, 0.0], [0.0, 9.0]])


def test_no_array_is_n_by_n():
    x = np.linspace(0, 1, 5000)
    assert by_hand.most_numbers(bg.Model(models.gaussian, approx=bg.Hilbert(20)), x, np.sin(x)) <= 5000 * 21 * 10


def test_what_it_cannot_serve_is_refused():
    with pytest.raises(bg.UnsupportedError, match=r"Periodic.*Nystrom"):
        regress(6, kernel=kernels.Periodic(lengthscale=1.0, amplitude=1.0, period=1.0))
    with pytest.raises(bg.InputError, match="boundary"):
        bg.Hilbert(boundary=1.0)
    with pytest.raises(bg.InputError, match="Lower the rank or the size"):
        regress(1000)
