"""Reading torch tensors, without importing torch."""

from typing import Any


def from_tensor(value: Any) -> Any:
    """Return a tensor as an array, nested lists of tensors as lists of arrays; else the value."""
    if not _starts_with_tensor(value):
        return value
    if isinstance(value, (list, tuple)):
        return [from_tensor(each) for each in value]
    tensor = value.detach().cpu()
    try:
        return tensor.numpy()
    except TypeError:  # NumPy has no bfloat16 or float8, and float32 holds them exactly.
        return tensor.float().numpy()


def _starts_with_tensor(value: Any) -> bool:
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return all(hasattr(type(value), name) for name in ("detach", "cpu", "numpy"))
