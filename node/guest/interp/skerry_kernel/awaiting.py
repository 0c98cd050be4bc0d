"""Runs cells that use top-level await. Imported on first use, as asyncio is slow to load."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from IPython.core.async_helpers import get_asyncio_loop

from .interrupts import Interrupts

T = TypeVar("T")


def run(cell: Coroutine[Any, Any, T], interrupts: Interrupts) -> T:
    """Runs cell to its end on the context's one loop, so that no later cell resumes it."""
    loop: asyncio.AbstractEventLoop = get_asyncio_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(cell)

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
    return task.result()
