"""A setting given to ``choose`` takes effect if it is certified, and is refused if not."""

import pickle

import pytest

from ltt_sklearn.risks import Precision
from tests.helpers import calibrate
from tests.inputs.test_misreads import ESTIMATORS, LABELS, SCORES, assert_same_picks


@pytest.mark.parametrize("name", ["calibrator", "search", "certified selector"])
def test_a_chosen_lambda_takes_effect_only_if_it_is_certified(name):
    parameter = "max_lfdr" if "selector" in name else "threshold"
    grid = {parameter: [0.125, 0.25, 0.375, 0.625, 0.875]}
    fitted = ESTIMATORS[name]("precomputed", lambda_grid=grid).fit(SCORES, LABELS)
    other = next(each for each in fitted.certified_lambdas_ if each != fitted.best_lambda_)
    alone = ESTIMATORS[name]("precomputed", lambda_grid={parameter: [other[parameter]]})
    before = fitted.summary()
    with pytest.raises(AttributeError):
        fitted.best_lambda_ = other
    fitted.choose(other)
    with pytest.raises(ValueError, match="certified"):
        fitted.choose({parameter: 0.0123})
    for each in (fitted, pickle.loads(pickle.dumps(fitted))):
        assert each.best_lambda_ == other
        assert_same_picks(each, SCORES, alone.fit(SCORES, LABELS), SCORES)
        assert each.summary() != before
        assert str(other[parameter]) in each.summary()


def test_a_lambda_that_was_tested_and_failed_cannot_be_chosen():
    for grid in ([0.01], [0.01, 0.9]):
        fitted = calibrate(SCORES, LABELS, Precision(0.9), lambda_grid=grid)
        with pytest.raises(ValueError, match="certified"):
            fitted.choose({"threshold": 0.01})
