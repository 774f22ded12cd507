"""Builds the scripts in lua/.

A line `--include name` brings in lua/lib/name.lua, once. `KEY.name` becomes that key's name.
"""

import hashlib
import json
import re
from functools import cache
from importlib import resources
from typing import Any

from fairkiq.backends.redis.keys import Keys
from fairkiq.core.values import encode

Argument = bytes | str | int | float


class Script:
    def __init__(self, name: str, keys: Keys) -> None:
        source = _expand(name, set())
        self.source = re.sub(r"\bKEY\.(\w+)", lambda key: json.dumps(getattr(keys, key[1])), source)
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()
        self._head = (b"EVALSHA", self.sha.encode(), b"1", keys.slot.encode())

    def __call__(self, *args: Argument) -> Command:
        return Command(*self._head, *args, script=self)

    def request(self, *payloads: bytes, **fields: Any) -> Command:
        """Named fields as JSON, then payloads, which Lua must never decode."""
        return self(encode(fields), *payloads)


class Command:
    __slots__ = ("args", "script")

    def __init__(self, *args: Argument, script: Script | None = None) -> None:
        self.args: Any = args
        self.script = script

    def with_source(self) -> Command:
        """For a Redis that has forgotten the script."""
        assert self.script
        return Command("EVAL", self.script.source, *self.args[2:])


class Scripts:
    """All read at once, so that an upgrade on disk cannot mix releases in a running process."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.push = Script("push", keys)
        self.join = Script("join", keys)
        self.exchange = Script("exchange", keys)
        self.peek = Script("peek", keys)
        self.sort = Script("sort", keys)
        self.promote = Script("promote", keys)
        self.beat = Script("beat", keys)
        self.fence = Script("fence", keys)
        self.restore = Script("restore", keys)
        self.configure = Script("configure", keys)
        self.backlog = Script("backlog", keys)
        self.purge = Script("purge", keys)
        self.policy_sync = Script("policy_sync", keys)
        self.invalidate = Script("invalidate", keys)
        self.review = Script("review", keys)
        self.survey = Script("survey", keys)
        self.release = Script("release", keys)
        self.scan = Script("scan", keys)
        self.take = Script("take", keys)
        self.processes = Script("processes", keys)
        self.totals = Script("totals", keys)
        self.history = Script("history", keys)
        self.history_read = Script("history_read", keys)
        self.cancel = Script("cancel", keys)
        self.once = Script("once", keys)
        self.note = Script("note", keys)
        self.watch = Script("watch", keys)
        self.batch_open = Script("batch_open", keys)
        self.batch_close = Script("batch_close", keys)
        self.batch_status = Script("batch_status", keys)
        self.cron_declare = Script("cron_declare", keys)
        self.cron_change = Script("cron_change", keys)
        self.cron_due = Script("cron_due", keys)
        self.cron_fire = Script("cron_fire", keys)


def _expand(name: str, included: set[str]) -> str:
    def include(line: re.Match[str]) -> str:
        if line[1] in included:
            return ""
        included.add(line[1])
        return _expand(f"lib/{line[1]}", included)

    return re.sub(r"^--include ([\w/]+)$", include, _read(name), flags=re.MULTILINE)


@cache
def _read(name: str) -> str:
    return resources.files().joinpath(f"lua/{name}.lua").read_text("utf-8")
