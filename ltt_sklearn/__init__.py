"""Statistical guarantees for any fitted model."""

__version__ = "0.1.0"
