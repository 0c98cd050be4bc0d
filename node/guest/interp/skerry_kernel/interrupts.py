"""Decides when SIGINT may become a KeyboardInterrupt."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupts:
    """Lets SIGINT raise in user code only; elsewhere it waits for user code to resume.

    An exception at an arbitrary point of the kernel or of IPython could leave
    half a message on the socket, or a hook uninstalled.
    """

    def __init__(self) -> None:
        # Clear this by plain assignment in a `finally`. Python runs signal
        # handlers on entering a function, so a call could itself be interrupted.
        self.allowed = False
        self.pending = False
        # While set, is offered each interrupt first and says whether it took it.
        self.divert: Callable[[], bool] | None = None
        self._handler = self._on_signal
        self.install()
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def install(self) -> None:
        """Takes SIGINT, or takes it back from a handler that a cell left behind."""
        signal.signal(signal.SIGINT, self._handler)

    def allow(self) -> None:
        """Lets interrupts raise, starting with one that is pending."""
        self.allowed = True
        if self.pending:
            self.pending = False
            raise KeyboardInterrupt

    @contextmanager
    def held(self) -> Iterator[None]:
        """Puts interrupts off until the block has ended."""
        if not self.allowed or threading.current_thread() is not threading.main_thread():
            yield
            return
        self.allowed = False
        try:
            yield
        finally:
            self.allow()

    def _on_signal(self, signum: int, frame: FrameType | None) -> None:
        if not self.allowed:
            self.pending = True
        elif self.divert is None or not self.divert():
            raise KeyboardInterrupt

    def _leave_to_parent(self) -> None:
        if signal.getsignal(signal.SIGINT) is self._handler:
            signal.signal(signal.SIGINT, signal.default_int_handler)
