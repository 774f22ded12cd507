"""The double answers as Faktory 1.10.0 did, in every recorded conversation."""

import json
import re
import socket
from contextlib import ExitStack

import pytest
from support.faktory_double import FaktoryDouble
from support.fleet import TESTS
from support.waiting import DEADLINE, wait_for

TRANSCRIPTS = sorted((TESTS / "data" / "faktory").glob("*.txt"))
RECORDED_AT = {"07": "2027-01-04T12:08:09.974Z", "10": "2027-01-04T12:08:28Z"}
TIME = re.compile(r"2\d{3}-\d\d-\d\dT[\d:.]+Z")


def essence(reply):
    """Less what changes from run to run, and the wording of Go's own errors."""
    if reply.startswith("-"):
        return re.split(
            r"(?<=JSON):|(?<='at'):|(?<=must match)|(?<=parsing time)|(?<=ions):", reply
        )[0]
    if not reply.startswith("{"):
        return reply
    fields = json.loads(TIME.sub("time", reply))
    if "faktory" in fields:
        sizes = fields["faktory"]
        return {name: size for name, size in sizes["queues"].items() if size}, sizes["sets"]
    if "unknown" in fields:  # latencies
        return {name: seconds > 0 for name, seconds in fields.items()}
    # As text, so that the order of keys and the spelling of numbers count.
    return {name: json.dumps(value, sort_keys=name == "failure") for name, value in fields.items()}


class Replay:
    def __init__(self, server, stack):
        self.server, self.stack, self.links, self.fetches = server, stack, {}, 0

    def remark(self, text, following):
        server = self.server
        if match := re.fullmatch(r"connect ?(\w?)", text):
            if challenge := re.search(r'"i":(\d+),"s":"(\w+)"', following):
                server.challenge = lambda: (int(challenge[1]), challenge[2])
            link = socket.create_connection(("127.0.0.1", server.port), DEADLINE)
            self.links[match[1]] = self.link = self.stack.enter_context(link.makefile("rwb"))
            link.close()
        elif match := re.fullmatch(r"on (\w)", text):
            self.link = self.links[match[1]]
        elif match := re.match(r"([\d.]+) s pass", text):
            # Only a worker that is said to be silent misses its beats.
            for worker in server.workers.values():
                worker["beat"] += float(match[1]) * ("FETCHes on" not in text)
            self.advance(float(match[1]))
        elif text == "closed by the server":
            assert self.link.readline() == b""
        elif text == "closed by the client":
            self.link.close()
        elif match := re.search(r"operator presses (\w+)", text):
            server.signal({"Quiet": "quiet", "Stop": "terminate"}[match[1]])
        elif "2000 connections" in text:
            server.max_connections = 0

    def advance(self, seconds):
        """Once each FETCH so far has begun its wait, or stands behind one that has."""
        server = self.server
        wait_for(
            lambda: (
                server.is_at_rest()
                and (server.blocked or server.heard.count("FETCH") == self.fetches)
            )
        )
        server.advance(seconds)

    def send(self, text):
        self.advance(0.001)
        self.fetches += text.startswith("FETCH")
        self.link.write(f"{text}\r\n".encode())
        self.link.flush()

    def read(self):
        return self.link.readline().decode().removesuffix("\r\n")


@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: path.stem)
def test_it_follows_the_transcript(path):
    lines = path.read_text("utf-8").splitlines()
    password = "correct-horse" if "password" in path.stem else None
    server = FaktoryDouble(password)
    server.fetch_waits, server.greeting_waits, server.sweeps_every = 1.99, 1.99, 5
    server.jitter = lambda: 0  # a longer one could outlast the wait that was recorded
    server.stop_clock(RECORDED_AT.get(path.stem[:2], "2027-01-04T12:08:00Z"))
    with ExitStack() as stack:
        stack.callback(server.stop)
        replay = Replay(server, stack)
        for line, following in zip(lines, [*lines[1:], ""], strict=True):
            kind, _, text = line.partition(" ")
            if kind == "#":
                replay.remark(text, following)
            elif kind == "C:":
                replay.send(text)
            elif re.fullmatch(r"\$\d+", text):
                assert re.fullmatch(r"\$\d+", replay.read()), following
            else:
                assert essence(replay.read()) == essence(text)
