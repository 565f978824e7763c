"""Bound the false discovery and false negative rates of a multilabel model.

Each handwritten digit (Alpaydin and Kaynak's data) is read on a seven-segment display: its labels
are the segments that it lights. That is a segmentation mask of seven pixels.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import train_test_split
from sklearn.multioutput import MultiOutputClassifier

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import FalseDiscoveryRate, FalseNegativeRate

LIT = "abcdef bc abdeg abcdg bcfg acdfg acdefg abc abcdefg abcdfg"
SEGMENTS = np.array([[segment in digit for segment in "abcdefg"] for digit in LIT.split()])

X, digits = load_digits(return_X_y=True)
y = SEGMENTS[digits].astype(int)
X_train, X_rest, y_train, y_rest = train_test_split(X / 16, y, train_size=400, random_state=0)
X_cal, X_test, y_cal, y_test = train_test_split(X_rest, y_rest, train_size=900, random_state=0)
model = MultiOutputClassifier(LogisticRegression()).fit(X_train, y_train)

for risk in (FalseDiscoveryRate(0.03), [FalseDiscoveryRate(0.1), FalseNegativeRate(0.05)]):
    calibrator = LTTCalibrator(model, risk, random_state=0).fit(X_cal, y_cal)
    predicted = calibrator.predict(X_test)
    false_discoveries = 1 - precision_score(y_test, predicted, average="samples", zero_division=1)
    false_negatives = 1 - recall_score(y_test, predicted, average="samples")
    print(calibrator.summary())
    print(f"Held out: FDR {false_discoveries:.3f}, FNR {false_negatives:.3f}.\n")
