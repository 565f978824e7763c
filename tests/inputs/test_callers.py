"""Calibrators and selectors inside scikit-learn's searches and Pipelines."""

import numpy as np
import pytest
from scipy.stats import binom
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSSVD
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.experimental import enable_halving_search_cv, enable_iterative_imputer  # noqa: F401
from sklearn.feature_selection import SelectFromModel, SelectKBest, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    RandomizedSearchCV,
)
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder

from ltt_sklearn import FunctionClassifier, IICOSSelector, LTTCalibrator
from ltt_sklearn.model_selection import LTTCalibratorCV
from ltt_sklearn.risks import FalseDiscoveryRate, Precision, Recall
from ltt_sklearn.selection import ConformalSelector
from tests.helpers import binary_table

pytestmark = pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")
X, Y = binary_table(900)
SMOOTHING = {"estimator__var_smoothing": [1e-9, 1e-6, 1e-3]}
N_COLUMNS = 8


def calibrator(**settings):
    return LTTCalibrator(GaussianNB(), Recall(0.7), cv=0.5, random_state=0, **settings)


def column_model(k):
    return FunctionClassifier(lambda X: X[:, k], classes=[0, 1])


def innermost(model):
    if isinstance(model, MultiOutputClassifier):
        return model.estimators_[0]
    return model[-1] if hasattr(model, "steps") else model


WRAPPERS = {
    "": lambda inner: inner,
    "lttcalibrator__": lambda inner: make_pipeline(FunctionTransformer(), inner),
    "estimator__": MultiOutputClassifier,
}


def false_share(prefix, refit):
    """Each column flags other rows, all at a precision a hair under the target."""
    models, n_false, n_runs = list(map(column_model, range(N_COLUMNS))), 0, 50
    inner = LTTCalibrator(models[0], Precision(0.8), lambda_grid=[0.5])
    flags = np.repeat(np.eye(N_COLUMNS), 200, axis=0)
    rows = np.arange(len(flags))
    search = GridSearchCV(
        WRAPPERS[prefix](inner),
        {f"{prefix}estimator": models},
        cv=[(rows, rows)],
        scoring=lambda model, X, y: -innermost(model).results_["p_value"][0],
        refit=refit,
    )
    for seed in range(n_runs):
        y = (np.random.default_rng(seed).random(len(flags)) < 0.7999).astype(int)
        search.fit(flags, y[:, None] if prefix == "estimator__" else y)
        if refit:
            n_false += innermost(search.best_estimator_).certified_
        else:
            n_false += -search.best_score_ <= 0.1
    return n_false / n_runs


@pytest.mark.parametrize("prefix", WRAPPERS)
@pytest.mark.slow
def test_a_refit_is_within_delta(prefix):
    assert false_share(prefix, refit=True) <= 0.1 + 2 * np.sqrt(0.09 / 50)


@pytest.mark.slow
def test_the_winner_is_false_far_more_often_at_the_whole_delta():
    assert false_share("", refit=False) > 0.35


@pytest.mark.parametrize("extra", [0, 1])
def test_a_refit_tests_at_exactly_its_share(extra):
    n_errors = int(binom.ppf(0.1 / 4, 2000, 0.2)) - 1 + extra
    y = np.random.default_rng(0).permutation(2000) >= n_errors
    inner = LTTCalibrator("precomputed", Precision(0.8), lambda_grid=[0.5])
    search = GridSearchCV(inner, {"verbose": [0] * 4}, cv=2).fit(np.ones(2000), y)
    assert search.best_estimator_.certified_ == (extra == 0)


@pytest.mark.parametrize(
    ("search", "n_candidates"),
    [
        (GridSearchCV(calibrator(), SMOOTHING, cv=2), 3),
        (GridSearchCV(calibrator(), SMOOTHING, cv=2, n_jobs=2), 3),
        (RandomizedSearchCV(calibrator(), SMOOTHING, n_iter=2, cv=2), 2),
        (HalvingGridSearchCV(calibrator(), SMOOTHING, cv=2), 3),
        (GridSearchCV(GridSearchCV(calibrator(), SMOOTHING, cv=2), {"cv": [2, 3]}, cv=2), 6),
        (
            GridSearchCV(
                IICOSSelector(GaussianNB(), FalseDiscoveryRate(0.4), delta=0.1, cv=0.7),
                SMOOTHING,
                cv=2,
                scoring=lambda model, X, y: 0,
            ),
            3,
        ),
    ],
)
def test_the_certificate_states_delta_and_the_number_of_candidates(search, n_candidates):
    for _ in range(2):
        best = search.fit(X, Y).best_estimator_
        certificate = getattr(best, "best_estimator_", best).certificate_
        assert (certificate.delta, certificate.method["n_candidates"]) == (0.1, n_candidates)
        assert f"shared among {n_candidates} candidates" in certificate.summary()


def test_a_later_fit_of_the_winner_has_all_of_delta():
    best = GridSearchCV(calibrator(), SMOOTHING, cv=2).fit(X, Y).best_estimator_
    assert "n_candidates" not in best.fit(X, Y).certificate_.method


class OtherSearch(GridSearchCV):
    pass


@pytest.mark.parametrize(
    ("cls", "inner"),
    [
        (OtherSearch, calibrator()),
        (GridSearchCV, calibrator(delta=None)),
        (GridSearchCV, ConformalSelector(GaussianNB(), "bh", cv=0.5)),
    ],
)
def test_a_refit_that_cannot_share_delta_is_refused(cls, inner):
    options = {"cv": 2, "scoring": lambda model, X, y: 0}
    with pytest.raises(ValueError, match=r"refitting on the rows.*LTTCalibratorCV"):
        cls(inner, SMOOTHING, **options).fit(X, Y)
    assert cls(inner, SMOOTHING, refit=False, **options).fit(X, Y).best_params_


def test_groups_that_reach_only_the_splitter_are_refused():
    groups, search = np.arange(len(Y)) // 3, GridSearchCV(calibrator(), SMOOTHING, cv=GroupKFold(2))
    with pytest.raises(ValueError, match=r"enable_metadata_routing.*LTTCalibratorCV"):
        search.fit(X, Y, groups=groups)
    with config_context(enable_metadata_routing=True):
        best = search.fit(X, Y, groups=groups).best_estimator_
    assert best.certificate_.method["n_groups"] == 150


@pytest.mark.parametrize("setting", ["max_rows_per_group", "max_sample_weight"])
def test_a_bound_whose_column_never_arrives_names_both_cures(setting):
    with pytest.raises(ValueError, match=r"enable_metadata_routing.*LTTCalibratorCV"):
        calibrator(**{setting: 5}).fit(X, Y)


class Unsupervised(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.fitted_ = True
        return self

    def transform(self, X):
        return X


class Supervised(Unsupervised):
    def fit(self, X, y):
        return super().fit(X)


class Resampler(Unsupervised):
    def fit_resample(self, X, y):
        return X, y


@pytest.mark.parametrize(
    "step",
    [
        SelectKBest(k=1),
        SelectFromModel(LogisticRegression()),
        LinearDiscriminantAnalysis(),
        make_column_transformer((TargetEncoder(), [0])),
        make_union(StandardScaler(), make_pipeline(PCA(), SelectKBest(k=1))),
        make_pipeline(PLSSVD(1), FunctionTransformer(lambda X: X)),
        Supervised(),
        Resampler(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_that_reads_labels_is_refused(step):
    with pytest.raises(ValueError, match=r"learns from the labels.*FrozenEstimator"):
        make_pipeline(step, calibrator()).fit(X, Y)


@pytest.mark.parametrize(
    "last",
    [
        make_pipeline(StandardScaler(), calibrator()),
        LTTCalibratorCV(calibrator(), SMOOTHING, cv=2),
        IICOSSelector(GaussianNB(), cv=0.5),
        ConformalSelector(GaussianNB(), cv=0.5),
    ],
    ids=lambda step: type(step).__name__,
)
def test_it_is_refused_before_any_estimator(last):
    with pytest.raises(ValueError, match="'selectkbest' learns from the labels"):
        make_pipeline(SelectKBest(k=1), last).fit(X, Y)


@pytest.mark.parametrize(
    "step",
    [StandardScaler(), VarianceThreshold(), IterativeImputer(GaussianNB()), Unsupervised()],
    ids=lambda step: type(step).__name__,
)
def test_a_step_that_ignores_labels_is_named(step):
    if isinstance(step, IterativeImputer):
        step.set_params(max_iter=0)
    frozen = FrozenEstimator(SelectKBest(k="all").fit(*binary_table(100, seed=1)))
    fitted = make_pipeline(frozen, "passthrough", step, calibrator()).fit(X, Y)[-1]
    name = type(step).__name__.lower()
    assert fitted.certified_ and fitted.certificate_.method["unfrozen_steps"] == (name,)
    assert name in fitted.summary()


def test_a_pipeline_inside_the_calibrator_may_read_labels():
    model = make_pipeline(SelectKBest(k=1), GaussianNB())
    fitted = LTTCalibrator(model, Recall(0.7), cv=0.5).fit(X, Y)
    assert fitted.certified_ and "unfrozen_steps" not in fitted.certificate_.method
