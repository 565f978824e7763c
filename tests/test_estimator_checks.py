"""scikit-learn's estimator checks, with the reason for each that cannot apply."""

import numpy as np
import pytest
from scipy.sparse import issparse
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.utils import check_array
from sklearn.utils.estimator_checks import parametrize_with_checks

from ltt_sklearn import FunctionClassifier, FunctionRegressor, LTTCalibrator
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.model_selection import LTTCalibratorCV
from ltt_sklearn.risks import Coverage, Precision

pytestmark = [
    pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning"),
    pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.SortedRowsWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


def because(reason, *checks):
    return {f"check_{name}": reason for name in checks}


def calibrator_failures(calibrator):
    if isinstance(calibrator.risk, Coverage):
        return {}
    failures = because("predict uses the certified λ, not the top score", "classifiers_train")
    if calibrator.risk is None:
        failures |= because("10 rows certify nothing, so no row is flagged", "classifiers_classes")
    return failures


@parametrize_with_checks(
    [
        LTTCalibrator(LogisticRegression(), Precision(0.5), cv=0.5),
        LTTCalibrator(LogisticRegression(), cv=0.5),
        LTTCalibrator(LogisticRegression(), Coverage(0.5), cv=0.5),
        LTTCalibrator(LinearRegression(), Coverage(0.5), cv=0.5),
    ],
    expected_failed_checks=calibrator_failures,
)
def test_calibrator(estimator, check):
    check(estimator)


def search_of(model):
    calibrator = LTTCalibrator(model, Coverage(0.5), cv=0.2)
    grid = {"estimator__fit_intercept": [True]}
    return LTTCalibratorCV(calibrator, grid, cv=3, error_score="raise")


def search_failures(search):
    failures = because("a column y is read without a warning", "supervised_y_2d")
    if isinstance(search.calibrator.estimator, LogisticRegression):
        failures |= because(
            "three splits of so few rows leave a class out of training",
            "n_features_in_after_fitting",
            "estimator_sparse_array",
            "estimator_sparse_matrix",
        )
    return failures


@parametrize_with_checks(
    [search_of(LogisticRegression()), search_of(LinearRegression())],
    expected_failed_checks=search_failures,
)
def test_search(estimator, check):
    check(estimator)


def first_column(X):
    X = check_array(X, accept_sparse="csr", ensure_all_finite=False)
    return np.nan_to_num((X.toarray() if issparse(X) else X)[:, 0])


def probability(X):
    return expit(first_column(X))


class Named:
    """A function whose repr has no address, so that every worker gives a test the same name."""

    def __init__(self, func):
        self.func = func

    def __call__(self, X):
        return self.func(X)

    def __repr__(self):
        return self.func.__name__


def function_failures(model):
    failures = because(
        "fit reads neither X nor y, as there is nothing to train",
        "classifiers_classes",
        "classifiers_regression_target",
        "classifiers_train",
        "complex_data",
        "estimators_empty_data_messages",
        "fit1d",
        "n_features_in",
        "n_features_in_after_fitting",
        "regressors_train",
        "supervised_y_2d",
        "supervised_y_no_nan",
    )
    if isinstance(model, FunctionClassifier):
        failures |= because(
            "the check expects four classes, and the function has two",
            "estimator_sparse_array",
            "estimator_sparse_matrix",
        )
    return failures | because(
        "calibrators share the model, so set_params refuses",
        "do_not_raise_errors_in_init_or_set_params",
        "set_params",
    )


@parametrize_with_checks(
    [
        FunctionClassifier(Named(probability), classes=[0, 1]),
        FunctionRegressor(Named(first_column)),
    ],
    expected_failed_checks=function_failures,
)
def test_function_model(estimator, check):
    check(estimator)


class ActiveFromLabels(ActiveCalibrator):
    """The checks pass labels to fit, which takes a function that looks them up."""

    def fit(self, X, y):
        return super().fit(X, np.asarray(y).take)


def active_failures(active):
    return (
        because("the model counts no features", "n_features_in", "n_features_in_after_fitting")
        | because("the model is not trained", "regressors_train")
        | because("y reaches fit only through the oracle", "supervised_y_2d", "requires_y_none")
        | because("the error says how many rows the target takes", "fit2d_1sample")
    )


@parametrize_with_checks(
    [ActiveFromLabels(FunctionRegressor(Named(first_column)), Coverage(0.5), budget=20)],
    expected_failed_checks=active_failures,
)
def test_active_calibrator(estimator, check):
    check(estimator)
