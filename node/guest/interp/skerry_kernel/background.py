"""Keeps a cell open for the threads and tasks that it has started. linger.go says for how long."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from .interrupts import Interrupts

_POLL_SECONDS = 0.005


def loop_module() -> Any:
    """Returns the module awaiting once a cell has awaited, and until then None."""
    return sys.modules.get("skerry_kernel.awaiting")


def _is_idle_pool(thread: threading.Thread) -> bool:
    """Reports whether a thread belongs to an executor that has nothing to do."""
    if hasattr(thread, "pending_work_items"):  # the manager of a pool of processes
        return not thread.pending_work_items
    queues = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", {})
    if thread not in queues or not queues[thread].empty():
        return False
    frame = sys._current_frames().get(thread.ident or 0)
    return frame is None or frame.f_code.co_name == "_worker"


def _is_wanted(thread: threading.Thread) -> bool:
    """Leaves out libraries' daemon threads, such as monitors and servers, which never end."""
    code = getattr(thread, "_target", None) or getattr(thread, "function", None) or thread
    return not thread.daemon or getattr(code, "__module__", None) == "__main__"


def _work(deadline: float) -> set[object]:
    """Returns the threads, tasks and timers that may yet print before the deadline."""
    work: set[object] = set()
    if threading.active_count() > 1:
        others = set(threading.enumerate()) - {threading.main_thread()}
        work.update(thread for thread in others if _is_wanted(thread) and not _is_idle_pool(thread))
    if awaiting := loop_module():
        work.update(awaiting.work(deadline))
    return work


class Background:
    """The work of one cell: all that was not under way when this was made."""

    def __init__(self, seconds: float, calls_tools: Callable[[], bool]) -> None:
        self._seconds, self._calls_tools = seconds, calls_tools
        self._earlier = _work(float("inf"))

    def is_left(self) -> bool:
        """Reports whether the cell has anything to linger for."""
        awaiting = loop_module()
        if awaiting and awaiting.has_callbacks():  # which may report a task's error
            return True
        return not _work(time.monotonic() + self._seconds) <= self._earlier

    def linger(self, interrupts: Interrupts) -> float:
        """Waits for the work, and for longer while that calls tools. Returns the seconds spent."""
        began = time.monotonic()
        deadline = began + self._seconds

        def busy() -> bool:
            in_time = time.monotonic() < deadline or (self._seconds > 0 and self._calls_tools())
            return in_time and not _work(deadline) <= self._earlier

        try:
            if awaiting := loop_module():
                awaiting.run_while(busy, _POLL_SECONDS, interrupts)
            interrupts.allow()
            while busy():
                time.sleep(_POLL_SECONDS)
        finally:
            interrupts.allowed = False
        return time.monotonic() - began
