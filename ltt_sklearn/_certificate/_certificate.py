"""What is guaranteed, and about which rule, as plain data and as strict JSON."""

import datetime
import functools
import hashlib
import json
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from ltt_sklearn._certificate._apply import apply_certificate
from ltt_sklearn._certificate._sql import write_sql
from ltt_sklearn._certificate._summary import render_html, render_text
from ltt_sklearn._inputs._labels import encode_groups
from ltt_sklearn._saving import PlainState, Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import check_columns, check_rows, column_names

JSON_FORMAT = "ltt_sklearn.Certificate"
JSON_VERSION = 2
_MAX_SAFE_INTEGER = 2**53 - 1  # A double holds every integer up to here.


@dataclass(frozen=True)
class Claim(Saved):
    """One statement in a :class:`Certificate`, with the evidence for it at the chosen λ.

    Attributes
    ----------
    name : str
        The prefix of its columns in ``results_``.
    statement : str
        The claim in words.
    metric : str
        What is measured.
    relation : {"at least", "at most"}
        How the metric compares with the target.
    target : float or None
        The target. For ``"best"`` it is the bound at the chosen λ, or None if none is certified.
    group : str or None
        The segment that it is about.
    certified : bool
        Whether it is certified. If not, the evidence is None.
    estimate : float or None
        The metric on the tested rows.
    count : int or None
        The number of rows, or of groups, that count towards it.
    p_value : float or None
        The p-value that was tested.
    observed : str or None
        The estimate and the count, in words.
    pooled : float or None
        With ``groups``, the metric with every calibration row counted in full. It is not certified.

    See Also
    --------
    Certificate : Holds one for each risk, or each risk and segment.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Recall
    >>> flagger = LTTCalibrator("precomputed", Recall(0.9)).fit([0.1, 0.8] * 50, [0, 1] * 50)
    >>> (claim,) = flagger.certificate_.claims
    >>> claim.statement, claim.estimate, claim.count
    ('recall is at least 0.9', 1.0, 50)
    """

    name: str
    statement: str
    metric: str
    relation: str
    target: float | None
    group: str | None = None
    certified: bool = False
    estimate: float | None = None
    count: int | None = None
    p_value: float | None = None
    observed: str | None = None
    pooled: float | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Certificate(Saved):
    """What an estimator guarantees, and the exact rule that it is about.

    It is frozen plain data, with no model and no rows. Each estimator that certifies has one as
    ``certificate_``, also when nothing passed. Hand it to a reviewer with :meth:`to_html`, to a
    database with :meth:`to_sql`, or to a service in another language with :meth:`to_json`.

    Attributes
    ----------
    certified : bool
        Whether every claim is certified.
    guarantee : {"finite-sample", "asymptotic", "in expectation"}
        The kind of promise.
    delta : float or None
        Maximum probability of a false certificate.
    promise : str
        The promise in words, or the statement that there is none.
    claims : tuple of Claim
        One for each risk, or each risk and segment.
    risks : tuple of mapping
        For a monitor, each risk's class ``name`` and ``params`` and, from a ``PerGroup``, its
        ``by``, ``segments``, their ``targets`` and any ``only``. Empty if any risk runs your own
        code.
    assumptions : tuple of str
        What the promise rests on.
    notes : tuple of str
        What else a reader should know.
    cautions : tuple of str
        Signs that the inputs were not what was meant.
    diagnosis : tuple of str
        Why nothing was certified, and what would help.
    rule : str
        The rule's name. A rule of your own is named here, and never run from here.
    runnable : bool
        Whether the rule is a built-in one that :meth:`predict` can apply.
    setting : mapping
        The λ in use. Where nothing is certified, and for a segment that ``groups`` does not list,
        it is the fallback: a setting that meets every target on any rows, or a cascade's last
        model. Empty if there is none.
    group_by : str or None
        What names a row's segment, if each has its own λ. ``"y"`` means a λ for each class of a
        set.
    groups : tuple of mapping
        For each such segment: its label ``group``, its ``name`` in words, whether it is
        ``certified``, and its ``setting``.
    comparison : str or None
        The rule as a formula in the score and λ. Numbers are compared as float64.
    decision : str or None
        The rule in words.
    stages : tuple of mapping
        For each model of a cascade, its ``cost``, ``response_method``, ``function_output`` and
        ``transform``, and its ``classes`` in the order of its own columns, or None if it names
        none. Empty for other rules.
    task : {"binary", "multiclass", "multilabel", "regression", "losses"}
        The kind of target. "losses" is a choice among candidates by ``learn_then_test`` or a
        ``Race``: ``setting["name"]`` is the best, and ``method["certified_names"]`` lists them all.
    response_method : str
        The model's method whose outputs are compared, or ``"precomputed"``.
    function_output : {"probabilities", "logits", "scores", "labels"} or None
        What the function of a ``FunctionClassifier`` returns; None for any other model.
    transform : {"softmax", "sigmoid"} or None
        What turns those logits into scores. A single logit z stands for the two logits [0, z].
    rule_reads : {"score", "class_scores", "outputs"} or None
        Whether the rule compares the score of ``pos_label``, a score for each class, or a
        regressor's outputs.
    outputs_are_labels : bool
        Whether that method gives labels, which score 1 for their class and 0 for the others.
    n_columns : int or None
        The number of columns that the outputs had.
    column_names : tuple
        Their names, if they were precomputed and had any.
    constant_columns : tuple of int
        The labels of a multi-output model that were never true in training, and score 0.
    score_column : int or None
        The column, from 0, that holds the score of ``pos_label``. None for a single column.
    score_sign, score_offset : int
        That score is ``score_offset + score_sign * output``.
    classes : tuple
        The labels, in the order of the columns.
    label_dtype : str
        Their NumPy type.
    pos_label : object
        The positive class, or None.
    abstain_label : object
        What a declined row gets; None if it gets the model's own answer, or none is declined. The
        text ``"NaN"`` stands for the number.
    method : mapping
        How it was tested and chosen: ``p_values``, ``procedure``, ``grid``, ``n_settings``,
        ``n_certified``, ``n_rows``, ``n_tested``, ``objective``, ``objective_value``,
        ``objective_is_cost`` and ``chosen_by``; and ``n_groups``, ``max_rows_per_group``,
        ``max_sample_weight``, ``sampling_rate``, ``delta_in_each_group``, ``n_looks``,
        ``objective_is_bound``, ``next_look``, ``n_candidates``, ``unfrozen_steps`` and
        ``random_state``, as far as they apply.
    versions : mapping
        The versions of this package and of its dependencies at ``fit``.
    data_sha256 : str or None
        Identifies the calibration outputs and labels: the SHA-256 of the two SHA-256 digests of
        the outputs and of the encoded labels, each as little-endian float64 or class positions.
    saved_summary : str or None
        The summary of an estimator that was saved before there were certificates. Those lack the
        versions, the digest and the numbers of rows.
    metadata : mapping
        What you added with :meth:`with_metadata`.

    See Also
    --------
    LTTCalibrator : Issues one as ``certificate_``.
    Claim : One of its statements.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import Certificate, LTTCalibrator
    >>> from ltt_sklearn.risks import Precision
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < scores
    >>> flagger = LTTCalibrator("precomputed", Precision(0.9)).fit(scores, y)
    >>> certificate = Certificate.from_json(flagger.certificate_.to_json())
    >>> certificate == flagger.certificate_
    True
    >>> certificate.predict([0.2, 0.99])
    array([False,  True])
    """

    certified: bool
    guarantee: str
    delta: float | None
    promise: str
    claims: tuple[Claim, ...]
    risks: tuple[Mapping[str, Any], ...] = field(default=(), compare=False)
    assumptions: tuple[str, ...]
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    diagnosis: tuple[str, ...] = ()
    rule: str
    runnable: bool = False
    setting: Mapping[str, Any] = field(default_factory=dict)
    group_by: str | None = None
    groups: tuple[Mapping[str, Any], ...] = ()
    comparison: str | None = None
    decision: str | None = None
    stages: tuple[Mapping[str, Any], ...] = ()
    task: str
    response_method: str
    function_output: str | None = None
    transform: str | None = None
    rule_reads: str | None = None
    outputs_are_labels: bool = False
    n_columns: int | None = None
    column_names: tuple[Any, ...] = ()
    constant_columns: tuple[int, ...] = ()
    score_column: int | None = None
    score_sign: int = 1
    score_offset: int = 0
    classes: tuple[Any, ...] = ()
    label_dtype: str = "object"
    pos_label: Any = None
    abstain_label: Any = None
    method: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    data_sha256: str | None = None
    saved_summary: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for each in fields(self):
            object.__setattr__(self, each.name, plain(getattr(self, each.name)))

    def __hash__(self) -> int:
        return hash((self.promise, self.claims, self.data_sha256))

    def _after_load(self) -> None:
        vars(self).setdefault("metadata", FrozenMap({}))  # Format 2 had none.

    def with_metadata(self, /, **metadata: Any) -> "Certificate":
        """Return a copy that says which model and which rows it is about.

        Parameters
        ----------
        **metadata : dict
            Such as ``model="fraud-v7"``. They join any earlier ones, in the JSON and the HTML. A
            value that JSON cannot hold is kept as its text.

        Returns
        -------
        certificate : Certificate
            The same guarantee and rule. The estimator's ``certificate_`` is not changed.
        """
        return replace(self, metadata={**self.metadata, **metadata})

    def to_sql(self, score: str, groups: str | Sequence[str] | None = None) -> str:
        """Write a binary model's ``Threshold`` or ``AbstentionBand`` as one SQL expression.

        It is standard SQL, for SQLite and DuckDB. Names and labels are quoted.

        Parameters
        ----------
        score : str
            The name of the column that holds the model's output, unrounded. From ``predict_proba``
            or two precomputed columns, that is the one for ``pos_label``. A margin or a single
            precomputed column is stored as it comes: the expression gives it the right sign.
        groups : str or list of str, default=None
            The name of the segment's column, if each segment has its own λ. For crossed segments,
            a list in the order of ``by``.

        Returns
        -------
        expression : str
            Gives the labels of :meth:`predict`, all as text if one of them is text. It gives NULL
            for a missing score or segment, a segment with no safe setting, and an
            ``abstain_label`` of NaN.

        Raises
        ------
        ValueError
            If the decision takes more than that one score.
        NotCertifiedError
            If nothing was certified.
        """
        return write_sql(self, score, groups)

    def to_json(self) -> str:
        """Write the certificate as strict JSON, with a format version and a checksum.

        Returns
        -------
        text : str
            It may be parsed and written again by a reader whose numbers are doubles. An infinite
            number is written as ``{"number": "inf"}`` or ``{"number": "-inf"}``. An integer too
            large for a double is written as text, and ``integers_as_text`` lists its path.
        """
        paths: list[list[str | int]] = []
        content = _encode(self, [], paths) | {"integers_as_text": paths}
        for name in ("classes", "column_names") if self.task == "multilabel" else ():
            if content[name] and content[name] == list(range(len(content[name]))):
                content[name] = {"count": len(content[name])}  # A mask has a label for each pixel.
        header = {"format": JSON_FORMAT, "format_version": JSON_VERSION}
        checksum = {"checksum": _checksum(content)}
        return json.dumps(header | content | checksum, indent=2, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Certificate":
        """Read what :meth:`to_json` wrote. No code is run from it.

        Parameters
        ----------
        text : str or bytes
            The JSON itself, not a path.

        Returns
        -------
        certificate : Certificate
            Equal to the one that was written.

        Raises
        ------
        ValueError
            If the text is damaged or edited, or comes from a newer release. The checksum catches
            accidents; it is not a signature.
        """
        return _load_json(text, cls)

    def to_html(self) -> str:
        """Write one self-contained page for a reviewer.

        Returns
        -------
        page : str
            HTML with no script and no link to any other file.
        """
        return render_html(self)

    def summary(self) -> str:
        """Say what is guaranteed, at which λ and on how many rows, or why nothing is.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        return self.saved_summary or render_text(self)

    def predict(self, outputs: Any, groups: Any = None) -> Array:
        """Apply the rule to a model's outputs, as the estimator's ``predict`` does.

        Parameters
        ----------
        outputs : array-like of shape (n_rows,) or (n_rows, n_columns)
            What the model's ``response_method`` returns or, for a ``FunctionClassifier``, its
            function. A rule that reads a spread or an uncertainty takes two columns, or the pair
            from ``predict(X, return_std=True)``. A cascade takes a list with each model's outputs,
            or all of them side by side.
        groups : array-like of shape (n_rows,) or (n_rows, n_columns), default=None
            Each row's segment, if each has its own λ.

        Returns
        -------
        y : ndarray of shape (n_rows,) or (n_rows, n_labels)
            Your own labels, with ``abstain_label`` for the rows declined.
        """
        return self._apply(outputs, groups, None)

    def predict_set(self, outputs: Any, groups: Any = None) -> Array:
        """Give each row its set of labels, from ``outputs`` as in :meth:`predict`."""
        return self._apply(outputs, groups, "set")

    def predict_interval(self, outputs: Any, groups: Any = None) -> Array:
        """Give each row its interval, from ``outputs`` as in :meth:`predict`."""
        return self._apply(outputs, groups, "interval")

    def _apply(self, outputs: Any, groups: Any, kind: str | None) -> Array:
        check_output_names(self, outputs)
        if groups is not None:
            segments = as_kept_segments(groups, [each["group"] for each in self.groups], "groups")
            check_rows(outputs=outputs if hasattr(outputs, "iloc") else None, groups=groups)
            groups = segments
        return apply_certificate(self, outputs, groups, kind)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return render_html(self, whole_page=False)


class FrozenMap(PlainState, Mapping[str, Any], saved_as="frozen_map"):
    """A dict that cannot be changed."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)

    def __reduce__(self) -> Any:
        return dict, (self._items,)  # Pickled by itself, it is a plain dict.


def plain(value: Any, to_text: Callable[[Any], str] = str) -> Any:
    """Return a value as what JSON can hold, frozen. Any other object becomes its name or text."""
    if value is None or type(value) in (str, int, bool, FrozenMap, Claim):
        return value
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64):
        return plain(value.item())
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, Mapping):
        return FrozenMap({str(key): plain(each) for key, each in value.items()})
    if isinstance(value, (list, tuple, np.ndarray)):
        return tuple(plain(each, to_text) for each in value)
    if isinstance(value, str):
        return str.__str__(value)  # The value of an Enum member.
    if isinstance(value, (datetime.date, np.datetime64)):
        return str(value)
    return getattr(value, "__name__", None) or to_text(value)


def _as_kept(labels: list[Any], known: Sequence[Any]) -> list[Any]:
    """Return labels as the certificate keeps them: dates, UUIDs and the like as text."""
    released = plain(labels, repr)  # As in JSON version 1.
    return list(released if set(released) & set(known) else plain(labels))


def as_kept_segments(values: Any, known: Sequence[Any], name: str) -> Array:
    """Return each row's segment as the certificate keeps it."""
    codes, labels = encode_groups(values, name)
    return np.fromiter(_as_kept(labels, known), object, len(labels))[codes]


def check_output_names(certificate: Certificate, outputs: Any) -> None:
    """Refuse outputs whose named columns differ from those at fit."""
    if names := column_names(outputs):
        fitted = list(certificate.column_names)
        check_columns(fitted, SimpleNamespace(columns=_as_kept(names, fitted)))


def _load_json(text: str | bytes, cls: type[Certificate]) -> Certificate:
    if not isinstance(text, (str, bytes, bytearray)):
        raise TypeError(
            f"from_json takes the text that to_json returned, got a {type(text).__name__}. For a "
            "file, pass path.read_text()."
        )
    try:
        content = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"This is not valid JSON ({error}). Pass the whole text that to_json returned."
        ) from error
    if not isinstance(content, dict) or content.pop("format", None) != JSON_FORMAT:
        raise ValueError(f"This JSON is not a certificate: its format is not {JSON_FORMAT!r}.")
    version = content.pop("format_version", None)
    if isinstance(version, int) and version > JSON_VERSION:
        raise ValueError(
            f"This certificate has format version {version}, and this release of ltt_sklearn reads "
            f"up to version {JSON_VERSION}. Upgrade ltt_sklearn."
        )
    damaged = "This certificate is damaged or was edited: {}. Write it again with to_json."
    if version == JSON_VERSION:
        content = json.loads(json.dumps(content), parse_int=_large_as_float)
    checksum = content.pop("checksum", None)
    if version not in range(1, JSON_VERSION + 1) or checksum != _checksum(content):
        raise ValueError(damaged.format("its version or its checksum does not match"))
    try:
        for *parents, key in content.pop("integers_as_text", ()):
            parent = functools.reduce(operator.getitem, parents, content)
            parent[key] = int(parent[key])
        for name in ("classes", "column_names"):
            if isinstance(content.get(name), dict):
                content[name] = list(range(content[name]["count"]))
        content = _decode(content)
        claims = [Claim(**claim) for claim in content.pop("claims")]
        return cls(claims=tuple(claims), **content)
    except (TypeError, LookupError) as error:
        raise ValueError(damaged.format(error)) from error


def _checksum(content: Any) -> str:
    """Hash the values, whatever the layout of the text or its spelling of whole numbers."""
    numbers = json.loads(json.dumps(content), parse_float=_whole_as_int)
    return hashlib.sha256(json.dumps(numbers, sort_keys=True).encode()).hexdigest()


def _whole_as_int(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _large_as_float(text: str) -> float:
    """Read a double that JavaScript wrote with no exponent, such as 1e20, as that double."""
    return int(text) if abs(int(text)) <= _MAX_SAFE_INTEGER else float(text)


def _encode(value: Any, path: list[str | int], large_integers: list[list[str | int]]) -> Any:
    """Return what ``json`` can write, and add the path of each integer that became text."""
    if is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value)}
    if isinstance(value, Mapping):
        return {key: _encode(each, [*path, key], large_integers) for key, each in value.items()}
    if isinstance(value, tuple):
        return [_encode(each, [*path, k], large_integers) for k, each in enumerate(value)]
    if isinstance(value, int) and abs(value) > _MAX_SAFE_INTEGER:
        large_integers.append(path)
        return str(value)
    return {"number": str(value)} if isinstance(value, float) and math.isinf(value) else value


def _decode(value: Any) -> Any:
    if value in ({"number": "inf"}, {"number": "-inf"}):
        return float(value["number"])
    if isinstance(value, dict):
        return {key: _decode(each) for key, each in value.items()}
    return [_decode(each) for each in value] if isinstance(value, list) else value
