"""Least favourable problems for cascades and quantile intervals."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import norm

from ltt_sklearn.risks import Accuracy, Agreement, Coverage
from ltt_sklearn.rules import Cascade, QuantileInterval
from tests.validity.controls import NO_CORRECTION, NO_MARGIN
from tests.validity.problems import GOOD, HardProblem, always


def flat_cascade(n_models, n_rows, rng):
    """Each model's accuracy is just short of 0.8 at any confidence. Class 1 has all the errors."""
    y = rng.random(n_rows) < 0.4
    is_wrong = y[:, None] & (rng.random((n_rows, n_models)) < (1 - GOOD) / 0.4)
    confidence = rng.uniform(0.5, 1, (n_rows, n_models))
    return np.where(y[:, None] != is_wrong, confidence, 1 - confidence), y


def cheap_models_differ(n_models, n_rows, rng):
    """Each cheap model differs from the last in 40% of the rows, at any confidence.

    y says whether the first matched. Confidences are uniform, so the share kept is known.
    """
    last = rng.random((n_rows, 1)) < 0.5
    differs = (rng.random((n_rows, n_models)) < 0.4) & (np.arange(n_models) < n_models - 1)
    confidence = rng.uniform(0.5, 1, (n_rows, n_models))
    return np.where(last != differs, confidence, 1 - confidence), ~differs[:, 0]


def agreement_is_short(**thresholds):
    passed_on = np.prod([np.clip(2 * each - 1, 0, 1) for each in thresholds.values()], axis=0)
    return 0.4 * (1 - passed_on) > 0.2


def free_text(n_rows, rng):
    scores, matched = cheap_models_differ(2, n_rows, rng)
    return np.maximum(scores[:, 0], 1 - scores[:, 0]), matched


def crossed_quantiles(n_rows, rng):
    """The quantiles are 2 standard deviations from the centre, and crossed in half the rows."""
    centre, side = rng.normal(size=n_rows), rng.choice([-2, 2], n_rows)
    return np.column_stack([centre - side, centre + side]), centre + rng.normal(size=n_rows)


def by_label(draw, rng):
    X, y = draw(500, rng)
    return X[np.argsort(y)], y[np.argsort(y)]


def in_groups(draw, rng):
    """Each group is five copies of one row."""
    X, y = draw(300, rng)
    return X.repeat(5, axis=0), y.repeat(5), ("groups", np.arange(300).repeat(5))


def thinned(draw, is_hard, rng):
    """Half of the hard rows are left out."""
    X, y = draw(600, rng)
    weight = np.where(is_hard(X, y), 2.0, 1.0)
    kept = rng.random(len(y)) < 1 / weight
    return X[kept], y[kept], ("sample_weight", weight[kept])


def variants(name, risk, rule, draw, is_hard, is_null, naive):
    """Yield each problem's name, the problem, and its control."""
    plain = HardProblem(risk, partial(draw, 500), is_null, naive, {"rule": rule})
    for title, problem in [
        (name, plain),
        (f"{name}, sorted by label", replace(plain, draw=partial(by_label, draw))),
    ]:
        yield title, (problem, replace(problem, settings=problem.settings | naive))
    for title, drawn, settings in [
        ("groups", partial(in_groups, draw), {}),
        ("weights", partial(thinned, draw, is_hard), {"max_sample_weight": 2}),
    ]:
        problem = replace(plain, draw=drawn, settings=plain.settings | settings)
        ignoring = replace(plain, draw=lambda rng, drawn=drawn: drawn(rng)[:2])
        yield f"{name}, {title}", (problem, ignoring)


def hard_problems():
    problems = {}
    for n_models in (2, 3, 4):
        rule, draw = Cascade(costs=[1, 5, 20, 100][:n_models]), partial(flat_cascade, n_models)
        name = f"Cascade of {n_models}"
        problems.update(
            variants(name, Accuracy(0.8), rule, draw, lambda X, y: y, always, NO_CORRECTION)
        )
    for name, rule, draw in [
        ("Agreement of 2", Cascade(costs=[1, 5]), partial(cheap_models_differ, 2)),
        ("Agreement of 3", Cascade(costs=[1, 2, 9]), partial(cheap_models_differ, 3)),
        ("Agreement of free text", None, free_text),
    ]:
        problems.update(
            variants(
                name, Agreement(0.8), rule, draw, lambda X, y: ~y, agreement_is_short, NO_MARGIN
            )
        )
    problems.update(
        variants(
            "Quantile intervals",
            Coverage(0.8),
            QuantileInterval(),
            crossed_quantiles,
            lambda X, y: np.abs(y - X.mean(axis=1)) > 1.2,
            lambda margin: 2 * norm.cdf(2 + margin) - 1 < 0.8,
            NO_MARGIN,
        )
    )
    return problems
