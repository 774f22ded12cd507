"""A short fault campaign, and proof that its ledger can fail."""

import re

import pytest

from chaos.ledger import Ledger, Run, Strike

TIMEOUT = 240
pytestmark = pytest.mark.timeout(TIMEOUT + 30)


def campaign(fleet, *options):
    process = fleet.python("-m", "chaos", *options, TMPDIR=str(fleet.folder))
    return process.popen.wait(TIMEOUT), process.log


def test_every_fault_strikes_once_and_the_ledger_adds_up(fleet):
    status, log = campaign(fleet, "--jobs", "30000", "--rounds", "1")
    assert (status, log.count(" jobs: ")) == (0, 11)


def test_broken_recovery_shows_as_lost_jobs(fleet):
    options = ("--jobs", "12000", "--rounds", "6", "--faults", "kill_child", "--sabotage")
    status, log = campaign(fleet, *options)
    assert status == 1
    assert re.search("neither finished nor are dead: [1-9]", log)


def run(jid, at, pid=1, **more):
    return Run(jid, 1, True, pid, at, at + 1, **more)


def callbacks(at):
    return [run(event, at, batch="b", about=event) for event in ("complete", "success")]


@pytest.mark.parametrize(
    ("check", "facts"),
    [
        ("neither finished", {"accepted": {"a", "b", "lost"}}),
        ("never accepted", {"accepted": {"a"}}),
        ("Repeats", {"runs": [run("a", 200)]}),
        ("Repeats", {"runs": [run("a", 200)], "strikes": [Strike(100, 101, {2})]}),
        ("Caps", {"runs": [run("c", 100.5, scopes=("cap",))], "accepted": {"a", "b", "c"}}),
        ("callbacks", {"batches": {"b"}}),
        ("callbacks", {"batches": {"b"}, "runs": callbacks(100.5)}),
        ("ticks", {"ticks": range(7, 9), "runs": [run("t", 7, about=7)]}),
        ("ticks", {"runs": [run("t", 7, about=7), run("u", 8, about=7)]}),
        ("Keys", {"strays": [b"fairkiq:lanes"]}),
        (None, {"batches": {"b"}, "runs": callbacks(102)}),
        (None, {"runs": [run("a", 200)], "strikes": [Strike(100, 101, {1})]}),
    ],
)
def test_each_check_fails_for_its_own_fault(check, facts):
    ledger = Ledger(**{"caps": {"cap": 1}, "accepted": {"a", "b"}, **facts})
    ledger.runs = [run("a", 100, scopes=("cap",)), run("b", 100, batch="b"), *ledger.runs]
    failed = [name for name, wrong in ledger.audit().items() if wrong]
    assert [check in name for name in failed] == [True] * bool(check)
