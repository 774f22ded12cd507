"""Two thin ways to run a command, which raise fairkiq's errors and never resend on their own."""

import asyncio
import os
import re
from contextlib import suppress
from typing import Any

import hiredis
from redis import exceptions

from fairkiq.job.errors import ConfigError, FairkiqError, StoreError, StoreFull, StoreUnavailable
from fairkiq.store.reconnect import NotNow, ReplyLost
from fairkiq.store.redis.address import RedisAddress
from fairkiq.store.redis.keys import FORMAT
from fairkiq.store.redis.scripts import ReadLargeValues, RedisCommand
from fairkiq.store.redis.url import Node

GOODBYE = 0.25
_FAILURES = (exceptions.RedisError, OSError, UnicodeError)  # the last is for a host's name
_NOT_NOW = {"LOADING", "READONLY", "MASTERDOWN", "NOREPLICAS", "BUSY"}
_FROM_A_CLUSTER = {"MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "CROSSSLOT"}


class SendCounter:
    """Numbers one sender's commands, for scripts that must tell a resend from a new call."""

    def __init__(self) -> None:
        self._name = os.urandom(8).hex().encode()
        self._number = 0

    def next(self) -> tuple[bytes, bytes]:
        self._number += 1
        return self._name, b"%d" % self._number


class RedisConnection:
    """One connection, for one thread at a time."""

    def __init__(self, address: RedisAddress) -> None:
        self._address = address
        self._connection: Any = None
        self._node: Node | None = None
        self.send_counter = SendCounter()

    def run(self, command: RedisCommand, replicated: bool = False) -> Any:
        """With `replicated`, it waits for the replicas that the URL asks for."""
        address, sent = self._address, False
        try:
            if self._connection and (finder := address.finder):
                if finder.is_due():
                    finder.check()
                if finder.primary != self._node:
                    self.close()
            if self._connection is None:
                self._node = address.find()
                self._connection = address.connection(self._node)
                self._connection.connect()
            sent = True
            try:
                reply = self._round_trip(command)
            except exceptions.NoScriptError:
                reply = self._round_trip(command.with_source())
            if replicated and (wait := address.replicas.wait(self._node)):
                try:
                    count = self._round_trip(wait.command)
                except exceptions.ResponseError as error:
                    count = error
                if not address.replicas.have_confirmed(wait, count, self._node):
                    address.replicas.resolve_doubt(wait, count, self._node)
            return reply
        except BaseException as error:
            self.close()  # a reply may still be on its way, and a demoted server stays demoted
            if isinstance(error, _FAILURES):
                raise _translate(error, address, sent) from None
            raise

    def _round_trip(self, command: RedisCommand) -> Any:
        self._connection.send_packed_command(_packed(command), False)
        for _ in command.writes:
            self._connection.read_response()
        if type(command) is ReadLargeValues:
            return self._read_large_values() or self._round_trip(RedisCommand(*command.args))
        return self._connection.read_response()

    def _read_large_values(self) -> list[bytes | None] | None:
        """Straight from the socket, since the parser would copy each twice. None for an error,
        which is best asked for again and left to the parser."""

        def read_value() -> bytes | None:
            if (size := int(stream.readline()[1:] or 0)) < 0:
                return None
            value: bytes = stream.read(size)
            if stream.read(2) != b"\r\n":
                raise exceptions.ConnectionError("Connection closed by server.")
            return value

        with self._connection._sock.makefile("rb") as stream:
            start = stream.readline()
            return [read_value() for _ in range(int(start[1:]))] if start[:1] == b"*" else None

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.disconnect()


class AsyncRedisConnection:
    """One connection, for one task at a time."""

    def __init__(self, address: RedisAddress) -> None:
        self._address = address
        self._connection: Any = None
        self._node: Node | None = None

    async def run(
        self, command: RedisCommand, blocks_for: float = 0.0, replicated: bool = False
    ) -> Any:
        address, sent = self._address, False
        try:
            if self._connection and (finder := address.finder):
                if finder.is_due():
                    await asyncio.to_thread(finder.check)
                if finder.primary != self._node:
                    await self.close()
            if self._connection is None:
                if address.must_be_found:
                    self._node = await asyncio.to_thread(address.find)
                self._connection = address.async_connection(self._node)
                async with asyncio.timeout(address.timeout):
                    await self._connection.connect()
            sent = True
            async with asyncio.timeout(address.timeout + blocks_for):
                try:
                    reply = await self._round_trip(command)
                except exceptions.NoScriptError:
                    reply = await self._round_trip(command.with_source())
                if not (replicated and (wait := address.replicas.wait(self._node))):
                    return reply
                try:
                    count = await self._round_trip(wait.command)
                except exceptions.ResponseError as error:
                    count = error
            if not address.replicas.have_confirmed(wait, count, self._node):
                await asyncio.to_thread(address.replicas.resolve_doubt, wait, count, self._node)
            return reply
        except BaseException as error:
            await self.close()
            if isinstance(error, _FAILURES):
                raise _translate(error, address, sent) from None
            raise

    async def _round_trip(self, command: RedisCommand) -> Any:
        await self._connection.send_packed_command(_packed(command), False)
        for _ in command.writes:
            await self._connection.read_response()
        return await self._connection.read_response()

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(TimeoutError):  # TLS says goodbye, which a dead peer never answers
                async with asyncio.timeout(GOODBYE):
                    await connection.disconnect()


def _packed(command: RedisCommand) -> list[bytes | memoryview]:
    parts: list[bytes | memoryview] = []
    for key, value in command.writes:  # hiredis would copy a large value twice
        start = b"*6\r\n$3\r\nSET\r\n$%d\r\n%b\r\n$%d\r\n" % (len(key), key, len(value))
        parts += (start, value, b"\r\n$2\r\nNX\r\n$2\r\nEX\r\n$2\r\n60\r\n")
    parts.append(hiredis.pack_command(command.args))
    return parts


def _translate(error: BaseException, address: RedisAddress, sent: bool) -> FairkiqError:
    if isinstance(error, FairkiqError):
        return error
    redis, code = f"Redis at {address.name}", getattr(error, "status_code", None)
    reason = str(error).rstrip(".") or f"no answer within {address.timeout:g} s"
    if isinstance(error, exceptions.OutOfMemoryError):
        return StoreFull(
            f"{redis} is out of memory, and stored nothing. Let workers drain it, "
            "or raise its maxmemory."
        )
    if isinstance(error, exceptions.AuthenticationError):
        return StoreUnavailable(f"{redis} refused the login: {reason}.")
    if code in _NOT_NOW or (address.is_cluster and code in _FROM_A_CLUSTER):
        return NotNow(f"{redis} cannot serve just now: {reason}.")
    if isinstance(error, exceptions.ResponseError):
        if newer := re.fullmatch(r"FORMAT (\d+)", reason):
            return newer_format(int(newer[1]), address.name)
        about_slots = code in _FROM_A_CLUSTER or re.search("cluster|same slot", reason.lower())
        if about_slots and not address.is_cluster:
            return wrong_scheme(address.name, "cluster")
        if reason.lower().startswith("unknown command 'evalsha'"):  # the rest echoes a payload
            return wrong_scheme(address.name, "sentinel")
        return StoreError(f"{redis} refused a command: {reason}.")
    return (ReplyLost if sent else StoreUnavailable)(f"Cannot reach {redis}: {reason}.")


def newer_format(stored: int, name: str) -> ConfigError:
    return ConfigError(
        f"Redis at {name} holds fairkiq's storage format {stored}, and this release reads "
        f"up to {FORMAT}. Upgrade fairkiq."
    )


def wrong_scheme(name: str, kind: str) -> ConfigError:
    scheme, _, rest = name.partition("://")
    right = f"{scheme}+{kind}://{rest.partition('/')[0]}{'/<service>' * (kind == 'sentinel')}"
    proxy = " Behind a proxy that shards, add ?namespace={fairkiq} instead." * (kind == "cluster")
    return ConfigError(f"Redis at {name} is a Redis {kind.title()}. Use the URL {right}.{proxy}")
