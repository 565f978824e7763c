"""Batches, jobs, backends and memory maps change the cost and never the result."""

import tracemalloc

import joblib
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster
from sklearn.multioutput import MultiOutputClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import Coverage, FalseDiscoveryRate, FalseNegativeRate, PerGroup, Precision
from ltt_sklearn.rules import FunctionRule, PredictionInterval
from tests.helpers import (
    assert_same_results,
    binary_table,
    calibrate,
    label_scores,
    noisy_predictions,
)


def make_jobs():
    """Trees, because their outputs do not vary in the last digit with the batch."""
    (X, y), (scores, labels), (outputs, truth) = binary_table(), label_scores(), noisy_predictions()
    tree = DecisionTreeClassifier(max_depth=4, random_state=0).fit(*binary_table(seed=1))
    tagger = MultiOutputClassifier(DecisionTreeClassifier(max_depth=3)).fit(*label_scores(seed=1))
    regressors = [DecisionTreeRegressor(max_depth=5).fit(outputs, column) for column in outputs.T]
    opaque = {"rule": FunctionRule(lambda s, cut: s >= cut), "lambda_grid": np.linspace(0, 1, 30)}
    return {
        "binary": (X, y, Precision(0.8), {"estimator": tree}),
        "opaque": (X, y, Precision(0.8), {"estimator": tree, **opaque}),
        "multilabel": (scores, labels, FalseDiscoveryRate(0.3), {"estimator": tagger}),
        "precomputed": (scores, labels, PerGroup(Coverage(0.7), lambda X: X[:, 0] > 0.1), {}),
        "interval": (
            outputs,
            truth,
            Coverage(),
            {"estimator": regressors[0], "rule": PredictionInterval(regressors[1])},
        ),
    }


JOBS = make_jobs()


def assert_unchanged(name, **options):
    X, y, risk, settings = JOBS[name]
    found = calibrate(X, y, risk, **settings, **options)
    predicted = found.predict(X)
    with joblib.parallel_config(backend="sequential"):
        plain = calibrate(X, y, risk, **settings)
        assert np.array_equal(predicted, plain.predict(X))
    assert found.certified_
    assert_same_results(found, plain)


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize("options", [{"batch_size": 97}, {"n_jobs": 2}], ids=str)
def test_batches_and_jobs(name, options):
    assert_unchanged(name, **options)


@pytest.fixture(scope="module")
def cluster_client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("name", JOBS)
def test_a_dask_cluster(cluster_client, name):
    addresses = [cluster_client.scheduler.address, *cluster_client.nthreads()]
    assert [each.startswith("tcp://127.0.0.1:") for each in addresses] == [True] * 3
    before = tasks_run(cluster_client)
    with joblib.parallel_config(backend="dask"):
        assert_unchanged(name, batch_size=200, n_jobs=2)
    assert tasks_run(cluster_client) > before


class Pixels:
    """A segmenter that reads its scores from a memory map."""

    def __init__(self, path):
        self.path = path

    def predict_proba(self, index):
        return np.load(self.path, mmap_mode="r")[index]


@pytest.mark.parametrize("precomputed", [True, False])
def test_wide_memory_mapped_outputs_are_reduced_batch_by_batch(tmp_path, precomputed):
    rng = np.random.default_rng(0)
    scores = rng.random((400, 20_000), dtype=np.float32)
    np.save(tmp_path / "scores.npy", scores)
    np.save(tmp_path / "masks.npy", rng.random(scores.shape, dtype=np.float32) < scores)
    X, y = (np.load(tmp_path / name, mmap_mode="r") for name in ("scores.npy", "masks.npy"))
    model, X = (
        ("precomputed", X) if precomputed else (Pixels(tmp_path / "scores.npy"), np.arange(400))
    )
    tracemalloc.start()
    fitted = LTTCalibrator(
        model, FalseNegativeRate(0.2), lambda_grid=[0.1, 0.3, 0.6], batch_size=20
    )
    fitted.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes / 3
    assert fitted.best_lambda_ == {"threshold": 0.3}
    sets = fitted.predict_set(X)
    missed = 1 - (sets & y).sum(axis=1) / y.sum(axis=1)
    assert fitted.results_["false_negative_rate_estimate"][1] == pytest.approx(missed.mean())


def test_the_default_fit_holds_few_copies_of_the_scores():
    rng = np.random.default_rng(0)
    scores = rng.random(2 * 10**6)
    y = (rng.random(len(scores)) < scores).astype(int)
    tracemalloc.start()
    fitted = LTTCalibrator("precomputed", Precision(0.8)).fit(scores, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * scores.nbytes
    assert len(fitted.results_["p_value"]) <= 2000
    assert 0.6 < fitted.best_lambda_["threshold"] < 0.605  # True precision is (1 + threshold) / 2.


def test_too_much_work_for_an_opaque_rule_is_refused():
    rule = FunctionRule(lambda s, cut: s >= cut)
    with pytest.raises(ValueError, match="limit is 100,000,000,000"):
        calibrate(
            np.zeros(10**6), np.arange(10**6) % 2, None, rule=rule, lambda_grid=range(200_000)
        )


def test_verbose_shows_progress(capsys):
    X, y, risk, settings = JOBS["opaque"]
    calibrate(X, y, risk, **settings, batch_size=300)
    assert capsys.readouterr() == ("", "")
    calibrate(X, y, risk, **settings, batch_size=300, verbose=1)
    shown = capsys.readouterr().err
    assert all(text in shown for text in ["model outputs: 5", "evaluating 30 settings", "Done"])
