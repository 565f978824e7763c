"""Decline outliers, then predict a set: two risks on a 2-D grid, through FunctionRule.

The data is Alpaydin and Kaynak's handwritten digits. It needs the plot extra, and writes a picture
to the current directory.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.plotting import CertifiedRegionDisplay
from ltt_sklearn.risks import AbstentionRate, Coverage
from ltt_sklearn.rules import FunctionRule

X, y = load_digits(return_X_y=True)
X_train, X_rest, y_train, y_rest = train_test_split(X / 16, y, train_size=300, random_state=0)
X_cal, X_test, y_cal, y_test = train_test_split(X_rest, y_rest, train_size=1000, random_state=0)
model = LogisticRegression(max_iter=1000).fit(X_train, y_train)
neighbours = NearestNeighbors(n_neighbors=1).fit(X_train)


def outputs_of(X):
    """Return ten class probabilities, then the distance to the nearest training row."""
    return np.column_stack([model.predict_proba(X), neighbours.kneighbors(X)[0]])


def decline_then_predict(outputs, max_distance, threshold):
    return outputs[:, :10] >= threshold, outputs[:, 10] <= max_distance


# The grid may come from the training rows, but never from the calibration rows.
grid = {
    "max_distance": np.quantile(neighbours.kneighbors()[0], np.linspace(0.8, 1, 15)),
    "threshold": np.geomspace(0.01, 0.5, 20),
}
calibrator = LTTCalibrator(
    "precomputed",
    [AbstentionRate(0.1), Coverage(0.97)],
    rule=FunctionRule(decline_then_predict),
    lambda_grid=grid,
    random_state=0,
).fit(outputs_of(X_cal), y_cal)
print(calibrator.summary())
CertifiedRegionDisplay.from_estimator(calibrator).figure_.savefig("plot_two_stage.png", dpi=90)

outputs = outputs_of(X_test)
answered, sets = calibrator.answered(outputs), calibrator.predict_set(outputs)
covered = sets[np.arange(len(y_test)), y_test][answered]
print(f"\nHeld out: {1 - answered.mean():.1%} declined; of the rest, {covered.mean():.1%} covered")
print(f"by sets of {sets[answered].sum(axis=1).mean():.2f} digits on average.")
