import os

import joblib
import numpy as np
import pytest

import bayesgp as bg
from bayesgp import kernels, machines, models
from bayesgp.machines import experts
from tests.machines import by_hand
from tests.machines.by_hand import AMPLITUDE, FIXED, LABELS, NEW, NOISE, X, Y


def parts_of(fit):
    form = fit.state.mixture.take(0)[1]
    parts = [rows[keep > 0] for rows, keep in zip(form.parts, form.keep)]
    assert sorted(np.concatenate(parts)) == list(range(len(X)))
    return parts


def combine(means, variances, robust=False):
    weights = 0.5 * np.log(AMPLITUDE**2 / variances) if robust else np.ones_like(variances)
    precision = np.sum(weights / variances, axis=0) + (1 - weights.sum(axis=0)) / AMPLITUDE**2
    return np.sum(weights * means / variances, axis=0) / precision, 1 / precision


def test_a_committee_of_one_is_the_full_gp():
    one, full = machines.committee(X, Y, experts=1), bg.fit(models.gaussian, X, Y, bg.Exact())
    for name in ("mean", "sd"):
        np.testing.assert_allclose(getattr(one.predict(NEW), name), getattr(full.predict(NEW), name), atol=1e-4)


def test_a_committee_of_one_is_corrected_as_the_full_gp_is():
    counts, method = np.round(np.exp(Y)), bg.Laplace(corrected=True)
    model = bg.Model(models.poisson, kernel=kernels.RBF(1.0, 1.0))
    one, full = machines.committee(X, counts, model, method, experts=1), bg.fit(model, X, counts, method)
    np.testing.assert_allclose(one.predict(NEW).latent.mean, full.predict(NEW).latent.mean, atol=1e-6)


@pytest.mark.slow
def test_a_softmax_committee_of_one_is_the_full_gp():
    y = np.digitize(Y, [-0.5, 0.5])
    one, full = (
        machines.committee(X, y, experts=1, **FIXED),
        bg.fit(bg.Model(models.softmax, **FIXED), X, y, bg.Laplace()),
    )
    np.testing.assert_allclose(one.predict(NEW).probs, full.predict(NEW).probs, atol=1e-7)


@pytest.mark.parametrize("robust", [False, True])
def test_uneven_parts_combine_by_the_formula(robust):
    fit = machines.committee(X, Y, experts=7, robust=robust, **FIXED, noise=NOISE)
    means, covariances = map(np.array, zip(*(by_hand.regression(X[rows], Y[rows]) for rows in parts_of(fit))))
    latent, expected = fit.predict(NEW).latent, combine(means, np.diagonal(covariances, axis1=1, axis2=2), robust)
    np.testing.assert_allclose([latent.mean, latent.sd**2], expected, atol=1e-8)
    far = fit.predict([[50.0, 50.0]]).latent
    np.testing.assert_allclose([far.mean[0], far.sd[0]], [0, AMPLITUDE], atol=1e-8)


def test_classifiers_combine_by_the_formula():
    fit = machines.committee(X, LABELS, experts=7, **FIXED)
    each = np.array([by_hand.logistic(X[rows], LABELS[rows] == "yes") for rows in parts_of(fit)])
    latent = fit.predict(NEW).latent
    np.testing.assert_allclose([latent.mean, latent.sd**2], combine(each[:, 0], each[:, 1]), atol=1e-6)


def learn_noise():
    return machines.committee(X, Y, method=bg.Exact("ml", starts=1), experts=7, **FIXED)


def test_the_shared_noise_maximises_the_summed_evidence():
    fit = learn_noise()
    noises = fit.summary().estimate["noise"] * np.array([0.99, 1.0, 1.01])
    totals = [sum(by_hand.log_evidence(X[rows], Y[rows], noise=noise) for rows in parts_of(fit)) for noise in noises]
    assert np.argmax(totals) == 1


def test_what_it_cannot_do_is_refused():
    with pytest.raises(bg.UnsupportedError, match="joint draws"):
        machines.committee(X, Y, experts=7, **FIXED, noise=NOISE).predict(NEW).sample(2)
    with pytest.raises(bg.UnsupportedError, match="Laplace"):
        machines.committee(X, Y, method=bg.MAP())
    with pytest.raises(bg.InputError, match="at most the number of rows"):
        machines.committee(X, Y, experts=61, **FIXED, noise=NOISE)
    with pytest.raises(bg.InputError, match="no option 'kernal'"):
        machines.committee(X, Y, kernal=kernels.RBF())


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_answer_though_a_worker_dies(monkeypatch, tmp_path):
    distributed = pytest.importorskip("distributed")
    expected, consult, log = learn_noise().predict(NEW).mean, experts._consult, tmp_path / "log"
    home = os.getpid()

    def fatal_once(surface, theta, near):
        """Notes each call, and ends its own worker in the middle of the tenth."""
        point = consult(surface, theta, near)
        with log.open("a") as file:
            file.write(f"{os.getpid()} {point.gradient.dtype}\n")
        if len(log.read_text().splitlines()) >= 10 and os.getpid() != home:
            try:
                log.with_name("killed").touch(exist_ok=False)
            except FileExistsError:
                return point
            os._exit(1)
        return point

    monkeypatch.setattr(experts, "_consult", fatal_once)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster), joblib.parallel_config("dask"):
        fit = learn_noise()
    workers, types = zip(*map(str.split, log.read_text().splitlines()))
    assert log.with_name("killed").exists()
    assert len(set(workers)) >= 2 and str(home) not in workers[:10]  # left with one worker, joblib works at home
    assert set(types) == {"float64"}
    np.testing.assert_allclose(fit.predict(NEW).mean, expected, atol=1e-10)
