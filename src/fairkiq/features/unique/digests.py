"""A digest that is the same for equal values, in any process."""

from collections.abc import Collection, Set
from datetime import UTC, datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from hashlib import blake2s
from typing import Any

from msgspec import UNSET, Raw, Struct, structs

from fairkiq.job.arguments import models
from fairkiq.job.arguments.codec import encode, encode_canonically
from fairkiq.job.arguments.parts import SEQUENCES, SETS, fields_of
from fairkiq.job.arguments.types import Types

_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
MAX_DIGITS = 4000  # of an integer that Python will print


def digest(value: Any, types: Types) -> str:
    return blake2s(encode(_canonical(value, types)), digest_size=16).hexdigest()


def _canonical(value: Any, types: Types) -> Any:
    """Equal values get the same JSON, however they are spelt or ordered."""
    if value is None or type(value) in (str, int):
        return value
    if conversion := types.registered(type(value)):
        return _canonical(conversion.write(value), types)
    if isinstance(value, float | Decimal):
        return _number(value)
    if isinstance(value, datetime):
        return value if value.utcoffset() is None else value.astimezone(UTC)
    if isinstance(value, SEQUENCES + SETS):
        items = [_canonical(item, types) for item in value]
        return sorted(items, key=encode) if isinstance(value, SETS) else items
    if isinstance(value, dict):
        return {"": sorted((_canonical(pair, types) for pair in value.items()), key=encode)}
    if isinstance(value, Struct):  # its tag is all that tells it from others in a union
        fields = {name: item for name, item in structs.asdict(value).items() if item is not UNSET}
        return _canonical({**fields, "": value.__struct_config__.tag}, types)
    if models.is_model(type(value)):
        return _model(value, types)
    if (named := fields_of(value)) is not None:
        return {name: _canonical(item, types) for name, item in named.items()}
    return value


def _number(value: float | Decimal) -> Any:
    if not (exact := Decimal(value)).is_finite():
        return str(exact)
    if exact.adjusted() < MAX_DIGITS and exact == exact.to_integral_value():
        return int(value)
    return float(value) if float(value) == value else exact.normalize(_EXACT)


def _model(model: Any, types: Types) -> Any:
    # An update that leaves a field alone does other work than one that resets it.
    unset = {models.UNSET: names} if (names := models.unset_fields(model)) else {}
    try:
        return Raw(encode(_canonical((fields_of(model) or {}) | unset, types)))
    except TypeError:  # a type that only the model can write
        written = model.model_dump(mode="json", by_alias=False, round_trip=True)
        return _canonical([_with_sets_sorted(written, model), unset], types)


def _with_sets_sorted(written: Any, value: Any) -> Any:
    """Only the model tells which of the lists that it has written were sets."""
    if getattr(value, "__pydantic_root_model__", False):
        return _with_sets_sorted(written, value.root)
    if isinstance(written, dict):
        is_dict = isinstance(value, dict) and len(value) == len(written)
        parts = value.values() if is_dict else [getattr(value, name, None) for name in written]
        return dict(zip(written, map(_with_sets_sorted, written.values(), parts), strict=True))
    if isinstance(written, list) and isinstance(value, Collection) and len(value) == len(written):
        items = list(map(_with_sets_sorted, written, value))
        return sorted(items, key=encode_canonically) if isinstance(value, Set) else items
    return written
