"""A certificate's plain values, and their strict JSON."""

import datetime
import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ltt_sklearn._saving import Saved

JSON_FORMAT, JSON_VERSION = "ltt_sklearn.Certificate", 2


class FrozenMap(Saved, Mapping[str, Any]):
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


def plain(value: Any, keep: type = FrozenMap) -> Any:
    """Return a value as what JSON can hold, frozen. Any other object becomes its name."""
    if value is None or type(value) in (str, int, bool, FrozenMap, keep):
        return value
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64):
        return plain(value.item())
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, Mapping):
        return FrozenMap({str(key): plain(each, keep) for key, each in value.items()})
    if isinstance(value, (list, tuple, np.ndarray)):
        return tuple(plain(each, keep) for each in value)
    if isinstance(value, (str, datetime.date, np.datetime64)):
        return str(value)
    return getattr(value, "__name__", None) or repr(value)


def dump(certificate: Any) -> str:
    """Write a certificate."""
    content = _encode(certificate)
    header = {"format": JSON_FORMAT, "format_version": JSON_VERSION}
    return json.dumps(
        {**header, **content, "checksum": _checksum(content)}, indent=2, allow_nan=False
    )


def load(text: str | bytes, certificate_class: Any, claim_class: Any) -> Any:
    """Read a certificate."""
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
    if version not in range(1, JSON_VERSION + 1) or content.pop("checksum", None) != _checksum(
        content
    ):
        raise ValueError(damaged.format("its version or its checksum does not match"))
    try:
        content = _decode(content)
        claims = [claim_class(**claim) for claim in content.pop("claims")]
        return certificate_class(claims=claims, **content)
    except (TypeError, KeyError) as error:
        raise ValueError(damaged.format(error)) from error


def _checksum(content: Any) -> str:
    """Hash the values, whatever the layout of the text or its spelling of whole numbers."""
    numbers = json.loads(json.dumps(content), parse_float=_whole_as_int)
    return hashlib.sha256(json.dumps(numbers, sort_keys=True).encode()).hexdigest()


def _whole_as_int(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _encode(value: Any) -> Any:
    if is_dataclass(value):
        return {each.name: _encode(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Mapping):
        return {key: _encode(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return [_encode(each) for each in value]
    return {"number": str(value)} if isinstance(value, float) and math.isinf(value) else value


def _decode(value: Any) -> Any:
    if value in ({"number": "inf"}, {"number": "-inf"}):
        return float(value["number"])
    if isinstance(value, dict):
        return {key: _decode(each) for key, each in value.items()}
    return [_decode(each) for each in value] if isinstance(value, list) else value
