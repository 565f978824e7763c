import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ltt_sklearn import IICOSSelector, LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.plotting import RiskCurveDisplay, StreamDisplay
from ltt_sklearn.risks import Precision
from ltt_sklearn.selection import Similarity

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 3))
Y = X[:, 0] + 0.5 * RNG.normal(size=3000) > 0.5
MODEL = LogisticRegression().fit(X[:500], Y[:500])
CALIBRATION = X[500:2000], Y[500:2000]
X, Y = X[2000:], Y[2000:]


def test_the_panels_follow_a_stream_fed_row_by_row():
    selector = IICOSSelector(
        MODEL, Precision(0.8), similarity=Similarity(fraction=0.7), n_select=25
    )
    display = StreamDisplay.from_estimator(selector.fit(*CALIBRATION), X, Y)
    stream, states = selector.start_stream(), []
    while not stream.done:
        if stream.update(X[stream.n_seen])[0]:
            precision = Y[stream.selected_indices].mean()
            states.append(
                (stream.n_seen, 1 - stream.estimated_risk, precision, stream.estimated_similarity)
            )
    seen, *expected = np.transpose(states)
    risk, similarity, count = display.axes_
    for line, values in zip([*risk.lines[:2], similarity.lines[0]], expected, strict=True):
        np.testing.assert_allclose(line.get_xydata()[:-1], np.column_stack([seen, values]))
    assert similarity.lines[-1].get_ydata()[0] == selector.max_similarity_
    assert count.lines[0].get_xydata()[-1].tolist() == [stream.n_seen, 25]


def test_without_labels_or_a_similarity():
    selector = IICOSSelector(MODEL).fit(*CALIBRATION)
    display = StreamDisplay.from_estimator(selector, X)
    assert len(display.axes_) == 2
    labels = [text.get_text() for text in display.ax_.get_legend().get_texts()]
    assert labels == ["Estimated", "Target: at most 0.1"]
    _, axes = plt.subplots(3)
    assert display.plot(axes[0]).ax_ is axes[0] and not axes[1].lines
    with pytest.raises(ValueError, match="one Axes or 2"):
        display.plot(axes)


def test_a_selector_that_failed_selects_nothing():
    with pytest.warns(NotCertifiedWarning):
        selector = IICOSSelector(MODEL, delta=0.1).fit(X[:40], Y[:40])
        display = StreamDisplay.from_estimator(selector, X, Y)
    assert display.ax_.get_title() == "Nothing was selected"


def test_a_certified_selector_has_a_curve():
    selector = IICOSSelector(MODEL, Precision(0.8), delta=0.1).fit(*CALIBRATION)
    display = RiskCurveDisplay.from_estimator(selector, bound="simultaneous")
    assert display.values[display.best_index] == selector.best_lambda_["max_lfdr"]
    assert display.objective[display.best_index] == selector.expected_stopping_time_


def test_each_display_refuses_the_wrong_estimator():
    with pytest.raises(ValueError, match="StreamDisplay"):
        RiskCurveDisplay.from_estimator(IICOSSelector(MODEL).fit(*CALIBRATION))
    with pytest.raises(TypeError, match="IICOSSelector"):
        StreamDisplay.from_estimator(LTTCalibrator(MODEL), X)
