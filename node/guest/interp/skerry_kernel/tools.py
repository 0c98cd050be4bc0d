"""Gives a cell functions that run in its client. The Go package toolsocket describes the protocol."""

import asyncio
import builtins
import functools
import inspect
import json
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

# A tool's error that has the name of one of these classes, or of a built-in subclass, is an
# instance of that class too.
_CATCHABLE = (ArithmeticError, LookupError, OSError, RuntimeError, TypeError, ValueError)

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_ASYNC_CODE = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# A thread that calls one tool after another counts as busy between two.
_GAP_SECONDS = 0.1


class ToolError(Exception):
    """A call has failed. It has the tool's name, and the name and message of the error."""

    tool: str
    name: str
    message: str

    def __str__(self) -> str:
        return f"{self.tool}: {self.name}: {self.message}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _error, (self.tool, self.name, self.message)


ToolError.__module__ = "__main__"  # which tracebacks leave out


@functools.cache
def _also(name: str) -> type[ToolError]:
    return type("ToolError", (ToolError, getattr(builtins, name)), {"__module__": "__main__"})


def _error(tool: str, name: str, message: str) -> ToolError:
    error = ToolError(message)
    own = getattr(builtins, name, None)
    if isinstance(own, type) and issubclass(own, _CATCHABLE):
        with suppress(TypeError):  # a few need more than a message
            error = _also(name)(message)
    error.tool, error.name, error.message = tool, name, message
    return error


def _from_numpy(value: Any) -> Any:
    if type(value).__module__ == "numpy" and (plain := value.tolist()) is not value:
        return plain
    raise TypeError(f"it has a value of type {type(value).__name__}")


def _wants_awaitable(caller: FrameType) -> bool:
    """Reports whether code is in an `async def`, or at the top of a cell that awaits."""
    while caller.f_code.co_name in _COMPREHENSIONS and caller.f_back:
        caller = caller.f_back
    if caller.f_code.co_flags & _ASYNC_CODE:
        return True
    is_cell = caller.f_code.co_name == "<module>" and caller.f_globals.get("__name__") == "__main__"
    return is_cell and asyncio._get_running_loop() is not None


class Tools:
    """The tools of one cell."""

    def __init__(self, offer: Mapping[str, Any]) -> None:
        self._offer = offer
        self._slots = threading.Semaphore(offer["concurrency"])
        self._threads = ThreadPoolExecutor(offer["concurrency"], "tool")  # for awaited calls
        self._waiting: set[object] = set()
        self._last_answer = 0.0
        self._ended = False

    def busy(self) -> bool:
        """Reports whether a call is waiting, or has only just returned."""
        return bool(self._waiting) or time.monotonic() - self._last_answer < _GAP_SECONDS

    @contextmanager
    def lent_to(self, namespace: dict[str, Any]) -> Iterator[Callable[[], bool]]:
        """Defines the tools, and gives busy.

        A tool that hides nothing stays defined, to tell later cells why it fails.
        """
        functions = {tool["name"]: self._function(tool) for tool in self._offer["tools"]}
        hidden = {name: namespace[name] for name in functions if name in namespace}
        namespace.setdefault("ToolError", ToolError)
        namespace.update(functions)
        try:
            yield self.busy
        finally:
            self._ended = True
            self._threads.shutdown(wait=False)
            for name, function in functions.items():
                if namespace.get(name) is not function:
                    continue  # the cell has given the name to something else
                if name in hidden:
                    namespace[name] = hidden[name]
                elif hasattr(builtins, name):
                    del namespace[name]

    def _function(self, tool: Mapping[str, Any]) -> Callable[..., Any]:
        name = tool["name"]

        async def awaited(request: bytes) -> Any:
            self._check_lent(name)
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, self._call, name, request)

        def call(*positional: Any, **named: Any) -> Any:
            self._check_lent(name)
            request = self._encode(name, positional, named)
            if _wants_awaitable(sys._getframe(1)):
                return awaited(request)
            return self._call(name, request)

        for function in awaited, call:
            function.__name__ = function.__qualname__ = name
        call.__module__ = "__main__"  # so that multiprocessing finds it
        call.__doc__ = tool["description"] or None
        with suppress(ValueError):  # a schema can have names and orders that Python cannot
            call.__signature__ = _signature(tool)  # type: ignore[attr-defined]
        return call

    def _check_lent(self, name: str) -> None:
        if self._ended:
            raise _error(
                name,
                "CellEnded",
                "this tool was given to an earlier cell, and has not run. "
                "Give it to this cell too, and call it by its name",
            )

    def _encode(self, name: str, positional: object, named: object) -> bytes:
        try:
            request = json.dumps(
                {"name": name, "positional": positional, "named": named},
                ensure_ascii=False,
                allow_nan=False,
                separators=(",", ":"),
                default=_from_numpy,
            ).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise _error(name, "TypeError", f"an argument is not JSON: {error}") from None
        if len(request) >= (limit := self._offer["max_bytes"]):
            advice = f"its arguments are over {limit >> 20} MiB as JSON; pass a file's path"
            raise _error(name, "TooLarge", advice)
        return request + b"\n"

    def _call(self, name: str, request: bytes) -> Any:
        marker = object()
        try:
            self._waiting.add(marker)
            with self._slots:
                reply = self._exchange(request)
        finally:
            self._last_answer = time.monotonic()
            self._waiting.discard(marker)
        if not reply:
            reason = "its cell has ended or was interrupted, so the tool has not run"
            raise _error(name, "CellEnded", reason)
        answer = json.loads(reply)
        if error := answer.get("error"):
            raise _error(name, error["name"], error["message"])
        return answer.get("result")

    def _exchange(self, request: bytes) -> bytes:
        """Returns nothing if the daemon has not taken the call."""
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.settimeout(None)  # a cell may have set a default
            try:
                daemon.connect(self._offer["socket"])
                daemon.sendall(request, socket.MSG_NOSIGNAL)
                return b"".join(iter(lambda: daemon.recv(64 << 10), b""))
            except (ConnectionError, FileNotFoundError):
                return b""


def _signature(tool: Mapping[str, Any]) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    required = inspect.Parameter.empty
    return inspect.Signature(
        [
            inspect.Parameter(name, kind, default=required if name in tool["required"] else ...)
            for name in tool["parameters"]
        ]
    )
