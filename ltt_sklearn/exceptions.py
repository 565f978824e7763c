"""Warnings and errors."""

__all__ = [
    "NotCertifiedError",
    "NotCertifiedWarning",
    "SelectionStallWarning",
    "SortedRowsWarning",
    "WorseThanChanceWarning",
]


class NotCertifiedWarning(UserWarning):
    """No setting was certified, so the predictions carry no guarantee."""


class NotCertifiedError(ValueError):
    """No setting was certified, and ``on_failure="raise"`` was asked for."""


class SelectionStallWarning(UserWarning):
    """An online selection cannot start, or has stopped selecting."""


class SortedRowsWarning(UserWarning):
    """Rows that are sorted by class were shuffled with a fixed seed, which is not random enough."""


class WorseThanChanceWarning(UserWarning):
    """The scores rank the rows clearly worse than chance, so they may run backwards."""
