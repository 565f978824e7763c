"""What a plug-in declares about itself holds for its own code, not for code that replaces it."""


def drop_stale_declarations(
    cls: type, base: type, methods: tuple[str, ...], declarations: tuple[str, ...]
) -> None:
    """Reset to those of ``base`` the declarations that ``cls`` inherits from behind an override.

    Proofs rest on them, so one made for a parent must not vouch for a subclass or a mixin.
    """

    def depth(name: str) -> int:
        return next(index for index, owner in enumerate(cls.__mro__) if name in vars(owner))

    nearest = min(map(depth, methods))
    for name in declarations:
        if depth(name) > nearest:
            setattr(cls, name, vars(base)[name])
