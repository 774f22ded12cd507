"""What each page shows. None of them changes anything."""

import time
from collections.abc import Callable, Mapping
from typing import Any, cast

from fairkiq.admin.admin import Admin
from fairkiq.admin.job_info import PLACES, Place
from fairkiq.admin.overview import TenantOrder
from fairkiq.admin.selection import Filters, Selection
from fairkiq.features.history.figures import MINUTE, PULSE
from fairkiq.job.errors import FairkiqError
from fairkiq.job.util import checks
from fairkiq.job.util.text import suggest
from fairkiq.web import charts
from fairkiq.web.confirming import Count, action_id, already_done, new_id

Query = Mapping[str, str]
Context = dict[str, Any]

SEARCH_FOR = 0.06  # seconds; the page offers to go on
RANGES = {"5m": 5, "1h": 60, "8h": 480, "24h": 1440}
ROWS = 50
ACTIONS_FOR: dict[Place, tuple[str, ...]] = {
    "waiting": ("delete",),
    "running": (),
    "scheduled": ("run_now", "delete"),
    "retrying": ("retry", "delete"),
    "dead": ("retry", "delete"),
    "held": ("run_now", "delete"),
}


class NotFound(FairkiqError):
    pass


def filters_in(query: Query) -> dict[str, str]:
    """What was typed loses the spaces around it. A link's values are exact."""
    given = {name: query.get(name, "") for name in Filters.__struct_fields__}
    trimmed = {name: text.strip() if "typed" in query else text for name, text in given.items()}
    return {name: text for name, text in trimmed.items() if text}


def doubt_about(admin: Admin, tenant: str) -> str:
    """A mistyped id is a tenant too, with nothing to show."""
    now = admin.overview()
    [info] = now.tenants_named([tenant])
    if info.waiting or info.held or info.running or info.share:
        return ""
    alike = {one.id for one in now.tenants(search=tenant) if one.id} - {tenant}
    return f"It has no jobs just now.{suggest(tenant, alike)}"


def selection_in(admin: Admin, query: Query) -> Selection:
    return admin.jobs(cast(Place, query.get("place", "retrying")), **filters_in(query))


def overview(admin: Admin, query: Query) -> Context:
    now, span, names = admin.overview(), _range(query, "5m"), admin.job_names()
    return {
        "totals": now.totals(),
        "charts": _charts(admin, None, span),
        "range": span,
        "using": now.notable_tenants(8),
        "queues": now.queues(count=8),
        "failing": [job.masked(names) for job in admin.jobs("dead").page(count=5)],
        "policy": admin.policy_stats(),
    }


def queues(admin: Admin, query: Query) -> Context:
    return {"queues": admin.queues(query.get("cursor"), ROWS)}


def tenants(admin: Admin, query: Query) -> Context:
    order = cast(TenantOrder, query.get("order", "waiting"))
    found = admin.tenants(query.get("cursor"), ROWS, order=order, search=query.get("search", ""))
    return {"tenants": found, "order": order}


def tenant(admin: Admin, query: Query) -> Context:
    [info] = admin.overview().tenants_named([admin.tenant(query.get("id", "")).id])
    is_idle = not (info.waiting or info.held or info.running or info.share)
    return {"tenant": info, "doubt": doubt_about(admin, info.id or "") if is_idle else ""}


def jobs(admin: Admin, query: Query) -> Context:
    selection, names = selection_in(admin, query), admin.job_names()
    deadline, totals = time.monotonic() + SEARCH_FOR, admin.totals()
    found = selection.page(
        query.get("cursor"), ROWS, max(SEARCH_FOR / 4, deadline - time.monotonic())
    )
    return {
        "place": selection.place,
        "places": PLACES,
        "totals": totals,
        "filters": filters_in(query),
        "found": found,
        "jobs": [job.masked(names) for job in found],
        "rows": ROWS,
        "actions": ACTIONS_FOR[selection.place],
    }


def job(admin: Admin, query: Query) -> Context:
    selection = selection_in(admin, {**query, "jid": checks.text("jid", query.get("jid"))})
    starts = [query["cursor"], None] if query.get("cursor") else [None]
    found = (info for at in starts for info in selection.page(at, count=1, within=1.0))
    if (info := next(found, None)) is None:
        raise NotFound(
            f"This job is not among those that are {selection.place}. It may have moved on."
        )
    names = admin.job_names()
    shown = info.masked(names)
    labels = [*names.get(info.job, ()), *[None] * len(shown.args)]
    positional = [(labels[at] or f"#{at + 1}", value) for at, value in enumerate(shown.args)]
    arguments = positional + list(shown.kwargs.items())
    status = admin.ref(info.jid).status()
    return {
        "job": shown,
        "arguments": arguments,
        "actions": ACTIONS_FOR[info.place],
        "status": status,
    }


def confirm(admin: Admin, query: Query) -> Context:
    selection = selection_in(admin, query)
    checks.one_of(*ACTIONS_FOR[selection.place])("The action", query.get("action"))
    once = query.get("once") or new_id()
    outcome = admin.outcome_of(action_id(once))
    return {
        "place": selection.place,
        "filters": filters_in(query),
        "action": query["action"],
        "once": once,
        "done": None if outcome is None else already_done(outcome).removeprefix("!"),
        "count": Count.of(selection) if outcome is None else None,
    }


def workers(admin: Admin, query: Query) -> Context:
    return {"workers": admin.workers(query.get("cursor"), ROWS)}


def history(admin: Admin, query: Query) -> Context:
    span = _range(query, "1h")
    if name := query.get("job"):
        return {"job": name, "range": span, "charts": _charts(admin, name, span)}
    minutes = 5 if span == "5m" else 60  # the table reads every job's every minute
    found = admin.history.jobs(query.get("cursor"), ROWS, minutes=minutes)
    return {"job": None, "range": "5m" if span == "5m" else "1h", "found": found}


def cron(admin: Admin, query: Query) -> Context:
    return {"schedules": admin.schedules(query.get("cursor"), ROWS)}


def batches(admin: Admin, query: Query) -> Context:
    return {"batches": admin.batches(query.get("cursor"), ROWS)}


def _range(query: Query, default: str) -> str:
    return str(checks.one_of(*RANGES)("range", query.get("range", default)))


def _charts(admin: Admin, job: str | None, span: str) -> list[charts.Chart]:
    if span == "5m" and job is None:
        return charts.of_periods(admin.history.pulse(61), PULSE)
    minutes = RANGES[span]
    width = max(1, minutes // 96)
    periods = admin.history.minutes(job, min(minutes + width, 1440), width)
    return charts.of_periods(periods, MINUTE * width, with_waits=job is None)


PAGES: dict[str, Callable[[Admin, Query], Context]] = {
    "": overview,
    **{
        page.__name__: page
        for page in (queues, tenants, tenant, jobs, job, confirm, workers, history, cron, batches)
    },
}
