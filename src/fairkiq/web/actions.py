"""What each form does. Each returns what to tell the operator."""

import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl

from msgspec import structs

from fairkiq.admin import formats
from fairkiq.admin.admin import Admin
from fairkiq.admin.job_info import PENDING
from fairkiq.admin.selection import Selection
from fairkiq.features.limits.admin import TenantAdmin
from fairkiq.job.limit import Limit
from fairkiq.job.util import checks
from fairkiq.web.confirming import action_id, already_done, unpack_marks
from fairkiq.web.pages import doubt_about, selection_in

WORK_FOR = 15.0  # seconds; longer than that, and a proxy may give up on the request
DONE = {
    "retry": "Retried",
    "run_now": "Enqueued",
    "delete": "Deleted",
    "set_priority": "Reprioritised",
}


NONE_LEFT = "!Nothing was done: what you chose has run, moved or been changed since."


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

    def exact(self, name: str) -> dict[str, str]:
        """A field that holds a query string, in which a browser alters no line break."""
        return dict(parse_qsl(self.get(name)))


class _OutOfTime(Exception):
    pass


def jobs(admin: Admin, form: Form) -> str:
    """On the jobs that are ticked, or on all that were counted for the question."""
    ticked = form.fields.get("pick", [])
    if not (ticked or "counted" in form.fields):
        return "!Tick some jobs first."
    choices = (form.get("action"), form.get("priority"), *ticked) if ticked else ()
    return _once(admin, action_id(form.get("once"), *choices), lambda: _change_jobs(admin, form))


def _once(admin: Admin, id: str, action: Callable[[], str]) -> str:
    outcome, is_new = admin.once(id, action, WORK_FOR)
    return outcome if is_new else already_done(outcome)


def _change_jobs(admin: Admin, form: Form) -> str:
    action, query = form.choice("action", *DONE), form.exact("filters")
    ticked = [dict(parse_qsl(pick)) for pick in form.fields.get("pick", ())]
    counted = unpack_marks(form.get("counted"))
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
        if counted:
            count = run(selection_in(admin, query).only(counted))
        for which in reversed(ticked):  # so that none shifts
            one = selection_in(admin, {**query, "jid": checks.text("jid", which.get("jid"))})
            # By its mark too: a job that has run since is not the one that the operator saw.
            count += run(one.only(unpack_marks(which.get("mark", ""))), near=which.get("cursor"))
    except _OutOfTime as stopped:
        so_far = f"{count + stopped.args[0]:,} of {len(counted or ticked):,} jobs"
        return f"!{DONE[action]} {so_far} before time ran out. Choose the rest again to go on."
    if count == (chosen := len(counted or ticked)):
        return f"{DONE[action]} {formats.jobs(count)}."
    rest = "The others had moved on, or needed no change."
    return f"!{DONE[action]} {count:,} of {chosen:,} jobs. {rest}" if count else NONE_LEFT


def cancel(admin: Admin, form: Form) -> str:
    is_cancelled = admin.ref(form.exact("which").get("jid", "")).cancel()
    return "Asked the job to stop. It will not run again." if is_cancelled else "!It has ended."


def tenant(admin: Admin, form: Form) -> str:
    which = form.exact("which")
    who, queue = admin.tenant(which.get("id", "")), which.get("queue")
    name = formats.tenant(who.id)
    scope = f"{name} in {queue}" if queue else name
    match form.choice("action", "pause", "resume", "purge", "configure"):
        case "pause":
            who.pause(queue=queue)
            return (
                f"Paused {scope}. {doubt_about(admin, who.id) or 'Its running jobs will finish.'}"
            )
        case "resume":
            who.resume(queue=queue)
            return f"Resumed {scope}."
        case "purge":
            checks.one_of("on")("The confirmation", form.get("sure"))
            return _once(admin, action_id(form.get("once"), who.id), lambda: _purge(admin, who))
    return f"Saved the settings of {name}." if _configure(who, form) else "Nothing was changed."


def _purge(admin: Admin, who: TenantAdmin) -> str:
    count = who.purge()  # which is quick, but leaves what is on a Sidekiq list
    count += sum(admin.jobs(place, tenant=who.id).delete() for place in PENDING)
    return f"Deleted {formats.jobs(count)} of {formats.tenant(who.id)}."


def _configure(who: TenantAdmin, form: Form) -> bool:
    """Only the fields that were edited, since someone else may have changed the others."""
    shown = form.exact("shown")
    edited: dict[str, Any] = {
        name: form.number(name, kind)
        for name, kind in (("weight", float), ("running", int), ("rate", str), ("max_backlog", int))
        if name in form.fields and form.get(name).strip() != shown.get(name, "")
    }
    settings: Any = {name: edited[name] for name in ("weight", "max_backlog") if name in edited}
    if parts := {name: edited[name] for name in ("running", "rate") if name in edited}:
        limit = Limit(**structs.asdict(who.status().limit or Limit()) | parts)
        settings["limit"] = None if limit == Limit() else limit
    who.configure(**settings)
    return bool(settings)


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
