"""What each form does. Each returns what to tell the operator."""

import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl

from fairkiq.admin.admin import Admin
from fairkiq.admin.job_info import PENDING
from fairkiq.admin.selection import Selection
from fairkiq.core import checks
from fairkiq.core.limit import Limit
from fairkiq.web.pages import selection_in

WORK_FOR = 15.0  # seconds; longer than that, and a proxy may give up on the request
MOST = 100_000  # jobs that one request takes on
DONE = {
    "retry": "Retried",
    "run_now": "Enqueued",
    "delete": "Deleted",
    "set_priority": "Reprioritised",
}


class Form:
    def __init__(self, fields: Mapping[str, list[str]]) -> None:
        self.fields = fields

    def get(self, name: str) -> str:
        return self.fields.get(name, [""])[0]

    def choice(self, name: str, *choices: str) -> str:
        return str(checks.one_of(*choices)(name, self.get(name)))

    def number[T](self, name: str, kind: Callable[[str], T]) -> T | None:
        try:
            return kind(text) if (text := self.get(name).strip()) else None
        except ValueError:
            checks.refuse(name, self.get(name), "a whole number" if kind is int else "a number")

    def moment(self, name: str) -> datetime:
        return datetime.fromtimestamp(checks.moment(name, self.number(name, float)), UTC)

    def exact(self, name: str) -> dict[str, str]:
        """A field that holds a query string, in which a browser alters no line break."""
        return dict(parse_qsl(self.get(name)))


class _OutOfTime(Exception):
    pass


def jobs(admin: Admin, form: Form) -> str:
    """On the jobs that are ticked or, once that is confirmed, on all that match."""
    action, query = form.choice("action", *DONE), form.exact("filters")
    deadline, count = time.monotonic() + WORK_FOR, 0

    def run(selection: Selection, **options: Any) -> int:
        def watch(changed: int) -> None:
            if time.monotonic() > deadline:
                raise _OutOfTime(changed)

        priority = (
            [checks.priority("priority", form.number("priority", int))]
            if action == "set_priority"
            else []
        )
        return int(getattr(selection, action)(*priority, progress=watch, **options))

    try:
        if form.get("all"):
            selection = selection_in(admin, query)
            if "counted" in form.fields:  # what the operator agreed to
                marks = form.exact("counted").get("marks", "")
                count = run(selection.only(map(int, re.findall(r"[0-9]{1,20}", marks))))
            elif (count := run(selection.snapshot(MOST, form.moment("asked_at")))) == MOST:
                raise _OutOfTime(0)
        elif not (ticked := form.fields.get("pick")):
            return "!Tick some jobs first."
        else:
            for which in map(dict, map(parse_qsl, reversed(ticked))):  # so that none shifts
                jid = checks.text("jid", which.get("jid"))
                count += run(selection_in(admin, {**query, "jid": jid}), near=which.get("cursor"))
    except _OutOfTime as stopped:
        return f"!{DONE[action]} {count + stopped.args[0]:,} jobs so far. Do it again to go on."
    return (
        f"{DONE[action]} {count:,} job{'s' * (count != 1)}." if count else "!No such job was left."
    )


def cancel(admin: Admin, form: Form) -> str:
    is_cancelled = admin.ref(form.exact("which").get("jid", "")).cancel()
    return "Asked the job to stop. It will not run again." if is_cancelled else "!It has ended."


def tenant(admin: Admin, form: Form) -> str:
    which = form.exact("which")
    who, queue = admin.tenant(which.get("id", "")), which.get("queue")
    scope = f"{who.id} in {queue}" if queue else who.id
    match form.choice("action", "pause", "resume", "purge", "configure"):
        case "pause":
            who.pause(queue=queue)
            return f"Paused {scope}. Its running jobs will finish."
        case "resume":
            who.resume(queue=queue)
            return f"Resumed {scope}."
        case "purge":
            checks.one_of("on")("The confirmation", form.get("sure"))
            count = who.purge()  # which is quick, but leaves what is on a plain list
            count += sum(admin.jobs(place, tenant=who.id).delete() for place in PENDING)
            return f"Deleted {count:,} jobs of {who.id}."
    limit = Limit(form.number("running", int), form.get("rate").strip() or None)
    who.configure(
        weight=form.number("weight", float),
        limit=None if limit == Limit() else limit,
        max_backlog=form.number("max_backlog", int),
    )
    return f"Saved the settings of {who.id}."


def queue(admin: Admin, form: Form) -> str:
    which = admin.queue(form.exact("which").get("name", ""))
    if form.choice("action", "pause", "resume") == "pause":
        which.pause()
        return f"Paused {which.name}. Its running jobs will finish."
    which.resume()
    return f"Resumed {which.name}."


def worker(admin: Admin, form: Form) -> str:
    identity, action = (
        form.exact("which").get("identity", ""),
        form.choice("action", "quiet", "stop"),
    )
    (admin.quiet_worker if action == "quiet" else admin.stop_worker)(identity)
    return f"Asked {identity} to {'go quiet' if action == 'quiet' else 'stop'}."


def cron(admin: Admin, form: Form) -> str:
    which = form.exact("which")
    removed = admin.cron.of(which.get("app", "")).remove(name := which.get("name", ""))
    return f"Removed {name}." if removed else "!That schedule is gone already."


ACTIONS: dict[str, Callable[[Admin, Form], str]] = {
    action.__name__: action for action in (jobs, cancel, tenant, queue, worker, cron)
}
