"""Faktory's protocol, without the I/O: lines go out, and replies come back as in Redis."""

import hashlib
from typing import Any

import hiredis
import msgspec
from msgspec import Struct

from fairkiq.job.arguments.codec import encode
from fairkiq.job.errors import ConfigError, FairkiqError, StoreUnavailable
from fairkiq.job.util.text import printable
from fairkiq.store.faktory.address import FaktoryAddress
from fairkiq.store.protocol import host_of
from fairkiq.store.reconnect import ReplyLost

VERSION = 2
MAX_ROUNDS = 1_000_000
FETCH_WAITS = 2.0
FAILURES = (OSError, hiredis.ProtocolError, msgspec.DecodeError, UnicodeError)


class ErrorReply(Exception):
    """The server's "no" to one command. It comes as a reply, since the connection lives on."""

    def __str__(self) -> str:
        # Some echo the request, and with it the arguments.
        return printable(str(self.args[0]).removeprefix("ERR ").partition(" {")[0][:200])


Reply = bytes | ErrorReply | None


class _Greeting(Struct):
    v: int
    i: int = 1
    s: str | None = None


def line(verb: bytes, argument: Any) -> bytes:
    """A verb never goes without its argument: that crashes some servers."""
    return b"%b %b\r\n" % (verb, argument if isinstance(argument, bytes) else encode(argument))


def new_reader() -> hiredis.Reader:
    return hiredis.Reader(replyError=ErrorReply)


def checked(reply: object) -> Reply:
    """Raises for the rejections after which the server hangs up."""
    if isinstance(reply, ErrorReply):
        if str(reply).startswith(("too many connections", "shutdown in progress")):
            raise TurnedAway(str(reply))
    elif not isinstance(reply, bytes | None):
        raise hiredis.ProtocolError("the reply is not one of Faktory's")
    return reply


def read[T](reply: bytes, kind: type[T], server: str) -> T:
    try:
        return msgspec.json.decode(reply, type=kind)
    except (ValueError, RecursionError) as error:
        raise ReplyLost(
            f"Faktory at {server} gave an unreadable reply: {printable(str(error))}."
        ) from None


class TurnedAway(ConnectionError):
    """The command has not run."""


def hello(greeting: Reply, address: FaktoryAddress, worker: tuple[str, int, str] | None) -> bytes:
    """The answer to the server's greeting. `worker` is an identity, its pid and its tag."""
    if not isinstance(greeting, bytes) or not greeting.startswith(b"HI "):
        raise hiredis.ProtocolError("it does not greet as Faktory does")
    hi = msgspec.json.decode(greeting[3:], type=_Greeting)
    if hi.v != VERSION or hi.i > MAX_ROUNDS:
        raise ConfigError(f"Faktory at {address.name} speaks a protocol other than {VERSION}.")
    fields: dict[str, Any] = {"v": VERSION}
    if worker:
        identity, pid, tag = worker
        labels = ["fairkiq", tag]
        fields |= {"wid": identity, "hostname": host_of(identity), "pid": pid, "labels": labels}
    if hi.s is not None:
        digest = (address.password + hi.s).encode()
        for _ in range(hi.i):
            digest = hashlib.sha256(digest).digest()
        fields["pwdhash"] = digest.hex()
    return line(b"HELLO", fields)


def check_welcome(reply: Reply, address: FaktoryAddress) -> None:
    if reply != b"OK":
        hint = "" if address.password else " The URL has none: write tcp://:password@host."
        raise StoreUnavailable(f"Faktory at {address.name} refused the login: {reply!s}.{hint}")


def translate(error: BaseException, address: FaktoryAddress, sent: bool) -> FairkiqError:
    if isinstance(error, FairkiqError):
        return error
    silent = isinstance(error, TimeoutError)
    reason = f"no answer within {address.timeout:g} s" if silent else str(error).rstrip(".")
    if isinstance(error, HungUp) and not sent and not address.tls:
        reason += ". If it uses TLS, write tcp+tls://"
    kind = ReplyLost if sent and not isinstance(error, TurnedAway) else StoreUnavailable
    return kind(f"Cannot reach Faktory at {address.name}: {printable(reason)}.")


class HungUp(ConnectionError):
    def __init__(self) -> None:
        super().__init__("it closed the connection")
