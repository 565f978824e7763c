"""Least favourable problems for groups, weights, amounts and F1. Each just misses its target."""

import numpy as np

from ltt_sklearn.p_values import HoeffdingBentkus
from ltt_sklearn.risks import (
    F1,
    FBeta,
    MisclassificationCost,
    PerGroup,
    Precision,
    Recall,
    make_risk,
)
from tests.validity.controls import NO_CORRECTION, NO_MARGIN
from tests.validity.laws import pieces
from tests.validity.problems import FLAT, GOOD, HardProblem, always, is_false

PRECISION, RECALL = Precision(0.8), Recall(0.8)
PLAIN = {"max_rows_per_group": 1, "max_sample_weight": None, "sampling_rate": None}
SAMPLING_METADATA = ("groups", "sample_weight", "group_weight")


def ignoring(risk, draw, **settings):
    """Make a problem whose control takes the rows for a plain random sample."""
    return HardProblem(risk, draw, always, PLAIN, settings, ignored=SAMPLING_METADATA)


def are_wrong(weight, size, rng):
    """Mark just so many units that, at this weight each, they are over 20% of the whole."""
    return rng.random(size) < (1 - GOOD) / (1 - GOOD + weight * GOOD)


def in_groups(sizes, is_wrong, rng):
    """Give the rows of a group one score and one label."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return rng.random(len(sizes))[groups], 1 - is_wrong[groups], ("groups", groups)


def whole_groups(rng):
    return in_groups(np.full(200, 10), are_wrong(1, 200, rng), rng)


def sorted_groups(rng):
    return in_groups(np.full(200, 10), np.sort(are_wrong(1, 200, rng)), rng)


def largest_groups(rng):
    is_wrong = are_wrong(20, 600, rng)
    return in_groups(np.where(is_wrong, 20, 1), is_wrong, rng)


def smallest_groups(rng):
    is_wrong = are_wrong(1, 200, rng)
    return in_groups(np.where(is_wrong, 1, 5), is_wrong, rng)


def groups_of_one(rng):
    return in_groups(np.ones(2000, int), are_wrong(1, 2000, rng), rng)


def heaviest_rows(rng):
    is_wrong = are_wrong(10, 1000, rng)
    return rng.random(1000), 1 - is_wrong, ("sample_weight", np.where(is_wrong, 10, 1))


def rare_misses(name):
    """No threshold finds the heavy positives, and the sample often has none of them."""

    def draw(rng):
        is_heavy = are_wrong(200, 2200, rng)
        scores = np.where(is_heavy, -np.inf, rng.random(2200))
        return scores, np.ones(2200, int), (name, np.where(is_heavy, 200, 1))

    return draw


def few_negatives(rng):
    scores, y = FLAT.draw(3000, rng)
    is_kept = (y == 1) | (rng.random(3000) < 0.1)
    return scores[is_kept], y[is_kept]


def few_negatives_in_groups(rng):
    scores, y, (_, groups) = in_groups(np.full(1000, 4), are_wrong(1, 1000, rng), rng)
    is_kept = (y == 1) | (rng.random(len(y)) < 0.25)
    return scores[is_kept], y[is_kept], ("groups", groups[is_kept])


def large_groups_with_few_flags(rng):
    """Each group has 4 rows that may be flagged, and many negatives with lower scores."""
    scores, y, (_, groups) = in_groups(np.full(1000, 4), are_wrong(1, 1000, rng), rng)
    scores = np.append(0.5 + scores / 2, rng.random(20_000) / 2)
    y = np.append(y, np.zeros(20_000, int))
    groups = np.append(groups, rng.integers(1000, size=20_000))
    is_kept = (y == 1) | (rng.random(len(y)) < 0.25)
    return scores[is_kept], y[is_kept], ("groups", groups[is_kept])


def heaviest_groups(rng):
    scores, y, groups = in_groups(np.full(500, 4), are_wrong(5, 500, rng), rng)
    return scores, y, groups, ("group_weight", np.where(y == 0, 5, 1))


def groups_across_regions(rng):
    """Each group has rows in two regions. Region 1 is perfect, and region 0 barely short."""
    scores, y, groups = whole_groups(rng)
    region = rng.integers(2, size=len(y))
    return scores, y | region, groups, ("region", region)


def flat_f_score(make, beta, chance):
    """The F-score is the same over half of all thresholds, and lower at the others."""
    law = pieces([0.1, 0.6], [0, chance, 1])
    selected, true = law.above(law.scores)
    best = ((1 + beta**2) * true / (beta**2 * true[0] + selected)).max()
    return HardProblem(make(best + 1e-4), lambda rng: law.draw(1000, rng), always, NO_MARGIN)


SAMPLES = {
    "Whole groups wrong": ignoring(PRECISION, whole_groups),
    "Whole groups wrong, sorted by label": ignoring(PRECISION, sorted_groups),
    "The largest groups wrong, every row counted": ignoring(
        PRECISION, largest_groups, max_rows_per_group=20
    ),
    "The smallest groups wrong, each counted once": ignoring(PRECISION, smallest_groups),
    "The heaviest rows wrong": ignoring(PRECISION, heaviest_rows, max_sample_weight=10),
    "Rare heavy rows missed": ignoring(
        RECALL, rare_misses("sample_weight"), max_sample_weight=200, pos_label=1
    ),
    "Rare large amounts missed": HardProblem(
        Recall(0.8, weight="amount", max_weight=200),
        rare_misses("amount"),
        always,
        {"risk": RECALL},
        {"pos_label": 1},
        ignored=("amount",),
    ),
    "One negative in ten kept": ignoring(PRECISION, few_negatives, sampling_rate={0: 0.1}),
    "Groups with sampling_rate": ignoring(
        PRECISION, few_negatives_in_groups, sampling_rate={0: 0.25}, max_rows_per_group=4
    ),
    "Groups with sampling_rate, capped on flagged rows": ignoring(
        PRECISION, large_groups_with_few_flags, sampling_rate={0: 0.25}, max_rows_per_group=4
    ),
    "Groups with weights": ignoring(PRECISION, heaviest_groups, max_sample_weight=5),
    "Groups across PerGroup's regions": ignoring(
        PerGroup(PRECISION, "region"), groups_across_regions
    ),
    "Groups, precision with recall": ignoring([PRECISION, Recall(0.02)], whole_groups),
    "Groups, own risk, Hoeffding-Bentkus": ignoring(
        make_risk(is_false, 0.2, binary=True, where=lambda y, decision: decision == 1),
        whole_groups,
        p_value=HoeffdingBentkus(),
        lambda_grid=np.linspace(0, 0.9, 10),
    ),
    "Ladder: flat, 2,000 groups": HardProblem(PRECISION, groups_of_one, always, NO_CORRECTION),
    "F1: flat": flat_f_score(F1, 1, 0.4),
    "F2: flat": flat_f_score(lambda target: FBeta(target, 2), 2, 0.1708),
    "Misclassification cost: flat": HardProblem(
        MisclassificationCost(GOOD, 1, 4),
        lambda rng: pieces([], [0.2]).draw(1000, rng),
        always,
        NO_MARGIN,
    ),
}
