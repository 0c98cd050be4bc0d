"""Keeps stdout and stderr connected to the daemon, whatever cells do to them."""

import fcntl
import io
import os
import select
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from .channel import private_copy

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _WholeWriter(io.FileIO):
    """An unbuffered file without short writes, which TextIOWrapper would not notice."""

    def write(self, data: "ReadableBuffer", /) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        while rest:
            written: int | None = super().write(rest)
            if written is None:  # a child process made the shared pipe non-blocking
                select.select([], [self], [])
            else:
                rest = rest[written:]
        return size


class StandardStream:
    """One of sys.stdout and sys.stderr.

    It is unbuffered, so text keeps its place among what subprocesses and C code
    write, and survives a crash. The daemon does the batching.
    """

    def __init__(self, name: str, fd: int) -> None:
        self._name = name
        self._fd = fd
        self._pipe = private_copy(fd)
        self._reopen()

    def settle(self) -> None:
        """Flushes a stream that a cell put in place of ours, and reopens a closed one."""
        try:
            fcntl.fcntl(self._fd, fcntl.F_GETFD)
        except OSError:
            os.dup2(self._pipe, self._fd)
        stream = getattr(sys, self._name, None)
        try:
            usable = stream is not None and not getattr(stream, "closed", False)
        except ValueError:  # detached from its buffer
            usable = False
        if stream is None or not usable:
            self._reopen()
            return
        with suppress(Exception):
            stream.flush()

    def _reopen(self) -> None:
        raw = _WholeWriter(self._fd, "w", closefd=False)
        raw.name = f"<{self._name}>"
        stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
        stream.mode = "w"  # type: ignore[misc]  # as open() does
        setattr(sys, self._name, stream)
        setattr(sys, f"__{self._name}__", stream)
