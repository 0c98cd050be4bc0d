"""Runs cells that use top-level await, and the tasks that they leave.

It is imported on first use, as asyncio is slow to load.
"""

import asyncio
import select
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from IPython.core.async_helpers import get_asyncio_loop

from .interrupts import Interrupts
from .lines import format_traceback

T = TypeVar("T")

# The kernel's own task, while one runs.
_own: set[object] = set()


def run_cell(cell: Coroutine[Any, Any, T], interrupts: Interrupts) -> T:
    """Runs cell to its end on the context's one loop, so that no later cell resumes it."""

    async def watched() -> T:
        try:
            return await cell
        finally:
            for task in asyncio.all_tasks() - _own:
                task.remove_done_callback(_report_soon)  # an earlier cell's has it already
                task.add_done_callback(_report_soon)

    asyncio.set_event_loop(get_asyncio_loop())
    return _run(watched(), interrupts)


def _report_soon(task: asyncio.Task[Any]) -> None:
    """Prints an error that nothing takes. asyncio would wait until no variable has the task."""

    def report() -> None:
        if task._log_traceback and (error := task.exception()):
            sys.stderr.write(f"Exception in {task.get_name()}:\n{format_traceback(error)}")

    task.get_loop().call_soon(report)


def work(deadline: float) -> set[object]:
    """Returns the loop's tasks, and its timers that are due before the deadline.

    Only asyncio's own kind of loop shows its timers, and a cell may have installed another.
    """
    loop = get_asyncio_loop()
    # A task's own timers, as of a sleep, must not make an earlier cell's task look new.
    timers = {
        timer
        for timer in getattr(loop, "_scheduled", ())
        if not timer.cancelled()
        and timer.when() < deadline
        and not str(getattr(timer._callback, "__module__", "")).startswith("asyncio.")
    }
    return (asyncio.all_tasks(loop) - _own) | timers


def has_callbacks() -> bool:
    return bool(getattr(get_asyncio_loop(), "_ready", ()))


def run_while(busy: Callable[[], bool], poll_seconds: float, interrupts: Interrupts) -> None:
    async def wait() -> None:
        while busy():
            await asyncio.sleep(poll_seconds)
        for _ in range(2):  # for _report_soon
            await asyncio.sleep(0)

    _run_in_background(wait, interrupts)


def run_until_readable(fd: int, interrupts: Interrupts) -> None:
    """Runs the loop between cells, if it has any task, timer or socket besides its own."""
    loop = get_asyncio_loop()
    has_sockets = not hasattr(loop, "_selector") or len(loop._selector.get_map()) > 1
    if not (has_sockets or has_callbacks() or work(float("inf"))):
        return
    if select.select([fd], [], [], 0)[0]:
        return

    async def wait() -> None:
        readable = asyncio.Event()
        loop.add_reader(fd, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(fd)

    interrupts.pending = False  # it came late for the last cell
    try:
        _run_in_background(wait, interrupts)
    except (asyncio.CancelledError, KeyboardInterrupt):
        interrupts.pending = True  # it may be for the next


def _run_in_background(
    wait: Callable[[], Coroutine[Any, Any, None]], interrupts: Interrupts
) -> None:
    async def interruptibly() -> None:
        try:
            interrupts.allow()  # or a task that never yields would cost the context its state
            await wait()
        finally:
            interrupts.allowed = False

    if not get_asyncio_loop().is_running():  # a cell may have handed it to a thread
        _run(interruptibly(), interrupts)


def _run(main: Coroutine[Any, Any, T], interrupts: Interrupts) -> T:
    loop: asyncio.AbstractEventLoop = get_asyncio_loop()
    task = loop.create_task(main)
    _own.add(task)

    def cancel_if_waiting() -> bool:
        # Raising inside the loop's own code could lose a callback. A busy task,
        # though, would never notice a cancellation.
        if asyncio.current_task(loop) is not None or task.cancelling():
            return False
        loop.call_soon_threadsafe(task.cancel)
        return True

    task.add_done_callback(
        lambda _: loop.stop() if interrupts.divert is cancel_if_waiting else None
    )
    interrupts.divert = cancel_if_waiting
    try:
        while not task.done():
            try:
                loop.run_forever()
            except (KeyboardInterrupt, SystemExit):  # raised in another task
                task.cancel()
    finally:
        interrupts.divert = None
        _own.discard(task)
    return task.result()
