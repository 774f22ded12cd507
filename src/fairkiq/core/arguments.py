"""A job's parameters: checks a call against them, and carries its arguments through JSON."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any

import msgspec
from msgspec import Raw

from fairkiq.core.errors import ArgumentError
from fairkiq.core.values import Codec, encode, too_large

WITH_PRIORITY = "with_priority"
SHAPES = 64  # of calls, that are remembered for each job

Parameter = inspect.Parameter


class Signature:
    def __init__(self, job: str, function: Callable[..., Any], is_method: bool = False) -> None:
        self._job = job
        self._function = function
        declared = inspect.signature(function)
        self._returns = declared.return_annotation
        parameters = list(declared.parameters.values())[int(is_method) :]
        self._signature = inspect.Signature(parameters)

        def named(*kinds: object) -> list[str]:
            return [parameter.name for parameter in parameters if parameter.kind in kinds]

        self.positional = named(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        self._keywords = named(Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        self._more_args = "".join(named(Parameter.VAR_POSITIONAL))
        self._more_kwargs = "".join(named(Parameter.VAR_KEYWORD))
        self.labels = self.positional + [f"*{name}" for name in named(Parameter.VAR_POSITIONAL)]
        self._only_keywords = bool(parameters) and not (self.positional or self._more_args)
        # Binding is slow, and a job is called in only a few shapes.
        self._codecs_for = lru_cache(maxsize=SHAPES)(self._bind)
        self.flat_calls: set[tuple[type, ...]] = set()
        """The types of calls seen so far that have only scalars which need no work, by position."""

    def dump(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], max_size: int, is_flat: bool = False
    ) -> bytes:
        """The payload's `args`: keyword arguments, if there are any, are its last item."""
        dumped = args if is_flat else self._dump_each(args, kwargs, max_size)
        try:
            if len(data := encode(dumped)) <= max_size:
                return data
            problem = too_large(f"The payload of {self._job}", len(data), max_size)
        except ValueError as error:  # a lone surrogate, or an integer of thousands of digits
            problem = ArgumentError(f"The arguments of {self._job} cannot be sent: {error}.")
        codecs = self._codecs_for(len(args), *kwargs)
        for codec, value in zip(codecs, (*args, *kwargs.values()), strict=True):
            codec.dump(value, max_size)  # names the argument, if one alone is at fault
        raise problem

    def _dump_each(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], max_size: int
    ) -> list[Any]:
        codecs = self._codecs_for(len(args), *kwargs)
        values = (*args, *kwargs.values()) if kwargs else args
        dumped = [
            value if type(value) in codec.plain else codec.dump(value, max_size)
            for codec, value in zip(codecs, values)  # noqa: B905 (slower, and they are bound)
        ]
        if kwargs:
            dumped[len(args) :] = [dict(zip(kwargs, dumped[len(args) :], strict=True))]
        elif Raw not in map(type, dumped):
            self._note_flat(tuple(map(type, args)))
        return dumped

    def _note_flat(self, shape: tuple[type, ...]) -> None:
        if len(self.flat_calls) < SHAPES:
            self.flat_calls.add(shape)

    def load(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Give decoded arguments their annotated types, in place."""
        shape = tuple(map(type, args))
        if shape in self.flat_calls and not kwargs:
            return
        codecs, is_flat = self._codecs_for(len(args), *kwargs), not kwargs
        for index, kind in enumerate(shape):
            if kind not in codecs[index].plain:
                args[index], is_flat = codecs[index].load(args[index]), False
        if is_flat:
            self._note_flat(shape)
        elif kwargs:
            for codec, (name, value) in zip(codecs[len(args) :], kwargs.items(), strict=True):
                if type(value) not in codec.plain:
                    kwargs[name] = codec.load(value)

    def parse(
        self, args: Sequence[str], kwargs: Mapping[str, str]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The arguments that these texts stand for."""
        codecs = self._codecs_for(len(args), *kwargs)
        values = list(map(Codec.parse, codecs, (*args, *kwargs.values())))
        return values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))

    def undump(self, dumped: bytes, has_kwargs: bool) -> tuple[list[Any], dict[str, Any]]:
        """Copies of the arguments, as they will arrive."""
        args = msgspec.json.decode(dumped)
        self.load(args, kwargs := args.pop() if has_kwargs else {})
        return args, kwargs

    def beyond_defaults(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """One form for a call, however its arguments were passed."""
        parameters = self._signature.parameters
        given = self._signature.bind(*args, **kwargs).arguments
        return {name: value for name, value in given.items() if value != parameters[name].default}

    def has_priority_argument(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether the last argument is a `{"with_priority": n}` that no parameter would take."""
        last = args[-1]
        if type(last) is not dict or last.keys() != {WITH_PRIORITY} or self._more_args:
            return False
        if len(args) == 1 and not kwargs and self._only_keywords:
            return WITH_PRIORITY not in self._keywords
        return len(args) > len(self.positional) or self.positional[len(args) - 1] in kwargs

    def arrange(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Fit another language's arguments to this function, in place.

        Returns the priority that they ask for, if any.
        """
        requested = None
        if args and self.has_priority_argument(args, kwargs):
            requested = args.pop()[WITH_PRIORITY]
        if self._only_keywords and not kwargs and len(args) == 1 and type(args[0]) is dict:
            kwargs.update(args.pop())
        if WITH_PRIORITY in kwargs and not (self._more_kwargs or WITH_PRIORITY in self._keywords):
            requested = kwargs.pop(WITH_PRIORITY)
        return requested

    def _bind(self, positional: int, /, *keywords: str) -> tuple[Codec, ...]:
        try:
            self._signature.bind(*range(positional), **dict.fromkeys(keywords))
        except TypeError as error:
            raise ArgumentError(f"{self._job}({self._outline()}): {error}.") from None
        names = self.positional[:positional]
        names += [self._more_args] * (positional - len(names))
        names += [name if name in self._keywords else self._more_kwargs for name in keywords]
        return tuple(self._codecs[name] for name in names)

    def _outline(self) -> str:
        # Without defaults, which may be secrets.
        parameters: Iterable[Parameter] = self._signature.parameters.values()
        bare = [Parameter(parameter.name, parameter.kind) for parameter in parameters]
        return str(inspect.Signature(bare))[1:-1]

    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        # Made at first use, when the names in a forward reference exist.
        return {
            name: self._codec(f"Argument {name!r} of {self._job}", parameter.annotation)
            for name, parameter in self._signature.parameters.items()
        }

    @cached_property
    def result(self) -> Codec:
        return self._codec(f"The result of {self._job}", self._returns)

    def _codec(self, label: str, annotation: Any) -> Codec:
        if annotation is Parameter.empty:
            return Codec(label)
        # One at a time, so that a name imported only for type checkers costs only its parameter.
        holder = SimpleNamespace(__annotations__={"value": annotation})
        namespace = getattr(inspect.unwrap(self._function), "__globals__", {})
        try:
            hints = typing.get_type_hints(holder, namespace, include_extras=True)
        except Exception as error:
            return Codec(label, problem=f"Its annotation must be importable at run time: {error}.")
        return Codec(label, hints["value"])
