"""Runs the calls that a cell makes of its tools. Nothing that a sandbox sends is trusted."""

import asyncio
import collections
import contextvars
import functools
import inspect
import json
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

import e2b
import httpx
from e2b_code_interpreter.models import format_exception

from .tools import Tool

# These repeat proto/api/tools.go.
DEFAULT_CONCURRENCY = 32
_MAX_VALUE_BYTES = 8 << 20

_MAX_ERROR_CHARS = 64 << 10
# A sandbox takes each result at most once, so one can safely be sent again.
_ATTEMPTS = 3
_PAUSE_SECONDS = 1


class CellInterrupted(e2b.SandboxException):
    """A cell with tools was cut off. Nothing is repeated, unless you run the cell again."""

    tool_calls: dict[str, int]
    """How many calls of each tool had been started."""


class CellTimedOut(CellInterrupted, e2b.TimeoutException):
    """It was cut off by its timeout."""


_starting_loop = threading.Lock()


@functools.cache
def _shared_loop(pid: int) -> asyncio.AbstractEventLoop:
    """Returns a process's loop for async tools. It lasts, as their connections may be tied to it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="skerry-tools", daemon=True).start()
    return loop


class ToolCalls:
    """The calls of one cell. Each has a daemon thread, so that a stuck one holds nothing up."""

    def __init__(
        self,
        tools: dict[str, Tool],
        concurrency: int,
        post: Callable[[bytes], httpx.Response],
        loop: asyncio.AbstractEventLoop | None,
        context: contextvars.Context,
    ) -> None:
        self._tools, self._post, self._loop, self._context = tools, post, loop, context
        self._concurrency = concurrency
        # This is released before a result is sent, since the next call may overtake the reply.
        self._unanswered = threading.Semaphore(concurrency)
        self._sending = threading.Semaphore(concurrency)
        self._started: collections.Counter[str] = collections.Counter()
        self._lock = threading.Lock()
        self._awaited: set[Future[Any]] = set()
        self._ended = False
        self.failure: str | None = None
        """Why the cell cannot go on, once a result could not be sent."""

    def start(self, call: dict[str, Any]) -> None:
        """Raises CellInterrupted for a call that the sandbox's daemon would never make."""
        name = call.get("name")
        if not isinstance(name, str) or name not in self._tools:
            raise self.interrupted(f"the sandbox called {name!r:.100}, which is none of its tools")
        if not isinstance(call.get("id"), str) or not isinstance(call.get("arguments"), dict):
            raise self.interrupted("the sandbox sent a malformed call")
        if not self._unanswered.acquire(blocking=False):
            raise self.interrupted(f"the sandbox made over {self._concurrency} calls at once")
        self._started[name] += 1
        run = self._context.copy().run
        threading.Thread(target=run, args=(self._answer, call), name=name, daemon=True).start()

    def end(self) -> None:
        """Cancels the async calls. The others run to their ends, and their results are dropped."""
        with self._lock:
            self._ended = True
            for awaited in self._awaited:
                awaited.cancel()

    def summary(self) -> str:
        if not self._started:
            return "The cell had called no tool."
        counts = ", ".join(f"{name} ({count})" for name, count in sorted(self._started.items()))
        return f"The cell had called {counts}, and running it again would repeat that."

    def interrupted(
        self, cause: str, kind: type[CellInterrupted] = CellInterrupted
    ) -> CellInterrupted:
        error = kind(f"{cause}. {self.summary()}")
        error.tool_calls = dict(self._started)
        return error

    def _answer(self, call: dict[str, Any]) -> None:
        try:
            outcome = _result(self._run(self._tools[call["name"]], call["arguments"]))
        except BaseException as error:  # noqa: BLE001 (it is raised in the cell)
            outcome = _failure(type(error).__name__, _text_of(error))
        with self._sending:
            self._unanswered.release()
            self._send(call["name"], b'{"id":%b,%b}' % (json.dumps(call["id"]).encode(), outcome))

    def _run(self, tool: Tool, arguments: dict[str, Any]) -> Any:
        result = tool.call(arguments)
        if not inspect.isawaitable(result):
            return result
        with _starting_loop:
            loop = self._loop or _shared_loop(os.getpid())
        awaited = asyncio.run_coroutine_threadsafe(_within(tool.timeout, result), loop)
        with self._lock:
            self._awaited.add(awaited)
            if self._ended:
                awaited.cancel()
        try:
            return awaited.result()
        finally:
            with self._lock:
                self._awaited.discard(awaited)

    def _send(self, name: str, body: bytes) -> None:
        for attempt in range(_ATTEMPTS):
            if attempt:
                time.sleep(_PAUSE_SECONDS)
            if self._ended:
                return
            try:
                response = self._post(body)
            except httpx.HTTPError as error:
                cause = repr(error)
                continue
            # A call that is gone has stopped waiting, and its cell has been told.
            if response.is_success or response.status_code == httpx.codes.GONE:
                return
            cause = str(format_exception(response))
        self.failure = f"the result of {name} could not be sent: {cause}"


async def _within(seconds: float, result: Awaitable[Any]) -> Any:
    try:
        async with asyncio.timeout(seconds):
            return await result
    except (SystemExit, KeyboardInterrupt) as error:  # these would stop the loop
        raise RuntimeError(repr(error)) from error


def _result(value: object) -> bytes:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        encoded = text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        return _failure("TypeError", f"it has run, but its result is not JSON: {error}")
    if len(encoded) > _MAX_VALUE_BYTES:
        size = f"{_MAX_VALUE_BYTES >> 20} MiB"
        return _failure("TooLarge", f"it has run, but its result is over {size}; upload a file")
    return b'"result":' + encoded


def _failure(name: str, message: str) -> bytes:
    return b'"error":' + json.dumps({"name": name, "message": message[:_MAX_ERROR_CHARS]}).encode()


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # noqa: BLE001 (the call has to be answered)
        return "its message could not be formatted"
