"""Looks inside a value, whatever kind of container or record it is."""

from collections import deque
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)


@cache
def field_names(cls: Any) -> tuple[str, ...] | None:
    """Of a dataclass, a Struct, an attrs class or a pydantic model. None for any other class."""
    if hasattr(cls, "__dataclass_fields__"):
        import dataclasses  # slow to import, and loaded by now

        return tuple(field.name for field in dataclasses.fields(cls))
    if hasattr(cls, "__attrs_attrs__"):
        return tuple(field.name for field in cls.__attrs_attrs__)
    names = getattr(cls, "__struct_fields__", getattr(cls, "__pydantic_fields__", None))
    return None if names is None else tuple(names)


def fields_of(value: Any) -> dict[str, Any] | None:
    if (names := field_names(value.__class__)) is None:
        return None
    extra = getattr(value, "__pydantic_extra__", None) or {}
    return {name: getattr(value, name, None) for name in names} | extra


def parts_of(value: Any) -> Collection[Any] | None:
    """None for a value that has no parts."""
    if isinstance(value, SEQUENCES + SETS):
        return value
    if isinstance(value, Mapping):
        return (*value, *value.values())
    fields = fields_of(value)
    return None if fields is None else fields.values()
