"""Reading torch tensors, without importing torch."""

from typing import Any


def from_tensor(value: Any) -> Any:
    """Return a tensor as an array, and a list of tensors as a list of arrays; else the value."""
    if isinstance(value, (list, tuple)) and value and _is_tensor(value[0]):
        return [from_tensor(each) for each in value]
    if not _is_tensor(value):
        return value
    tensor = value.detach().cpu()
    try:
        return tensor.numpy()
    except TypeError:  # NumPy has no bfloat16 or float8, and float32 holds them exactly.
        return tensor.float().numpy()


def _is_tensor(value: Any) -> bool:
    return all(hasattr(type(value), name) for name in ("detach", "cpu", "numpy"))
