"""Stands in for Cython's class decorators when the plain source runs. Cython does not read those from a `.pxd` file."""

from collections.abc import Callable


def cclass(kind: type) -> type:
    """Compiled, it is a C type. The other two need this below them."""
    return kind


def no_gc(kind: type) -> type:
    """Compiled, its instances are hidden from the collector of cycles, so they must be in none."""
    return kind


def freelist(size: int) -> Callable[[type], type]:
    """Compiled, the memory of so many instances is kept for the next."""
    return lambda kind: kind
