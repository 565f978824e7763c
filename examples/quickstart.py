"""Guarantee that a classifier catches at least 90% of malignant tumours.

The data is the Wisconsin diagnostic breast cancer set (Wolberg, Street and Mangasarian), which
comes with scikit-learn.
"""

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import Recall

data = load_breast_cancer()
X, y = data.data, data.target_names[data.target]
X_train, X_rest, y_train, y_rest = train_test_split(X, y, train_size=0.3, random_state=0)
X_cal, X_test, y_cal, y_test = train_test_split(X_rest, y_rest, train_size=0.6, random_state=0)

model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X_train, y_train)

screen = LTTCalibrator(model, Recall(at_least=0.9), delta=0.1, pos_label="malignant")
screen.fit(X_cal, y_cal)
print(screen.summary())

predicted = screen.predict(X_test)
print(f"\nOn {len(y_test)} held-out rows:")
print(f"  recall    {recall_score(y_test, predicted, pos_label='malignant'):.3f}")
print(f"  precision {precision_score(y_test, predicted, pos_label='malignant'):.3f}")
