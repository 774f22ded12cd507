"""What workers have done, by the minute; see lua/history.lua."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from heapq import nlargest
from itertools import chain, islice
from typing import TYPE_CHECKING

import msgspec

from fairkiq.features.history.figures import ALL, PULSE, Figures
from fairkiq.job.arguments.codec import encode
from fairkiq.store.redis.scripts import RedisCommand

if TYPE_CHECKING:  # redis is slow to import
    from fairkiq.store.redis.client import RedisClient

JOBS_AT_ONCE = 100
MAX_TENANTS = 500  # the heaviest, of one worker in one report
_decode = msgspec.json.Decoder(Figures).decode


class HistoryStore:
    feature = "listings"

    def __init__(self, redis: RedisClient) -> None:
        self._run = redis.run
        self.now = redis.now
        self._scripts = redis.scripts
        self._keys = redis.scripts.keys

    def record(
        self, jobs: Mapping[str, Figures], usage: Mapping[str, float], failing: Mapping[str, int]
    ) -> None:
        items, tenants = (
            iter(jobs.items()),
            {"usage": _highest(usage), "failing": _highest(failing)},
        )
        while page := dict(islice(items, JOBS_AT_ONCE)):
            self._run(self._scripts.history_add.request(jobs=page, tenants=tenants))
            tenants = {}

    def introduce(self, parameters: Mapping[str, Sequence[str]], tenant_key: str) -> None:
        """So that a tool with only the URL finds tenants, and knows which arguments to mask."""
        self._set_fields(self._keys.tenant_keys, [(job, tenant_key) for job in ("", *parameters)])
        # Beside the others of that name: a stored job may be another app's, or an older one.
        lists = {job: encode(labels).decode() for job, labels in parameters.items()}
        self._set_fields(self._keys.parameters, [(job + text, text) for job, text in lists.items()])

    def _set_fields(self, key: str, fields: list[tuple[str, str]]) -> None:
        for first in range(0, len(fields), 500):
            self._run(RedisCommand("HSET", key, *chain(*fields[first : first + 500])))

    def parameters(self) -> dict[str, list[list[str]]]:
        fields, found = self._run(RedisCommand("HGETALL", self._keys.parameters)), defaultdict(list)
        for name, labels in sorted(zip(fields[::2], fields[1::2], strict=True)):
            found[name.removesuffix(labels).decode()].append(msgspec.json.decode(labels))
        return found

    def tenant_keys(self) -> dict[str, str]:
        fields = [
            one.decode() for one in self._run(RedisCommand("HGETALL", self._keys.tenant_keys))
        ]
        return dict(zip(fields[::2], fields[1::2], strict=True))

    def series(self, job: str, step: int, slots: range) -> list[Figures]:
        prefix = self._keys.pulse if step == PULSE else self._keys.minute
        keys = [f"{prefix}{slot}" for slot in slots]
        return [
            _decode(text or b"{}") for text in self._run(self._scripts.history_read(job, *keys))
        ]

    def minute(self, slot: int) -> dict[str, Figures]:
        fields = self._run(RedisCommand("HGETALL", f"{self._keys.minute}{slot}"))
        pairs = zip(fields[::2], fields[1::2], strict=True)
        return {job.decode(): _decode(text) for job, text in pairs if job.decode() != ALL}

    def usage(self, slot: int) -> dict[str, float]:
        return self._scores(f"{self._keys.usage}{slot}")

    def failing(self, slot: int) -> dict[str, float]:
        return self._scores(f"{self._keys.failing}{slot}")

    def _scores(self, key: str) -> dict[str, float]:
        scores = self._run(RedisCommand("ZRANGE", key, 0, -1, "WITHSCORES"))
        return {name.decode(): float(n) for name, n in zip(scores[::2], scores[1::2], strict=True)}


def _highest(figures: Mapping[str, float]) -> dict[str, float]:
    return {name: figures[name] for name in nlargest(MAX_TENANTS, figures, figures.__getitem__)}
