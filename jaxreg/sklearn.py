"""scikit-learn estimators, thin over `jaxreg.fit`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
except ImportError as error:
    raise ImportError('jaxreg.sklearn needs scikit-learn: pip install ".[sklearn]".') from error
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxreg.errors import DataError, SeparationError, warn
from jaxreg.losses import as_loss
from jaxreg.model.fit import Fit, model_of
from jaxreg.model.fitting import fit
from jaxreg.penalties import ridge

SEPARATION_RIDGE = 1e-4


class _Estimator(BaseEstimator):
    loss: Any
    penalty: Any
    constraints: Any
    solver: Any
    fit_intercept: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Any, y: np.ndarray, weights: Any, penalty: Any) -> Self:
        names = getattr(self, "feature_names_in_", None)
        if weights is not None:
            weights = np.asarray(weights)
            if weights.shape != y.shape:
                raise DataError(f"sample_weight has shape {weights.shape}, but y has {y.shape}.")
        self.fit_: Fit = fit(
            X
            if names is None or not isinstance(X, np.ndarray)
            else pd.DataFrame(X, columns=names, copy=False),
            y,
            loss=self.loss,
            penalty=penalty,
            constraints=self.constraints,
            solver=self.solver,
            weights=weights,
            intercept=self.fit_intercept,
        )
        return self

    def _coefficients(self) -> tuple[Any, np.ndarray]:
        coef = self.fit_.coef.fillna(0).to_numpy(copy=True)
        return (coef[0], coef[1:]) if self.fit_intercept else (0.0, coef)

    def _predict(self, X: Any, kind: str) -> np.ndarray:
        check_is_fitted(self)
        # scikit-learn takes no NaN, and expects the predictions of `coef_`, with its zeros.
        model = model_of(self.fit_)
        whole = Fit(replace(model, predictor=replace(model.predictor, null=None)))
        return whole.predict(validate_data(self, X, reset=False, accept_sparse="csr"), kind)


class Regressor(RegressorMixin, _Estimator):
    """A regression with any loss, penalty and constraints. `fit_` is the `jaxreg.Fit`.

    Constraints name the columns of a DataFrame, or else x0, x1 and so on. A redundant column has
    0 in `coef_`.
    """

    def __init__(
        self,
        loss: Any = "squared",
        penalty: Any = None,
        constraints: Any = None,
        solver: Any = "auto",
        fit_intercept: bool = True,
    ) -> None:
        self.loss, self.penalty, self.constraints = loss, penalty, constraints
        self.solver, self.fit_intercept = solver, fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, y_numeric=True, accept_sparse="csr")
        self._fit(X, y, sample_weight, self.penalty)
        self.intercept_, self.coef_ = self._coefficients()
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(X, "mean")


class Classifier(ClassifierMixin, _Estimator):
    """A classifier for two classes, of which `classes_[1]` is the event. The loss sees 0 and 1.

    With `penalty="auto"` there is none, unless the classes are separated: it then warns and uses a
    weak ridge, so that one separated fold does not end a search. `penalty=None` raises instead.
    """

    def __init__(
        self,
        loss: Any = "logistic",
        penalty: Any = "auto",
        constraints: Any = None,
        solver: Any = "auto",
        fit_intercept: bool = True,
    ) -> None:
        self.loss, self.penalty, self.constraints = loss, penalty, constraints
        self.solver, self.fit_intercept = solver, fit_intercept

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr")
        check_classification_targets(y)
        self.classes_, events = np.unique(y, return_inverse=True)
        if len(self.classes_) > 2:
            raise DataError(
                f"Only binary classification is supported. y has {len(self.classes_)} classes."
            )
        if len(self.classes_) < 2:
            raise DataError("y has one class only, and a classifier needs two.")
        try:
            self._fit(X, events, sample_weight, None if self.penalty == "auto" else self.penalty)
        except SeparationError:
            if self.penalty != "auto":
                raise
            warn(f"The classes are separated, so ridge({SEPARATION_RIDGE:g}) keeps the fit finite.")
            self._fit(X, events, sample_weight, ridge(SEPARATION_RIDGE, standardize=True))
        intercept, coef = self._coefficients()
        self.intercept_, self.coef_ = np.array([intercept]), coef[None]
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Above 0 for the event: `eta`, or for a loss with no probability its mean less a half."""
        loss = as_loss(self.loss)
        if loss.link in ("logit", "probit") or not loss.predicts_response:
            return self._predict(X, "linear")
        return self._predict(X, "mean") - 0.5

    def predict(self, X: Any) -> np.ndarray:
        events = self.decision_function(X) > 0
        return self.classes_[events.astype(int)]

    @available_if(lambda self: as_loss(self.loss).binary)
    def predict_proba(self, X: Any) -> np.ndarray:
        chance = self._predict(X, "mean")
        return np.column_stack([1 - chance, chance])
