"""The closed form as a scikit-learn estimator. It needs the `sklearn` extra."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from truepost.analytic.gaussian import solve
from truepost.analytic.refusals import UndeterminedError
from truepost.arrays import Array
from truepost.features.limits import require_width
from truepost.labels import align, is_counting, is_default, labels_along
from truepost.model import Model
from truepost.model.choices import choose_noise_sd, choose_precision, choose_priors
from truepost.model.noise import ConstantNoise
from truepost.model.units import BareColumns
from truepost.posterior import LinearPrediction, Predictions
from truepost.regression import FitWarning
from truepost.spec import LARGEST_VALUE, Rows, SumOverRows
from truepost.summaries.summary import Summary
from truepost.threads import one_blas_thread

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.exceptions import NotFittedError
    from sklearn.utils import assert_all_finite
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("truepost.sklearn needs scikit-learn: pip install scikit-learn") from error

__all__ = ["EXPECTED_FAILED_CHECKS", "BayesianRegressor"]

# For `check_estimator(..., expected_failed_checks=EXPECTED_FAILED_CHECKS)`.
EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Weights are precisions, not counts: a row of weight 2 is one row with half the noise "
        "variance, and tells less about the noise than two rows do."
    )
}


class BayesianRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Exact Bayesian linear regression, with the priors of `truepost.fit(..., shrink=True)`.

    After fitting, `coef_` and `intercept_` are posterior means. A `sample_weight` is a precision,
    and a row of weight 0 says nothing. `partial_fit` gives the same result as one `fit`.

    Where X and y, or the weights, both have labels, those pair the rows. Row numbers never do,
    since a transformer leaves them in place of the labels, and cross-validation then splits them.

    Args:
        prior_precision: α, for the prior N(0, α⁻¹I) on all the weights. 0 is a flat prior.
        prior_sd: The same prior, by its sd 1/√α. Without either, the sd is learned.
        noise_sd: σ, if it is known.
        noise_precision: The same noise, as β = 1/σ².
        fit_intercept: Whether to add a constant feature.

    >>> model = BayesianRegressor(prior_sd=1, noise_sd=1).fit([[-1], [0], [1]], [0, 1, 5])
    >>> model.predict([[2]]).round(3)
    array([4.833])
    """

    def __init__(
        self,
        *,
        prior_precision: float | None = None,
        prior_sd: float | None = None,
        noise_sd: float | None = None,
        noise_precision: float | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.prior_precision = prior_precision
        self.prior_sd = prior_sd
        self.noise_sd = noise_sd
        self.noise_precision = noise_precision
        self.fit_intercept = fit_intercept

    @one_blas_thread()
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit these rows, and forget any earlier ones.

        Args:
            X: The (rows, columns) predictors.
            y: The response, or a column for each of several.
            sample_weight: Each row's precision.

        >>> BayesianRegressor(prior_precision=0, noise_sd=1).fit([[0], [1]], [1, 3]).coef_.round(3)
        array([2.])
        """
        self._solutions = ()
        rows, self._summary = self._summarise(X, y, sample_weight, reset=True)
        self._solve(lambda of: of(replace(rows, design=self._design(rows.design))))
        return self

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows. The first ones may be too few to predict from, and are kept all the same.

        Args:
            X: The (rows, columns) predictors.
            y: The response, or a column for each of several.
            sample_weight: Each row's precision.

        >>> model = BayesianRegressor(prior_precision=0, noise_sd=1)
        >>> model.partial_fit([[0]], [1]).partial_fit([[1]], [3]).coef_.round(3)
        array([2.])
        """
        first = not hasattr(self, "_summary")
        _, summary = self._summarise(X, y, sample_weight, reset=first)
        if not first and summary.origin.shape != self._summary.origin.shape:
            raise ValueError("y must have as many outputs as it had before.")
        self._summary = summary if first else self._summary + summary
        try:
            self._solve()
        except UndeterminedError as error:
            self._solutions, self._not_yet = (), str(error)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Give the predictive mean at each row.

        Args:
            X: The (rows, columns) predictors.
            return_std: Whether to give the sd of a new observation too.

        >>> model = BayesianRegressor(prior_sd=1, noise_sd=1).fit([[-1], [0], [1]], [0, 1, 5])
        >>> np.round(model.predict([[2]], return_std=True), 3).tolist()
        [[4.833], [1.607]]
        """
        prediction = self.predict_distribution(X)
        mean = prediction.mean
        return (mean, np.sqrt(prediction.variance)) if return_std else mean

    def predict_distribution(self, X: Any) -> LinearPrediction | Predictions:
        """Give the prediction with its `epistemic_variance`, `aleatoric_variance` and `interval`.

        Args:
            X: The (rows, columns) predictors.

        >>> model = BayesianRegressor(prior_sd=1, noise_sd=1).fit([[-1], [0], [1]], [0, 1, 5])
        >>> model.predict_distribution([[2]]).epistemic_variance.round(3)
        array([1.583])
        """
        if hasattr(self, "_not_yet") and not self._solutions:
            raise NotFittedError(self._not_yet)
        check_is_fitted(self)
        design = self._design(validate_data(self, X, reset=False, dtype=np.float64))
        rows = Rows.to_predict(design)
        if (labels := labels_along(X)) is not None and is_default(labels):
            labels = None
        parts = {
            f"y{k}": replace(solution.predict(rows), row_labels=labels)
            for k, solution in enumerate(self._solutions)
        }
        if self._one_dimensional:
            return parts["y0"]
        return Predictions(parts, range(len(parts)) if self._outputs is None else self._outputs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Give the R² of the predictive mean, with any labelled rows paired by their labels."""
        check_is_fitted(self)
        return super().score(X, *self._aligned(X, y, sample_weight))

    def __sklearn_is_fitted__(self) -> bool:
        return bool(getattr(self, "_solutions", ()))

    def _design(self, x: Any) -> Array:
        return np.column_stack([np.ones(len(x)), x]) if self.fit_intercept else x

    def _aligned(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
        if self._outputs is not None and len(self._outputs) > 1:
            y = align(y, [None, self._outputs], "the columns of y", "the earlier y")
        return _by_rows(y, X, "y"), _by_rows(sample_weight, X, "sample_weight")

    def _summarise(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> tuple[Rows, Summary]:
        """The rows, with no column of ones, and their summary, with one."""
        if reset:
            self._outputs = labels_along(y, 1)
        y, sample_weight = self._aligned(X, y, sample_weight)
        options: dict[str, Any] = {"multi_output": True, "y_numeric": True, "dtype": np.float64}
        # Looking at every value would take as long as the fit, and the summary shows a bad one.
        x, y = validate_data(self, X, y, reset=reset, ensure_all_finite=False, **options)
        x, y = np.asarray(x), np.asarray(y, dtype=float)
        require_width(x.shape[1], "X")
        if reset:
            self._one_dimensional = y.ndim == 1
        weights: Any = np.broadcast_to(1.0, len(y))
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
            if weights.shape != (len(y),):
                raise ValueError(f"sample_weight has shape {weights.shape}, for {len(y)} rows.")
            if (weights < 0).any() or not weights.any():
                raise ValueError("Sample weights are precisions: none negative, and not all zero.")
        rows = Rows(x, y.reshape(len(y), -1), weights.astype(float, copy=False))
        rows = rows if sample_weight is None else rows[weights > 0]
        with np.errstate(all="ignore"):
            summary = Summary.of(rows)
            suspect = not np.abs(summary.raw).max() <= LARGEST_VALUE
        if suspect or sample_weight is not None:
            assert_all_finite(x, input_name="X")
            if max(np.abs(x).max(), np.abs(y).max()) > LARGEST_VALUE:
                raise ValueError("Values beyond 1e100 cannot be squared and summed: rescale them.")
        return rows, summary.with_intercept() if self.fit_intercept else summary

    def _solve(self, again: SumOverRows | None = None) -> None:
        count: int = self.n_features_in_  # type: ignore[attr-defined]
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(count)])
        features = ("Intercept",) * bool(self.fit_intercept) + tuple(names)
        outputs = len(self._summary.origin) - len(features)
        responses = ("y",) if outputs == 1 else tuple(f"y{k}" for k in range(outputs))
        columns = BareColumns(features, responses, bool(self.fit_intercept))
        precision = choose_precision(self.prior_sd, self.prior_precision)
        priors = choose_priors(columns, precision=precision, shrink=precision is None or None)
        noise = ConstantNoise(sd=choose_noise_sd(self.noise_sd, self.noise_precision))
        try:
            self._solutions = solve(Model(columns, priors, noise), self._summary, again)
        except UndeterminedError as error:
            raise UndeterminedError(f"With n_samples={self._summary.rows}: {error}") from None
        for solution in self._solutions:
            if message := solution.typical.lost_digits():
                warnings.warn(message, FitWarning, stacklevel=3)
        means = np.array([solution.posterior.mean for solution in self._solutions])
        means = means[0] if self._one_dimensional else means
        self.coef_ = means[..., -count:]
        self.intercept_ = means.T[0] if self.fit_intercept else 0.0


def _by_rows(values: Any, X: Any, what: str) -> Any:
    own, rows = labels_along(values), labels_along(X)
    if own is None or rows is None:
        return values
    try:
        moved = align(values, [rows], what, "X")
        if moved is values or not is_counting(rows):
            return moved
    except ValueError:
        if not {own.dtype.kind, rows.dtype.kind} & set("iu"):
            raise
    warnings.warn(
        f"X and {what} have different indexes, and one may only number the rows. As in all of "
        "scikit-learn, they are paired by position: if that is right, reset both indexes.",
        FitWarning,
        stacklevel=5,
    )
    return values
