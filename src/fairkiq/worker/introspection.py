"""What this process can say about itself."""

import asyncio
import resource
import sys
import threading
import traceback
from types import FrameType
from typing import Any

from fairkiq.job.logger import log


def resident_kb() -> int:
    if sys.platform == "darwin":  # the standard library offers only the peak there, in bytes
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    with open("/proc/self/statm", "rb") as statm:
        return int(statm.read().split()[1]) * resource.getpagesize() // 1024


def log_stacks(loop: asyncio.AbstractEventLoop | None = None) -> None:
    """Log where each thread and task is. Given the loop, it works from any thread."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    # All are read before any is logged. A running task shows on its thread alone, and logging
    # would let it move on, so that it showed in neither.
    tasks = {f"Task {task.get_name()}": _awaiting(task) for task in asyncio.all_tasks(loop)}
    threads = {
        f"Thread {names.get(ident, ident)}": list(traceback.walk_stack(frame))[::-1]
        for ident, frame in sys._current_frames().items()
    }
    for title, frames in (threads | tasks).items():
        stack = "".join(traceback.StackSummary.extract(frames).format()).rstrip()
        log.warning("%s", title, extra={"stack": stack})


def _awaiting(task: asyncio.Task[Any]) -> list[tuple[FrameType, int]]:
    frames = []
    awaited: Any = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        frames.append((frame, frame.f_lineno))
        awaited = awaited.cr_await
    return frames
