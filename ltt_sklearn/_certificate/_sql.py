"""Writing a certificate's rule as one expression of standard SQL.

``certificate`` is typed Any, because the Certificate class imports this module.
"""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ltt_sklearn._core._losses import lowest_finite
from ltt_sklearn._utils._validation import warn_user
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning

# How JSON version 1 wrote some segments. No column holds that text.
_PYTHON_REPR = re.compile(r"(UUID|Decimal|Interval|Period|datetime\.timedelta)\(.*\)")

_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def write_sql(certificate: Any, score: str, groups: str | Sequence[str] | None) -> str:
    """Return the expression that decides as ``predict`` does, and is NULL where that raises."""
    _check_supported(certificate)
    columns = _segment_columns(certificate, groups)
    output = _name(score)
    value = _as_double(output)
    is_flipped = certificate.score_sign < 0
    if is_flipped:
        value = f"{certificate.score_offset} - {value}"

    # This fails for NaN in DuckDB, and for text in SQLite, which reads a misspelt name as text.
    is_valid = f"{output} <= {_as_double(_literal(sys.float_info.max))}"
    if is_flipped:
        is_valid += f" AND {output} >= {_as_double(_literal(-sys.float_info.max))}"

    if not columns:
        return f"CASE WHEN {is_valid} THEN {_decision(certificate, certificate.setting, value)} END"
    known = {part for segment in certificate.groups for part in _parts(segment["group"])}
    branches = []
    for segment in certificate.groups:
        if segment["certified"]:
            pairs = zip(columns, _parts(segment["group"]), strict=True)
            tests = [_equals(column, part, known) for column, part in pairs]
            branches.append((tests, segment["setting"]))
    if certificate.setting:
        # A segment that is NULL, or whose column is misspelt, does not get the fallback.
        tests = [f"CAST({_name(column)} AS VARCHAR) <> {_literal(column)}" for column in columns]
        branches.append((tests, certificate.setting))
    lines = [
        f"  WHEN {' AND '.join(tests)} THEN {_decision(certificate, setting, value)}"
        for tests, setting in branches
    ]
    _warn_of_uncertified_segments(certificate)
    return "\n".join([f"CASE WHEN {is_valid} THEN CASE", *lines, "END END"])


def _check_supported(certificate: Any) -> None:
    reason = None
    segments = [part for each in certificate.groups for part in _parts(each["group"])]
    if certificate.rule not in ("Threshold", "AbstentionBand"):
        reason = f"its rule is {certificate.rule}. SQL is written for Threshold and AbstentionBand"
    elif not certificate.runnable:
        reason = "its rule is your own, or its labels are neither text nor numbers"
    elif certificate.task != "binary":
        reason = "a row that is not flagged gets the best other class, which takes several scores"
    elif certificate.outputs_are_labels:
        reason = "its model gives labels and no score"
    elif certificate.transform:
        reason = (
            f"a database would round the {certificate.transform} of the logits differently. "
            "Calibrate on the column that the table holds, with estimator='precomputed'"
        )
    elif certificate.rule == "AbstentionBand" and certificate.abstain_label is None:
        reason = "a declined row gets the model's own answer. Set an abstain_label"
    elif any(_PYTHON_REPR.fullmatch(str(part)) for part in segments):
        reason = "an earlier release wrote its segments as Python objects. Calibrate again"
    if reason:
        raise ValueError(f"This certificate cannot be written as SQL: {reason}.")
    if not certificate.certified and not any(each["certified"] for each in certificate.groups):
        raise NotCertifiedError(
            "Nothing was certified, so there is no rule to write as SQL. summary() says why."
        )


def _segment_columns(certificate: Any, groups: Any) -> list[str]:
    if certificate.group_by is None:
        if groups is not None:
            raise ValueError("This certificate applies one rule to every row. Leave groups=None.")
        return []
    columns = list(groups) if isinstance(groups, (list, tuple)) else [groups]
    n_columns = len(_parts(certificate.groups[0]["group"]))
    if groups is None or len(columns) != n_columns:
        wanted = "its column's name" if n_columns == 1 else f"a list of {n_columns} column names"
        raise ValueError(
            f"This certificate has a setting for each {certificate.group_by}. Pass {wanted} as "
            "groups=."
        )
    return columns


def _parts(segment: Any) -> tuple[Any, ...]:
    return segment if isinstance(segment, tuple) else (segment,)


def _equals(column: str, value: Any, known: set[Any]) -> str:
    """Test for a segment. In SQLite a date is text, which pandas writes with a time."""
    midnight = f"{value} 00:00:00"
    if _DATE.fullmatch(str(value)) and midnight not in known:
        return f"{_name(column)} IN ({_literal(value)}, {_literal(midnight)})"
    return f"{_name(column)} = {_literal(value)}"


def _warn_of_uncertified_segments(certificate: Any) -> None:
    if labels := [each["group"] for each in certificate.groups if not each["certified"]]:
        result = "the safest setting, with no guarantee" if certificate.setting else "NULL"
        message = f"The segments {labels[:10]} are not certified. In this SQL they get {result}."
        warn_user(message, NotCertifiedWarning)


def _decision(certificate: Any, setting: Mapping[str, float], score: str) -> str:
    """Return the expression for one λ."""
    positive, negative, declined = _labels(certificate)
    if certificate.rule == "Threshold":
        steps = [(setting["threshold"], positive)]
    else:
        steps = [(setting["high"], positive), (setting["low"], declined)]
    branches = [
        f"WHEN {score} >= {_literal(float(lowest_finite(threshold)))} THEN {label}"
        for threshold, label in steps
        if threshold < math.inf
    ]
    return f"CASE {' '.join(branches)} ELSE {negative} END" if branches else negative


def _labels(certificate: Any) -> list[str]:
    """Return the positive, the negative and the declined label, as literals of one type."""
    (negative,) = (label for label in certificate.classes if label != certificate.pos_label)
    declined = None if certificate.abstain_label == "NaN" else certificate.abstain_label
    labels = [certificate.pos_label, negative, declined]
    types = {type(label) for label in labels if label is not None}
    if len(types) > 1:
        common = next(each for each in (str, float, int) if each in types)
        labels = [None if label is None else common(label) for label in labels]
    return [_literal(label) for label in labels]


def _as_double(expression: str) -> str:
    return f"CAST({expression} AS DOUBLE PRECISION)"


def _name(column: Any) -> str:
    if not isinstance(column, str) or not column:
        raise TypeError(f"to_sql takes the names of columns, as text, got {column!r:.60}.")
    return _quote(column, '"')


def _literal(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, int):
        return str(value).upper()  # TRUE and FALSE too.
    if isinstance(value, str):
        return _quote(value, "'")
    if not isinstance(value, float) or math.isinf(value):
        raise ValueError(f"SQL has no way to write the label {value!r}. Use text for it.")
    # SQLite reads a number exactly only from 18 digits, and only above 1e-290.
    if 0 < abs(value) < 1e-280:
        return f"({_literal(value * 2.0**200)} * {_literal(2.0**-200)})"
    # With no exponent, DuckDB would read a decimal and not a double.
    return np.format_float_scientific(value, precision=17, unique=False, trim="0")


def _quote(text: str, mark: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r}. Remove it.")
    return mark + text.replace(mark, 2 * mark) + mark
