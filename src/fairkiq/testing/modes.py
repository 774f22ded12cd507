"""The two ways to do without a store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from fairkiq.app import App
from fairkiq.store.protocol import Store
from fairkiq.testing.fake_store import FakeStore
from fairkiq.testing.jobs import Jobs


def fake(app: App) -> AbstractContextManager[Jobs]:
    """Inside the block, jobs are recorded. They run when you say so."""
    return _recording(app, at_once=False)


def inline(app: App) -> AbstractContextManager[Jobs]:
    """Inside the block, each job runs as it is enqueued, and its error reaches the caller."""
    return _recording(app, at_once=True)


@contextmanager
def _recording(app: App, at_once: bool) -> Iterator[Jobs]:
    fake, before = FakeStore(app, at_once), app.client.inline
    with standing_in(app, fake), closing(fake):
        app.client.inline = fake
        try:
            yield Jobs(fake)
            fake.catch_up()
        finally:
            app.client.inline = before
            app.store.shut_out(fake.runner)


@contextmanager
def standing_in(app: App, opened: Store) -> Iterator[None]:
    def forget_decisions() -> None:
        for function in app.cached_functions:
            function.cache.forget(None)

    with app.store.replaced_by(opened):
        forget_decisions()
        app.configure_role("client")  # now, since a process that has worked never does it
        try:
            yield
        finally:
            forget_decisions()
            for function in app.cached_functions:
                function.close()  # its counts must not reach the real store
