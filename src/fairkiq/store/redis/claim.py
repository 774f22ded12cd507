"""One worker's claims: a single script call hands in what finished and fills the free slots."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from time import monotonic, perf_counter
from typing import Any

from fairkiq.job.arguments.codec import encode
from fairkiq.job.header import HEADER_START
from fairkiq.job.limit import dump_rule
from fairkiq.job.logger import log
from fairkiq.job.outcome import Claim, Outcome
from fairkiq.store.protocol import ConsumerConfig, ConsumerEvents, new_identity
from fairkiq.store.reconnect import persist
from fairkiq.store.redis.address import RedisAddress
from fairkiq.store.redis.bodies import for_sidekiq, without_args
from fairkiq.store.redis.body_loader import BodyLoader
from fairkiq.store.redis.connection import AsyncRedisConnection
from fairkiq.store.redis.keys import FORMAT, group_id, lane_id, parse_lane_id, queue_scope
from fairkiq.store.redis.notifier import Notifier
from fairkiq.store.redis.preflight import check_format, check_server
from fairkiq.store.redis.scripts import RedisCommand, Scripts
from fairkiq.store.redis.shares import LaneClaims, Shares

MAX_CLAIMS = 1000
MAX_BYTES = 1_000_000  # in a script. Lua hashes every byte that it touches, while Redis waits
WRITES_LOST = 0
NO_PAYLOAD = frozenset({"done", "drop", "progress"})
TO_A_SET = frozenset({"retry", "dead"})
KEEPS_CLAIM = frozenset({"checkpoint", "progress"})


class RedisConsumer:
    def __init__(
        self,
        address: RedisAddress,
        scripts: Scripts,
        config: ConsumerConfig,
        events: ConsumerEvents,
    ) -> None:
        self._address = address
        self._scripts = scripts
        self._config = config
        self._events = events
        self._connection = AsyncRedisConnection(address)
        self._bodies = BodyLoader(address)
        self._notifier = Notifier(
            AsyncRedisConnection(address), scripts.keys, config.queues, events.wake
        )
        self._tasks: list[asyncio.Task[None]] = []
        self.round_trip = 0.0
        self._identity = ""
        self._next_token = 1

    async def open(self) -> None:
        await check_server(self._connection, self._address, self._config)
        check_format(await self._connection.run(self._join()), self._address.name)
        self._tasks = [asyncio.create_task(self._notifier.run(), name="fairkiq-notifier")]

    def _join(self) -> RedisCommand:
        """Start afresh, under a name that has never held a lease."""
        self._identity = new_identity()
        self._claims: dict[int, LaneClaims] = {}
        slots, spare = self._config.concurrency, self._config.spare_slots
        self._shares = Shares(slots, slots // 10 if spare is None else spare)
        self._number = self._processed = self._failed = 0
        self._events.joining(self._identity)
        queues = self._config.queues
        return self._scripts.join.request(
            worker=self._identity,
            lease=self._config.lease,
            format=FORMAT,
            jobs=encode(self._config.jobs).decode(),
            declared={
                queue_scope(name): dump_rule(
                    {"declared_limit": queue.limit, "declared_tenant_limit": queue.tenant_limit}
                )
                for name, queue in self._config.declared.items()
            },
            queues={queue: n for n, queue in enumerate(queues, 1)}
            if self._config.strict
            else queues,
        )

    async def ack_and_claim(self, outcomes: Sequence[Outcome], want: int) -> list[Claim]:
        for task in self._tasks:
            if task.done():
                task.result()  # a worker that has lost its notifier must not run on as if whole
        asked = min(want, MAX_CLAIMS)
        unsent = iter(outcomes)
        payloads, request = self._request(unsent, asked)
        sent_at = perf_counter()
        reply = await persist(
            self._connection.run, self._scripts.ack_and_claim.request(*payloads, **request)
        )
        self.round_trip = perf_counter() - sent_at
        if reply == WRITES_LOST:
            log.warning("Redis has lost its latest writes, as in a failover. Jobs may run again.")
            command = self._scripts.ack_and_claim.request(
                *payloads, **request, still_claimed=list(self._claims)
            )
            reply = await persist(self._connection.run, command)
        if reply is None:
            log.error(
                "This worker's lease is gone: it missed its heartbeats, or Redis lost its data. "
                "It takes a new one. Jobs that are running here may run again elsewhere."
            )
            await persist(self._connection.run, self._join())
            self._events.wake()
            return []  # and the other outcomes are as void as these

        cancels, *jobs = reply
        claims = self._accept(*jobs)
        if cancels:
            self._events.cancel(map(int, cancels.split()))
        if len(claims) < asked:
            self._notifier.listen()
        elif asked < want:
            self._events.wake()
        if rest := list(unsent):
            claims += await self.ack_and_claim(rest, 0)
        return claims

    def _request(
        self, outcomes: Iterator[Outcome], want: int
    ) -> tuple[list[bytes], dict[str, Any]]:
        """It takes as many of the outcomes as one call should carry."""
        done, moves, payloads, size, failed, claims = [], [], [], 0, 0, self._claims
        ended: defaultdict[LaneClaims, int] = defaultdict(int)
        for outcome in outcomes:
            claim = outcome.claim
            if outcome.move == "done" and not claim.payload.startswith(HEADER_START):
                if (group := claims.pop(claim.token, None)) is not None:  # or its lease is gone
                    done.append(claim.token)
                    ended[group] += 1
                    failed += outcome.failed
                continue
            if outcome.move not in KEEPS_CLAIM and (group := claims.pop(claim.token, None)):
                self._processed += outcome.failed or outcome.move == "done"
                ended[group] += 1
                failed += outcome.failed
            moves.append(_move(outcome))
            payloads.append(payload := _payload(outcome))
            if (size := size + len(payload) + len(outcome.report or b"")) > MAX_BYTES:
                break
        self._processed += len(done)
        self._failed += failed
        self._number += 1

        request: dict[str, Any] = {
            "worker": self._identity,
            "number": self._number,
            "processed": str(self._processed),
            "failed": str(self._failed),
            "done": list(map(str, done)),  # Lua is slow to print a number
            "want": want,
            "token": self._next_token,
        }
        # What is absent costs Redis nothing to parse.
        if charges := self._shares.charges(ended, monotonic() * 1000):
            request["charges"] = charges
        self._shares.describe(request, want)
        if self._config.strict:
            request["strict"] = True
        if notified := self._notifier.take():
            request["notified"], request["hops"] = notified
        if moves:
            request["moves"] = moves
            request["dead"] = (self._config.dead_max_jobs, self._config.dead_timeout)
        return payloads, request

    def _accept(self, jobs: list[Any], wait_ms: int | None, has_bodies: int | None) -> list[Claim]:
        claims = []
        now = monotonic() * 1000
        token, at = self._next_token, 0
        while at < len(jobs):
            id, cost, queues, count = jobs[at].decode(), *jobs[at + 1 : at + 4]
            lane = parse_lane_id(id)
            self._shares.claimed(group := LaneClaims(id, lane, cost, queues, now, count))
            at += 4 + count
            for payload in jobs[at - count : at]:
                self._claims[token] = group
                claims.append(Claim(token, payload, lane))
                token += 1
        self._next_token = token
        if has_bodies:
            self._bodies.load(claims)
        if wait_ms is not None:
            self._notifier.set_alarm(wait_ms / 1000)
        return claims

    async def abandon(self, timeout: float) -> None:
        pass

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._bodies.close()
        await self._connection.close()


def _payload(outcome: Outcome) -> bytes:
    if outcome.move in NO_PAYLOAD:
        return b""
    claim = outcome.claim
    if outcome.move in TO_A_SET and (outcome.lane or claim.lane).tenant is None:
        return for_sidekiq(outcome.payload or claim.payload)
    return without_args(outcome.payload) if outcome.payload else claim.stub or claim.payload


def _move(outcome: Outcome) -> dict[str, object]:
    move: dict[str, object] = {"token": outcome.claim.token, "to": outcome.move}
    if outcome.move in TO_A_SET:
        move["destination"] = lane_id(outcome.lane or outcome.claim.lane)
    if outcome.move in ("done", "dead", "drop"):
        move["ending"] = outcome.how_it_ends()
    else:
        move["delay"] = outcome.delay
    if outcome.report:
        move["report"] = outcome.report.decode()
    if hold := outcome.hold:
        lane = outcome.claim.lane
        move |= {
            "group": group_id(lane.tenant or "", hold.job, lane.queue),
            "version": hold.version,
            "is_new": hold.is_new,
        }
    return move
