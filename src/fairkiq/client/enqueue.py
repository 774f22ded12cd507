"""The state of one enqueue, whose jobs are pushed in chunks that the store takes all at once.

Each job of a chunk waits at its middleware's `yield` until the store has answered.
"""

from collections.abc import Iterable
from contextvars import Context, copy_context

from fairkiq.client.builder import Call, JobBuilder, placement
from fairkiq.client.on_commit import OnCommitProducer, waiting_for_commit
from fairkiq.client.ref import JobRef, Refs
from fairkiq.job.context import OpenBatch
from fairkiq.job.errors import Denied
from fairkiq.job.job import Job
from fairkiq.job.middleware import Layer, MiddlewareStack
from fairkiq.job.outcome import EncodedJob, Rejection
from fairkiq.job.util.text import show
from fairkiq.store.protocol import MAX_PUSH_BYTES, MAX_PUSH_JOBS, Producer

_DENIALS = {
    "denied": "The tenant policy denies {} of the tenant {}.",
    "backlog": "max_backlog leaves no room for {} of the tenant {}.",
    "batch": "The batch is over, so {} cannot join it.",
}


def first_denial(rejections: list[Rejection]) -> Denied | None:
    """What a single enqueue raises. A duplicate raises nothing."""
    for one in rejections:
        if why := _DENIALS.get(one.reason):
            return Denied(why.format(one.job.name, show(one.job.lane.tenant)), one.reason)
    return None


class Enqueue:
    """Call `build_chunk`, and then use it as a context manager around the push of `jobs`."""

    def __init__(
        self,
        calls: Iterable[Call],
        builder: JobBuilder,
        layers: tuple[Layer, ...],
        producer: Producer,
        refs: Refs,
        batch: OpenBatch | None,
        strict: bool,
    ) -> None:
        self._calls = iter(calls)
        self._builder = builder
        self._layers = layers
        self._batch = batch
        self._strict = strict
        self._has_more = True
        self.producer = producer
        self.refs = refs

    def build_chunk(self) -> bool:
        """Build the next jobs, take them into the middleware, and encode them. False if none."""
        if not self._has_more:
            return False
        self.jobs: list[EncodedJob] = []
        self._positions: list[int] = []
        self._waiting: list[tuple[int, Context, MiddlewareStack]] = []
        self._denial: Denied | None = None
        self._handled, room = self.refs.size, MAX_PUSH_BYTES
        try:
            for call in self._calls:
                if encoded := self._add(call):
                    room -= len(encoded.payload)
                    if room <= 0 or len(self.jobs) == MAX_PUSH_JOBS:
                        return True
        except BaseException as error:
            # The caller's error ends the enqueue, whatever the middleware makes of it.
            if self._leave_middleware(error) is not error:
                _note_handled(error, self._handled)
            raise
        self._has_more = False
        return bool(self.jobs)

    def _add(self, call: Call) -> EncodedJob | None:
        refs, builder, position = self.refs, self._builder, self.refs.size
        call, batch = builder.check("enqueue_many", call), self._batch.id if self._batch else None
        job = builder.build(call, refs.next_jid, batch, bool(self._layers))
        jid = job.jid
        encoded: EncodedJob | None
        if self._layers:
            # Many jobs wait at their yield together. None may see what another's layers set.
            context, stack = copy_context(), MiddlewareStack()
            if encoded := context.run(self._enter_middleware, stack, job, call):
                is_renamed = job.jid != jid
                stack.result = refs.amend(position, job.jid) if is_renamed else refs.ref(jid)
                self._waiting.append((position, context, stack))
            else:
                refs.amend(position, job.jid, "stopped")
        else:
            encoded = builder.encode(job, call)
        refs.size += 1
        if encoded:
            self.jobs.append(encoded)
            self._positions.append(position)
        return encoded

    def _enter_middleware(self, stack: MiddlewareStack, job: Job, call: Call) -> EncodedJob | None:
        if type(self.producer) is OnCommitProducer:
            waiting_for_commit.set(self.producer)
        before = placement(job)
        try:
            if stack.enter(self._layers, job):
                return self._builder.encode(job, call, before)
            stack.result = JobRef(job.jid, False, "stopped")
        except BaseException as error:
            stack.fail(error)
        stack.leave()
        if stack.error is not None:
            raise stack.error
        return None

    def reject(self, rejections: list[Rejection]) -> None:
        """Take them out of the chunk, and say why in their refs."""
        if rejections:
            left = dict(zip(map(id, self.jobs), self._positions, strict=True))
            for one in rejections:
                self.refs.amend(left.pop(id(one.job)), one.jid, one.reason)
            self.jobs = [job for job in self.jobs if id(job) in left]
            self._positions = list(left.values())
            self._denial = first_denial(rejections) or self._denial

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if (escaped := self._leave_middleware(error)) is not None:
            if escaped is error:
                return False
            raise escaped
        if self._denial and self._strict:
            raise self._denial
        if self._denial and self._batch:
            self._batch.note_rejection(self._denial)
        if type(self.producer) is OnCommitProducer:  # their refs change if the store rejects them
            for position in self._positions:
                ref = self.refs.exceptions[position] = self.refs[position]
                self.producer.refs[ref.jid] = ref
        return True

    def _leave_middleware(self, error: BaseException | None) -> BaseException | None:
        """Returns the first error that the middleware lets through."""
        escaped = None if self._waiting else error
        for position, context, stack in self._waiting:
            stack.result = self.refs.exceptions.get(position, stack.result)
            if error is not None:
                stack.fail(error)
                self.refs.amend(position, stack.result.jid, "stopped")
            context.run(stack.leave)
            escaped = stack.error if escaped is None else escaped
        if escaped is not None:
            _note_handled(escaped, self.refs.size if error is None else self._handled)
        return escaped


def _note_handled(error: BaseException, count: int) -> None:
    if count:
        error.add_note(f"The first {count:,} calls were handled, and their jobs stored.")
