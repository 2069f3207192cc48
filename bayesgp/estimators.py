"""scikit-learn estimators, for pipelines and cross-validation. They need the `sklearn` extra."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesgp import inference, kernels, machines
from bayesgp.fits import Fit
from bayesgp.inference.approximations import Laplace, Method
from bayesgp.inference.defaults import DEFAULTS
from bayesgp.prediction.prediction import Prediction
from bayesgp.program import Model
from bayesgp.tables.encoding.frames import to_pandas
from bayesgp.terms import Representation
from bayesgp.utilities.errors import InputError

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("bayesgp.estimators needs scikit-learn 1.6 or later: pip install 'bayesgp[sklearn]'.") from error

__all__ = ["GPClassifier", "GPRegressor", "RVMClassifier", "RVMRegressor"]


class _Estimator(BaseEstimator):
    """Checks the data as scikit-learn expects. A frame keeps its column names, its text and its dates."""

    random_state: Any

    def _solve(self, model: Callable[..., Any], X: Any, y: Any, seed: int) -> Fit:
        """The fit. `model` is the usual one for this y."""
        raise NotImplementedError

    def _checked(self, X: Any, reset: bool) -> Any:
        X = to_pandas(X, "X")
        if isinstance(X, pd.DataFrame) and any(dtype.kind not in "biuf" for dtype in X.dtypes):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = validate_data(self, X, reset=reset, dtype=np.float64, ensure_min_samples=2 if reset else 1)
        return pd.DataFrame(X, columns=self.feature_names_in_) if hasattr(self, "feature_names_in_") else X

    def _column(self, y: Any) -> np.ndarray:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return column_or_1d(to_pandas(y, "y"), warn=True)

    def _fit(self, model: Callable[..., Any], X: Any, y: Any) -> Self:
        state = self.random_state
        seed = state if isinstance(state, Integral) else check_random_state(state).randint(2**31)
        self.fit_ = self._solve(model, X, y, int(seed))
        return self

    def _prediction(self, X: Any) -> Prediction:
        check_is_fitted(self, "fit_")
        return self.fit_.predict(self._checked(X, reset=False))


class _Regressor(RegressorMixin, _Estimator):
    def fit(self, X: Any, y: Any) -> Self:
        """Fit, and keep the result in `fit_`.

        Args:
            X: an array of shape (n, d), or a data frame.
            y: n numbers.

        Returns:
            The estimator.

        Raises:
            ValueError: the data or an option is wrong, or the model is one of classes.

        Example:
            >>> from bayesgp.estimators import GPRegressor
            >>> X, y = [[0], [1], [2], [3], [4], [5]], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> regressor = GPRegressor().fit(X, y)
            >>> regressor.fit_.method
            'Laplace'
        """
        self._fit(DEFAULTS["real"].for_machines, self._checked(X, reset=True), self._column(y))
        if self.fit_.state.target.labels:
            raise InputError(f"{self.fit_.model.name} is a model of classes. Use GPClassifier.")
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean of y.

        Args:
            X: m new rows, with the columns of the fit.
            return_std: add the standard deviation, which includes the noise.

        Returns:
            The mean, shape (m,), or the pair of it and the standard deviation.

        Raises:
            ValueError: the estimator is not fitted, or X has other columns.

        Example:
            >>> from bayesgp.estimators import GPRegressor
            >>> X, y = [[0], [1], [2], [3], [4], [5]], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> regressor = GPRegressor().fit(X, y)
            >>> mean, sd = regressor.predict([[1.5], [4.5]], return_std=True)
            >>> print(mean.round(1), sd.shape)
            [ 1.  -0.9] (2,)
        """
        prediction = self._prediction(X)
        return (prediction.mean, prediction.sd) if return_std else prediction.mean


class _Classifier(ClassifierMixin, _Estimator):
    def fit(self, X: Any, y: Any) -> Self:
        """Fit, and keep the result in `fit_`.

        Args:
            X: an array of shape (n, d), or a data frame.
            y: n labels.

        Returns:
            The estimator, with the sorted labels in `classes_`.

        Raises:
            ValueError: the data or an option is wrong, or the model is not one of these classes.

        Example:
            >>> from bayesgp import kernels
            >>> from bayesgp.estimators import GPClassifier
            >>> classifier = GPClassifier(kernels.RBF(2.0, 2.0)).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
            >>> classifier.classes_.tolist()
            ['a', 'b']
        """
        X, labels = self._checked(X, reset=True), self._column(y)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        self._fit(DEFAULTS["binary" if len(self.classes_) <= 2 else "classes"].for_machines, X, labels)
        if len(self.fit_.state.target.labels) != len(self.classes_):
            raise InputError(f"{self.fit_.model.name} is not a model of the {len(self.classes_)} classes in y.")
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`.

        Args:
            X: m new rows, with the columns of the fit.

        Returns:
            Shape (m, classes).

        Raises:
            ValueError: the estimator is not fitted, or X has other columns.

        Example:
            >>> from bayesgp import kernels
            >>> from bayesgp.estimators import GPClassifier
            >>> classifier = GPClassifier(kernels.RBF(2.0, 2.0)).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
            >>> classifier.predict_proba([[1.5]]).round(2).tolist()
            [[0.5, 0.5]]
        """
        return np.asarray(self._prediction(X).probs)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class.

        Args:
            X: m new rows, with the columns of the fit.

        Returns:
            m labels.

        Raises:
            ValueError: the estimator is not fitted, or X has other columns.

        Example:
            >>> from bayesgp import kernels
            >>> from bayesgp.estimators import GPClassifier
            >>> classifier = GPClassifier(kernels.RBF(2.0, 2.0)).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
            >>> classifier.predict([[0], [3]]).tolist()
            ['a', 'b']
        """
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]


class _GP(_Estimator):
    def __init__(
        self,
        kernel: kernels.Kernel | None = None,
        *,
        model: Callable[..., Any] | None = None,
        method: Method | None = None,
        approx: Representation | None = None,
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.model, self.method, self.approx = kernel, model, method, approx
        self.random_state = random_state

    def _solve(self, model: Callable[..., Any], X: Any, y: Any, seed: int) -> Fit:
        options = {name: value for name in ("kernel", "approx") if (value := getattr(self, name)) is not None}
        method = Laplace() if self.method is None else self.method
        return inference.fit(Model(model if self.model is None else self.model, **options), X, y, method, seed=seed)


class _RVM(_Estimator):
    def __init__(self, kernel: kernels.Kernel | None = None, *, basis: str = "kernel", random_state: Any = 0) -> None:
        self.kernel, self.basis, self.random_state = kernel, basis, random_state

    def _solve(self, model: Callable[..., Any], X: Any, y: Any, seed: int) -> Fit:
        if self.basis not in ("kernel", "features") or (self.basis == "features" and self.kernel is not None):
            raise InputError(f"basis must be 'kernel', or 'features' without a kernel, and is {self.basis!r}.")
        kernel = kernels.RBF() if self.kernel is None and self.basis == "kernel" else self.kernel
        found = machines.rvm(X, y, kernel, model=model, seed=seed)
        self.relevance_vectors_ = found.relevance_vectors
        return found


class GPRegressor(_GP, _Regressor):
    """Gaussian-process regression. After `fit`, `fit_` is the `bayesgp.Fit`.

    Args:
        kernel: `kernels.RBF()` if left out.
        model: a program or a `Model`; `models.gaussian` if left out.
        method: `Laplace()` if left out, which is exact for normal noise.
        approx: `Nystrom`, `Hilbert` or `Vecchia`, for many rows.
        random_state: the seed.

    Example:
        >>> from bayesgp.estimators import GPRegressor
        >>> X, y = [[0], [1], [2], [3], [4], [5]], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> regressor = GPRegressor().fit(X, y)
        >>> print(regressor.predict([[1.5], [4.5]]).round(1))
        [ 1.  -0.9]
    """


class GPClassifier(_GP, _Classifier):
    """Gaussian-process classification. After `fit`, `fit_` is the `bayesgp.Fit`.

    Args:
        model: by default `models.logistic` for two classes, and `models.softmax` for more.
        kernel, method, approx, random_state: as for `GPRegressor`.

    Example:
        >>> from bayesgp import kernels
        >>> from bayesgp.estimators import GPClassifier
        >>> classifier = GPClassifier(kernels.RBF(2.0, 2.0)).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
        >>> classifier.predict([[0], [3]]).tolist()
        ['a', 'b']
    """


class RVMRegressor(_RVM, _Regressor):
    """The relevance vector machine for regression. `relevance_vectors_` holds the rows, or columns, that it keeps.

    Args:
        kernel: `kernels.RBF()` if left out.
        basis: "kernel" selects training rows, and "features" selects columns of X.
        random_state: the seed.

    Example:
        >>> from bayesgp.estimators import RVMRegressor
        >>> X, y = [[0, 1], [1, 0], [2, 0], [3, 1], [4, 1], [5, 0]], [0.0, 2.1, 3.9, 6.1, 7.9, 10.0]
        >>> RVMRegressor(basis="features").fit(X, y).relevance_vectors_.tolist()
        [0]
    """


class RVMClassifier(_RVM, _Classifier):
    """The relevance vector machine for two or more classes.

    Args:
        kernel, basis, random_state: as for `RVMRegressor`.

    Example:
        >>> from bayesgp.estimators import RVMClassifier
        >>> X, y = [[-3], [-2], [-1], [1], [2], [3]], ["a", "a", "a", "b", "b", "b"]
        >>> RVMClassifier(basis="features").fit(X, y).predict([[-2], [2]]).tolist()
        ['a', 'b']
    """
