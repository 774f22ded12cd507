"""The Django shop in examples/, on PostgreSQL where there is one, and otherwise on SQLite."""

import os
import shutil
import textwrap
from contextlib import nullcontext

import pytest
from support import postgres
from support.fleet import TESTS
from support.programs import lacking
from support.waiting import wait_for

PRELUDE = """
import fairkiq
from contextlib import suppress
from django.db import connection, transaction
from django.test import Client
from fairkiq.contrib.django import app
from orders.models import *
from orders.tasks import *
from support.waiting import wait_for

web = Client(HTTP_HOST="localhost")

def jobs():
    places = ("waiting", "scheduled")
    return sorted(job.args[0] for place in places for job in app.admin.jobs(place))
"""


class Shop:
    def __init__(self, fleet):
        self.fleet = fleet

    def manage(self, *args, **env):
        return self.fleet.python("manage.py", *args, **env)

    def check(self, script):
        """Its assertions run inside the project."""
        self.fleet.write("script.py", PRELUDE + textwrap.dedent(script))
        process = self.manage("shell", "-c", "import script")
        assert process.wait() == 0, process.log

    def add(self, name, text):
        with (self.fleet.folder / name).open("a") as file:
            file.write(textwrap.dedent(text))


@pytest.fixture
def project(fleet, store):
    shutil.copytree(TESTS.parent / "examples" / "django_shop", fleet.folder, dirs_exist_ok=True)
    fleet.env = {name: value for name, value in fleet.env.items() if not name.startswith("PG")}
    yield Shop(fleet)
    fleet.close()
    store.redis.flushall()


@pytest.fixture
def shop(project):
    if os.environ.get("CI") and not postgres.programs():
        lacking("PostgreSQL")
    with postgres.postgres() if postgres.programs() else nullcontext({}) as database:
        project.fleet.env |= database
        assert project.manage("migrate").wait() == 0
        yield project
        project.fleet.close()


def test_orders_are_worked_also_after_the_database_drops_its_connections(shop):
    worker = shop.manage("fairkiq", "worker", "-c", "1", "--settings", "shop.settings").logs(
        "Serving"
    )
    shop.check("""
        for slug in ("acme", "globex"):
            order = web.post(f"/{slug}/orders", {"total": "9.90"}).json()["order"]
            wait_for(lambda: Order.objects.get(id=order).state == "confirmed")
            if connection.vendor == "postgresql":
                connection.cursor().execute(
                    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                    "WHERE pid <> pg_backend_pid() AND backend_type = 'client backend'"
                )
        Shop.objects.create(slug="late", suspended=True)
        assert web.post("/late/orders", {"total": "1"}).status_code == 403
        assert Order.objects.count() == 2
    """)
    assert worker.stop() == 0
    assert "failed" not in worker.log


def test_enqueues_wait_for_the_commit_and_a_rollback_leaves_nothing(shop, store):
    shop.check("""
        once = app.job(name="once", unique=True)(lambda number: None)
        with transaction.atomic():
            first, again = once.enqueue(1), once.enqueue(1)
            once.using(delay=60).enqueue(2)
            app.enqueue_many([once.bind(3), once.using(on_commit=False).bind(0)])
            with suppress(KeyError), transaction.atomic(), app.batch():
                once.enqueue(4)
                raise KeyError
            with app.batch(on_success=once.bind(6)) as batch:
                once.enqueue(5)
            assert jobs() == [0]
        assert jobs() == [0, 1, 2, 3, 5]
        assert (again.jid, again.reason, batch.status().pending) == (first.jid, "duplicate", 1)

        with suppress(KeyError), transaction.atomic():
            once.enqueue(7)
            raise KeyError
        assert jobs() == [0, 1, 2, 3, 5] and len(app.admin.batches()) == 1

        with fairkiq.testing.inline(app), transaction.atomic():
            order = Order.objects.create(shop=Shop.objects.create(slug="a"), total=1)
            charge.enqueue(order.id)
            assert Order.objects.get().state == "placed"
        assert Order.objects.get().state == "confirmed"
    """)
    assert store.locks() == 5


def test_the_testing_kit_sees_through_a_test_cases_transaction(shop):
    shop.check("""
        import unittest
        from asgiref.sync import sync_to_async
        from django.test import TestCase
        from fairkiq.testing import fake, inline

        ran, tracked = [], app.job(name="tracked", track=60)(lambda: None)

        @app.job
        def chain(left):
            ran.append(left)
            with transaction.atomic():
                if left:
                    chain.enqueue(left - 1)

        class Case(TestCase):
            def test_fake(self):
                with fake(app) as recorded:
                    chain.enqueue(0)
                    with suppress(KeyError), transaction.atomic():
                        chain.enqueue(9)
                        raise KeyError
                    with self.captureOnCommitCallbacks(execute=True), transaction.atomic():
                        chain.enqueue(0)
                        assert len(recorded) == 1
                    with transaction.atomic():
                        chain.enqueue(2)
                    assert (recorded.drain(), ran) == (5, [0, 0, 2, 1, 0])

            def test_inline(self):
                ran.clear()
                with inline(app):
                    chain.enqueue(2)
                    assert ran == [2, 1, 0]

            def test_inline_keeps_the_order_of_an_atomics_jobs(self):
                ran.clear()
                with inline(app), transaction.atomic():
                    for _ in range(30):
                        chain.enqueue(1)
                assert ran == [1, 0] * 30

            async def test_async(self):
                with fake(app) as recorded:
                    ref = await sync_to_async(transaction.atomic(tracked.enqueue))()
                    assert (ref.status().state, len(recorded)) == ("waiting", 1)

        suite = unittest.defaultTestLoader.loadTestsFromTestCase(Case)
        assert unittest.TextTestRunner().run(suite).wasSuccessful() and not jobs()
    """)


def test_the_dashboard_is_for_staff(shop):
    shop.check("""
        from django.contrib.auth.models import User

        web = Client(HTTP_HOST="localhost", enforce_csrf_checks=True)
        assert web.get("/jobs/queues").url == "/admin/login/?next=/jobs/queues"
        web.force_login(User.objects.create(username="customer"))
        assert web.get("/jobs/").status_code == 403
        web.force_login(User.objects.create(username="staff", is_staff=True))
        assert b'href="/jobs/tenants"' in web.get("/jobs/queues").content

        def pause(token):
            form = f"action=pause&which=id%3Dacme&token={token}"
            return web.post("/jobs/tenant", form, "application/x-www-form-urlencoded").status_code

        assert (pause("forged"), pause(web.cookies["fairkiq_token"].value)) == (403, 303)
        assert app.admin.tenant("acme").status().paused
        assert b"Paused acme." in web.get("/jobs/").content
    """)


def test_system_checks(project):
    assert project.manage("check").wait() == 0
    project.add("orders/workers.py", "import nowhere")
    deploy = project.manage("check", "--deploy", FAIRKIQ_URL=None)
    assert (deploy.wait(), "fairkiq.E002" in deploy.log, "fairkiq.E003" in deploy.log) == (
        1,
        True,
        True,
    )
    wrong = project.manage("check", FAIRKIQ_URL="amqp://nowhere")
    assert (wrong.wait(), "fairkiq.E001" in wrong.log) == (1, True)


def test_a_task_takes_our_options_and_finishes_only_once(project):
    project.add(
        "shop/settings.py",
        'TASKS = {"default": {"BACKEND": "fairkiq.contrib.django.backend.Backend"}}',
    )
    project.add(
        "orders/workers.py",
        """
        import fairkiq
        from django.tasks import task
        from django.tasks.signals import task_finished

        @task(retry=2, backoff=0, takes_context=True)
        def flaky(context, succeed_at: DefinedNowhere):
            if succeed_at == 0:
                raise fairkiq.Discard
            assert context.attempt == succeed_at

        def note(sender, task_result, **details):
            with open("finished", "a") as file:
                print(task_result.args[0], task_result.status, len(task_result.errors), file=file)

        task_finished.connect(note)
    """,
    )
    project.check("""
        from django.tasks import task
        from orders.workers import flaky
        for succeed_at in (0, 3, 4):
            flaky.enqueue(succeed_at)
        with suppress(fairkiq.ConfigError):
            assert not task(max_retries=1)(jobs)
    """)
    project.manage("fairkiq", "worker").logs("is in the dead set")
    (finished := project.fleet.folder / "finished").touch()
    wait_for(lambda: finished.read_text().count("\n") >= 3)
    lines = sorted(finished.read_text().splitlines())
    assert lines == ["0 FAILED 1", "3 SUCCESSFUL 2", "4 FAILED 3"]


def test_the_backend_for_django_tasks(shop):
    shop.add(
        "shop/settings.py",
        """
        BACKEND = "fairkiq.contrib.django.backend.Backend"
        TASKS = {"default": {"BACKEND": BACKEND, "QUEUES": ["default", "mail"]}}
        TASKS["retrying"] = {"BACKEND": BACKEND, "OPTIONS": {"retry": 3}}
        TASKS["other"] = {"BACKEND": "django.tasks.backends.dummy.DummyBackend"}
    """,
    )
    shop.add(
        "orders/workers.py",
        """
        import fairkiq
        from django.tasks import task
        from fairkiq.contrib.django import app

        @task(takes_context=True)
        def add(context, a, b, tenant_id=None):
            return (a + b, context.attempt, fairkiq.current_tenant())

        @task(priority=5)
        async def divide(a, b):
            return a / b

        @task(backend="other")
        def foreign(): ...

        @task
        def never_starts(): ...

        @app.worker_middleware.add
        def refuse(job):
            if job.name.endswith("never_starts"):
                raise fairkiq.ConfigError
            yield
    """,
    )
    shop.check("""
        import subprocess, sys
        from datetime import timedelta
        from django.tasks import default_task_backend, task_backends
        from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
        from django.utils import timezone
        from orders.workers import add, divide, foreign, never_starts

        for task, backend in ((add, "retrying"), (foreign, "default")):
            with suppress(InvalidTask):
                assert not task.using(backend=backend)
        for options in ({"queue": "x"}, {"max_retries": 1}):
            wrong = type(task_backends["default"])("wrong", {"OPTIONS": options})
            assert [error.id for error in wrong.check()] == ["fairkiq.E001"]

        with transaction.atomic():
            low = add.enqueue(1, b=2, tenant_id="acme")
            high = divide.using(queue_name="mail").enqueue(1, 0)
            assert jobs() == []
        refused = never_starts.enqueue()
        good = divide.using(priority=-5).enqueue(1, 2)
        later = add.using(run_after=timezone.now() + timedelta(hours=1)).enqueue(0, 0)
        assert (add.get_result(low.id).status, add.get_result(low.id).kwargs["b"]) == ("READY", 2)

        worker = subprocess.Popen([sys.executable, "manage.py", "fairkiq", "worker", "-c", "1"])
        try:
            wait_for(lambda: good.refresh() or good.is_finished)
        finally:
            worker.terminate()
            worker.wait()
        for result in (low, high, later, refused):
            result.refresh()
        # By its public name, which outlasts any move of its module.
        assert [error.exception_class_path for error in refused.errors] == ["fairkiq.ConfigError"]
        assert (low.return_value, good.return_value, low.attempts) == ([3, 1, "acme"], 0.5, 1)
        assert (high.status, high.errors[0].exception_class) == ("FAILED", ZeroDivisionError)
        assert high.finished_at < low.started_at < good.started_at
        assert (later.status, later.started_at) == ("READY", None)
        with suppress(TaskResultDoesNotExist):
            assert not default_task_backend.get_result("unknown")
        with suppress(TaskResultDoesNotExist):
            assert not task_backends["retrying"].get_result(low.id)
    """)
