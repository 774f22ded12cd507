"""Pushes jobs, from threads and from event loops. A push that is sent again is stored once."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from copy import copy
from functools import partial

from msgspec import structs

from fairkiq.job.errors import StoreError
from fairkiq.job.header import HEADER_START
from fairkiq.job.outcome import EncodedJob, Rejection
from fairkiq.job.util.forks import PerProcess
from fairkiq.store.protocol import MAX_PUSH_BYTES, MAX_PUSH_JOBS
from fairkiq.store.reconnect import Resends, uncertain
from fairkiq.store.redis.address import RedisAddress
from fairkiq.store.redis.admission import groups_of, rejections_in
from fairkiq.store.redis.bodies import LARGE, NewBodies
from fairkiq.store.redis.client import RedisClient
from fairkiq.store.redis.connection import AsyncRedisConnection, SendCounter
from fairkiq.store.redis.scripts import RedisCommand, Script


class RedisProducer:
    def __init__(self, redis: RedisClient) -> None:
        self._address = redis.address
        self._pool = redis
        self._script = redis.scripts.push
        self._combiners = PerProcess(dict[asyncio.AbstractEventLoop, _Combiner])

    def push(self, jobs: Sequence[EncodedJob]) -> list[Rejection]:
        connection = self._pool.take()
        try:
            command = _command(self._script, connection.send_counter, jobs)
            try:
                reply = connection.run(command, True)
            except StoreError as first:
                resends = Resends(self._address.failover_timeout)
                try:
                    reply = resends.persist(first, partial(connection.run, command, True))
                except StoreError as error:
                    raise uncertain(error, jobs) if resends.in_doubt else error from None
        finally:
            self._pool.give_back(connection)
        return rejections_in(reply, jobs) if reply else []

    async def apush(self, jobs: Sequence[EncodedJob]) -> list[Rejection]:
        combiners, loop = self._combiners.get(), asyncio.get_running_loop()
        if (combiner := combiners.get(loop)) is None:
            for closed in [old for old in list(combiners) if old.is_closed()]:
                combiners.pop(closed, None)
            combiner = combiners[loop] = _Combiner(self._address, self._script)
            await anext(combiner.lifetime)
        return await combiner.push(jobs)

    def check_jobs(self, jobs: Sequence[EncodedJob]) -> None:
        pass

    def close(self) -> None:
        self._combiners.get().clear()


def _command(script: Script, counter: SendCounter, jobs: Sequence[EncodedJob]) -> RedisCommand:
    bodies = NewBodies()
    jobs = [job if len(job.payload) <= LARGE else _split(job, bodies) for job in jobs]
    command = script(*counter.next(), " ".join(bodies), *groups_of(jobs))
    if bodies:
        command.writes = [(f"{script.keys.body}{id}".encode(), body) for id, body in bodies.items()]
    return command


def _split(job: EncodedJob, bodies: NewBodies) -> EncodedJob:
    is_for_later = job.delay or job.at is not None or job.options.debounce
    if job.remote or (is_for_later and job.lane.tenant is None):
        return job  # it goes to one of Sidekiq's keys
    payload = bodies.split_own(job.payload, job.args_size)
    return structs.replace(job, payload=payload, has_header=payload.startswith(HEADER_START))


async def _close_with_loop(connection: AsyncRedisConnection) -> AsyncGenerator[None]:
    """A loop finalises an async generator that is dropped, or as it ends. It has no other hook."""
    try:
        yield
    finally:
        await connection.close()


_Push = tuple[Sequence[EncodedJob], asyncio.Future[list[Rejection]]]


class _Combiner:
    """One event loop's pushes. Those that arrive during a round trip share the next one."""

    def __init__(self, address: RedisAddress, script: Script) -> None:
        self._connection = connection = AsyncRedisConnection(address)
        self._failover_timeout = address.failover_timeout
        self._script = script
        self._counter = SendCounter()
        self._waiting: deque[_Push] = deque()
        self._flusher: asyncio.Task[None] | None = None
        self.lifetime = _close_with_loop(connection)

    def push(self, jobs: Sequence[EncodedJob]) -> asyncio.Future[list[Rejection]]:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiting.append((jobs, future))
        if self._flusher is None or self._flusher.done():
            self._flusher = loop.create_task(self._flush(), name="fairkiq-push")
        return future

    async def _flush(self) -> None:
        while pushes := self._next():
            try:
                await self._send(pushes)
            except asyncio.CancelledError:
                for _, future in (*pushes, *self._waiting):
                    future.cancel()
                raise

    async def _send(self, pushes: list[_Push]) -> None:
        everything = [encoded for jobs, _ in pushes for encoded in jobs]
        resends = None
        try:
            command = _command(self._script, self._counter, everything)
            send = partial(self._connection.run, command, replicated=True)
            try:
                reply = await send()
            except StoreError as first:
                resends = Resends(self._failover_timeout)
                reply = await resends.apersist(first, send)
        except Exception as error:
            lost = resends and resends.in_doubt
            for jobs, future in pushes:
                if not future.done():
                    future.set_exception(uncertain(error, jobs) if lost else copy(error))
            return
        rejected = {id(rejection.job): rejection for rejection in rejections_in(reply, everything)}
        for jobs, future in pushes:
            if not future.done():
                future.set_result(
                    [rejected[id(encoded)] for encoded in jobs if id(encoded) in rejected]
                )

    def _next(self) -> list[_Push]:
        pushes, count, size = [], 0, 0
        while self._waiting and count < MAX_PUSH_JOBS and size < MAX_PUSH_BYTES:
            jobs, future = self._waiting.popleft()
            if not future.cancelled():
                pushes.append((jobs, future))
                count += len(jobs)
                size += sum(len(encoded.payload) for encoded in jobs)
        return pushes
