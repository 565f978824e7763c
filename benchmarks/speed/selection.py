"""The time that online selection takes."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.selection.paper import draw_classification
from benchmarks.speed.timing import best_times
from ltt_sklearn import IICOSSelector
from ltt_sklearn.selection import ConformalSelector, Similarity


def row_loop(lfdr, features, alpha, bound, n_select):
    """The rule, one row at a time, with NumPy for each row's similarities."""
    kept, weights = np.empty((n_select, features.shape[1])), np.empty(n_select)
    selected, count, cost, similarity, pairs = np.zeros(len(lfdr), bool), 0, 0.0, 0.0, 0.0
    for t in range(len(lfdr)):
        if cost + lfdr[t] > alpha * (count + 1):
            continue
        g = np.exp(-((kept[:count] - features[t]) ** 2).sum(axis=1))
        new_similarity = similarity + (1 - lfdr[t]) * (g @ weights[:count])
        new_pairs = pairs + (1 - lfdr[t]) * weights[:count].sum()
        if new_similarity > bound * new_pairs:
            continue
        kept[count], weights[count], selected[t] = features[t], 1 - lfdr[t], True
        count, cost, similarity, pairs = count + 1, cost + lfdr[t], new_similarity, new_pairs
        if count == n_select:
            break
    return selected


def paper_selector(rng, bound, n_select):
    model = make_pipeline(StandardScaler(), LogisticRegression())
    model.fit(*draw_classification(rng, 1000))
    X, y = draw_classification(rng, 4000)
    selector = IICOSSelector(model, similarity=Similarity(bound), n_select=n_select, max_lfdr=1)
    return selector.fit(X, y), X


def batch_speed_up(rng):
    """Both sides start from the raw rows, so both times include the model."""
    (selector, X), stream = paper_selector(rng, 0.017, 1000), draw_classification(rng, 200_000)[0]

    def loop():
        features = (stream - X.mean(axis=0)) / X.std(axis=0)
        return row_loop(1 - selector.score_samples(stream), features, 0.1, 0.017, 1000)

    selected = selector.select(stream)
    assert selected.sum() == 1000
    assert np.array_equal(selected, loop())
    slow, fast = best_times(loop, lambda: selector.select(stream))
    return slow / fast


def one_row_cost(selector, rows):
    def update():
        stream = selector.start_stream()
        for row in rows:
            stream.update(row)

    ours, theirs = best_times(update, lambda: [selector.estimator_.predict_proba(r) for r in rows])
    return ours / theirs


def one_row_of_an_array(rng):
    rows = draw_classification(rng, 1000)[0][:, None]
    return one_row_cost(paper_selector(rng, 0.045, None)[0], rows)


def one_row_of_a_frame(rng):
    X, y = draw_classification(rng, 3000)
    table = pd.DataFrame(X, columns=list("abcd")).assign(town=rng.choice(["bath", "york"], 3000))
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder=StandardScaler())
    model = make_pipeline(encoder, LogisticRegression())
    selector = IICOSSelector(model, similarity=Similarity(fraction=0.6), cv=0.5).fit(table, y)
    return one_row_cost(selector, [table.iloc[[i]] for i in range(100)])


def longer_stream(rng):
    selector, stream = paper_selector(rng, 0.02, 1000)[0], draw_classification(rng, 2_000_000)[0]
    short, long = best_times(
        lambda: selector.select(stream[:200_000]), lambda: selector.select(stream)
    )
    return long / short


def longer_saffron_stream(rng):
    y = rng.random(104_000) < 0.3
    scores = rng.normal(3 * y)
    selector = ConformalSelector("precomputed", "saffron").fit(scores[-4000:], y[-4000:])
    short, long = best_times(
        lambda: selector.select(scores[:10_000]), lambda: selector.select(scores[:100_000])
    )
    return long / short


def certified_fit_seconds(rng):
    model = FrozenEstimator(RandomForestClassifier().fit(*draw_classification(rng, 1000)))
    (X, y), unlabeled = draw_classification(rng, 4000), draw_classification(rng, 100_000)[0]
    selector = IICOSSelector(model, similarity=Similarity(0.045), n_select=100, delta=0.1)
    fit, predictions = best_times(
        lambda: selector.fit(X, y, unlabeled),
        lambda: model.predict_proba(np.vstack([X, unlabeled])),
        repeats=2,
    )
    return fit - predictions


WORK = [
    ("Ten times a stream's length, at a fixed n_select", "x", longer_stream),
    ("Ten times the rows under SAFFRON (10^4 to 10^5)", "x", longer_saffron_stream),
    ("200,000 rows and 1,000 selections, speed-up over a row loop", "x", batch_speed_up),
    ("One-row update on an array, against the Pipeline", "x", one_row_of_an_array),
    ("One-row update on a DataFrame, against the Pipeline", "x", one_row_of_a_frame),
    ("Certified selector's fit, beyond the model's predictions", " s", certified_fit_seconds),
]


def main():
    print("| Work | Measured |\n|---|---|")
    for name, unit, task in WORK:
        print(f"| {name} | {task(np.random.default_rng(0)):.1f}{unit} |", flush=True)
