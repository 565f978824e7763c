import pickle
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone, is_classifier

from ltt_sklearn import (
    FunctionClassifier,
    FunctionRegressor,
    IICOSSelector,
    LTTCalibrator,
    learn_then_test,
)
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.risks import Accuracy, Coverage, Precision, Recall
from tests.helpers import assert_same_results, calibrate, class_scores, label_scores

SCORES, CODES = class_scores(600, 3)
CLASSES = ["fox", "cat", "dog"]
Y = np.array(CLASSES)[CODES]
LOGITS = (4 * np.log(SCORES.clip(1e-6)) + 8).round() / 4  # bfloat16 holds these exactly.


class StandIn:
    """Behaves as a torch tensor does when NumPy asks for its values."""

    def __init__(self, values, is_bfloat16=True, requires_grad=True):
        self.values, self.shape = np.asarray(values, np.float32), np.shape(values)
        self.is_bfloat16, self.requires_grad = is_bfloat16, requires_grad

    def detach(self):
        return StandIn(self.values, self.is_bfloat16, False)

    def cpu(self):
        return self

    def float(self):
        return StandIn(self.values, False, self.requires_grad)

    def numpy(self):
        if self.requires_grad:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad.")
        if self.is_bfloat16:
            raise TypeError("Got unsupported ScalarType BFloat16")
        return self.values

    def __array__(self, dtype=None, copy=None):
        return self.numpy()


@pytest.fixture(params=["stand-in", "torch"])
def tensor(request):
    if request.param == "stand-in":
        return StandIn
    torch = pytest.importorskip("torch")
    return lambda values: torch.tensor(values, dtype=torch.bfloat16, requires_grad=True)


def test_tensors_serve_as_outputs_everywhere(tensor):
    with pytest.raises((RuntimeError, TypeError)):
        np.asarray(tensor(LOGITS))
    rows, risk = np.arange(600), Accuracy(0.9)
    expected = calibrate(softmax(LOGITS, axis=1), CODES, risk)
    for func in (
        lambda X: tensor(LOGITS[X]),
        lambda X: [tensor(LOGITS[row]) for row in X],
        lambda X: [[tensor(logit) for logit in LOGITS[row]] for row in X],
        lambda X: SimpleNamespace(logits=tensor(LOGITS[X])),
    ):
        model = FunctionClassifier(func, classes=[0, 1, 2], output="logits")
        assert_same_results(expected, calibrate(rows, CODES, risk, None, model, batch_size=250))

    margin, y = LOGITS[:, 0], CODES == 0
    expected = calibrate(margin, y, Precision())
    own = SimpleNamespace(decision_function=lambda X: tensor(margin[X]))
    assert_same_results(expected, calibrate(rows, y, Precision(), None, own))
    given = calibrate(tensor(margin), tensor(y * 1.0), Precision(), batch_size=250)
    assert np.array_equal(given.select(tensor(margin)), expected.select(margin))
    assert np.array_equal(expected.certificate_.predict(tensor(margin)), expected.predict(margin))
    assert np.array_equal(FunctionRegressor(tensor).predict(margin[:, None]), margin)
    assert learn_then_test(tensor(np.zeros((99, 1))), alpha=0.1).certified.all()
    screen = IICOSSelector("precomputed", Precision(0.6), target=True).fit(tensor(margin), y)
    assert np.array_equal(screen.select(tensor(margin)), screen.select(margin))


def test_an_oracle_may_answer_with_tensors(tensor):
    margin, y = LOGITS[:, 0], (CODES == 0) * 1.0
    active = ActiveCalibrator("precomputed", Precision(0.6), budget=50, random_state=0)
    expected = active.fit(margin, y.take).labels_
    for oracle in (lambda rows: tensor(y[rows]), lambda rows: [tensor(y[row]) for row in rows]):
        assert active.fit(tensor(margin), oracle).labels_ == expected


def test_a_function_gets_its_rows_untouched_and_is_never_copied():
    class Client:
        def __init__(self):
            self.lock, self.batches = threading.Lock(), []  # A lock cannot be copied.

        def ask(self, texts):
            self.batches.append(texts)
            return [SCORES[int(text)].tolist() for text in texts]

    client, texts = Client(), [str(row) for row in range(600)]
    model = FunctionClassifier(client.ask, classes=CLASSES)
    gate = clone(LTTCalibrator(model, Accuracy(0.9), batch_size=400)).fit(texts, Y)
    assert client.batches == [texts[:400], texts[400:]]
    assert gate.estimator_ is clone(model) is model and is_classifier(gate)
    answered = gate.answered(texts)
    assert np.array_equal(gate.predict(texts)[answered], model.predict(texts)[answered])
    with pytest.raises(ValueError, match="Make a new one"):
        model.set_params(output="logits")
    with pytest.raises(ValueError, match="cv='prefit'"):
        LTTCalibrator(model, cv=0.3).fit(texts, Y)


def test_each_kind_of_output():
    margin, two = LOGITS[:, 0], {"classes": ["yes", "no"]}
    chances = np.column_stack([1 - expit(margin), expit(margin)])
    labels = np.where(margin > 0, "no", "yes")
    assert np.array_equal(FunctionClassifier(**two).predict_proba(expit(margin)), chances)
    for output, X in [("logits", margin[:, None]), ("scores", margin), ("labels", list(labels))]:
        model = pickle.loads(pickle.dumps(FunctionClassifier(output=output, **two)))
        assert np.array_equal(model.predict(X), labels)
        assert hasattr(model, "predict_proba") == (output == "logits")
    model = FunctionClassifier(classes=CLASSES, output="logits")
    assert model.predict_proba([[1000, -np.inf, 1000]]).tolist() == [[0.5, 0, 0.5]]


def test_multilabel_logits_get_a_sigmoid_each():
    scores, y = label_scores()
    logits = np.log(scores.clip(1e-9)) - np.log((1 - scores).clip(1e-9))
    model = FunctionClassifier(classes=list("abcdef"), output="logits", multilabel=True)
    tagger = calibrate(logits, y, Recall(0.8), None, model)
    assert model.predict_proba(logits) == pytest.approx(scores, abs=1e-8)
    assert np.array_equal(tagger.predict(logits), scores >= tagger.best_lambda_["threshold"])


def test_a_frame_of_outputs_goes_by_its_names():
    frame = pytest.importorskip("pandas").DataFrame(SCORES, columns=CLASSES)
    model = FunctionClassifier(classes=CLASSES)
    assert np.array_equal(model.predict_proba(frame[sorted(CLASSES)]), SCORES)


def test_a_regressor_gets_intervals():
    X = np.random.default_rng(0).normal(size=(300, 2))
    ranges = LTTCalibrator(FunctionRegressor(lambda rows: rows[:, :1])).fit(X, X.sum(axis=1))
    assert_same_results(ranges, calibrate(X[:, 0], X.sum(axis=1), Coverage(0.9)))


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (FunctionClassifier(classes=CLASSES), LOGITS, 'output="logits"'),
        (FunctionClassifier(classes=CLASSES), SCORES[:, :2], "there are 3 classes"),
        (FunctionClassifier(classes=CLASSES), Y, "must be numbers"),
        (FunctionClassifier(classes=CLASSES), SCORES * np.nan, "NaN"),
        (FunctionClassifier(classes=CLASSES, output="logit"), LOGITS, "output must be one of"),
        (FunctionClassifier(classes=CLASSES[:2], output="labels"), Y, "does not know"),
        (FunctionClassifier(classes=["cat", "cat"]), SCORES, "distinct labels"),
        (FunctionClassifier(lambda X: X[0], classes=CLASSES), SCORES, "a batch of rows"),
    ],
)
def test_bad_outputs_are_named(model, X, message):
    with pytest.raises(ValueError, match=message):
        LTTCalibrator(model, Accuracy()).fit(X, Y)


def test_one_column_of_logits_is_pointed_to_the_wrapper():
    with pytest.raises(ValueError, match='output="logits"'):
        LTTCalibrator("precomputed", Coverage()).fit(LOGITS[:, 0], CODES == 0)


def test_a_table_of_logits_gets_a_caution_and_other_scores_do_not():
    margins = np.column_stack([-LOGITS[:, 0], LOGITS[:, 0]])
    assert 'output="logits"' in calibrate(LOGITS, CODES, Coverage()).summary()
    for scores, y in [(SCORES, CODES), (np.log(SCORES + 1e-9), CODES), (margins, CODES == 0)]:
        assert not calibrate(scores, y, Coverage()).certificate_.cautions
