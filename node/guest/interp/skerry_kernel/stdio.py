"""Keeps stdout and stderr connected to the daemon, and tells it where each print ends."""

import builtins
import fcntl
import functools
import io
import itertools
import os
import select
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .channel import private_copy

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# output.go describes this.
_HEADER = b"\xf8\xfe\xfd\xfc%08x%08x"
_MAX_FIELD = 0xFFFFFFFF
_serials = itertools.count(1)


class _Writer(io.FileIO):
    """An unbuffered file without short writes, which TextIOWrapper would not notice."""

    # The daemon's. A cell may point the descriptor at a file, which must get no headers.
    pipe: os.stat_result

    def write(self, data: "ReadableBuffer", /) -> int:
        text = memoryview(data).cast("B")
        size = len(text)
        if size and os.path.samestat(os.fstat(self.fileno()), self.pipe):
            header = _HEADER % (next(_serials) & _MAX_FIELD, min(size, _MAX_FIELD))
            if len(header) + size <= select.PIPE_BUF:  # no longer write is atomic
                text = memoryview(header + text)
            else:
                self._write_all(memoryview(header))
        self._write_all(text)
        return size

    def _write_all(self, rest: memoryview) -> None:
        while rest:
            written: int | None = super().write(rest)
            if written is None:  # a child process made the shared pipe non-blocking
                select.select([], [self], [])
            else:
                rest = rest[written:]


def make_print_write_once() -> None:
    """Python's print writes each argument, separator and ending apart, with no sign of the last."""
    plain = builtins.print

    @functools.wraps(plain)
    def print(*values: object, file: Any = None, **options: Any) -> None:
        stream = sys.stdout if file is None else file
        if type(stream) is not io.TextIOWrapper or type(stream.buffer) is not _Writer:
            plain(*values, file=file, **options)
            return
        text = io.StringIO()
        try:
            plain(*values, file=text, **options)
        finally:
            stream.write(text.getvalue())
        if options.get("flush"):
            stream.flush()

    builtins.print = print


class StandardStream:
    """One of sys.stdout and sys.stderr.

    It is unbuffered, so text keeps its place among what subprocesses and C code
    write, and survives a crash. The daemon does the batching.
    """

    def __init__(self, name: str, fd: int) -> None:
        self._name = name
        self._fd = fd
        self._pipe = private_copy(fd)
        self._identity = os.fstat(fd)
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
        raw = _Writer(self._fd, "w", closefd=False)
        raw.pipe = self._identity
        raw.name = f"<{self._name}>"
        stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
        stream.mode = "w"  # type: ignore[misc]  # as open() does
        setattr(sys, self._name, stream)
        setattr(sys, f"__{self._name}__", stream)
