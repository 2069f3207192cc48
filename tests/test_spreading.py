"""Chains, folds, a report's candidates and calibration give the same numbers on other workers as in threads."""

import contextlib

import cloudpickle
import joblib
import numpy as np
import pytest
from joblib._parallel_backends import ThreadingBackend

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.reporting import choosing

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
X = np.linspace(0, 5, 12)
Y = np.sin(X) + 0.1 * np.cos(40 * X)


def chains():
    return bg.fit(models.gaussian, X, Y, bg.NUTS(warmup=20, draws=60)).state.mixture.theta


def folds():
    return bg.cross_validate(bg.fit(models.gaussian, X, Y, bg.Exact()), folds=3).elpd


def candidates():
    offered = choosing.candidates([models.gaussian], {"RBF": kernels.RBF(), "Linear": kernels.Linear()}, {})
    return choosing.choose(offered, X, Y, 0, every=True)[1].table["value"]


def calibration():
    return bg.calibrate(
        bg.Model(models.gaussian, kernel=kernels.RBF(2.0, 1.0), noise=0.1), X, bg.Exact(), simulations=10
    ).ranks


class Pickling(ThreadingBackend):
    """Every task and result is pickled, as for a cluster, but the worker shares this process's compiled code."""

    uses_threads = False
    sent = 0

    def submit(self, task, callback=None):
        def copied(value):
            return cloudpickle.loads(cloudpickle.dumps(value))

        Pickling.sent += 1
        return super().submit(lambda: copied([copied(each)[0](*copied(each)[1]) for each in task.items]), callback)


@contextlib.contextmanager
def pickling():
    before = Pickling.sent
    with joblib.parallel_config(Pickling(), n_jobs=2):
        yield
    assert Pickling.sent > before


@contextlib.contextmanager
def on_dask():
    distributed = pytest.importorskip("dask.distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.Client(**options), joblib.parallel_config("dask"), distributed.get_task_stream() as stream:
        yield
    assert stream.data


@pytest.mark.parametrize("workers", [pickling, pytest.param(on_dask, marks=pytest.mark.slow)])
@pytest.mark.parametrize("work", [chains, folds, candidates, calibration])
def test_other_workers_give_the_same_numbers(work, workers):
    with workers():
        found = work()
    np.testing.assert_array_equal(found, work())
