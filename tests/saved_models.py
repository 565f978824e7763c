"""A user's own models and plug-ins, as the saved fixtures hold them.

The pickles name this module and its members, so rename nothing and change no behaviour. They stand
in for scikit-learn's models, whose pickles hold within one version only.
"""

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from ltt_sklearn.p_values import PValue
from ltt_sklearn.procedures import FWERProcedure
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.selection import LocalFDR


def column(X, index):
    return np.asarray(X.iloc[:, index] if hasattr(X, "iloc") else np.asarray(X)[:, index], float)


class MarginModel(ClassifierMixin, BaseEstimator):
    """A binary classifier on the first column, with no probabilities."""

    def __init__(self, scale=1.0):
        self.scale = scale

    def fit(self, X, y):
        self.classes_, values = np.unique(y), column(X, 0)
        low, high = (values[np.asarray(y) == label].mean() for label in self.classes_)
        self.centre_, self.slope_ = round((low + high) / 2, 2), round(high - low, 2)
        return self

    def decision_function(self, X):
        return self.scale * self.slope_ * (column(X, 0) - self.centre_)

    def predict(self, X):
        return self.classes_[(self.decision_function(X) > 0).astype(int)]


class ProbabilityModel(MarginModel):
    def predict_proba(self, X):
        chance = expit(self.decision_function(X)).round(6)
        return np.column_stack([1 - chance, chance])


class ColumnRegressor(RegressorMixin, BaseEstimator):
    """Predict one column, with the next one as its standard deviation."""

    def __init__(self, index=0):
        self.index = index

    def fit(self, X, y):
        self.is_fitted_ = True
        return self

    def predict(self, X, return_std=False):
        values = column(X, self.index)
        return (values, column(X, self.index + 1)) if return_std else values


class QuantileRegressor(ColumnRegressor):
    """Predict the first column, plus `index` times the second."""

    def predict(self, X):
        return column(X, 0) + self.index * column(X, 1)


class Misses(RiskFunction):
    binary = True

    def __init__(self, alpha):
        self.alpha = alpha

    def loss(self, outcome):
        return outcome.positive & ~outcome.selected


class Margin(DecisionRule):
    def decide(self, outputs, margin):
        return outputs >= 0.5, np.abs(outputs - 0.5) >= margin


class Hoeffding(PValue):
    def compute(self, summary, alpha, delta):
        return np.exp(-2 * summary.count * np.maximum(alpha - summary.mean, 0) ** 2)


class HalvingBudget(FWERProcedure):
    def reject(self, p_values, delta):
        return p_values <= delta / 2.0 ** np.arange(1, len(p_values) + 1)


class TrustTheModel(LocalFDR):
    def tabulate(self, scores, is_target):
        return [0, 1], [1, 0]


def at_least(outputs, cut):
    return outputs >= cut


def missed_amount(y, decision, amount):
    return amount * (y > decision)


def is_wrong(y, decision):
    return y != decision


def is_flagged(y, decision):
    return decision == 1


def side(X):
    return np.where(column(X, 1) > 0, "right", "left")


def fee(X):
    return 1 + 0.5 * np.tanh(column(X, 1))


def last_two(X):
    return np.asarray(X)[:, 1:]


def laplace(a, b):
    return np.exp(-np.abs(a - b).sum())


def first_column(X):
    return column(X, 0) - 1.25


def two_quantiles(X):
    return np.column_stack([column(X, 0) - column(X, 1), column(X, 0) + column(X, 1)])
