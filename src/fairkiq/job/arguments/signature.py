"""A job's parameters: checks a call against them, and carries its arguments through JSON."""

import inspect
import typing
from annotationlib import ForwardRef
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import msgspec

from fairkiq.job.arguments.codec import Codec, encode, too_large
from fairkiq.job.arguments.types import Types
from fairkiq.job.errors import ArgumentError
from fairkiq.job.util import checks

WITH_PRIORITY = "with_priority"
SHAPES = 64  # of calls, that are remembered for each job

Parameter = inspect.Parameter


class Signature:
    def __init__(
        self, job: str, function: Callable[..., Any], types: Types, max_size: int, is_method: bool
    ) -> None:
        self._job = job
        self._function = function
        self.types = types
        self.max_size = max_size
        parameters = list(checks.signature(function).parameters.values())[int(is_method) :]
        self._signature = inspect.Signature(parameters)

        def named(*kinds: object) -> list[str]:
            return [parameter.name for parameter in parameters if parameter.kind in kinds]

        self.positional = named(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        self.keywords = named(Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        self._more_args = "".join(named(Parameter.VAR_POSITIONAL))
        self._more_kwargs = "".join(named(Parameter.VAR_KEYWORD))
        self.labels = self.positional + [f"*{name}" for name in named(Parameter.VAR_POSITIONAL)]
        self._only_keywords = bool(parameters) and not (self.positional or self._more_args)
        # Binding is slow, and a job is called in only a few shapes.
        self._codecs_for = lru_cache(maxsize=SHAPES)(self._bind)
        self._codec = cache(self._make_codec)
        types.dependents.add(self)

    def forget_codecs(self) -> None:
        self._codec.cache_clear()
        self._codecs_for.cache_clear()

    @property
    def result(self) -> Codec:
        return self._codec("return")

    def dump(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bytes:
        """The payload's `args`: keyword arguments, if there are any, are its last item."""
        codecs = self._codecs_for(len(args), *kwargs)
        values = (*args, *kwargs.values()) if kwargs else args
        dumped, size, max_size = [], 0, self.max_size
        for codec, value in zip(codecs, values):  # noqa: B905 (slower, and they are bound)
            if (kind := type(value)) not in codec.plain:
                size += len(value := codec.dump(value, max_size))
            elif kind is str:
                size += len(value)
            if size > max_size:
                if kind in codec.plain:
                    codec.dump(value, max_size)  # names the argument, if it alone is too large
                raise too_large(f"The payload of {self._job}", None, max_size)
            dumped.append(value)
        if kwargs:
            dumped[len(args) :] = [dict(zip(kwargs, dumped[len(args) :], strict=True))]
        try:
            return encode(dumped)
        except ValueError as error:  # a lone surrogate, or an integer of thousands of digits
            problem = ArgumentError(f"The arguments of {self._job} cannot be sent: {error}.")
        for codec, value in zip(codecs, values, strict=True):
            codec.dump(value, max_size)  # names the argument, if one alone is at fault
        raise problem

    def is_dump_of(
        self, dumped: bytes, has_kwargs: bool, args: list[Any], kwargs: dict[str, Any]
    ) -> bool:
        """Far quicker than another `dump`, since it checks nothing."""
        try:
            written = self.types.encoders[0]([*args, kwargs] if kwargs else args)
        except Exception:
            return False
        return written == dumped and has_kwargs == bool(kwargs)

    def receive(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Fit a payload's arguments to the function, whoever wrote it, in place."""
        if args and type(args[-1]) is dict:
            self.arrange(args, kwargs)
        self.load(args, kwargs)

    def load(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Give decoded arguments their annotated types, in place."""
        codecs, index = self._codecs_for(len(args), *kwargs), 0
        for value in args:
            if type(value) not in codecs[index].ready:
                args[index] = codecs[index].load(value)
            index += 1
        if kwargs:
            for codec, (name, value) in zip(codecs[index:], kwargs.items(), strict=True):
                if type(value) not in codec.ready:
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
            return WITH_PRIORITY not in self.keywords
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
        if WITH_PRIORITY in kwargs and not (self._more_kwargs or WITH_PRIORITY in self.keywords):
            requested = kwargs.pop(WITH_PRIORITY)
        return requested

    def _bind(self, positional: int, /, *keywords: str) -> tuple[Codec, ...]:
        try:
            self._signature.bind(*range(positional), **dict.fromkeys(keywords))
        except TypeError as error:
            raise ArgumentError(f"{self._job}({self._outline()}): {error}.") from None
        names = self.positional[:positional]
        names += [self._more_args] * (positional - len(names))
        stated = {*self.keywords, *self._unpacked_keywords()}
        names += [name if name in stated else self._more_kwargs for name in keywords]
        return tuple(map(self._codec, names))

    def _outline(self) -> str:
        # Without defaults, which may be secrets.
        parameters: Iterable[Parameter] = self._signature.parameters.values()
        bare = [Parameter(parameter.name, parameter.kind) for parameter in parameters]
        return str(inspect.Signature(bare))[1:-1]

    def _make_codec(self, name: str) -> Codec:
        """One for each parameter, so that a name that only type checkers know costs just that."""
        label = "The result" if name == "return" else f"Argument {name!r}"
        annotation = (self._annotations() | self._unpacked_keywords()).get(name, Any)
        parameter = self._signature.parameters.get(name)
        if parameter and parameter.default is None and annotation is not Any:
            with suppress(TypeError, SyntaxError):  # the codec says what is wrong with it
                annotation = typing.Optional[annotation]  # noqa: UP045 (it may be text)
        return Codec(f"{label} of {self._job}", annotation, self.types, self._namespace())

    def _annotations(self) -> dict[str, Any]:
        """Read at first use, when what is defined below the function exists."""
        declared = checks.signature(self._function)
        hints = {name: one.annotation for name, one in declared.parameters.items()}
        hints["return"] = declared.return_annotation
        return {name: hint for name, hint in hints.items() if hint is not Parameter.empty}

    def _unpacked_keywords(self) -> dict[str, Any]:
        """Those of `**options: Unpack[Options]`."""
        hint = self._annotations().get(self._more_kwargs)
        with suppress(Exception):  # then they take plain JSON
            if isinstance(hint, str):
                hint = ForwardRef(hint).evaluate(globals=self._namespace())
            if typing.get_origin(hint) is typing.Unpack:
                return typing.get_type_hints(typing.get_args(hint)[0])
        return {}

    def _namespace(self) -> dict[str, Any]:
        function = inspect.unwrap(getattr(self._function, "func", self._function))
        body = function if hasattr(function, "__globals__") else type(function).__call__
        parameters = {one.__name__: one for one in getattr(body, "__type_params__", ())}
        return getattr(body, "__globals__", {}) | parameters
