"""Warnings and errors."""

__all__ = ["NotCertifiedError", "NotCertifiedWarning", "SelectionStallWarning"]


class NotCertifiedWarning(UserWarning):
    """No setting was certified, so the predictions carry no guarantee."""


class NotCertifiedError(ValueError):
    """No setting was certified, and ``on_failure="raise"`` was asked for."""


class SelectionStallWarning(UserWarning):
    """An online selection cannot start, or has stopped selecting."""
