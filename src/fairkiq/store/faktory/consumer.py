"""One worker's reservations.

A FETCH gives one job, waits up to two seconds and cannot be cancelled. So each goes in a request
of its own, at most one for each free slot, and takes along what there is to report.
"""

import asyncio
import math
import os
from collections import deque
from collections.abc import Sequence
from time import monotonic

from fairkiq.job.errors import StoreError
from fairkiq.job.logger import log
from fairkiq.job.outcome import Claim, Lane, Outcome
from fairkiq.store.faktory import acks
from fairkiq.store.faktory.acks import Ack
from fairkiq.store.faktory.address import FaktoryAddress
from fairkiq.store.faktory.clock import INFO, FaktoryClock, ServerInfo
from fairkiq.store.faktory.connection import AsyncFaktoryConnection
from fairkiq.store.faktory.protocol import FETCH_WAITS, ErrorReply, Reply, line, read
from fairkiq.store.faktory.queue_order import QueueOrder
from fairkiq.store.faktory.translation import FaktoryJob, decode_job, mark_cut_off, to_payload
from fairkiq.store.protocol import ConsumerConfig, ConsumerEvents, new_identity
from fairkiq.store.reconnect import Outage

MAX_FETCHES = 40  # at once. The server takes 2,000 connections in all
LAST_FETCH = FETCH_WAITS + 0.5
SWEEP = 15.0  # how long the server takes to notice an expired reservation


class FaktoryConsumer:
    round_trip = math.inf

    def __init__(
        self,
        address: FaktoryAddress,
        tenant_key: str,
        config: ConsumerConfig,
        events: ConsumerEvents,
    ) -> None:
        self._address = address
        self._tenant_key = tenant_key
        self._events = events
        self._worker = (new_identity(), os.getpid(), config.tag)
        self._queue_order = QueueOrder(config.queues, config.strict)
        self._clock = FaktoryClock()
        self._outage = Outage()
        self._idle: list[AsyncFaktoryConnection] = []
        self._requests: set[asyncio.Task[None]] = set()
        self._claims: dict[int, tuple[Claim, FaktoryJob, float]] = {}
        self._arrived: list[Claim] = []
        self._unsent: list[Ack] = []
        self._token = 0
        self._room = 0
        """Free slots that no FETCH is meant for."""
        self._fetching = 0
        # One FETCH while idle, and one more for each job that comes: those of a process that is
        # killed still reserve jobs.
        self._width = 1
        self._concluded = False
        self._fault: BaseException | None = None

    async def open(self) -> None:
        self._events.joining(self._worker[0])
        self._idle.append(connection := AsyncFaktoryConnection(self._address, self._worker))
        await self._set_clock(connection)

    async def ack_and_claim(self, outcomes: Sequence[Outcome], want: int) -> list[Claim]:
        """It never waits. Jobs come with a later call, for which the worker is woken."""
        if self._fault:
            raise self._fault
        self._ack(outcomes)
        claims, self._arrived = self._arrived, []
        self._room = want - len(claims) - self._fetching
        self._dispatch()
        return claims

    async def abandon(self, timeout: float) -> None:
        """Nobody else knows what this worker holds, so it must hand its jobs back itself."""
        self._concluded, self._room = True, 0
        if unfinished := len(self._claims) - len(self._arrived):
            log.warning("Putting back %d unfinished jobs.", unfinished)
            for claim, job, _ in self._claims.values():
                if claim not in self._arrived:
                    mark_cut_off(job)
        clock = asyncio.get_running_loop().time
        deadline = clock() + max(timeout, LAST_FETCH)
        while True:
            self._ack([Outcome(claim, "return") for claim, _, _ in self._claims.values()])
            self._dispatch()
            if not self._requests or (left := deadline - clock()) <= 0:
                return
            await asyncio.wait(self._requests, timeout=left, return_when=asyncio.FIRST_COMPLETED)

    async def close(self) -> None:
        if not self._concluded:
            await self.abandon(0)
        requests = list(self._requests)
        for request in requests:
            request.cancel()
        await asyncio.gather(*requests, return_exceptions=True)
        for connection in self._idle:
            connection.close()
        await asyncio.sleep(0)  # the loop closes their sockets
        if self._unsent:
            log.warning(
                "The store is away. %d jobs run again when their reservations expire.",
                len(self._unsent),
            )

    def _ack(self, outcomes: Sequence[Outcome]) -> None:
        now = monotonic()
        for outcome in outcomes:
            if (claimed := self._claims.pop(outcome.claim.token, None)) is None:
                continue  # it has been handed back
            _, job, started = claimed
            self._queue_order.ended(job.queue, started, now)
            if (late := now - started - job.reservation) > 0:
                log.warning(
                    "Job %s outlasted its reservation of %d s, so Faktory may run it again. "
                    "Whoever pushes it must raise its reserve_for.",
                    job.jid,
                    job.reservation,
                )
            # By then Faktory has a retry of its own, which a copy would double.
            if late < SWEEP:
                self._unsent.append(acks.ack_for(job, outcome, self._clock))

    def _dispatch(self) -> None:
        """There is one request more than there can be fetches, so no ack waits behind one."""
        fetches = max(0, min(self._room, self._width - self._fetching))
        for left in range(max(fetches, bool(self._unsent)), 0, -1):
            if len(self._requests) > MAX_FETCHES:
                return
            share = -(-len(self._unsent) // left)
            batch, self._unsent = self._unsent[:share], self._unsent[share:]
            order = self._queue_order.next_order(monotonic()) if fetches else ()
            self._room -= bool(order)
            self._fetching += bool(order)
            self._requests.add(
                asyncio.create_task(self._request(batch, order), name="fairkiq-faktory-request")
            )

    async def _request(self, batch: list[Ack], order: Sequence[str]) -> None:
        connection = (
            self._idle.pop() if self._idle else AsyncFaktoryConnection(self._address, self._worker)
        )
        unanswered, fetched, queue = deque(batch), list[Reply](), None

        def on_reply(reply: Reply) -> None:
            self._check_reply(unanswered.popleft(), reply) if unanswered else fetched.append(reply)

        try:
            if self._clock.stale:
                await self._set_clock(connection)
            commands = [ack.command() for ack in batch]
            if order:
                commands.append(line(b"FETCH", " ".join(order).encode()))
            await connection.run_many(commands, on_reply)
            if order:
                queue = self._receive(fetched[0])
            self._outage.end()
        except StoreError as error:
            self._width = 1
            await asyncio.sleep(self._outage.pause_after(error))
        except Exception as error:
            self._fault = error
        finally:
            self._idle.append(connection)
            self._requests.remove(asyncio.current_task())  # type: ignore[arg-type]
            self._unsent[:0] = unanswered
            if order:
                self._fetching -= 1
                self._queue_order.fetched(order, queue, monotonic())
            self._events.wake()

    def _check_reply(self, ack: Ack, reply: Reply) -> None:
        if ack.copy and reply == b"{}":
            self._unsent.append(acks.ack(ack.jid))
            self._events.wake()
        elif ack.copy:
            why = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
            log.error("Job %s waits for its reservation to expire. Faktory says: %s", ack.jid, why)
        elif isinstance(reply, ErrorReply):
            log.warning("Faktory did not take the outcome of job %s: %s.", ack.jid, reply)

    def _receive(self, reply: Reply) -> str | None:
        """Returns the queue of the job that is now claimed, if one is."""
        if reply is None:
            self._width = 1
            return None
        if isinstance(reply, ErrorReply):
            raise StoreError(f"Faktory at {self._address.name} gave no job: {reply}.")
        try:
            job = decode_job(reply)
        except (ValueError, RecursionError) as error:
            log.error("A job cannot be read (%s). It waits for its reservation to expire.", error)
            return None
        self._width = min(self._width + 1, MAX_FETCHES)
        if job.failure and job.failure.errtype == "ReservationExpired":
            mark_cut_off(job)
        extras = job.extras()
        if extras and (fail := acks.death_of(job, extras)):
            self._unsent.append(fail)
            return None
        payload = to_payload(job, extras, self._tenant_key)
        self._token += 1
        claim = Claim(self._token, payload, Lane(job.queue, 0, self._events.tenant_of(payload)))
        self._claims[claim.token] = claim, job, monotonic()
        self._arrived.append(claim)
        return job.queue

    async def _set_clock(self, connection: AsyncFaktoryConnection) -> None:
        if not isinstance(info := await connection.run(INFO), bytes):
            raise StoreError(f"Faktory at {self._address.name} refused INFO: {info}.")
        self._clock.set(read(info, ServerInfo, self._address.name))
