"""A search over a calibrator's settings that keeps the guarantee."""

import copy
import numbers
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy.stats import rankdata
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ParameterGrid, PredefinedSplit
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._calibrator._base import record_seed
from ltt_sklearn._calibrator._calibrator import LTTCalibrator, read_design
from ltt_sklearn._certificate._summary import failure_warning
from ltt_sklearn._inputs._callers import find_callers
from ltt_sklearn._inputs._reader import SAMPLING_NAMES, Inputs
from ltt_sklearn._inputs._wrapper import (
    forget_fit,
    is_prefit,
    requested,
    split_metadata,
    split_once,
    untrained_copy,
)
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import (
    check_option,
    check_plugin,
    check_share,
    counted,
    declared,
    warn_user,
)
from ltt_sklearn.exceptions import NotCertifiedWarning, SortedRowsWarning
from ltt_sklearn.model_selection._folds import Table, quiet, read_table
from ltt_sklearn.model_selection._scorers import Scorer, make_scorers
from ltt_sklearn.risks._constraints import as_risks, is_about_agreement
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._cascade import check_one_last_model

_Self = TypeVar("_Self", bound="WinnerMixin")


def _calibrator_has(method: str) -> Callable[["WinnerMixin"], bool]:
    return lambda self: bool(getattr(getattr(self, "best_estimator_", self.calibrator), method))


class WinnerMixin:
    """Gives a search the methods and the fitted attributes of its ``best_estimator_``."""

    calibrator: LTTCalibrator
    best_estimator_: LTTCalibrator

    @property
    def _best(self) -> LTTCalibrator:
        check_is_fitted(self)
        return self.best_estimator_

    def predict(self, X: Any, **params: Any) -> Array:
        """Predict with the certified λ; see :meth:`ltt_sklearn.LTTCalibrator.predict`."""
        return self._best.predict(X, **params)

    @available_if(_calibrator_has("select"))
    def select(self, X: Any, **params: Any) -> Array:
        """Mark the rows predicted ``pos_label``; see :meth:`ltt_sklearn.LTTCalibrator.select`."""
        return self._best.select(X, **params)

    def answered(self, X: Any, **params: Any) -> Array:
        """Mark the rows not declined; see :meth:`ltt_sklearn.LTTCalibrator.answered`."""
        return self._best.answered(X, **params)

    @available_if(_calibrator_has("predict_set"))
    def predict_set(self, X: Any, **params: Any) -> Array:
        """Give each row its set; see :meth:`ltt_sklearn.LTTCalibrator.predict_set`."""
        return self._best.predict_set(X, **params)

    @available_if(_calibrator_has("predict_interval"))
    def predict_interval(self, X: Any, **params: Any) -> Array:
        """Give each row its interval; see :meth:`ltt_sklearn.LTTCalibrator.predict_interval`."""
        return self._best.predict_interval(X, **params)

    @available_if(_calibrator_has("stage"))
    def stage(self, X: Any, **params: Any) -> Array:
        """Say which model answers each row; see :meth:`ltt_sklearn.LTTCalibrator.stage`."""
        return self._best.stage(X, **params)

    @available_if(_calibrator_has("predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        """Return the model's own probabilities, which carry no guarantee."""
        return self._best.predict_proba(X)

    @available_if(_calibrator_has("decision_function"))
    def decision_function(self, X: Any) -> Array:
        """Return the model's own scores, which carry no guarantee."""
        return self._best.decision_function(X)

    @property
    def certified_(self) -> bool:
        """Whether the winner was certified."""
        return self._best.certified_

    @property
    def best_lambda_(self) -> Setting | None:
        """The winner's chosen λ."""
        return self._best.best_lambda_

    def choose(self: _Self, setting: Setting) -> _Self:
        """Deploy another certified λ; see :meth:`ltt_sklearn.LTTCalibrator.choose`."""
        self._best.choose(setting)
        return self

    def __getattr__(self, name: str) -> Any:
        is_fitted_attribute = name.endswith("_") and not name.startswith("_")
        if is_fitted_attribute and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        return self.__getattribute__(name)  # Raises the usual error.


_PROMISE = (
    "it is part of the promise, and a search would pick the weakest. Set it on the calibrator"
)
_REFUSED = {
    "delta": _PROMISE,
    "risk": _PROMISE,
    "pos_label": _PROMISE,
    "max_rows_per_group": _PROMISE,
    "max_sample_weight": _PROMISE,
    "sampling_rate": _PROMISE,
    "cv": "the winner is certified on the rows that calibration_size sets aside. Set that",
}


class LTTCalibratorCV(WinnerMixin, Saved, MetaEstimatorMixin, BaseEstimator):
    """Search a calibrator's settings on some rows, and certify the winner once on the others.

    ``GridSearchCV`` refits its winner on the rows that chose it, so the candidates share δ. Here
    the calibration rows are set aside first and shape nothing, so the certificate is exactly that
    of one :class:`~ltt_sklearn.LTTCalibrator`, however large the search.

    Parameters
    ----------
    calibrator : LTTCalibrator
        The model, the promise and the settings that stay fixed. If it trains its model (``cv`` is
        not ``"prefit"``), the winner's model is trained on all the search rows, and no others.
    param_grid : dict of lists or list of dicts
        The settings to try, as in ``GridSearchCV``: ``p_value``, ``procedure``, ``lambda_grid``,
        ``rule``, ``estimator``, and ``estimator__*`` if the model is trained here. ``delta``,
        ``pos_label``, ``risk`` and ``risk__*`` are the promise, and are refused, as is ``cv``.
    calibration_size : float or splitter, default=None
        The share of rows to set aside, at random, or a splitter that makes one split and does
        not stratify. None means the calibrator's own ``cv`` if it trains, and otherwise half.
    cv : int, splitter or iterable of splits, default=5
        The folds of the search rows. An integer means shuffled folds, or ``GroupKFold`` if
        ``fit`` gets ``groups``. Listed splits number the rows of X, and lose those set aside.
    scoring : str or callable, default=None
        One scorer. None means the held-out objective, the same one for every candidate. A fold
        with no certificate gets the objective's worst value, or -inf under a scorer.
    n_jobs : int, default=None
        The number of joblib jobs for the search.
    error_score : "raise" or float, default=np.nan
        As in ``GridSearchCV``: a candidate whose fit fails is passed over with a warning.
    random_state : int, RandomState or None, default=None
        Seeds the split and the folds, and the calibrator if it has no seed of its own. The
        certificate's ``method["random_state"]`` repeats the fit. Do not try seeds, or run it
        again, until it certifies.
    verbose : int, default=0
        As in ``GridSearchCV``.

    Attributes
    ----------
    best_estimator_ : LTTCalibrator
        The winner, fitted on the calibration rows. Never refit it.
    best_params_ : dict
        Its settings; its λ is ``best_lambda_``.
    best_score_ : float
        Its mean score in the search, which carries no guarantee.
    best_index_ : int
        Its row in ``cv_results_``.
    cv_results_ : dict of ndarray
        As in ``GridSearchCV``, and ``mean_test_certified``, the share of folds certified, and
        ``mean_test_p_value``, the mean of each fold's smallest p-value. Those break ties in
        ``rank_test_score``, as among candidates that all score -inf.
    search_indices_, calibration_indices_ : ndarray of int
        The positions of the rows in each part.
    scorer_ : callable
        The scorer.
    n_splits_ : int
        The number of folds.
    refit_time_ : float
        The seconds that the winner's fit took.
    multimetric_ : bool
        Always False.
    certified_ : bool
        Whether the winner was certified. This, ``certificate_``, ``best_lambda_``,
        ``results_`` and the calibrator's other fitted attributes are the winner's.

    See Also
    --------
    ltt_sklearn.LTTCalibrator : The estimator that it tunes.
    make_scorers : Figures to search by.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.model_selection import LTTCalibratorCV
    >>> from ltt_sklearn.risks import Precision
    >>> X, y = make_classification(3000, class_sep=1.5, random_state=0)
    >>> calibrator = LTTCalibrator(LogisticRegression(), Precision(at_least=0.9), cv=0.4)
    >>> grid = {"estimator__class_weight": [None, "balanced"]}
    >>> search = LTTCalibratorCV(calibrator, grid, cv=3).fit(X, y)
    >>> search.certified_, len(search.calibration_indices_)
    (True, 1200)
    """

    def __init__(
        self,
        calibrator: LTTCalibrator,
        param_grid: Any,
        *,
        calibration_size: Any = None,
        cv: Any = 5,
        scoring: Any = None,
        n_jobs: int | None = None,
        error_score: Any = np.nan,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.calibrator = calibrator
        self.param_grid = param_grid
        self.calibration_size = calibration_size
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.error_score = error_score
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, **params: Any) -> "LTTCalibratorCV":
        """Search on one part of the rows, and certify the winner on the other.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.
        y : array-like of shape (n_rows,) or (n_rows, n_labels), default=None
            The truth, matched to X by position. Leave it out if no risk reads it.
        **params : array-like of shape (n_rows,)
            What the calibrator's ``fit`` takes. ``groups`` also stay together in each split.
            They are sliced with the rows, whether metadata routing is on or off.

        Returns
        -------
        self : LTTCalibratorCV
            The fitted search.
        """
        forget_fit(self)
        calibrator = check_plugin(self.calibrator, "calibrator", LTTCalibrator)
        grid, scorer = self._checked_grid(), self._checked_scorer()
        table = read_table(calibrator, X, y, self._unaliased(params))
        self._check_metadata(table)
        find_callers(self)  # Refuse before searching.
        seed = table.seed(self.random_state)
        search, held_out = self._split(table, seed)
        searched = table.take(search)
        folds = self._folds(searched, search, len(table), seed)

        seeded = {"random_state": seed.random_state} if calibrator.random_state is None else {}
        tried = configured(calibrator, {"verbose": 0, **seeded})
        if not is_prefit(tried.cv):  # Each fold imitates the final split.
            untrained_copy(configured(calibrator, grid[0]).estimator)  # Refuse before searching.
            tried.cv = len(held_out) / (len(search) + len(held_out))
        yardstick = None if scorer else self._yardstick(tried, grid, searched)
        results = run_trials(
            Trial(tried, searched, scorer, yardstick),
            grid,
            folds,
            n_jobs=self.n_jobs,
            error_score=self.error_score,
            verbose=self.verbose,
        )
        index = int(results["rank_test_score"].argmin())

        started = time.perf_counter()
        best = self._certify(seeded | results["params"][index], table, search, held_out)
        record_seed(best, seed)
        self.refit_time_ = time.perf_counter() - started
        self.cv_results_, self.best_index_, self.n_splits_ = results, index, len(folds)
        self.best_params_ = results["params"][index]
        self.best_score_ = float(results["mean_test_score"][index])
        self.search_indices_, self.calibration_indices_ = search, held_out
        self.scorer_ = scorer or make_scorers(best)["objective"]
        self.multimetric_, self.best_estimator_ = False, best
        if not best.certified_:
            warn_user(failure_warning(best.certificate_), NotCertifiedWarning)
        return self

    def _checked_grid(self) -> ParameterGrid:
        if self.calibrator.delta is not None:
            check_share(self.calibrator.delta, "delta")
        check_option(self.calibrator.on_failure, "on_failure", ("warn", "raise"))
        grid = ParameterGrid(self.param_grid)
        for name in (name for block in grid.param_grid for name in block):
            if reason := _REFUSED.get(name.partition("__")[0]):
                raise ValueError(f"param_grid must not hold {name!r}: {reason} instead.")
        if not len(grid):
            raise ValueError("param_grid holds no candidate.")
        configured(self.calibrator, grid[0])  # A wrong name fails here, before any training.
        risk = self.calibrator.risk
        if risk is not None and any(map(is_about_agreement, as_risks(risk))):
            check_one_last_model(self.calibrator.rule, [grid.param_grid])
        return grid

    def _check_metadata(self, table: Table) -> None:
        """Refuse here what would make every candidate fail."""
        split_metadata(self.calibrator, table.params | table.whole)
        given = table.score_params(SAMPLING_NAMES)
        read_design(self.calibrator, Inputs(table.X, table.y, given, len(table), []))

    def _checked_scorer(self) -> Any:
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise TypeError(f"scoring must be None, a name or one scorer; got {self.scoring!r}.")
        return get_scorer(self.scoring)

    def _unaliased(self, params: dict[str, Any]) -> dict[str, Any]:
        names = {alias: name for name, alias in requested(self.calibrator, "fit").items()}
        return {names.get(name, name): values for name, values in params.items()}

    def _split(self, table: Table, seed: Seed) -> tuple[Array, Array]:
        size = self.calibration_size
        if size is None:
            size = 0.5 if is_prefit(self.calibrator.cv) else self.calibrator.cv
        elif isinstance(size, (numbers.Real, str)):
            size = check_share(size, "calibration_size")
        search, held_out = split_once(size, table.X, table.y, table.groups, seed)
        return np.sort(search), np.sort(held_out)

    def _folds(
        self, searched: Table, search: Array, n_rows: int, seed: Seed
    ) -> list[tuple[Array, Array]]:
        """Return the folds, as positions among the search rows."""
        cv: Any = 5 if self.cv is None else self.cv
        if isinstance(cv, numbers.Integral):
            shuffled = KFold(cv, shuffle=True, random_state=seed.integer("folds"))
            cv = shuffled if searched.groups is None else GroupKFold(cv)
        if isinstance(cv, (numbers.Real, str)):
            raise ValueError(
                f"cv must be a number of folds, a splitter or a list of splits; got {cv!r}. The "
                "share of rows to certify on is calibration_size."
            )
        if hasattr(cv, "split") and not isinstance(cv, PredefinedSplit):
            return searched.split(cv)

        def among_searched(rows: Any) -> Array:
            return np.flatnonzero(np.isin(search, np.arange(n_rows)[rows]))

        splits = cv.split() if isinstance(cv, PredefinedSplit) else cv
        return [(among_searched(train), among_searched(test)) for train, test in splits]

    @staticmethod
    def _yardstick(calibrator: LTTCalibrator, grid: ParameterGrid, searched: Table) -> Any:
        """Return the one objective to score by, if the candidates could differ in theirs."""
        varied = {name.partition("__")[0] for block in grid.param_grid for name in block}
        if calibrator.objective is not None or not varied & {"rule", "objective"}:
            return calibrator.objective
        first = Trial(calibrator, searched, None, None).set_params(**{**grid[0], "objective": None})
        return first.fit(np.arange(len(searched))).calibrator.objective_

    def _certify(
        self, settings: dict[str, Any], table: Table, search: Array, held_out: Array
    ) -> LTTCalibrator:
        best = configured(self.calibrator, settings)
        cv = best.cv
        if is_prefit(best.cv):
            table = table.take(held_out)
        else:
            best.cv = [(search, held_out)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NotCertifiedWarning)  # fit warns, at the user's line.
            if self.random_state is None and self.calibrator.random_state is None:
                warnings.simplefilter("ignore", SortedRowsWarning)  # Its seed was just drawn.
            best.fit(table.X, table.y, **table.fit_params(best))
        best.cv = cv
        return best

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """Return ``scoring`` or else the objective; see :meth:`ltt_sklearn.LTTCalibrator.score`."""
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        return float(self.scorer_(self._best, X, y, **params))

    def summary(self) -> str:
        """Say what is guaranteed, or why nothing is, and what the search chose.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        winner = self._best.summary()
        chosen = ", ".join(f"{name}={_brief(value)}" for name, value in self.best_params_.items())
        n_candidates = len(self.cv_results_["params"])
        return (
            f"{winner}\nSearch: chose {chosen or 'the settings as given'} among "
            f"{counted(n_candidates, 'candidate')}, on {self.n_splits_} folds of "
            f"{len(self.search_indices_):,} other rows. It never saw the calibration rows."
        )

    def get_metadata_routing(self) -> Any:
        """Request what the calibrator's risks read, and ``groups``.

        Returns
        -------
        routing : MetadataRequest
            The metadata that this estimator consumes.
        """
        routing = super().get_metadata_routing()
        for name in {"groups", *requested(self.calibrator, "fit").values()}:
            routing.fit.add_request(param=name, alias=True)
        for method in ("predict", "score"):
            for name in requested(self.calibrator, method):
                getattr(routing, method).add_request(param=name, alias=True)
        if is_prefit(self.calibrator.cv) or not get_config()["enable_metadata_routing"]:
            return routing
        router = MetadataRouter(owner=type(self).__name__).add_self_request(routing)
        mapping = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self.calibrator.estimator, method_mapping=mapping)

    def __sklearn_clone__(self) -> "LTTCalibratorCV":
        shell = copy.copy(self)
        shell.param_grid = None  # It may list fitted models, and is never edited.
        twin = BaseEstimator.__sklearn_clone__(shell)
        twin.param_grid = self.param_grid
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return "best_estimator_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.calibrator)


def _brief(value: Any) -> str:
    text = " ".join(repr(value.item() if isinstance(value, np.generic) else value).split())
    return text if len(text) <= 80 else f"{text[:77]}..."


def _fitted_models(calibrator: LTTCalibrator) -> set[str]:
    """Return the settings whose values are models that are already fitted."""
    models = {"rule__spread", "rule__uncertainty"}
    if isinstance(calibrator.rule, DecisionRule):
        models |= {f"rule__{name}" for name in declared(calibrator.rule).models}
    return models | {"estimator"} if is_prefit(calibrator.cv) else models


def configured(calibrator: LTTCalibrator, settings: dict[str, Any]) -> LTTCalibrator:
    """Return an unfitted copy with these settings; a prefit model among them keeps its fit."""
    shared = _fitted_models(calibrator)
    copies = {k: v if k in shared else clone(v, safe=False) for k, v in settings.items()}
    return clone(calibrator).set_params(**copies)


class Trial(BaseEstimator):
    """What ``GridSearchCV`` fits: its X is row numbers, so that all metadata follows the folds."""

    def __init__(
        self, calibrator: LTTCalibrator, table: Table, scorer: Any, yardstick: Any
    ) -> None:
        self.calibrator = calibrator
        self.table = table
        self.scorer = scorer
        self.yardstick = yardstick

    def __sklearn_clone__(self) -> "Trial":
        return copy.copy(self)

    def set_params(self, **settings: Any) -> "Trial":
        self.calibrator = configured(self.calibrator, settings).set_params(on_failure="warn")
        return self

    def fit(self, rows: Array) -> "Trial":
        part = self.table.take(rows)
        with quiet():
            self.calibrator.fit(part.X, part.y, **part.fit_params(self.calibrator))
        return self


def _score(trial: Trial, rows: Array) -> float:
    fitted, part = trial.calibrator, trial.table.take(rows)
    if trial.scorer is None:
        if trial.yardstick is not None:
            fitted.objective_ = trial.yardstick
        return fitted.score(part.X, part.y, **part.score_params(requested(fitted, "score")))
    if not fitted.certified_:
        return -np.inf  # The fallback may score well, and must never beat a certificate.
    with quiet():
        needs = trial.scorer._needs if isinstance(trial.scorer, Scorer) else ()
        return trial.scorer(fitted, part.X, part.y, **part.score_params(needs))


def _certified(trial: Trial, rows: Array) -> float:
    return float(trial.calibrator.certified_)


def _p_value(trial: Trial, rows: Array) -> float:
    return np.fmin.reduce(trial.calibrator.results_["p_value"], initial=1.0)  # delta=None has NaN.


def run_trials(
    trial: Trial, grid: ParameterGrid, folds: list[tuple[Array, Array]], **options: Any
) -> dict[str, Any]:
    """Return ``cv_results_``; ``options`` go to ``GridSearchCV``."""
    blocks = [dict(block) for block in grid.param_grid]
    for block in blocks:
        for name in _fitted_models(trial.calibrator) & set(block):  # The search clones each value.
            block[name] = [
                FrozenEstimator(each) if hasattr(each, "get_params") else each
                for each in block[name]
            ]
    scoring = {"score": _score, "certified": _certified, "p_value": _p_value}
    search = GridSearchCV(trial, blocks, scoring=scoring, refit=False, cv=folds, **options)
    with quiet(), np.errstate(invalid="ignore"):
        # Here -inf is a result, "nothing certified", and _rank knows what to do with it.
        warnings.filterwarnings("ignore", "One or more of the test scores are non-finite")
        results = search.fit(np.arange(len(trial.table))).cv_results_
    if np.isnan(results["mean_test_score"]).all():
        raise ValueError(
            "No candidate has a score on every fold, so there is no winner. Pass "
            "error_score='raise' to see the first error; the warnings show them too."
        )
    results["params"] = list(grid)
    results["rank_test_score"] = _rank(results, len(folds))
    del results["rank_test_certified"], results["rank_test_p_value"]
    return results


def _rank(results: dict[str, Any], n_folds: int) -> Array:
    """Rank by the mean score, which one fold without a certificate can make -inf.

    Ties go to the share of folds certified, then to the finite scores and, if no fold certified,
    to the smaller p-value. A candidate whose fit failed comes last.
    """
    scores = np.array([results[f"split{fold}_test_score"] for fold in range(n_folds)])
    certified, is_finite = results["mean_test_certified"], np.isfinite(scores)
    keys = np.column_stack(
        [
            ~np.isnan(results["mean_test_score"]),
            results["mean_test_score"],
            certified,
            np.where(is_finite, scores, 0).sum(axis=0) / np.maximum(is_finite.sum(axis=0), 1),
            np.where(certified > 0, 0, -results["mean_test_p_value"]),
        ]
    )
    order = np.unique(np.nan_to_num(-keys, nan=np.inf), axis=0, return_inverse=True)[1]
    return rankdata(order.ravel(), method="min").astype(np.int32)
