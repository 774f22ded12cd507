"""Makes a decoder for an annotation, however it is written.

msgspec does the work. Where it cannot read a part of the annotation, such as a recursive alias or
a union of two classes, a stand-in takes that part's place and calls a function of ours.
"""

import typing
from annotationlib import ForwardRef
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from functools import cache, partial, reduce
from operator import or_
from types import GenericAlias, NoneType
from typing import Any, Literal, TypeAliasType, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec.inspect import CustomType, type_info

from fairkiq.job.arguments.parts import field_names
from fairkiq.job.arguments.types import Types

Read = Callable[[Any], Any]
"""From plain JSON to the value."""

_WRAPPERS = (typing.Annotated, typing.Final, typing.Required, typing.NotRequired, typing.ReadOnly)
_PLAIN: tuple[Any, ...] = (str, int, float, bool, NoneType, list, dict)


class _StandIn(type):
    read: Read

    def __instancecheck__(cls, value: object) -> bool:
        return True


def _stand_in(read: Read) -> Any:
    return _StandIn("value", (), {"read": staticmethod(read)})


class AnnotationDecoder:
    """One annotation. `namespace` has the names that it may give as text."""

    def __init__(self, annotation: Any, types: Types, namespace: dict[str, Any]) -> None:
        self._types = types
        self._namespace = namespace
        self._under_way: dict[Any, Any] = {}
        self._readable_once = cache(self._readable)
        self.is_ambiguous = False
        """It has a union whose members can have the same JSON."""
        self.annotation = self._readable(annotation)
        self.decode = self._decoder(self.annotation)

    def _decoder(self, readable: Any) -> Callable[[Any], Any]:
        return msgspec.json.Decoder(readable, dec_hook=self._hook).decode

    def _hook(self, hint: Any, data: Any) -> Any:
        if not isinstance(hint, _StandIn):
            hint = self._readable_once(hint)  # the fields of a Struct have no stand-ins yet
        # Data that is left as it is must be an instance of the class, or msgspec refuses it.
        return hint.read(data) if isinstance(hint, _StandIn) else data

    def _read(self, readable: Any) -> Read:
        decode = self._decoder(readable)
        return lambda data: decode(msgspec.json.encode(data))

    def _readable(self, hint: Any) -> Any:
        """`hint` with stand-ins; equal to it, if it needs none."""
        origin, args = get_origin(hint), get_args(hint)
        if hint is None:
            return NoneType
        if origin is typing.Unpack or (origin and getattr(hint, "__unpacked__", False)):
            return Any
        if isinstance(hint, str):
            return self._readable(ForwardRef(hint))
        if isinstance(hint, ForwardRef):
            return self._named(hint, lambda: hint.evaluate(globals=self._namespace))
        if isinstance(alias := origin or hint, TypeAliasType):
            return self._named(hint, lambda: _specialised(alias.__value__, alias, args))
        if isinstance(hint, typing.NewType):
            return self._readable(hint.__supertype__)
        if isinstance(hint, TypeVar):
            choices = hint.__constraints__ or (hint.__bound__ or Any,)
            return self._readable(Union[choices])  # noqa: UP007 (they may be forward references)
        if origin in _WRAPPERS:
            inner = self._readable(args[0])
            limits = [one for one in args[1:] if isinstance(one, msgspec.Meta)]
            return typing.Annotated[inner, *limits] if limits else inner
        if origin is Literal:
            enums = {type(one) for one in args if isinstance(one, Enum)}
            plain = tuple(one for one in args if not isinstance(one, Enum))
            return self._union([*enums, *([Literal[plain]] if plain else [])]) if enums else hint
        if origin is Union:
            return self._union(list(map(self._readable, args)))
        if isinstance(cls := origin or hint, type):
            return self._of_class(hint, cls, args)
        return hint if hint is ... else Any

    def _named(self, name: Any, evaluate: Callable[[], Any]) -> Any:
        """An alias or a forward reference, which may contain itself."""
        if name in self._under_way:
            return self._under_way[name]
        read = cache(lambda: self._read(readable))
        self._under_way[name] = _stand_in(lambda data: read()(data))
        readable = self._readable(evaluate())
        del self._under_way[name]
        return readable

    def _of_class(self, hint: Any, cls: type, args: tuple[Any, ...]) -> Any:
        if read := self._types.reader(cls):
            return _stand_in(read)
        is_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
        if hasattr(cls, "__dataclass_fields__") or typing.is_typeddict(cls) or is_tuple:
            return self._of_record(hint, cls, args)
        if typing.is_protocol(cls):
            return Any
        if field_names(cls) is not None:
            return hint
        parts = tuple(map(self._readable, args))
        if not isinstance(type_info(cls), CustomType):
            return cls[parts] if parts != args else hint  # type: ignore[index]
        if cls is Iterable:
            items = self._read(GenericAlias(list, parts or Any))
            return _stand_in(lambda data: items(data) if isinstance(data, list) else data)
        if cls is Counter and parts:
            parts += (int,)
        for base in (str, int, float, list, deque, tuple, set, frozenset, dict):
            if issubclass(cls, base):
                plain: Any = list if base is deque else base
                return _stand_in(partial(_made, cls, self._read(plain[parts] if parts else plain)))
        return Any if cls is object else hint

    def _of_record(self, hint: Any, cls: type, args: tuple[Any, ...]) -> Any:
        if hint in self._under_way:
            return self._under_way[hint]
        hints = typing.get_type_hints(cls, include_extras=True)
        names = field_names(cls) or hints
        hints = {name: _specialised(hints[name], cls, args) for name in names if name in hints}
        self._under_way[hint] = hint
        if not any(_has_stand_in(self._readable(one)) for one in hints.values()):
            return self._under_way.pop(hint)
        reads: dict[str, Read] = {}
        self._under_way[hint] = _stand_in(partial(_record, cls, reads))
        reads |= {name: self._read(self._readable(one)) for name, one in hints.items()}
        return self._under_way.pop(hint)

    def _union(self, members: list[Any]) -> Any:
        union = reduce(or_, members)
        with suppress(TypeError):
            self._decoder(union)
            return union
        self.is_ambiguous = True
        # Text stays text, although it may look like a UUID.
        members = sorted(get_args(union), key=lambda one: (get_origin(one) or one) not in _PLAIN)
        return _stand_in(partial(self._best_fit, list(map(self._read, members))))

    def _best_fit(self, reads: list[Read], data: Any) -> Any:
        """The first that would be written as this, or else the first that can read it."""
        fits, problems = [], []
        for read in reads:
            try:
                fits.append(value := read(data))
            except msgspec.ValidationError as error:
                problems.append(str(error))
                continue
            written = self._types.encoders[0](self._types.converted(value))
            if msgspec.json.decode(written) == data:
                return value
        if not fits:
            raise ValueError("; ".join(problems))
        return fits[0]


def _has_stand_in(readable: Any) -> bool:
    return isinstance(readable, _StandIn) or any(map(_has_stand_in, get_args(readable)))


def _specialised(hint: Any, generic: Any, args: tuple[Any, ...]) -> Any:
    """`hint`, from inside `generic`, as it is in `generic[args]`."""
    given = dict(zip(getattr(generic, "__parameters__", ()), args, strict=False))
    if isinstance(hint, TypeVar):
        return given.get(hint, hint)
    free = hint.__parameters__ if given and get_origin(hint) else ()
    return hint[tuple(given.get(one, one) for one in free)] if free else hint


def _made(cls: type, read: Read, data: Any) -> Any:
    return cls(read(data))


def _record(cls: type, reads: dict[str, Read], data: Any) -> Any:
    is_tuple = issubclass(cls, tuple)
    given = dict(zip(reads, data, strict=False)) if is_tuple else msgspec.convert(data, dict)
    values = {name: read(given[name]) for name, read in reads.items() if name in given}
    declared = getattr(cls, "__dataclass_fields__", {})
    late = {
        name: values.pop(name) for name in declared if name in values and not declared[name].init
    }
    record = cls(**values)
    for name, value in late.items():
        object.__setattr__(record, name, value)
    return record
