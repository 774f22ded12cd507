"""One value on its way through JSON: it arrives equal and with its type, or is refused."""

import sys
import typing
from datetime import datetime
from types import NoneType, UnionType
from typing import Any, NoReturn

import msgspec

from fairkiq.core.errors import ArgumentError
from fairkiq.core.text import show

# Ruby parses 100 levels, and the payload wraps a keyword argument in three.
MAX_NESTING = 97

_PLAIN = frozenset({str, int, bool, NoneType})
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def _encode_other(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # pydantic, without importing it
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def _decode_other(annotation: Any, data: Any) -> Any:
    if hasattr(annotation, "model_validate_json"):
        return annotation.model_validate_json(encode(data))
    return data  # msgspec refuses it unless it is an instance of the annotation


encode = msgspec.json.Encoder(enc_hook=_encode_other).encode
encode_canonically = msgspec.json.Encoder(enc_hook=_encode_other, order="sorted").encode
_decode_untyped = msgspec.json.Decoder().decode


class Codec:
    """Carries the values of one parameter, by its annotation."""

    def __init__(self, label: str, annotation: Any = Any, problem: str = "") -> None:
        self._label = label
        self._problem = problem
        try:
            self._decode = msgspec.json.Decoder(annotation, dec_hook=_decode_other).decode
        except (TypeError, NameError) as error:
            self._problem = f"Its annotation cannot be read from JSON: {error}."
            self._decode, annotation = _decode_untyped, Any
        self._typed = annotation not in (Any, object)

        is_union = typing.get_origin(annotation) in (typing.Union, UnionType)
        members = typing.get_args(annotation) if is_union else (annotation,)
        self.plain = {kind for kind in _PLAIN if not self._typed or kind in members}
        """The types that need no work in either direction."""

    def dump(self, value: Any, max_size: int = sys.maxsize) -> msgspec.Raw:
        try:
            data = encode(value)
        except RecursionError:
            self._refuse(f"contains itself, or nests more than {MAX_NESTING} levels deep.")
        except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
            self._refuse(f"is {show(value)}, which cannot be sent: {error}. Pass an id or a str.")
        if len(data) > max_size:
            raise too_large(self._label, len(data), max_size)
        if _nests_too_deep(data):
            self._refuse(f"nests more than {MAX_NESTING} levels deep. Flatten it.")

        try:
            arrived = self._decode(data)
        except msgspec.DecodeError as error:
            self._refuse(f"is {show(value)}, which does not fit its annotation: {error}.")
        if not _same(value, arrived):
            self._refuse(
                f"is {show(value)}, but would arrive as {show(arrived)}. {self._way_out(value)}"
            )
        return msgspec.Raw(data)

    def to_json_value(self, value: Any) -> Any:
        return value if type(value) in self.plain else _decode_untyped(self.dump(value))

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
        if self._typed:
            return "Pass exactly the annotated type, and annotate any contents that are not JSON."
        return self._problem or (
            "Annotate it with its type, or pass plain JSON: finite numbers, strings, lists, "
            "and dicts with string keys."
        )

    def _refuse(self, reason: str) -> NoReturn:
        raise ArgumentError(f"{self._label} {reason}") from None


def too_large(label: str, size: int, limit: int) -> ArgumentError:
    return ArgumentError(
        f"{label} takes {size:,} bytes, and the limit is {limit:,}. Store the data elsewhere "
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


def _same(sent: Any, arrived: Any) -> bool:
    """Equality, less the cases in which Python denies it to values that did arrive whole."""
    if sent == arrived:
        return True
    if type(sent) is not type(arrived):
        return False
    if isinstance(sent, datetime):  # in the hour that a clock repeats, no other zone is equal
        return bool(sent.timestamp() == arrived.timestamp())
    if isinstance(sent, list | tuple):
        return len(sent) == len(arrived) and all(map(_same, sent, arrived))
    if isinstance(sent, dict):
        return sent.keys() == arrived.keys() and all(_same(sent[k], arrived[k]) for k in sent)
    for attribute in ("__dataclass_fields__", "__struct_fields__", "__pydantic_fields__"):
        if fields := getattr(sent, attribute, None):
            return all(_same(getattr(sent, name), getattr(arrived, name)) for name in fields)
    return False
