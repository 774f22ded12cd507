"""Pydantic's models and types, without importing pydantic for an app that has none.

A model's JSON has every field, since a default may come out differently in the worker. Under
`__unset__` it lists those that were not given, so that a partial update stays partial.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import msgspec

from fairkiq.job.arguments.parts import SEQUENCES, SETS, fields_of

UNSET = "__unset__"
ROOT = "__root__"
"""Holds JSON that is no object, where there is something to list beside it."""

STYLES = (
    {"by_alias": True},
    {"by_alias": False},  # for a model that cannot read the aliases which it writes
    {"by_alias": True, "exclude_unset": True},  # or its own defaults, as with `age: int = None`
)


def is_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_fields_set__")


def is_pydantics(cls: type) -> bool:
    return hasattr(cls, "__get_pydantic_core_schema__")


def write(value: Any, style: dict[str, bool], fallback: Callable[[Any], Any]) -> Any:
    written = _adapter(value.__class__).dump_python(
        value, mode="json", round_trip=True, fallback=fallback, **style
    )
    unset = {path: names for path, model in _models_in(value) if (names := unset_fields(model))}
    if not unset:
        return written
    return {**(written if isinstance(written, dict) else {ROOT: written}), UNSET: unset}


def read(cls: type, data: Any) -> Any:
    unset: Any = {}
    if isinstance(data, dict) and UNSET in data:
        unset = msgspec.convert(data.pop(UNSET), dict[str, list[str]])
        data = data.get(ROOT, data)
    value = _adapter(cls).validate_json(msgspec.json.encode(data), by_alias=True, by_name=True)
    for path, model in _models_in(value) if unset else ():
        model.model_fields_set.difference_update(unset.get(path, ()))
    return value


def unset_fields(model: Any) -> list[str]:
    return [name for name in model.__pydantic_fields__ if name not in model.model_fields_set]


def private_state(model: Any) -> dict[str, Any]:
    """Without the tools that each instance makes for itself, such as a lock."""
    declared = model.__private_attributes__
    return {
        name: value
        for name, value in (model.__pydantic_private__ or {}).items()
        if not declared[name].default_factory or _is_data(value)
    }


def _is_data(value: Any) -> bool:
    return any("__eq__" in vars(base) for base in type(value).__mro__[:-1])


@cache
def _adapter(cls: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(cls)


def _models_in(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if is_model(type(value)):
        yield path, value
    if isinstance(value, SEQUENCES + SETS):
        parts: Any = enumerate(sorted(value, key=repr) if isinstance(value, SETS) else value)
    else:
        parts = (value if isinstance(value, Mapping) else fields_of(value) or {}).items()
    for name, part in parts:
        if not isinstance(part, str | int | float | None):
            yield from _models_in(part, f"{path}/{name}")
