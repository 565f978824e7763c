"""Warnings and errors."""

__all__ = [
    "NotCertifiedError",
    "NotCertifiedWarning",
    "SelectionStallWarning",
    "SortedRowsWarning",
    "WorseThanChanceWarning",
]


class NotCertifiedWarning(UserWarning):
    """No setting was certified, so the predictions carry no guarantee.

    See Also
    --------
    NotCertifiedError : Raised instead with ``on_failure="raise"``.
    ltt_sklearn.Certificate : Its ``diagnosis`` says why nothing passed.

    Examples
    --------
    >>> import warnings
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.exceptions import NotCertifiedWarning
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always")
    ...     flagger = LTTCalibrator("precomputed").fit([0.1, 0.9], [0, 1])  # Too few rows.
    >>> caught[0].category is NotCertifiedWarning
    True
    """


class NotCertifiedError(ValueError):
    """No setting was certified.

    ``fit`` raises it with ``on_failure="raise"``. Predictions raise it if no setting is safe for
    every target, so that there is no fallback.

    See Also
    --------
    NotCertifiedWarning : Given instead by default.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.exceptions import NotCertifiedError
    >>> try:
    ...     LTTCalibrator("precomputed", on_failure="raise").fit([0.1, 0.9], [0, 1])
    ... except NotCertifiedError as error:
    ...     print(str(error)[:21])
    Nothing was certified
    """


class SelectionStallWarning(UserWarning):
    """An online selection cannot start, or has stopped selecting.

    See Also
    --------
    ltt_sklearn.IICOSSelector : Warns at ``fit`` if it cannot start.
    ltt_sklearn.selection.SelectionStream : Warns when it stops selecting.

    Examples
    --------
    >>> import warnings
    >>> from ltt_sklearn import IICOSSelector
    >>> from ltt_sklearn.exceptions import SelectionStallWarning
    >>> scores, y = [0.2, 0.2, 0.8, 0.8] * 100, [0, 1] * 200  # The scores tell nothing.
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always")
    ...     selector = IICOSSelector("precomputed").fit(scores, y)
    >>> caught[0].category is SelectionStallWarning
    True
    """


class SortedRowsWarning(UserWarning):
    """Rows that are sorted by class were shuffled with a fixed seed, which is not random enough.

    See Also
    --------
    ltt_sklearn.LTTCalibrator : Its ``random_state`` seeds the shuffle.

    Examples
    --------
    >>> import warnings
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.exceptions import SortedRowsWarning
    >>> from ltt_sklearn.p_values import Betting
    >>> from ltt_sklearn.risks import Recall
    >>> scores, y = [0.1] * 200 + [0.9] * 200, [0] * 200 + [1] * 200
    >>> flagger = LTTCalibrator("precomputed", Recall(0.8), p_value=Betting(), random_state=0)
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always")
    ...     flagger = flagger.fit(scores, y)
    >>> caught[0].category is SortedRowsWarning
    True
    """


class WorseThanChanceWarning(UserWarning):
    """The scores rank the rows clearly worse than chance, so they may run backwards.

    See Also
    --------
    ltt_sklearn.LTTCalibrator : Its ``pos_label`` names the class that a single score is about.

    Examples
    --------
    >>> import warnings
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.exceptions import WorseThanChanceWarning
    >>> from ltt_sklearn.risks import Recall
    >>> scores, y = [0.9, 0.1] * 100, [0, 1] * 100  # The positive rows score lowest.
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always")
    ...     flagger = LTTCalibrator("precomputed", Recall(0.8)).fit(scores, y)
    >>> caught[0].category is WorseThanChanceWarning
    True
    """
