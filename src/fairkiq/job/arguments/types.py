"""The classes that msgspec does not know: the app's own, pydantic's, and a few of Python's."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol
from weakref import WeakSet

import msgspec

from fairkiq.job.arguments import models
from fairkiq.job.arguments.parts import SEQUENCES, SETS, fields_of
from fairkiq.job.errors import ConfigError
from fairkiq.job.util import checks

# Each is made again from its text. They go by name, so that none has to be imported.
_WRITTEN_AS_TEXT = {"pathlib.PurePath", "zoneinfo.ZoneInfo", "fractions.Fraction"}
_WRITTEN_AS_TEXT |= {"ipaddress._IPAddressBase", "builtins.complex"}
_BASES: dict[type, Any] = {str: str.__str__, int: int, float: float, deque: list}
_JSON = (str, int, float, bool, list, dict, type(None), object)


class Conversion(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


class HasCodecs(Protocol):
    def forget_codecs(self) -> None:
        """A type has been registered since they were made."""


class Types:
    def __init__(self) -> None:
        self._registered: dict[type, Conversion] = {}
        self.dependents: WeakSet[HasCodecs] = WeakSet()
        self.encoders = [
            msgspec.json.Encoder(enc_hook=partial(self.write, style=style)).encode
            for style in models.STYLES
        ]
        """To try in turn, until a value comes back from its JSON."""

    def register(self, cls: type, encode: Callable[..., Any], decode: Callable[..., Any]) -> None:
        if not isinstance(cls, type) or cls in _JSON:
            checks.refuse("What register_type() takes", cls, "a class that is not JSON's own")
        conversion = Conversion(
            checks.plain_function("encode", encode, "value"),
            checks.plain_function("decode", decode, "data"),
        )
        if self._registered.setdefault(cls, conversion) != conversion:
            raise ConfigError(f"The type {cls.__qualname__} is registered already.")
        for dependent in list(self.dependents):
            dependent.forget_codecs()

    def registered(self, cls: type) -> Conversion | None:
        """A class's conversion covers its subclasses."""
        if not self._registered:
            return None
        return next(filter(None, map(self._registered.get, cls.__mro__)), None)

    def reader(self, cls: type) -> Callable[[Any], Any] | None:
        if conversion := self.registered(cls):
            return conversion.read
        if models.is_pydantics(cls):
            return partial(models.read, cls)
        return partial(_from_text, cls) if _is_written_as_text(cls) else None

    def write(self, value: Any, style: dict[str, bool] = models.STYLES[0]) -> Any:
        """For a value that msgspec has no way to write."""
        if conversion := self.registered(cls := type(value)):
            return conversion.write(value)
        if models.is_pydantics(cls):
            return models.write(value, style, self.write)
        if _is_written_as_text(cls):
            return str(value)
        for base, plain in _BASES.items():
            if isinstance(value, base):
                return plain(value)
        raise TypeError(f"JSON cannot hold a {cls.__name__}")

    def converted(self, value: Any) -> Any:
        """With the registered types written, which msgspec would not ask for a dataclass."""
        if conversion := self.registered(cls := type(value)):
            return conversion.write(value)
        if isinstance(value, SEQUENCES + SETS):
            return list(map(self.converted, value))
        if isinstance(value, dict):
            return {self.converted(key): self.converted(item) for key, item in value.items()}
        if hasattr(cls, "__dataclass_fields__"):
            return {name: self.converted(getattr(value, name)) for name in fields_of(value) or ()}
        return value


def _is_written_as_text(cls: type) -> bool:
    return any(f"{base.__module__}.{base.__name__}" in _WRITTEN_AS_TEXT for base in cls.__mro__)


def _from_text(cls: type, data: Any) -> Any:
    return cls(msgspec.convert(data, str))
