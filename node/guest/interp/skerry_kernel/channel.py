"""The socket to the guest daemon."""

import fcntl
import os
import select
import threading
from collections.abc import Callable
from json import loads
from typing import Any

# Matches maxMessageBytes in channel.go.
MAX_MESSAGE_BYTES = 32 << 20

_CHUNK_BYTES = 64 << 10
_FIRST_PRIVATE_FD = 200


def private_copy(fd: int) -> int:
    """Duplicates fd to where user code does not look and programs do not inherit it."""
    return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _FIRST_PRIVATE_FD)


class ChannelClosed(Exception):
    """The daemon is out of reach, so the kernel has nothing left to do."""


class Channel:
    """Receives requests on the main thread, and sends lines from any thread."""

    def __init__(self, fd: int) -> None:
        self._fd = private_copy(fd)
        os.close(fd)
        self._inbox = bytearray()
        self._outbox = bytearray()
        self._lock = threading.RLock()
        # Whether a client is listening. Lines sent at other times are dropped.
        self._open = False
        # True in a forked child, which must not speak for the kernel.
        self.forked = False
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def receive(self, idle: Callable[[int], None]) -> dict[str, Any]:
        """Waits for the next request. idle may use the time until a descriptor can be read."""
        line = bytearray(b"interrupt")
        while line == b"interrupt":  # meant for a cell that has ended
            if not self._inbox:
                idle(self._fd)
            line = self._read_line()
        request: dict[str, Any] = loads(line)
        return request

    def interrupt_waiting(self) -> bool:
        """Reports whether the daemon has asked to stop the request just received."""
        # Nothing else can follow a request that has had no answer yet.
        return bool(self._inbox or select.select([self._fd], [], [], 0)[0])

    def begin(self) -> None:
        """Starts passing lines on to the client."""
        self._open = True

    def post(self, line: str) -> None:
        """Queues a line for the client, to share a write with the next message."""
        with self._lock:
            if self._open:
                self._outbox += b"line %b\n" % line.encode()
                if len(self._outbox) > _CHUNK_BYTES:
                    self._flush()

    def show(self, line: str) -> bool:
        """Sends a line if there is a client, and waits so that later output cannot overtake it."""
        with self._lock:
            if self._open:
                self._outbox += b"show %b\n" % line.encode()
                self._flush()
                while self._read_line() != b"shown":
                    pass  # an interrupt, which also comes as a signal
            return self._open

    def finish(self, detail: str = "") -> None:
        """Ends the current request."""
        with self._lock:
            self._open = False
            self._outbox += b"done %b\n" % detail.encode()
            self._flush()

    def _flush(self) -> None:
        while self._outbox:
            del self._outbox[: os.write(self._fd, self._outbox)]

    def _read_line(self) -> bytearray:
        searched = 0
        while (end := self._inbox.find(b"\n", searched)) < 0:
            searched = len(self._inbox)
            try:
                chunk = os.read(self._fd, _CHUNK_BYTES)
            except OSError as error:
                if error.errno is None:
                    raise  # from a signal handler of the user's, not from the socket
                raise ChannelClosed from error
            if not chunk:
                raise ChannelClosed
            self._inbox += chunk
        line = self._inbox[:end]
        del self._inbox[: end + 1]
        return line

    def _leave_to_parent(self) -> None:
        if not self.forked:
            self.forked = True
            self._open = False
            self._lock = threading.RLock()  # its holder may not exist here
            os.close(self._fd)
