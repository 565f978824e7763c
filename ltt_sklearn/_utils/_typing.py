"""Type aliases."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Setting = dict[str, Any]  # One λ: a value for each parameter of a rule.
