"""Reading what a plug-in declares about itself."""

from functools import cache
from typing import Any


def declared(plugin: Any) -> Any:
    """Return a plug-in's tags, without the claims made for code that a subclass has replaced.

    Proofs rest on those claims, so a parent's must not vouch for a subclass or a mixin.
    """
    tags, cls = plugin.__ltt_tags__(), plugin.__class__
    return tags._without_claims() if _is_stale(cls, tags._claims_are_about) else tags


def is_built_in(plugin: Any) -> bool:
    """Tell whether the plug-in's class is one of this package's."""
    return type(plugin).__module__.startswith("ltt_sklearn.")


@cache
def _is_stale(cls: Any, methods: tuple[str, ...]) -> bool:
    def depth(name: str) -> int:
        return next(index for index, owner in enumerate(cls.__mro__) if name in vars(owner))

    return depth("__ltt_tags__") > min(map(depth, methods))


class PluginTags:
    """Base of the four kinds of tags."""

    _claims_are_about: tuple[str, ...]  # The methods whose behaviour the tags describe.

    def _without_claims(self) -> Any:
        raise NotImplementedError
