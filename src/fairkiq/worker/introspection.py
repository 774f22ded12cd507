"""What this process can say about itself."""

import asyncio
import logging
import resource
import sys
import threading
import traceback
from typing import Any

log = logging.getLogger("fairkiq")


def resident_kb() -> int:
    if sys.platform == "darwin":  # the standard library offers only the peak there, in bytes
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    with open("/proc/self/statm", "rb") as statm:
        return int(statm.read().split()[1]) * resource.getpagesize() // 1024


def log_stacks(loop: asyncio.AbstractEventLoop | None = None) -> None:
    """Log where each thread and task is. Given the loop, it works from any thread."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    for ident, frame in sys._current_frames().items():
        _log_stack(f"Thread {names.get(ident, ident)}", traceback.extract_stack(frame))
    for task in asyncio.all_tasks(loop):
        frames = []
        awaited: Any = task.get_coro()
        while frame := getattr(awaited, "cr_frame", None):  # type: ignore[assignment]
            frames.append((frame, frame.f_lineno))
            awaited = awaited.cr_await
        _log_stack(f"Task {task.get_name()}", traceback.StackSummary.extract(frames))


def _log_stack(title: str, stack: traceback.StackSummary) -> None:
    log.warning("%s", title, extra={"stack": "".join(stack.format()).rstrip()})
