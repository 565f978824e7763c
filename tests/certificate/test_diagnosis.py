import re
import warnings

import numpy as np
import pytest

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.model_selection import required_sample_size
from ltt_sklearn.p_values import CentralLimit, HoeffdingBentkus
from ltt_sklearn.procedures import (
    Bonferroni,
    Fallback,
    FixedSequence,
    FWERProcedure,
    HammingGraph,
    Holm,
    ParetoTesting,
    SplitFixedSequence,
)
from ltt_sklearn.risks import (
    Coverage,
    MeanAbsoluteError,
    PerGroup,
    Precision,
    Recall,
    SelectionCost,
)


def diagnosis(scores, y, risk=None, params=None, **settings):
    calibrator = LTTCalibrator("precomputed", risk or Precision(0.9), **settings)
    with pytest.warns(NotCertifiedWarning) as caught:
        calibrator.fit(scores, y, **(params or {}))
    *lines, last = str(caught[0].message).splitlines()
    assert len(lines) <= 5 and "fresh rows" in last
    assert set(lines) <= set(calibrator.summary().splitlines())
    assert "fresh rows" in calibrator.summary()
    return calibrator.summary()


def flagged(right, wrong, unflagged=0):
    """Return rows scored 0.9, so many right and wrong, and negative rows scored 0.1."""
    counts = [right, wrong, unflagged]
    return np.repeat([0.9, 0.9, 0.1], counts), np.repeat([1, 0, 0], counts)


def test_five_rows_without_error_need_22():
    text = diagnosis(*flagged(5, 0, 5), lambda_grid=[0.5])
    assert "threshold=0.5" in text
    assert "5 of 5 flagged rows, or 100%, so p = 0.59, and it needed 0.1 or less" in text
    assert "Even with no error it takes 22 flagged rows" in text
    assert LTTCalibrator("precomputed", lambda_grid=[0.5]).fit(*flagged(22, 0, 22)).certified_
    assert "22 flagged rows" in diagnosis(*flagged(21, 0, 21), lambda_grid=[0.5])


def test_the_error_holds_the_diagnosis():
    with pytest.raises(NotCertifiedError, match="22 flagged rows"):
        LTTCalibrator("precomputed", lambda_grid=[0.5], on_failure="raise").fit(*flagged(5, 0, 5))


def test_the_level_is_that_of_the_procedure():
    text = diagnosis(*flagged(25, 0, 5), lambda_grid=[0.3, 0.4, 0.5, 0.6], procedure=Bonferroni())
    assert "needed 0.025 or less" in text


def test_a_weak_model_is_told_so_despite_a_lucky_top_row():
    rng = np.random.default_rng(0)
    scores, y = rng.random(3000), rng.integers(0, 2, 3000)
    y[np.argsort(scores)[-3:]] = 1
    text = diagnosis(scores, y)
    assert "The model falls short" in text
    assert "more rows may help" not in text


def test_a_model_that_falls_short_is_not_sent_to_choose_its_labels():
    scores = np.linspace(0, 1, 3000)
    y = (scores > 0.95) & (np.arange(3000) % 10 > 0)
    text = diagnosis(scores, y, Precision(0.99), lambda_grid=[0.1, 0.95])
    assert "The model falls short" in text
    assert "ActiveCalibrator" not in text


def test_a_handful_of_rows_does_not_condemn_the_model():
    text = diagnosis(*flagged(7, 1, 5), lambda_grid=[0.5])
    assert "too few rows to tell" in text
    assert "22 flagged rows" in text


def test_an_estimate_on_the_target_is_no_promise_of_help():
    assert "more rows may help" not in diagnosis(*flagged(900, 100), lambda_grid=[0.5])


def test_a_grid_at_which_no_row_counts():
    assert "There are no flagged rows to test" in diagnosis(*flagged(50, 0, 5), lambda_grid=[0.95])


def test_the_binding_risk_is_named():
    scores, y = np.repeat([0.9, 0.1, 0.1], [200, 200, 50]), np.repeat([1, 1, 0], [200, 200, 50])
    text = diagnosis(scores, y, [Precision(0.9), Recall(0.8)], lambda_grid=[0.5])
    assert (
        "The hardest target there is 'recall is at least 0.8': it had 200 of 400 positive rows"
        in text
    )
    assert "all the targets at once" in text


def test_the_binding_group_is_named():
    region = np.repeat(["north", "south"], [300, 6])
    risk = PerGroup(Recall(0.9), by="region")
    text = diagnosis(*flagged(306, 0), risk, {"region": region})
    assert "The hardest target there is 'recall in region 'south' is at least 0.9'" in text
    assert "region 'south' has 6 rows, and needs 22 positive rows" in text


def test_a_sequence_that_stops_at_its_start_is_blamed():
    text = diagnosis(*flagged(100, 0, 50), lambda_grid=[0.95, 0.5], procedure=FixedSequence())
    assert "closest setting was threshold=0.5" in text
    assert "FixedSequence never reached it, having stopped at threshold=0.95" in text
    assert "more rows may help" not in text


class Never(FWERProcedure):
    def reject(self, p_values, delta):
        return np.zeros(len(p_values), bool)


def test_a_procedure_that_names_no_level():
    text = diagnosis(*flagged(100, 0, 50), lambda_grid=[0.4, 0.5], procedure=Never())
    assert "would have needed 0.05 or less under Bonferroni" in text
    assert "Never never reached it" in text


@pytest.mark.parametrize(
    "procedure",
    [None, Holm(), Fallback(), HammingGraph(), ParetoTesting(), SplitFixedSequence()],
    ids=repr,
)
@pytest.mark.parametrize("n_rows", [2, 12])
@pytest.mark.parametrize(
    ("risk", "p_value"),
    [
        (Precision(0.9), None),
        (Recall(0.95), HoeffdingBentkus()),
        (SelectionCost(-0.9, false_cost=2, true_cost=-1), None),
        (Coverage(0.95), None),
        (MeanAbsoluteError(0.01, max_loss=1), None),
        (MeanAbsoluteError(0.01), CentralLimit()),
    ],
    ids=repr,
)
def test_every_failure_is_explained(risk, p_value, n_rows, procedure):
    scores, y = np.linspace(0.1, 0.9, n_rows), np.arange(n_rows) * 2 // n_rows
    if isinstance(risk, MeanAbsoluteError):
        scores, y = np.column_stack([scores, scores]), scores.copy()
    order = np.random.default_rng(0).permutation(n_rows)
    text = diagnosis(scores[order], y[order], risk, procedure=procedure, p_value=p_value)
    assert "closest setting" in text
    assert not re.search(r"\bnan\b", text)


@pytest.mark.parametrize("grid", [[0.7], None])
def test_following_the_advice_certifies_as_often_as_it_says(grid):
    rng = np.random.default_rng(0)

    def fit(n_rows, precision):
        scores = rng.random(n_rows)
        y = rng.random(n_rows) < np.where(scores >= 0.7, precision, 0.2)
        return LTTCalibrator("precomputed", Precision(0.8), lambda_grid=grid).fit(scores, y)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotCertifiedWarning)
        assert any("required_sample_size" in fit(60, 0.9).summary() for _ in range(10))
        flagged_rows = required_sample_size(Precision(0.8), expected=0.9, n_settings=grid and 1)
        passes = [fit(round(flagged_rows / 0.3), 0.9).certified_ for _ in range(200)]
    assert np.mean(passes) >= 0.8 - 2 * np.sqrt(0.8 * 0.2 / 200)
