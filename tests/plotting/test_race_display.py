import numpy as np
import pytest

from ltt_sklearn.model_selection import Race
from ltt_sklearn.plotting import RaceDisplay
from tests.validity.race import reader


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")
@pytest.mark.parametrize("budget", [None, 10])
def test_it_draws_each_candidate_at_its_cost(budget):
    tables = {"wrong": np.tile([True, False, False], (200, 1))}
    race = Race({0: 1, 1: 5, 2: 50}, {"wrong": 0.1}, budget=budget).fit(200, reader(tables))
    display = RaceDisplay.from_estimator(race)
    for ax, column in zip(display.axes_, ["wrong_estimate", "n_evaluations"], strict=True):
        lines = [line for line in ax.lines if line.get_linestyle() == "None"]
        drawn = {x: y for line in lines for x, y in line.get_xydata()}
        np.testing.assert_array_equal([drawn[cost] for cost in (1, 5, 50)], race.results_[column])
    labels = {text.get_text() for text in display.axes_[-1].get_legend().get_texts()}
    assert ({"Certified", "Best: 1"} <= labels) == (budget is None)
