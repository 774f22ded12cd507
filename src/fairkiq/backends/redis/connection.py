"""Two thin ways to run a command, which raise fairkiq's errors and never resend on their own."""

import asyncio
import os
from typing import Any

import hiredis
from redis import exceptions

from fairkiq.backends.redis.address import Address
from fairkiq.backends.redis.scripts import Command
from fairkiq.backends.replies import ReplyLost
from fairkiq.core.errors import ConfigError, FairkiqError, StoreError, StoreFull, StoreUnavailable

_FAILURES = (exceptions.RedisError, OSError)
_NOT_NOW = (exceptions.BusyLoadingError, exceptions.ReadOnlyError, exceptions.MasterDownError)


class Serial:
    """Numbers one sender's commands, for scripts that must tell a resend from a new call."""

    def __init__(self) -> None:
        self._name = os.urandom(8).hex()
        self._number = 0

    def next(self) -> tuple[str, int]:
        self._number += 1
        return self._name, self._number


class Link:
    """One connection, for one thread at a time."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._connection: Any = address.connection()
        self.serial = Serial()
        self._connected = False

    def run(self, command: Command) -> Any:
        try:
            if not self._connected:
                if self._address.embedded:
                    self._address.embedded.join()
                self._connection.connect()
                self._connected = True
            try:
                return self._round_trip(command)
            except exceptions.NoScriptError:
                return self._round_trip(command.with_source())
        except BaseException as error:
            sent = self._connected
            self.close()  # a reply may still be on its way, and a demoted server stays demoted
            if isinstance(error, _FAILURES):
                raise _translate(error, self._address, sent) from None
            raise

    def _round_trip(self, command: Command) -> Any:
        self._connection.send_packed_command([hiredis.pack_command(command.args)], False)
        return self._connection.read_response()

    def close(self) -> None:
        self._connected = False
        self._connection.disconnect()


class AsyncLink:
    """One connection, for one task at a time."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._connection: Any = address.async_connection()
        self._connected = False

    async def run(self, command: Command, blocks_for: float = 0.0) -> Any:
        try:
            if not self._connected and self._address.embedded:
                await asyncio.to_thread(self._address.embedded.join)
            async with asyncio.timeout(self._address.timeout + blocks_for):
                if not self._connected:
                    await self._connection.connect()
                    self._connected = True
                try:
                    return await self._round_trip(command)
                except exceptions.NoScriptError:
                    return await self._round_trip(command.with_source())
        except BaseException as error:
            sent = self._connected
            await self.close()
            if isinstance(error, _FAILURES):
                raise _translate(error, self._address, sent) from None
            raise

    async def _round_trip(self, command: Command) -> Any:
        await self._connection.send_packed_command(hiredis.pack_command(command.args), False)
        return await self._connection.read_response()

    async def close(self) -> None:
        self._connected = False
        await self._connection.disconnect(nowait=True)


def _translate(error: BaseException, address: Address, sent: bool) -> FairkiqError:
    if isinstance(error, FairkiqError):
        return error
    redis = f"Redis at {address.name}"
    reason = str(error).rstrip(".") or f"no answer within {address.timeout:g} s"
    if isinstance(error, exceptions.OutOfMemoryError):
        return StoreFull(
            f"{redis} is out of memory, and stored nothing. Let workers drain it, "
            "or raise its maxmemory."
        )
    if isinstance(error, exceptions.AuthenticationError):
        return StoreUnavailable(f"{redis} refused the login: {reason}.")
    if isinstance(error, _NOT_NOW):
        return StoreUnavailable(f"{redis} cannot serve just now: {reason}.")
    if isinstance(error, exceptions.ResponseError):
        if isinstance(error, exceptions.AskError) or "cluster node" in reason:
            return ConfigError(f"{redis} is a Redis Cluster, which fairkiq does not support.")
        return StoreError(f"{redis} refused a command: {reason}.")
    return (ReplyLost if sent else StoreUnavailable)(f"Cannot reach {redis}: {reason}.")
