"""State that a forked child must not share with its parent."""

import os
from collections.abc import Callable


class PerProcess[T]:
    """A value that each process makes for itself, at first use.

    Python's fork hooks would not do. Windows lacks them, uWSGI skips them, and Gunicorn runs them
    before gevent has made locks safe for greenlets.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def get(self) -> T:
        try:
            return self._values[os.getpid()]
        except KeyError:
            for ancestor in self._values.keys() - {os.getpid()}:  # whose id may come round again
                self._values.pop(ancestor, None)
            return self._values.setdefault(os.getpid(), self._make())
