"""What was accepted, what ran and what was struck; and whether those add up."""

import math
from collections import defaultdict
from itertools import pairwise
from operator import attrgetter

import msgspec
from msgspec import Struct, field

UNSETTLED = 2.0  # seconds before a fault, in which a run's end may not have reached Redis


class Run(Struct, array_like=True, gc=False):
    jid: str
    attempt: int
    succeeded: bool
    pid: int
    began: float
    ended: float
    scopes: tuple[str, ...] = ()
    """Those whose cap it counts towards."""
    batch: str | None = None
    about: str | int | None = None
    """A callback's event, or a cron job's tick."""


class Strike(Struct):
    """A fault that may take a claim from a run. The other faults explain nothing."""

    began: float
    ended: float
    pids: set[int] | None = None
    """None for a failover, which may undo any process's latest writes."""

    def covers(self, run):
        struck = self.pids is None or run.pid in self.pids
        return struck and run.ended >= self.began - UNSETTLED and run.began <= self.ended


class Ledger(Struct):
    caps: dict[str, int]
    accepted: set[str] = field(default_factory=set)
    uncertain: set[str] = field(default_factory=set)
    batches: set[str] = field(default_factory=set)
    ticks: range = range(0)
    strikes: list[Strike] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    dead: set[str] = field(default_factory=set)
    strays: list[bytes] = field(default_factory=list)

    def read_runs(self, folder):
        decoder = msgspec.json.Decoder(Run)
        for file in folder.glob("*.runs"):  # a kill can cut the last line short
            self.runs += decoder.decode_lines(file.read_bytes().rpartition(b"\n")[0])
        self.runs.sort(key=attrgetter("began"))

    def audit(self):
        """Each check, and what it found wrong."""
        return {
            "Accepted jobs that neither finished nor are dead": self._lost(),
            "Jobs that ran and were never accepted": self._phantoms(),
            "Repeats that no fault explains": self._unexplained(),
            "Caps and unique locks that were exceeded": self._over_caps(),
            "Batch callbacks that were missing, early or doubled": list(self._wrong_callbacks()),
            "Cron ticks that were missing or doubled": list(self._wrong_ticks()),
            "Keys left over": self.strays,
        }

    def repeats(self):
        """Pairs of runs that made the same attempt."""
        by_attempt = sorted(self.runs, key=attrgetter("jid", "attempt"))
        return [(a, b) for a, b in pairwise(by_attempt) if (a.jid, a.attempt) == (b.jid, b.attempt)]

    def peaks(self):
        """The most runs that each scope had at once, of those whose lease was never in doubt."""
        changes = defaultdict(list)
        for run in self.runs:
            if run.scopes and not self._struck(run):
                for scope in run.scopes:
                    changes[scope] += (run.began, 1), (run.ended, -1)
        peaks = defaultdict(int)
        for scope, steps in changes.items():
            running = 0
            for _, step in sorted(steps):
                running += step
                peaks[scope] = max(peaks[scope], running)
        return peaks

    def _struck(self, run):
        return any(strike.covers(run) for strike in self.strikes)

    def _unexplained(self):
        def woke_to_it(first, second):  # it was frozen between the claim and the start
            return any(one.covers(second) and one.began <= first.began for one in self.strikes)

        return [pair for pair in self.repeats() if not (self._struck(pair[0]) or woke_to_it(*pair))]

    def _lost(self):
        return list(self.accepted - {run.jid for run in self.runs if run.succeeded} - self.dead)

    def _phantoms(self):
        ran = {run.jid for run in self.runs if run.about is None}
        return list(ran - self.accepted - self.uncertain)

    def _over_caps(self):
        peaks = self.peaks().items()
        return [(scope, peak) for scope, peak in peaks if peak > self.caps[scope.split(":")[0]]]

    def _wrong_callbacks(self):
        """A callback that is enqueued twice has one jid, so that shows among the repeats too."""
        callbacks, first_ends = defaultdict(list), defaultdict(dict)
        for run in self.runs:
            if run.batch and run.about:
                callbacks[run.batch, run.about].append(run)
            elif run.batch:
                first_ends[run.batch, "complete"].setdefault(run.jid, run.ended)
                if run.succeeded:
                    first_ends[run.batch, "success"].setdefault(run.jid, run.ended)
        for key in ((batch, event) for batch in self.batches for event in ("complete", "success")):
            runs, due = callbacks[key], max(first_ends[key].values(), default=-math.inf)
            if len({run.jid for run in runs}) != 1 or runs[0].began < due:
                yield key

    def _wrong_ticks(self):
        """A failover can undo a tick's enqueue after its job has run."""
        firsts = defaultdict(dict)
        for run in self.runs:
            if type(run.about) is int:
                firsts[run.about].setdefault(run.jid, run)
        failovers = [strike for strike in self.strikes if strike.pids is None]
        for tick in {*self.ticks, *firsts}:
            runs = list(firsts[tick].values())
            if not runs or not all(any(one.covers(run) for one in failovers) for run in runs[:-1]):
                yield tick
