"""Four guarantees on one classifier of handwritten digits (Alpaydin and Kaynak's data)."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import Accuracy, Coverage, PerGroup, Precision

X, y = load_digits(return_X_y=True)
X_train, X_rest, y_train, y_rest = train_test_split(X / 16, y, train_size=200, random_state=0)
X_cal, X_test, y_cal, y_test = train_test_split(X_rest, y_rest, train_size=1100, random_state=0)
model = LogisticRegression(max_iter=1000).fit(X_train, y_train)
print(f"The model alone is right on {model.score(X_test, y_test):.1%} of the held-out rows.\n")

selective = LTTCalibrator(model, Accuracy(0.98), random_state=0).fit(X_cal, y_cal)
answered = selective.answered(X_test)
accuracy = np.mean(selective.predict(X_test)[answered] == y_test[answered])
print(selective.summary())
print(f"Held out: {answered.mean():.1%} answered, {accuracy:.1%} of them correctly.\n")

nines = LTTCalibrator(model, Precision(0.9), pos_label=9, random_state=0).fit(X_cal, y_cal)
print(nines.summary())
print(f"Held out: precision {np.mean(y_test[nines.select(X_test)] == 9):.1%}.\n")

for risk in (Coverage(0.97), PerGroup(Coverage(0.9), by="y")):
    calibrator = LTTCalibrator(model, risk, random_state=0).fit(X_cal, y_cal)
    sets = calibrator.predict_set(X_test)
    covered = sets[np.arange(len(y_test)), y_test]
    print(calibrator.summary())
    print(f"Held out: {covered.mean():.1%} covered, {sets.sum(axis=1).mean():.2f} digits a set.\n")
