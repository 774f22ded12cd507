"""The two ways to do without a store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING

from fairkiq.testing.jobs import Jobs
from fairkiq.testing.recorder import Recorder

if TYPE_CHECKING:
    from fairkiq.app import App
    from fairkiq.backends.protocol import Backend


def fake(app: App) -> AbstractContextManager[Jobs]:
    """Inside the block, jobs are recorded. They run when you say so."""
    return _recording(app, at_once=False)


def inline(app: App) -> AbstractContextManager[Jobs]:
    """Inside the block, each job runs as it is enqueued, and its error reaches the caller."""
    return _recording(app, at_once=True)


@contextmanager
def _recording(app: App, at_once: bool) -> Iterator[Jobs]:
    recorder, before = Recorder(app, at_once), app.client.sequel
    with standing_in(app, recorder), closing(recorder):
        app.client.sequel = recorder
        try:
            yield Jobs(recorder)
            recorder.catch_up()
        finally:
            app.client.sequel = before
            app.store.shut_out(recorder.runner)


@contextmanager
def standing_in(app: App, backend: Backend) -> Iterator[None]:
    def forget_decisions() -> None:
        if app.policy:
            app.policy.cache.forget(None)

    with app.store.replaced_by(backend):
        forget_decisions()
        app.assume("client")  # now, since a process that has worked never does it
        try:
            yield
        finally:
            forget_decisions()
            if app.policy:
                app.policy.close()  # its counts must not reach the real store
