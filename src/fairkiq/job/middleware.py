"""Middleware: a chain of generators, and one job's way through it."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context, copy_context
from typing import Any, overload

from fairkiq.job.errors import ConfigError
from fairkiq.job.job import Job
from fairkiq.job.util import checks

Layer = Callable[[Job], Any]


class Chain:
    """Layers in order, outermost first. Adding a layer that is present moves it.

    Where a method looks for a layer, a class stands for its instances.
    """

    def __init__(self, *, allow_async: bool) -> None:
        self._allow_async = allow_async
        self.layers: tuple[Layer, ...] = ()

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __contains__(self, layer: object) -> bool:
        return any(_matches(present, layer) for present in self.layers)

    def add[L: Layer](self, layer: L) -> L:
        """Make `layer` the innermost."""
        return self._insert(None, layer, after=True)

    def prepend[L: Layer](self, layer: L) -> L:
        """Make `layer` the outermost."""
        return self._insert(None, layer, after=False)

    @overload
    def insert_before[L: Layer](self, anchor: object) -> Callable[[L], L]: ...
    @overload
    def insert_before[L: Layer](self, anchor: object, layer: L) -> L: ...
    def insert_before(self, anchor: object, layer: Layer | None = None) -> Any:
        """Put `layer` just outside `anchor`; outermost, if `anchor` is absent."""
        insert = functools.partial(self._insert, anchor, after=False)
        return insert if layer is None else insert(layer)

    @overload
    def insert_after[L: Layer](self, anchor: object) -> Callable[[L], L]: ...
    @overload
    def insert_after[L: Layer](self, anchor: object, layer: L) -> L: ...
    def insert_after(self, anchor: object, layer: Layer | None = None) -> Any:
        """Put `layer` just inside `anchor`; innermost, if `anchor` is absent."""
        insert = functools.partial(self._insert, anchor, after=True)
        return insert if layer is None else insert(layer)

    def remove(self, layer: object) -> None:
        self.layers = tuple(present for present in self.layers if not _matches(present, layer))

    def clear(self) -> None:
        self.layers = ()

    def split(self) -> tuple[tuple[Layer, ...], tuple[Layer, ...]]:
        """The async layers, and the plain ones inside them."""
        count = sum(map(_is_async, self.layers))
        outer, inner = self.layers[:count], self.layers[count:]
        for layer in filter(_is_async, inner):
            plain = next(layer for layer in outer if not _is_async(layer))
            raise ConfigError(
                f"The async middleware {_name(layer)} lies inside {_name(plain)}, which runs on "
                "the job's thread. Async layers must be outermost: add it with prepend()."
            )
        return outer, inner

    def _insert[L: Layer](self, anchor: object, layer: L, *, after: bool) -> L:
        self._check(layer)
        layers = [present for present in self.layers if present != layer]
        found = [index for index, present in enumerate(layers) if _matches(present, anchor)]
        position = max(found, default=len(layers)) + 1 if after else min(found, default=0)
        layers.insert(position, layer)
        self.layers = tuple(layers)
        return layer

    def _check(self, layer: Layer) -> None:
        if inspect.isclass(layer):
            raise ConfigError(f"Middleware is an object, not a class: pass {_name(layer)}().")
        checks.function("Middleware", layer, "job")
        if _is_async(layer) and not self._allow_async:
            raise ConfigError(
                f"The client middleware {_name(layer)} is async, so a plain enqueue() could not "
                "run it. Make it a plain generator, which serves aenqueue() too."
            )
        if not (_is_async(layer) or _is(inspect.isgeneratorfunction, layer)):
            raise ConfigError(
                f"The middleware {_name(layer)} has no yield. Put one where the job goes on."
            )


def _matches(layer: Layer, wanted: object) -> bool:
    return isinstance(layer, wanted) if isinstance(wanted, type) else layer == wanted


def _is(test: Callable[[object], bool], layer: Layer) -> bool:
    return test(layer) or test(type(layer).__call__)


def _is_async(layer: Layer) -> bool:
    return _is(inspect.isasyncgenfunction, layer)


def _name(layer: object) -> str:
    return getattr(layer, "__name__", type(layer).__name__)


class MiddlewareStack:
    """One job's way into the layers and out again. What happens between them is the caller's.

    The caller hands anything raised on the way in, or in the middle, to `fail`.
    """

    __slots__ = ("_async_entered", "_entered", "context", "error", "result")

    def __init__(self) -> None:
        self._entered: tuple[Generator[Any, Any, Any], ...] = ()
        self._async_entered: tuple[AsyncGenerator[Any, Any], ...] = ()
        self.result: Any = None
        self.error: BaseException | None = None

    def fail(self, error: BaseException) -> None:
        if error is not self.error:
            self.error = error
            # Layers undo their context variables on the way out; hooks still need them.
            self.context: Context = copy_context()

    def enter(self, layers: Sequence[Layer], job: Job) -> bool:
        """False if a layer returned without yielding."""
        for layer in layers:
            generator = layer(job)
            try:
                next(generator)
            except StopIteration:
                return False
            self._entered = (generator, *self._entered)
        return True

    def leave(self) -> None:
        entered, self._entered = self._entered, ()
        for generator in entered:
            try:
                if self.error is not None:
                    generator.throw(self.error)
                elif self.result is not None:
                    generator.send(self.result)
                elif next(generator, self) is self:  # which spares a StopIteration
                    continue
                generator.close()
                raise _yielded_twice(generator)
            except StopIteration:
                self.error = None
            except BaseException as error:
                self.fail(error)

    async def aenter(self, layers: Sequence[Layer], job: Job) -> bool:
        for layer in layers:
            generator = layer(job)
            try:
                await anext(generator)
            except StopAsyncIteration:
                return False
            self._async_entered = (generator, *self._async_entered)
        return True

    async def aleave(self) -> None:
        entered, self._async_entered = self._async_entered, ()
        for generator in entered:
            try:
                if self.error is None:
                    await generator.asend(self.result)
                else:
                    await generator.athrow(self.error)
                await generator.aclose()
                raise _yielded_twice(generator)
            except StopAsyncIteration:
                self.error = None
            except BaseException as error:
                self.fail(error)


def _yielded_twice(generator: object) -> ConfigError:
    return ConfigError(f"The middleware {_name(generator)} yielded twice. It may yield once.")


def as_async(layer: Layer) -> Layer:
    """A plain layer, in a form that can stand outside async ones."""

    async def outermost(job: Job) -> AsyncGenerator[None, Any]:
        with contextmanager(layer)(job):
            yield

    return outermost
