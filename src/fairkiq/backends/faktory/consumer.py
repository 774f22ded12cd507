"""One worker's reservations.

A FETCH gives one job, waits up to two seconds and cannot be cancelled. So each goes on an errand
of its own, at most one for each free slot, and takes along what there is to report.
"""

import asyncio
import math
import os
from collections import deque
from collections.abc import Sequence
from time import monotonic

from fairkiq.backends.faktory import settling
from fairkiq.backends.faktory.address import Address
from fairkiq.backends.faktory.clock import INFO, Clock, Info
from fairkiq.backends.faktory.connection import AsyncLink
from fairkiq.backends.faktory.dialect import FETCH_WAITS, Refusal, Reply, line, read
from fairkiq.backends.faktory.settling import Word
from fairkiq.backends.faktory.translation import FaktoryJob, decode_job, mark_cut_off, to_payload
from fairkiq.backends.faktory.turns import Turns
from fairkiq.backends.identity import new_identity
from fairkiq.backends.patience import Outage
from fairkiq.backends.protocol import Listener, Terms
from fairkiq.core.errors import StoreError
from fairkiq.core.logger import log
from fairkiq.core.outcome import Claim, Lane, Outcome

MAX_FETCHES = 40  # at once. The server takes 2,000 connections in all
LAST_FETCH = FETCH_WAITS + 0.5
SWEEP = 15.0  # how long the server takes to notice an expired reservation


class FaktoryConsumer:
    round_trip = math.inf

    def __init__(self, address: Address, tenant_key: str, terms: Terms, listener: Listener) -> None:
        self._address = address
        self._tenant_key = tenant_key
        self._listener = listener
        self._worker = (new_identity(), os.getpid(), terms.tag)
        self._turns = Turns(terms.queues, terms.strict)
        self._clock = Clock()
        self._outage = Outage()
        self._idle: list[AsyncLink] = []
        self._errands: set[asyncio.Task[None]] = set()
        self._held: dict[int, tuple[Claim, FaktoryJob, float]] = {}
        self._arrived: list[Claim] = []
        self._unsaid: list[Word] = []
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
        self._listener.joining(self._worker[0])
        self._idle.append(link := AsyncLink(self._address, self._worker))
        await self._set_clock(link)

    async def exchange(self, outcomes: Sequence[Outcome], want: int) -> list[Claim]:
        """It never waits. Jobs come with a later call, for which the worker is woken."""
        if self._fault:
            raise self._fault
        self._settle(outcomes)
        claims, self._arrived = self._arrived, []
        self._room = want - len(claims) - self._fetching
        self._dispatch()
        return claims

    async def conclude(self, patience: float) -> None:
        """Nobody else knows what this worker holds, so it must hand its jobs back itself."""
        self._concluded, self._room = True, 0
        if unfinished := len(self._held) - len(self._arrived):
            log.warning("Putting back %d unfinished jobs.", unfinished)
            for claim, job, _ in self._held.values():
                if claim not in self._arrived:
                    mark_cut_off(job)
        clock = asyncio.get_running_loop().time
        deadline = clock() + max(patience, LAST_FETCH)
        while True:
            self._settle([Outcome(claim, "return") for claim, _, _ in self._held.values()])
            self._dispatch()
            if not self._errands or (left := deadline - clock()) <= 0:
                return
            await asyncio.wait(self._errands, timeout=left, return_when=asyncio.FIRST_COMPLETED)

    async def close(self) -> None:
        if not self._concluded:
            await self.conclude(0)
        errands = list(self._errands)
        for errand in errands:
            errand.cancel()
        await asyncio.gather(*errands, return_exceptions=True)
        for link in self._idle:
            link.close()
        await asyncio.sleep(0)  # the loop closes their sockets
        if self._unsaid:
            log.warning(
                "The store is away. %d jobs run again when their reservations expire.",
                len(self._unsaid),
            )

    def _settle(self, outcomes: Sequence[Outcome]) -> None:
        now = monotonic()
        for outcome in outcomes:
            if (held := self._held.pop(outcome.claim.token, None)) is None:
                continue  # it has been handed back
            _, job, started = held
            self._turns.ended(job.queue, started, now)
            if (late := now - started - job.reservation) > 0:
                log.warning(
                    "Job %s outlasted its reservation of %d s, so Faktory may run it again. "
                    "Whoever pushes it must raise its reserve_for.",
                    job.jid,
                    job.reservation,
                )
            # By then Faktory has a retry of its own, which a copy would double.
            if late < SWEEP:
                self._unsaid.append(settling.word_for(job, outcome, self._clock))

    def _dispatch(self) -> None:
        """There is one errand more than there can be fetches, so no word waits behind one."""
        fetches = max(0, min(self._room, self._width - self._fetching))
        for left in range(max(fetches, bool(self._unsaid)), 0, -1):
            if len(self._errands) > MAX_FETCHES:
                return
            share = -(-len(self._unsaid) // left)
            words, self._unsaid = self._unsaid[:share], self._unsaid[share:]
            order = self._turns.next_order(monotonic()) if fetches else ()
            self._room -= bool(order)
            self._fetching += bool(order)
            self._errands.add(
                asyncio.create_task(self._errand(words, order), name="fairkiq-errand")
            )

    async def _errand(self, words: list[Word], order: Sequence[str]) -> None:
        link = self._idle.pop() if self._idle else AsyncLink(self._address, self._worker)
        unheard, fetched, queue = deque(words), list[Reply](), None

        def hear(reply: Reply) -> None:
            self._hear(unheard.popleft(), reply) if unheard else fetched.append(reply)

        try:
            if self._clock.stale:
                await self._set_clock(link)
            commands = [word.command() for word in words]
            if order:
                commands.append(line(b"FETCH", " ".join(order).encode()))
            await link.run_many(commands, hear)
            if order:
                queue = self._receive(fetched[0])
            self._outage.end()
        except StoreError as error:
            self._width = 1
            await asyncio.sleep(self._outage.pause_after(error))
        except Exception as error:
            self._fault = error
        finally:
            self._idle.append(link)
            self._errands.remove(asyncio.current_task())  # type: ignore[arg-type]
            self._unsaid[:0] = unheard
            if order:
                self._fetching -= 1
                self._turns.fetched(order, queue, monotonic())
            self._listener.wake()

    def _hear(self, word: Word, reply: Reply) -> None:
        if word.copy and reply == b"{}":
            self._unsaid.append(settling.ack(word.jid))
            self._listener.wake()
        elif word.copy:
            why = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
            log.error("Job %s waits for its reservation to expire. Faktory says: %s", word.jid, why)
        elif isinstance(reply, Refusal):
            log.warning("Faktory did not take the outcome of job %s: %s.", word.jid, reply)

    def _receive(self, reply: Reply) -> str | None:
        """Returns the queue of the job that is now held, if one is."""
        if reply is None:
            self._width = 1
            return None
        if isinstance(reply, Refusal):
            raise StoreError(f"Faktory at {self._address.name} gave no job: {reply}.")
        try:
            job = decode_job(reply)
        except (ValueError, RecursionError) as error:
            log.error("A job cannot be read (%s). It waits for its reservation to expire.", error)
            return None
        self._width = min(self._width + 1, MAX_FETCHES)
        if job.failure and job.failure.errtype == "ReservationExpired":
            mark_cut_off(job)
        rider = job.rider()
        if rider and (burial := settling.verdict_on(job, rider)):
            self._unsaid.append(burial)
            return None
        payload = to_payload(job, rider, self._tenant_key)
        self._token += 1
        claim = Claim(self._token, payload, Lane(job.queue, 0, self._listener.tenant_of(payload)))
        self._held[claim.token] = claim, job, monotonic()
        self._arrived.append(claim)
        return job.queue

    async def _set_clock(self, link: AsyncLink) -> None:
        if not isinstance(info := await link.run(INFO), bytes):
            raise StoreError(f"Faktory at {self._address.name} refused INFO: {info}.")
        self._clock.set(read(info, Info, self._address.name))
