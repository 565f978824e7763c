"""The calibrator that chooses which rows to label."""

import copy
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from sklearn.exceptions import NotFittedError

from ltt_sklearn._calibration._deployed import BaseCalibrator
from ltt_sklearn._calibration._grids import user_grid
from ltt_sklearn._calibration._reading import Request
from ltt_sklearn._certification._certificate._data import Certificate
from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._inputs._outputs import as_model, join_precomputed, private_copy, resolve_method
from ltt_sklearn._inputs._task import seed_scores
from ltt_sklearn._inputs._wrapper import (
    SAMPLING_NAMES,
    collect_metadata,
    forget_fit,
    split_metadata,
)
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import check_rows, unmask
from ltt_sklearn._utils._random import Seed, draw_integer
from ltt_sklearn._utils._validation import (
    check_count,
    check_option,
    check_plugin,
    check_share,
    counted,
    declared,
)
from ltt_sklearn.labeling._labeling_state import Labelling, StartingPoint
from ltt_sklearn.labeling._pool import Conclusion, ScoredPool, Terms, score_pool
from ltt_sklearn.labeling._search import SCOPES
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._constraints import as_risks
from ltt_sklearn.risks._groups import separate_grouping
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._base import fitted_copy


class ActiveCalibrator(BaseCalibrator):
    """Certify a target within a budget of labels, by choosing which rows to label.

    With probability at least 1 - ``delta``, every certified λ meets all the targets, in finite
    samples. For one 0/1 risk among the rows that a threshold selects or answers, such as
    precision, it asks only for rows that are evidence. For any other risk it asks for a uniform
    sample. Once finished, it has the attributes and methods of :class:`~ltt_sklearn.LTTCalibrator`.

    Parameters
    ----------
    estimator : object or "precomputed"
        A fitted model, which scores the pool once. With ``"precomputed"``, X holds the outputs.
    risk : RiskFunction or list of RiskFunction, default=None
        What to guarantee, with the defaults of ``LTTCalibrator``.
    budget : int, default=300
        The most labels to ask for. A skipped row uses one.
    scope : {"future", "pool"}, default="future"
        "future" is about new rows; the pool's rows must be independent, be drawn like them, and
        not have shaped the model. "pool" is about the pool's own rows, however they were drawn.
    delta : float, default=0.1
        The most that the chance of a false certificate may be.
    rule : DecisionRule, default=None
        How outputs and λ become a decision. Precomputed outputs are read as class scores unless
        the rule or the risk is for regression or for multilabel rows alone.
    lambda_grid : dict of lists, list of dicts or sequence, default=None
        The λ to test. With a grid, the rows are a uniform sample.
    classes : array-like, default=None
        The labels, in the order of the columns, if the model has no ``classes_``. A single column
        scores ``pos_label``. None means 0, 1, ..., which booleans also match.
    pos_label : object, default=None
        The class that precision and its kin are about. None means the second of two classes.
    response_method : {"auto", "predict_proba", "decision_function", "predict"}, default="auto"
        The model's method that gives the outputs; "auto" tries them in that order.
    abstain_label : object, default="auto"
        What ``predict`` gives for a declined row, as in ``LTTCalibrator``.
    on_failure : {"warn", "raise"}, default="warn"
        Whether to warn or to raise ``NotCertifiedError`` when the labels certify nothing.
        ``labels_`` is kept either way.
    ask_size : int, default=10
        The most rows in one call of the oracle. Larger calls waste a few labels.
    batch_size : int, default=None
        The number of rows in one call of the model. None means all, shared among the jobs.
    n_jobs : int, default=None
        The number of joblib jobs for the model's batches.
    random_state : int, RandomState or None, default=None
        Seeds the choice of rows. The guarantee is exact with None. With a fixed seed, shuffle a
        sorted pool first, and do not try seeds until one certifies.
    verbose : int, default=0
        If positive, show the labels used and the λ certified so far, on standard error.

    Attributes
    ----------
    labels_ : dict
        The label of each row so far, by its position in the pool; None for a skipped row. Chosen
        rows are not a random sample, so do not estimate a metric from them.
    n_labels_ : int
        Their number.
    certificate_ : Certificate
        What is guaranteed, or why nothing is. ``method["scope"]`` holds its scope.
    certified_ : bool
        Whether any λ was certified.
    best_lambda_ : dict or None
        The chosen λ.
    results_ : dict of ndarray
        One row for each λ. With chosen rows, the counts are of the labels that its test read,
        ``objective`` is the share of rows that count, and ``p_value_`` is None.

    See Also
    --------
    ltt_sklearn.LTTCalibrator : Certifies on rows that already have labels.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.labeling import ActiveCalibrator
    >>> from ltt_sklearn.risks import Precision
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.05, 0.5, 20_000)
    >>> truth = rng.random(20_000) < scores
    >>> active = ActiveCalibrator("precomputed", Precision(0.9), budget=300, random_state=0)
    >>> active = active.fit(scores, lambda rows: truth[rows])
    >>> active.certified_, active.n_labels_ <= 300
    (True, True)
    >>> active.predict([0.2, 0.99])
    array([0, 1])
    """

    cv, objective = "prefit", None

    def __init__(
        self,
        estimator: Any,
        risk: RiskFunction | list[RiskFunction] | None = None,
        *,
        budget: int = 300,
        scope: str = "future",
        delta: float = 0.1,
        rule: DecisionRule | None = None,
        lambda_grid: Any = None,
        classes: Any = None,
        pos_label: Any = None,
        response_method: str = "auto",
        abstain_label: Any = "auto",
        on_failure: str = "warn",
        ask_size: int = 10,
        batch_size: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.risk = risk
        self.budget = budget
        self.scope = scope
        self.delta = delta
        self.rule = rule
        self.lambda_grid = lambda_grid
        self.classes = classes
        self.pos_label = pos_label
        self.response_method = response_method
        self.abstain_label = abstain_label
        self.on_failure = on_failure
        self.ask_size = ask_size
        self.batch_size = batch_size
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, oracle: Callable[[Array], Any], **params: Any) -> "ActiveCalibrator":
        """Ask the oracle for labels until no more are needed, and certify.

        If the oracle raises or is interrupted, the labels so far are kept. Call ``fit`` again
        with the same X to go on, also after saving and loading this estimator. Once the work is
        finished, the same X gives the same result and asks for nothing. For another pool, use
        :func:`~sklearn.base.clone`.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            The pool; whatever the model takes.
        oracle : callable
            ``oracle(positions)`` returns the labels of those rows of X, as for :meth:`tell`.
        **params : array-like of shape (n_rows,)
            The per-row metadata that the risks need. It may be left out when work goes on.

        Returns
        -------
        self : ActiveCalibrator
            The fitted calibrator.
        """
        if not callable(oracle):
            raise TypeError(
                "oracle must be a function from positions to labels, such as lambda rows: y[rows]; "
                f"got {type(oracle).__name__}. If every row has a label, use LTTCalibrator."
            )
        self.start(X, **params)
        while len(rows := self.ask()):
            self._tell_or_show(rows, oracle(rows.copy()))
        return self

    def start(self, X: Any, **params: Any) -> "ActiveCalibrator":
        """Score the pool, ready for :meth:`ask` and :meth:`tell`.

        Work on the same pool goes on, or keeps its result if it is finished. Once there are
        labels, another pool or a changed setting is an error.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            The pool; whatever the model takes.
        **params : array-like of shape (n_rows,)
            The per-row metadata that the risks need. It may be left out when work goes on.

        Returns
        -------
        self : ActiveCalibrator
            This estimator.
        """
        check_option(self.on_failure, "on_failure", ("warn", "raise"))
        check_count(self.ask_size, "ask_size")
        given = {name for name, values in params.items() if values is not None}
        refuse_unproved(self._given_risks(), self.delta, given)
        if not self._resumes(X, params):
            budget, delta = check_count(self.budget, "budget"), check_share(self.delta, "delta")
            scope = check_option(self.scope, "scope", SCOPES)
            pool = self._score(X, params)
            random_state = draw_integer(self.random_state)
            seed = Seed(random_state).with_scores(seed_scores(pool.task, pool.outputs))
            work = Labelling(pool, Terms(budget, delta, scope, seed.value))
            work.random_state = random_state
            starting_point = StartingPoint(self.get_params(deep=False), X, params)
            forget_fit(self)
            self._labelling, self._starting_point = work, starting_point
        elif self._work.failed_fit:
            self.__dict__.update(self._work.failed_fit)
            self._announce_failure()
        self._conclude_if_finished()
        return self

    def ask(self, n_rows: int | None = None) -> Array:
        """Return the rows to label next. Until they have labels, it gives the same rows again.

        Parameters
        ----------
        n_rows : int, default=None
            The most rows to return; None means ``ask_size``. The first few calls may return
            fewer, because their labels decide where to look next.

        Returns
        -------
        rows : ndarray of int
            Positions in the pool, from 0. It is empty once the work is finished.
        """
        n_rows = check_count(self.ask_size if n_rows is None else n_rows, "n_rows")
        self._work.catch_up()
        self._conclude_if_finished()
        return self._work.ask(n_rows)

    def tell(self, rows: Any, labels: Any) -> "ActiveCalibrator":
        """Take the labels of any of the rows asked for, and certify once no more are needed.

        Invalid rows or labels raise an error, and change nothing.

        Parameters
        ----------
        rows : array-like of int
            Positions that :meth:`ask` returned, in any order.
        labels : array-like
            One label for each. None skips a row, which then takes its worst label.

        Returns
        -------
        self : ActiveCalibrator
            This estimator.
        """
        self._work.tell(rows, labels)
        if self.verbose:
            print(f"[ltt_sklearn] {self._progress()}", file=sys.stderr)
        self._conclude_if_finished()
        return self

    def summary(self) -> str:
        """Say what is guaranteed, or why nothing is; before the end, say how far the work is.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        if self._work.stage is None:
            return super().summary()
        return f"Not finished: {self._progress()}. Go on with ask and tell, or with fit."

    @property
    def labels_(self) -> dict[int, Any]:
        """The label of each row so far, by its position in the pool."""
        return dict(self._work.labels)

    @property
    def n_labels_(self) -> int:
        """The number of labels so far, skipped rows included."""
        return len(self._work.labels)

    @property
    def _work(self) -> Labelling:
        if "_labelling" not in vars(self):
            raise NotFittedError("There is no pool yet. Call start(X) or fit(X, oracle) first.")
        return self._labelling

    def _tell_or_show(self, rows: Array, labels: Any) -> None:
        """Take the oracle's answer. The user never saw it, so a refusal must hand it over."""
        labels, n_before = list(labels) if isinstance(labels, Iterator) else labels, self.n_labels_
        try:
            self.tell(rows, labels)
        except ValueError as error:
            if self.n_labels_ > n_before:
                raise
            answer = labels.tolist() if hasattr(labels, "tolist") else labels
            raise ValueError(
                f"{error}\nFor the rows {rows.tolist()}, the oracle gave {answer!r}. To keep those "
                "labels, correct them and pass them to tell. Then call fit again."
            ) from None

    def _design_needs(self) -> tuple[str, ...]:
        return SAMPLING_NAMES

    def _resumes(self, X: Any, params: dict[str, Any]) -> bool:
        """Tell whether there is work on this pool already; refuse to drop its labels."""
        if "_labelling" not in vars(self):
            return False
        settings, work = self.get_params(deep=False), self._work
        change = self._starting_point.difference(settings, X, params, work, self._workers)
        if change is None or not work.labels:
            return change is None
        if work.stage is None:
            raise ValueError(
                f"This calibrator has finished with {self.n_labels_:,} labels, and {change}. Its "
                "result and labels_ are kept. To start on a new pool, use sklearn.base.clone. "
                "Trying the same pool again until something passes would void the guarantee."
            )
        raise ValueError(
            f"This calibrator has unfinished work with {self.n_labels_:,} labels, but {change}. "
            "To go on, use the same pool and settings, or call ask and tell. To start on a new "
            "pool, use sklearn.base.clone."
        )

    def _score(self, X: Any, params: dict[str, Any]) -> ScoredPool:
        risks = None if self.risk is None else copy.deepcopy(as_risks(self.risk))
        rule, grid = None, None
        if self.rule is not None:
            rule = check_plugin(self.rule, "rule", DecisionRule, "Wrap a function in FunctionRule.")
            rule = fitted_copy(rule)
            grid = user_grid(self.lambda_grid, rule)
        params, model = split_metadata(self, params)[0], private_copy(as_model(self.estimator))
        X, method = join_precomputed(model, unmask(X)), resolve_method(model, self.response_method)
        check_rows(X, **params)
        request = Request(
            model, method, risks, rule, grid, self.pos_label, self.abstain_label, self._workers
        )
        data = copy.deepcopy(collect_metadata(X, self._needs(), params))
        try:
            return score_pool(request, X, data, self.classes, self.lambda_grid)
        except NotFittedError as error:
            raise NotFittedError(
                f"{type(model).__name__} is not fitted. Fit it first, on rows outside the pool."
            ) from error

    def _progress(self) -> str:
        work = self._work
        text = f"{len(work.labels):,} of at most {work.budget:,} labels used"
        if work.stage is None:
            return text
        setting = work.stage.certified_so_far
        return f"{text}; certified so far: {format_setting(setting) if setting else 'nothing'}"

    def _conclude_if_finished(self) -> None:
        work = self._work
        if work.stage is None or not work.stage.finished:
            return
        job = work.stage.pool.job(self._workers)
        conclusion = work.stage.conclude(work.labels, job)
        sample, found = conclusion.sample, conclusion.found
        found = replace(found, notes={describe_labels(work, conclusion): None, **found.notes})
        fields = {"cautions": sample.cautions(job.rule) if len(sample) else []}
        self.estimator_ = work.reader.model
        self._set_fitted(
            work.reader,
            sample,
            job,
            found,
            {},
            delta=work.delta,
            data_sha256=sample.sha256(),
            **fields,
        )
        self._deploy(self._choice, with_scope(self.certificate_, work, conclusion))
        work.stage = None
        if not self.certified_:
            work.failed_fit = {name: each for name, each in vars(self).items() if name[-1] == "_"}
            self._announce_failure()


# For each scope: the rows that the claims are about, what is random, and what is assumed.
_SCOPES = {
    "future": (
        "future rows",
        "the pool and the choice of rows to label",
        "the pool's rows are independent, drawn like the future rows, and did not shape the model "
        "or these settings.",
    ),
    "pool": (
        "the pool's own rows, and no others",
        "the choice of rows to label",
        "the model and these settings were fixed before the rows to label were chosen.",
    ),
}


def with_scope(draft: Certificate, work: Labelling, conclusion: Conclusion) -> Certificate:
    """Say which rows the certificate is about, and what it rests on."""
    about, chance, assumption = _SCOPES[work.scope]
    about += f" (scope={work.scope!r})"
    promise = f"{draft.promise} The claim was about {about}."
    if draft.certified:
        promise = (
            f"Certified (finite-sample) for {about}. With probability at least "
            f"{100 * (1 - work.delta):.10g}% over {chance} (delta={work.delta:g}):"
        )
    labels = {
        "scope": work.scope,
        "random_state": work.random_state,
        "budget": work.budget,
        "n_pool": work.n_rows,
        "n_labels": len(work.labels),
        "n_skipped": _n_skipped(work),
    }
    return replace(
        draft,
        promise=promise,
        assumptions=(assumption, *conclusion.assumptions),
        diagnosis=(describe_labels(work, conclusion), *draft.diagnosis) if draft.diagnosis else (),
        method={**draft.method, **conclusion.method, **labels},
    )


def describe_labels(work: Labelling, conclusion: Conclusion) -> str:
    """Say how many labels were used, and how their rows were chosen."""
    text = (
        f"It used {counted(len(work.labels), 'label')} on a pool of {work.n_rows:,} rows, "
        f"{conclusion.how}. The budget was {work.budget:,}."
    )
    if n_skipped := _n_skipped(work):
        text += f" The worst label was assumed for {counted(n_skipped, 'skipped row')}."
    return text


def _n_skipped(work: Labelling) -> int:
    return sum(label is None for label in work.labels.values())


def refuse_unproved(risks: list[RiskFunction], delta: Any, params: set[str]) -> None:
    """Refuse these settings, or these arguments of ``fit``, with the reason."""
    if delta is None:
        raise ValueError(
            "ActiveCalibrator does not support delta=None: control in expectation is not proved "
            "for the rows that it chooses. Pass a delta such as 0.1."
        )
    if "groups" in params:
        raise ValueError(
            "ActiveCalibrator does not support groups. A claim about future rows needs independent "
            "ones, so keep one random row of each group in the pool. With scope='pool', which "
            "needs no independence, leave groups out."
        )
    if params & {"sample_weight", "group_weight"} or any(
        declared(risk).weight is not None for risk in risks
    ):
        raise ValueError(
            "ActiveCalibrator does not support sample_weight or a risk's weight: its tests count "
            "every row alike. Label a random sample, and use LTTCalibrator."
        )
    if separate_grouping(risks) is not None:
        raise ValueError(
            "ActiveCalibrator does not support PerGroup(separate=True): sharing one budget among "
            "the groups' own thresholds is not proved. Run one ActiveCalibrator on each group's "
            "rows, each with a share of delta."
        )
