"""Whether a recorded job is the one that a test expects, and how to show both."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from fairkiq.client.builder import Call
from fairkiq.client.enqueuer import Enqueuer
from fairkiq.job.job import Job
from fairkiq.job.options import Overrides
from fairkiq.job.outcome import EncodedJob
from fairkiq.job.payload import RawFields
from fairkiq.job.util.text import printable

OPTIONS = ("priority", "delay", "at", "queue", "tenant", "retry", "custom")
EXPIRY = ("expires", "expires_at")
MAX_LISTED = 30
MAX_VALUE = 500


class Expectation:
    def __init__(self, wanted: Call | Enqueuer[..., Any] | str) -> None:
        self._call: Call | None = None
        if isinstance(wanted, Call):
            self._name, overrides = wanted.spec.name, wanted.overrides
            self._call = wanted
        elif isinstance(wanted, str):
            self._name, overrides = wanted, Overrides()
        else:
            self._name, overrides = wanted.name, wanted.overrides
        given = structs.asdict(overrides)
        self._options = {
            name: value for name, value in given.items() if value is not None and name in OPTIONS
        }
        self._expiry = {name: given[name] for name in EXPIRY if given[name]}

    def fits(self, job: Job) -> bool:
        for name, value in self._options.items():
            found = getattr(job, name)
            if name == "custom":  # middleware adds keys of its own
                found = {key: found[key] for key in value if key in found}
            if found != value:
                return False
        if self._call is None:
            return True
        form = self._call.spec.signature.beyond_defaults
        return form(job.args, job.kwargs) == form(*self._call.arguments())

    def expires_like(self, encoded: EncodedJob) -> bool:
        if not self._expiry:
            return True
        fields = RawFields(encoded.payload)
        ours = fields.get("fairkiq") or {}
        found = {name: ours.get(name, math.inf) for name in EXPIRY}
        if "expires" not in ours:  # it was turned into a time, by another reading of the clock
            due = max(fields.get("created_at") + (encoded.delay or 0), encoded.at or 0)
            found["expires"] = found["expires_at"] - due
        return all(abs(found[name] - value) < 1 for name, value in self._expiry.items())

    def __str__(self) -> str:
        what = _as_a_call(self._name, *self._call.arguments()) if self._call else self._name
        options = self._options | self._expiry
        return f"{what} with {_pairs(options)}" if options else what


def listing(jobs: Sequence[Job]) -> str:
    lines = [_describe(job) for job in jobs[:MAX_LISTED]]
    if len(jobs) > MAX_LISTED:
        lines.append(f"and {len(jobs) - MAX_LISTED:,} more")
    return "".join(f"\n  {printable(line)}" for line in lines) or " nothing"


def _describe(job: Job) -> str:
    options = {name: getattr(job, name) for name in OPTIONS}
    stated = {name: value for name, value in options.items() if name != "retry" and value}
    retry = {} if job.retry is True else {"retry": job.retry}
    return f"{_as_a_call(job.name, job.args, job.kwargs)} with {_pairs(stated | retry)}"


def _as_a_call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    arguments = [*map(_show, args), _pairs(kwargs)]
    return f"{name}({', '.join(filter(None, arguments))})"


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_show(value)}" for name, value in values.items())


def _show(value: object) -> str:
    text = repr(value)
    return text if len(text) <= MAX_VALUE else f"{text[:MAX_VALUE]}..."
