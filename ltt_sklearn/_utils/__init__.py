"""Validation, containers, parallel work and random streams; and the common type aliases."""

from typing import Any

from numpy.typing import NDArray

VERSION = "0.3.0"

Array = NDArray[Any]
Setting = dict[str, Any]  # One λ: a value for each parameter of a rule.
