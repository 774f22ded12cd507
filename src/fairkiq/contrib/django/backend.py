"""A backend for Django 6's `django.tasks`. Each task is a tracked job, named by its module path."""

import inspect
import os
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any, NoReturn

import msgspec
from asgiref.sync import sync_to_async
from django.core.checks import Error
from django.tasks import TaskContext, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import Task, TaskError
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from msgspec import Struct

import fairkiq
from fairkiq.contrib.django.conf import configured_app
from fairkiq.features.results.store import ResultStore
from fairkiq.job.catalog import QueueSpec
from fairkiq.job.context import current_job
from fairkiq.job.definition import snake_case
from fairkiq.job.errors import ConfigError, Denied, Interrupted
from fairkiq.job.job import Job
from fairkiq.job.options import job_options
from fairkiq.job.retry import Discard
from fairkiq.job.status import Record, State
from fairkiq.job.util import checks
from fairkiq.job.util.text import encodable

# Django's tasks are not retried. One that fails waits in the dead set.
DEFAULTS = {"retry": 0, "track": 86_400}
STATUSES = {
    **dict.fromkeys(("scheduled", "waiting", "held", "retrying"), TaskResultStatus.READY),
    "running": TaskResultStatus.RUNNING,
    "done": TaskResultStatus.SUCCESSFUL,
}

_tasks: dict[str, tuple[Any, Any, Any]] = {}
"""By module path: the task as it was defined, its job and its options.

Backends are made for each thread."""


_own_options: dict[Any, dict[str, Any]] = {}
"""By function, from `@task(...)` until its job is declared."""


class TaskRequest(Struct):
    """What was enqueued. The job's record keeps it as a note."""

    task: str
    args: list[Any]
    kwargs: dict[str, Any]
    priority: int
    queue_name: str
    run_after: datetime | None
    enqueued_at: datetime


class Attempts(Struct):
    """The record's other note."""

    worker_ids: list[str] = []
    errors: list[tuple[str, str]] = []
    started_at: datetime | None = None
    last_attempted_at: datetime | None = None
    finished_at: datetime | None = None


class Backend(BaseTaskBackend):  # type: ignore[misc]
    """Its OPTIONS are job options."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def task_class(self, **given: Any) -> Any:
        """`@task` calls it with all of its arguments. Those that are not Django's are ours."""
        ours = {name: given.pop(name) for name in given.keys() - Task.__dataclass_fields__.keys()}
        _own_options[given["func"]] = ours
        return Task(**given)

    def validate_task(self, task: Any) -> None:
        """Django calls it as a task is defined, which is when a worker learns of it."""
        super().validate_task(task)
        if task.module_path in _tasks:
            if _tasks[task.module_path][2] != self.options:
                self._refuse_move(task)
            return
        defined = getattr(sys.modules.get(task.func.__module__), task.name, None)
        if getattr(defined, "backend", self.alias) != self.alias:
            self._refuse_move(task)
        app = configured_app()
        options = self._job_options(_own_options.pop(task.func, {}))
        declare = app.job(**options, name=task.module_path, queue=self._queue(task.queue_name))
        if _announce_death not in app.hooks["death"]:
            app.hooks.add("death", _announce_death)
        _tasks[task.module_path] = (task, declare(self._job_of(task)), self.options)
        for name in self.queues:
            app.catalog.queues.setdefault(self._queue(name), QueueSpec())

    def check(self, **details: Any) -> list[Any]:
        try:
            job_options({}, self._job_options({}))
        except ConfigError as error:
            return [Error(str(error), id="fairkiq.E001")]
        return []

    def _job_options(self, own: dict[str, Any]) -> dict[str, Any]:
        options = {**DEFAULTS, **self.options, **own}
        if taken := sorted(options.keys() & {"name", "queue"}):
            raise ConfigError(
                f"A task has its own {taken[0]}. Take it out of @task and the backend's OPTIONS."
            )
        return options

    def _refuse_move(self, task: Any) -> NoReturn:
        raise InvalidTask(
            f"A worker knows {task.module_path} only as it was defined, which was for another "
            f"backend. Write @task(backend={self.alias!r})."
        )

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        app, when = configured_app(), task.run_after
        details = (int(task.priority), task.queue_name, when, timezone.now())
        request = TaskRequest(
            task.module_path, normalize_json(args), normalize_json(kwargs), *details
        )
        job = _tasks[task.module_path][1].using(
            priority=request.priority,
            queue=self._queue(task.queue_name),
            at=when and when.timestamp(),
        )
        ref = job.enqueue(*request.args, **request.kwargs)
        if ref.reason == "stopped":
            raise Denied(f"Client middleware stopped {task.module_path}.", ref.reason)
        result = self._result(ref.jid, Record("waiting"), request, Attempts())

        def announce() -> None:
            if ref.enqueued:
                app.store.feature(ResultStore).note(
                    ref.jid, "request", msgspec.json.encode(request)
                )
                task_enqueued.send(type(self), task_result=result)

        app.client.when_committed(announce)
        return result

    def get_result(self, result_id: str) -> Any:
        app = configured_app()
        record = app.store.feature(ResultStore).read(result_id)
        if (note := record.notes.get("request")) is None:
            raise TaskResultDoesNotExist(result_id)
        request = msgspec.json.decode(note, type=TaskRequest)
        if request.task not in _tasks:
            app.import_jobs()  # and nothing that the store merely names
        if request.task not in _tasks or _tasks[request.task][2] != self.options:
            raise TaskResultDoesNotExist(result_id)
        return self._result(result_id, record, request, _attempts_in(record))

    def _job_of(self, task: Any) -> Any:
        def run(*args: Any, **kwargs: Any) -> Any:
            with self._attempt(task) as (context, returned):
                returned.append(normalize_json(task.func(*context, *args, **kwargs)))
            return returned[0]

        async def arun(*args: Any, **kwargs: Any) -> Any:
            attempt = self._attempt(task)  # its signals' receivers may use the ORM
            context, returned = await sync_to_async(attempt.__enter__)()
            try:
                returned.append(normalize_json(await task.func(*context, *args, **kwargs)))
            except BaseException as error:
                await sync_to_async(attempt.__exit__)(type(error), error, error.__traceback__)
                raise
            await sync_to_async(attempt.__exit__)(None, None, None)
            return returned[0]

        job = arun if inspect.iscoroutinefunction(task.func) else run
        # Its own parameters, to check calls and find the tenant; untyped, as Django's JSON is.
        parameters = list(checks.signature(task.func).parameters.values())[task.takes_context :]
        job.__signature__ = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])  # type: ignore[union-attr]
        return job

    @contextmanager
    def _attempt(self, task: Any) -> Iterator[tuple[list[Any], list[Any]]]:
        """Gives the context argument, if the task takes one, and a list for its return value."""
        job, now, returned = current_job(), timezone.now(), list[Any]()
        assert job
        request, attempts = _history_of(task, job)
        attempts.worker_ids.append(f"{socket.gethostname()}:{os.getpid()}")
        attempts.started_at, attempts.last_attempted_at = attempts.started_at or now, now
        attempts.finished_at = None
        started = self.announce(task_started, job, "running", request, attempts)
        try:
            yield [TaskContext(task_result=started)] * task.takes_context, returned
        except Interrupted:
            raise
        except BaseException as error:
            attempts.errors.append(_described(error))
            attempts.finished_at = timezone.now()
            # Any other error may be retried, so the task has not finished until it has died.
            signal = task_finished if isinstance(error, Discard) else None
            self.announce(signal, job, "failed", request, attempts)
            raise
        attempts.finished_at = timezone.now()
        self.announce(task_finished, job, "done", request, attempts, returned[0])

    def announce(
        self,
        signal: Any,
        job: Job,
        state: State,
        request: TaskRequest,
        attempts: Attempts,
        value: Any = None,
    ) -> Any:
        job.app.store.feature(ResultStore).note(job.jid, "attempts", msgspec.json.encode(attempts))
        result = self._result(job.jid, Record(state), request, attempts)
        object.__setattr__(result, "_return_value", value)
        if signal:
            signal.send(type(self), task_result=result)
        return result

    def _result(self, jid: str, record: Record, request: TaskRequest, attempts: Attempts) -> Any:
        choices = {name: getattr(request, name) for name in ("priority", "queue_name", "run_after")}
        result = TaskResult(
            task=replace(_tasks[request.task][0], backend=self.alias, **choices),
            id=jid,
            status=STATUSES.get(record.state, TaskResultStatus.FAILED),
            enqueued_at=request.enqueued_at,
            started_at=attempts.started_at,
            last_attempted_at=attempts.last_attempted_at,
            finished_at=attempts.finished_at if record.status().ended else None,
            args=request.args,
            kwargs=request.kwargs,
            backend=self.alias,
            errors=[
                TaskError(exception_class_path=_importable(path), traceback=text)
                for path, text in attempts.errors
            ],
            worker_ids=list(attempts.worker_ids),
        )
        # As Django's own backends do: the result is frozen, and takes no such argument.
        value = msgspec.json.decode(record.read_report().result or b"null")
        object.__setattr__(result, "_return_value", value)
        return result

    def _queue(self, name: str) -> str:
        app_name = configured_app().name
        return f"{snake_case(app_name)}-{name}" if app_name else name


def _history_of(task: Any, job: Job) -> tuple[TaskRequest, Attempts]:
    record = job.app.store.feature(ResultStore).read(job.jid)
    if note := record.notes.get("request"):  # a quick worker can be ahead of it
        return msgspec.json.decode(note, type=TaskRequest), _attempts_in(record)
    where = (task.priority, task.queue_name, None, timezone.now())
    return TaskRequest(task.module_path, job.args, job.kwargs, *where), _attempts_in(record)


def _announce_death(job: Job, error: BaseException) -> None:
    if job.name in _tasks:
        request, attempts = _history_of(task := _tasks[job.name][0], job)
        if attempts.finished_at is None:  # the error came from outside its body, as a crash does
            attempts.errors.append(_described(error))
            attempts.finished_at = timezone.now()
        trace = error.__traceback__
        try:
            raise error  # Django's own receiver logs the exception that is being handled
        except BaseException:
            error.__traceback__ = trace
            task.get_backend().announce(task_finished, job, "failed", request, attempts)


def _described(error: BaseException) -> tuple[str, str]:
    kind, text = type(error), encodable("".join(traceback.format_exception(error)))
    return f"{kind.__module__}.{kind.__qualname__}", text


def _importable(path: str) -> str:
    """One of our own errors may have been in another module when it was stored."""
    name = path.rpartition(".")[2]
    return f"fairkiq.{name}" if path.startswith("fairkiq.") and hasattr(fairkiq, name) else path


def _attempts_in(record: Record) -> Attempts:
    return msgspec.json.decode(record.notes.get("attempts", b"{}"), type=Attempts)
