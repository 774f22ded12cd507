"""Builds the scripts, which are in the lua/ folder of the store and of each feature.

`scripts.name` is the file name.lua, wherever it is. A line `--include name` brings in another file,
unless that is in scope already. Lua makes a script's functions anew in each call, so what is seldom
needed is included inside a block, on an indented line. `KEY.name` becomes that key's name.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from fairkiq.job.arguments.codec import encode
from fairkiq.store.redis.keys import Keys

Argument = bytes | memoryview | str | int | float


class Script:
    def __init__(self, name: str, keys: Keys) -> None:
        self.keys = keys
        source = _expand(name, set())
        self.source = re.sub(r"\bKEY\.(\w+)", lambda key: json.dumps(getattr(keys, key[1])), source)
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()
        self._head = (b"EVALSHA", self.sha.encode(), b"1", keys.slot.encode())

    def __call__(self, *args: Argument) -> RedisCommand:
        return RedisCommand(*self._head, *args, script=self)

    def request(self, *payloads: bytes | memoryview, **fields: Any) -> RedisCommand:
        """Named fields as JSON, then payloads, which Lua must never decode."""
        return self(encode(fields), *payloads)


class RedisCommand:
    __slots__ = ("args", "script", "writes")

    def __init__(self, *args: Argument, script: Script | None = None) -> None:
        self.args: Any = args
        self.script = script
        self.writes: Sequence[tuple[bytes, memoryview]] = ()
        """Keys and large values to set first, for a minute, unless they exist."""

    def with_source(self) -> RedisCommand:
        """For a Redis that has forgotten the script."""
        assert self.script
        return RedisCommand("EVAL", self.script.source, *self.args[2:])


class ReadLargeValues(RedisCommand):
    def __init__(self, *keys: str) -> None:
        super().__init__("MGET", *keys)


class Scripts:
    def __init__(self, keys: Keys) -> None:
        self.keys = keys

    def __getattr__(self, name: str) -> Script:
        if name not in _sources():
            raise AttributeError(f"There is no {name}.lua.")
        setattr(self, name, script := Script(name, self.keys))
        return script


def _expand(name: str, included: set[str]) -> str:
    def include(line: re.Match[str]) -> str:
        indent, file = line.groups()
        if file in included:
            return ""
        in_scope = set(included) if indent else included
        in_scope.add(file)
        return _expand(file, in_scope)

    return re.sub(r"^( *)--include (\w+)$", include, _sources()[name], flags=re.MULTILINE)


@cache
def _sources() -> dict[str, str]:
    """All read at once, so that an upgrade on disk cannot mix releases in a running process."""
    files = list(Path(__file__).parents[2].rglob("*.lua"))
    sources = {file.stem: file.read_text("utf-8") for file in files}
    assert len(sources) == len(files), "two scripts have the same name"
    return sources
