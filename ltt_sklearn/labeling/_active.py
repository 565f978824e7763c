"""The calibrator that chooses which rows to label."""

import sys
from collections.abc import Callable
from typing import Any

from sklearn.exceptions import NotFittedError

from ltt_sklearn._calibrator._base import BaseCalibrator
from ltt_sklearn._calibrator._reading import check_options, check_scores
from ltt_sklearn._certificate._build import Provenance
from ltt_sklearn._core._design import Design
from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._engine._support import check_supported
from ltt_sklearn._inputs._outputs import (
    as_model,
    check_last_columns,
    private_copy,
    resolve_method,
    seed_scores,
)
from ltt_sklearn._inputs._reader import Inputs, read_inputs
from ltt_sklearn._inputs._wrapper import forget_fit, split_metadata
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_rows
from ltt_sklearn._utils._random import Seed, draw_integer
from ltt_sklearn._utils._validation import (
    check_count,
    check_option,
    check_share,
)
from ltt_sklearn.labeling._labeling_state import LabelingState
from ltt_sklearn.labeling._pool import LabelingConfig, ScoredPool, needs_labels, score_pool
from ltt_sklearn.labeling._search import SCOPES
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.rules import DecisionRule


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
        Maximum number of labels to ask for. A skipped row uses one. The later models of a cascade
        run once on each sampled row, and so on no more rows than this.
    scope : {"future", "pool"}, default="future"
        "future" is about new rows; the pool's rows must be independent, be drawn like them, and
        not have shaped the model. "pool" is about the pool's own rows, however they were drawn.
    delta : float, default=0.1
        Maximum probability of a false certificate.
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
        Maximum number of rows in one call of the oracle, or of a cascade's later model. Larger
        calls waste a few labels.
    batch_size : int, default=None
        The number of rows in one call of the model. None means all, shared among the jobs.
    n_jobs : int, default=None
        The number of joblib jobs for the model's batches.
    random_state : int, RandomState or None, default=None
        Seeds the choice of rows. The certificate's ``method["random_state"]`` repeats it. Do not
        try seeds until one certifies.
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
        ``objective`` is the share of rows that count, and ``p_value_`` and ``procedure_`` are
        None.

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

    cv = "prefit"
    objective = p_value = procedure = None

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

    def fit(
        self, X: Any, oracle: Callable[[Array], Any] | None = None, **params: Any
    ) -> "ActiveCalibrator":
        """Ask the oracle for labels until no more are needed, and certify.

        If the oracle raises or is interrupted, the labels so far are kept. Call ``fit`` again
        with the same X to go on, also after saving and loading this estimator. Once the work is
        finished, the same X gives the same result and asks for nothing. For another pool, use
        :func:`~sklearn.base.clone`.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            The pool; whatever the model takes.
        oracle : callable, default=None
            ``oracle(positions)`` returns the labels of those rows of X, as for :meth:`tell`.
            ``Agreement`` in a cascade needs none: the last model's answers become ``labels_``.
        **params : array-like of shape (n_rows,)
            The per-row metadata that the risks need. It may be left out when resuming.

        Returns
        -------
        self : ActiveCalibrator
            The fitted calibrator.
        """
        is_needed = oracle is not None or needs_labels(self._given_risks(), self.rule)
        if is_needed and not callable(oracle):
            raise TypeError(
                "oracle must be a function from positions to labels, such as lambda rows: y[rows]; "
                f"got {type(oracle).__name__}. If every row has a label, use LTTCalibrator."
            )
        self.start(X, **params)
        while oracle is not None and len(rows := self.ask()):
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
            The per-row metadata that the risks need. It may be left out when resuming.

        Returns
        -------
        self : ActiveCalibrator
            This estimator.
        """
        check_option(self.on_failure, "on_failure", ("warn", "raise"))
        check_count(self.ask_size, "ask_size")
        check_supported("ActiveCalibrator", self, None, params)
        inputs = read_inputs(self.estimator, X, None, split_metadata(self, params)[0])
        if not self._resumes(inputs):
            budget = check_count(self.budget, "budget")
            delta = check_share(self.delta, "delta")
            scope = check_option(self.scope, "scope", SCOPES)
            pool = self._score(inputs)
            check_last_columns(pool.task, X)
            random_state = draw_integer(self.random_state)
            scores = seed_scores(pool.task, pool.outputs, len(pool.bound.tags.costs))
            seed = Seed(random_state).with_scores(scores)
            terms = LabelingConfig(budget, delta, scope, seed.value, random_state)
            work = LabelingState(pool, terms, self.get_params(deep=False), inputs)
            forget_fit(self)
            self._labelling = work
        elif self._work.failed_fit:
            self.__dict__.update(self._work.failed_fit)
            self._announce_failure()
        self._work.run_later_models(inputs.X, min(self.ask_size, self.batch_size or self.ask_size))
        self._conclude_if_finished()
        return self

    def ask(self, n_rows: int | None = None) -> Array:
        """Return the rows to label next. Until they have labels, it gives the same rows again.

        Parameters
        ----------
        n_rows : int, default=None
            Maximum number of rows to return; None means ``ask_size``. The first few calls may
            return fewer, because their labels decide where to look next.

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
            One label for each. None in a list skips a row, which then takes its worst label.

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
        if self._work.sampler is None:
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
    def _work(self) -> LabelingState:
        if "_labelling" not in vars(self):
            raise NotFittedError("There is no pool yet. Call start(X) or fit(X, oracle) first.")
        return self._labelling

    def _tell_or_show(self, rows: Array, labels: Any) -> None:
        """Take the oracle's answer. The user never saw it, so a refusal must hand it over."""
        labels, n_before = as_rows(labels), self.n_labels_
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

    def _resumes(self, inputs: Inputs) -> bool:
        """Tell whether there is work on this pool already; refuse to drop its labels."""
        if "_labelling" not in vars(self):
            return False
        work = self._work
        change = work.difference(self.get_params(deep=False), inputs, self._workers)
        if change is None or not work.labels:
            return change is None
        if work.sampler is None:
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

    def _score(self, inputs: Inputs) -> ScoredPool:
        options = check_options(self, self.classes)
        model = private_copy(as_model(self.estimator))
        options = options._replace(model=model, method=resolve_method(model, self.response_method))
        try:
            return score_pool(self, options, inputs, self._needs(), self._workers)
        except NotFittedError as error:
            raise NotFittedError(
                f"{type(model).__name__} is not fitted. Fit it first, on rows outside the pool."
            ) from error

    def _progress(self) -> str:
        work = self._work
        text = f"{len(work.labels):,} of at most {work.budget:,} labels used"
        if work.sampler is None:
            return text
        setting = work.sampler.certified_so_far
        return f"{text}; certified so far: {format_setting(setting) if setting else 'nothing'}"

    def _conclude_if_finished(self) -> None:
        work = self._work
        if work.sampler is None or not work.sampler.finished:
            return
        config = work.sampler.pool.config(self._workers)
        sample, result = work.sampler.conclude(work.labels, config)
        cautions = check_scores(sample.rows, config.rule)
        provenance = Provenance(work.delta, Design(), work.describe(), cautions, sample.sha256())
        self.estimator_ = work.reader.model
        self._set_fitted(work.reader, sample, config, result, provenance)
        work.sampler = None
        if not self.certified_:
            work.failed_fit = {name: each for name, each in vars(self).items() if name[-1] == "_"}
            self._announce_failure()
