import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import gaussian_process
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.estimators import GPClassifier, GPRegressor, RVMClassifier, RVMRegressor

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (48, 2))
REAL = np.sin(X[:, 0]) + np.cos(X[:, 1]) + 0.1 * rng.standard_normal(48)
LABELS = np.where(X[:, 0] + 0.2 * rng.standard_normal(48) > 0, "right", "left")
TRAIN, TEST = slice(0, 32), slice(32, None)  # the sizes of three folds, so that nothing compiles twice


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (GPRegressor(), REAL),
        (RVMRegressor(), REAL),
        pytest.param(GPClassifier(), LABELS, marks=pytest.mark.slow),
        (RVMClassifier(), LABELS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_pipelines_cross_validate_and_pickle(estimator, y):
    pipeline = make_pipeline(StandardScaler(), estimator)
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    assert cross_val_score(pipeline, X, y, cv=3, error_score="raise").mean() > 0.85
    fitted = clone(pipeline).fit(X[TRAIN], y[TRAIN])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X[TEST]), fitted.predict(X[TEST]))


def fixed(lengthscale):
    return GPRegressor(kernels.RBF(lengthscale, 1.5), model=bg.Model(models.gaussian, noise=0.1, mean=0.0))


def test_the_regressor_matches_scikit_learns_own():
    parts = gaussian_process.kernels
    theirs = gaussian_process.GaussianProcessRegressor(2.25 * parts.RBF(0.8) + parts.WhiteKernel(0.01), optimizer=None)
    found, expected = (each.fit(X[TRAIN], REAL[TRAIN]).predict(X[TEST], True) for each in (fixed(0.8), theirs))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_grid_search_finds_the_length_scale():
    grid = {"kernel": [kernels.RBF(length, 1.5) for length in (0.01, 1.0, 100.0)]}
    search = GridSearchCV(fixed(1.0), grid, cv=3, refit=False, error_score="raise").fit(X, REAL)
    assert search.best_params_["kernel"].lengthscale == 1.0


def test_frames_keep_their_names_and_text():
    frame = pd.DataFrame({"x": X[:, 0], "side": LABELS})
    fitted = GPRegressor().fit(frame[TRAIN], REAL[TRAIN])
    expected = bg.fit(models.gaussian, frame[TRAIN], REAL[TRAIN], bg.Laplace()).predict(frame[TEST]).mean
    np.testing.assert_array_equal(fitted.predict(frame[TEST]), expected)
    assert fitted.feature_names_in_.tolist() == ["x", "side"]


def test_the_rvm_selects_features():
    fitted = RVMRegressor(basis="features").fit(X[TRAIN], 3 * X[TRAIN, 1] + 0.1 * REAL[TRAIN][::-1])
    assert 1 in fitted.relevance_vectors_ and set(fitted.relevance_vectors_) <= {0, 1}
    np.testing.assert_allclose(fitted.predict(X[TEST]), 3 * X[TEST, 1], atol=0.1)
    with pytest.raises(bg.InputError, match="basis"):
        RVMRegressor(kernels.RBF(), basis="features").fit(X, REAL)


def test_a_model_of_the_other_kind_is_refused():
    with pytest.raises(bg.InputError, match="GPClassifier"):
        GPRegressor(model=models.logistic).fit(X[TRAIN], REAL[TRAIN] > 0)
    with pytest.raises(bg.InputError, match="not a model of the 2 classes"):
        GPClassifier(model=models.gaussian).fit(X[TRAIN], REAL[TRAIN] > 0)


@pytest.mark.slow
@parametrize_with_checks([GPRegressor(), RVMRegressor(), GPClassifier(), RVMClassifier()])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)
