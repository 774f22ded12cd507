"""One value on its way through JSON: it arrives equal and with its type, or is refused."""

import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from types import NoneType
from typing import Any, NoReturn, Union, get_args, get_origin
from uuid import UUID

import msgspec

from fairkiq.job.arguments import models
from fairkiq.job.arguments.annotations import AnnotationDecoder
from fairkiq.job.arguments.parts import SEQUENCES, field_names, fields_of, parts_of
from fairkiq.job.arguments.types import Types
from fairkiq.job.errors import ArgumentError
from fairkiq.job.util.text import message_of, show

# Ruby parses 100 levels, and the payload wraps a keyword argument in three.
MAX_NESTING = 97

_PLAIN = frozenset({str, int, bool, NoneType})
_ANY_JSON = [(float, float), (dict, dict), (dict[str, Any], dict), (list, list), (list[Any], list)]
_SMALL = frozenset({UUID, datetime, date, time, timedelta})
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))

STANDARD = Types()
"""For what is not an app's, and so has no registered types."""

encode = STANDARD.encoders[0]
encode_canonically = msgspec.json.Encoder(enc_hook=STANDARD.write, order="sorted").encode
_decode_untyped = msgspec.json.Decoder().decode


class Codec:
    """Carries the values of one parameter, by its annotation."""

    def __init__(
        self,
        label: str,
        annotation: Any = Any,
        types: Types = STANDARD,
        namespace: dict[str, Any] | None = None,
    ) -> None:
        self._label = label
        self._types = types
        self._problem = ""
        self._decode: Callable[[Any], Any] = _decode_untyped
        try:
            reading = AnnotationDecoder(annotation, types, namespace or {})
            self._decode, annotation = reading.decode, reading.annotation
            if reading.is_ambiguous:
                self._problem = "Its annotation cannot be read from JSON for certain: narrow it."
        except (NameError, AttributeError) as error:
            self._problem = f"Its annotation must be importable at run time: {error}."
            annotation = Any
        except Exception as error:
            self._problem, annotation = f"Its annotation cannot be read from JSON: {error}.", Any
        self._typed = annotation is not Any
        members = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
        self.plain = {kind for kind in _PLAIN if not self._typed or kind in members}
        """The types that need no work in either direction."""
        self.ready = self.plain | {
            kind for hint, kind in _ANY_JSON if not self._typed or hint in members
        }
        """Those that need none on arrival."""

    def dump(self, value: Any, max_size: int = sys.maxsize) -> msgspec.Raw:
        first = None
        for encode in self._types.encoders:
            try:
                return self._dump(value, max_size, encode)
            except _Changed as change:
                first = first or change
        raise ArgumentError(f"{self._label} is {show(value)}, {first}")

    def _dump(self, value: Any, max_size: int, encode: Callable[[Any], bytes]) -> msgspec.Raw:
        types = self._types
        try:
            classes = measure(self._label, value, max_size, types)
            is_custom = classes and any(map(types.registered, classes))
            data = encode(types.converted(value) if is_custom else value)
        except RecursionError:
            self._refuse(f"contains itself, or nests more than {MAX_NESTING} levels deep.")
        except ArgumentError:
            raise
        except Exception as error:
            self._refuse(
                f"is {show(value)}, which cannot be sent: {_brief(error)}. Pass an id or a str, "
                "or see app.register_type()."
            )
        if len(data) > max_size:
            raise too_large(self._label, len(data), max_size)
        if _nests_too_deep(data):
            self._refuse(f"nests more than {MAX_NESTING} levels deep. Flatten it.")
        try:
            arrived = self._decode(data)
            # A record's own `==` may overlook a field.
            has_records = is_custom or (classes and any(map(field_names, classes)))
            if (not has_records and value == arrived) or _same(value, arrived, types):
                return msgspec.Raw(data)
        except Exception as error:
            raise _Changed(f"which does not fit its annotation: {_brief(error)}.") from None
        is_hidden = show(arrived) == show(value)
        how = "changed in a part that is not shown" if is_hidden else f"as {show(arrived)}"
        raise _Changed(f"but would arrive {how}. {self._way_out(value)}")

    def to_json_value(self, value: Any, max_size: int) -> Any:
        return value if type(value) in self.plain else _decode_untyped(self.dump(value, max_size))

    def load(self, data: Any) -> Any:
        if not self._typed:
            return data
        try:
            return self._decode(encode(data))
        except msgspec.DecodeError as error:
            self._refuse(f"does not fit its annotation: {error}.")

    def parse(self, text: str) -> Any:
        """What someone has typed: JSON, or text where that is no JSON or does not fit."""
        try:
            return self._decode(text)
        except msgspec.DecodeError, UnicodeError:
            return self.load(text)

    def _way_out(self, value: object) -> str:
        if isinstance(value, float):
            return "JSON has no NaN or Infinity: pass None or a string."
        if self._problem:
            return self._problem
        if self._typed:
            return "Pass exactly the annotated type, and annotate any contents that are not JSON."
        return (
            "Annotate it with its type, or pass plain JSON: finite numbers, strings, lists, "
            "and dicts with string keys."
        )

    def _refuse(self, reason: str) -> NoReturn:
        raise ArgumentError(f"{self._label} {reason}") from None


class _Changed(Exception):
    """The value would not come back from its JSON."""


def _brief(error: Exception) -> str:
    return message_of(error)[:300]


def measure(label: str, value: Any, limit: int, types: Types) -> set[type]:
    """Refuse a value that is sure to be too large, before it is written: one that repeats a part
    can take gigabytes. Returns the classes in it that may need a closer look."""
    classes, room, level = set(), limit, [value]
    for _ in range(3 * MAX_NESTING):
        deeper: list[Any] = []
        for item in level:
            if (kind := type(item)) is str:
                room -= len(item)
            elif kind is int:
                room -= item.bit_length() >> 2
            elif kind is not float and kind is not bool and item is not None:
                if kind is dict:
                    deeper += item
                    deeper += item.values()
                elif kind is list:
                    deeper += item
                elif conversion := types.registered(kind):
                    classes.add(kind)
                    deeper.append(conversion.write(item))
                elif kind not in _SMALL:
                    classes.add(kind)
                    if parts := parts_of(item):
                        deeper += parts
                    elif isinstance(item, str | bytes | bytearray | memoryview):
                        room -= len(item)
                if len(deeper) > room:
                    break
        if (room := room - len(deeper)) < 0:
            raise too_large(label, None, limit)
        if not (level := deeper):
            return classes
    raise RecursionError


def too_large(label: str, size: int | None, limit: int) -> ArgumentError:
    amount = "too many" if size is None else f"{size:,}"
    return ArgumentError(
        f"{label} takes {amount} bytes, and the limit is {limit:,}. Store the data elsewhere "
        "and pass its id, or raise App(max_payload_size=)."
    )


def _nests_too_deep(data: bytes) -> bool:
    if len(data) <= 2 * MAX_NESTING or data.count(b"[") + data.count(b"{") <= MAX_NESTING:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = unescaped.translate(_BRACKETS, _NOT_STRUCTURE).split(b'"')[::2]
    brackets = b"".join(outside_strings)
    for _ in range(MAX_NESTING):  # each pass peels the innermost level
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def _same(sent: Any, arrived: Any, types: Types) -> bool:
    """Equality part by part, also for the values that arrive whole although `==` denies it."""
    if (kind := type(sent)) in _PLAIN:
        return bool(sent == arrived)
    if conversion := types.registered(kind):
        return kind is type(arrived) and (
            _same(conversion.write(sent), conversion.write(arrived), types) or sent == arrived
        )
    if isinstance(sent, Mapping) and isinstance(arrived, Mapping):
        return sent.keys() == arrived.keys() and all(
            _same(item, arrived[key], types) for key, item in sent.items()
        )
    if kind is not type(arrived):
        return bool(sent == arrived)
    if isinstance(sent, SEQUENCES):
        return len(sent) == len(arrived) and all(
            _same(*pair, types) for pair in zip(sent, arrived, strict=True)
        )
    if models.is_model(kind) and models.private_state(sent) != models.private_state(arrived):
        return False
    if (fields := fields_of(sent)) is not None:
        return _same(fields, fields_of(arrived), types)
    # In the hour that a clock repeats, no other zone is equal.
    is_time = isinstance(sent, datetime)
    return bool(sent == arrived or (is_time and sent.timestamp() == arrived.timestamp()))
