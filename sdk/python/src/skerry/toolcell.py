"""Runs a cell that has tools. The official SDK can neither declare them nor see their calls."""

import asyncio
import contextlib
import contextvars
import json
from collections.abc import Callable, Iterator
from typing import Any

import httpx
from e2b import ConnectionConfig, InvalidArgumentException
from e2b.api import client_async, client_sync
from e2b_code_interpreter.constants import JUPYTER_PORT
from e2b_code_interpreter.models import (
    aextract_exception,
    async_parse_output,
    extract_exception,
    parse_output,
)

from . import tools as declarations
from .execution import Execution
from .toolcalls import CellTimedOut, ToolCalls

_RESULT_SECONDS = 60
_ALIASES = {"": "python", "py": "python", "js": "javascript", "ts": "typescript"}

# In a tool, the cells that wait for it.
_waiting: contextvars.ContextVar[tuple["ToolCell", ...]] = contextvars.ContextVar(
    "waiting", default=()
)


def context_of(sandbox_id: str, language: str | None) -> tuple[str, str]:
    """Names the context of a new cell. It raises if that would wait for its own caller."""
    name = (language or "").lower()
    context = sandbox_id, _ALIASES.get(name, name)
    if any(cell.context == context and cell.running for cell in _waiting.get()):
        raise InvalidArgumentException(
            "a tool cannot run a cell in the context that is waiting for it; "
            "use another language, a fork or run_command"
        )
    return context


class ToolCell:
    """One run of a cell, by either run or run_async."""

    def __init__(
        self,
        url: str,
        config: ConnectionConfig,
        context: tuple[str, str],
        request: dict[str, Any],
        tools: declarations.Tools,
        concurrency: int,
        timeout: float | None,
        callbacks: dict[str, Callable[[Any], Any] | None],
    ) -> None:
        if concurrency < 1:
            raise InvalidArgumentException("tool_concurrency must be at least 1")
        self.context, self.running = context, False
        self._url, self._config, self._callbacks = url, config, callbacks
        self._tools, self._concurrency = declarations.checked(tools), concurrency
        self._headers = {
            **config.sandbox_headers,
            "E2b-Sandbox-Port": str(JUPYTER_PORT),
            "Content-Type": "application/json",
        }
        declared = [
            {**tool, "timeout_seconds": self._tools[tool["name"]].timeout}
            for tool in declarations.describe_tools(self._tools)
        ]
        self._request: dict[str, Any] = {
            "method": "POST",
            "url": f"{url}/tools/execute",
            "headers": self._headers,
            "json": {**request, "tools": declared, "tool_concurrency": concurrency},
            "timeout": timeout or None,  # the SDK's transport takes it for the whole request
        }
        # With HTTP/1.1, leaving closes the connection, which is what interrupts the cell.
        self._http = httpx.Client(transport=client_sync.get_transport(config, http_version="1.1"))
        self._execution = Execution()

    def run(self) -> Execution:
        with self._calls(None) as calls, self._http.stream(**self._request) as response:
            if error := extract_exception(response):
                raise error
            for line in response.iter_lines():
                if self._is_output(line, calls):
                    parse_output(self._execution, line, **self._callbacks)
        return self._execution

    async def run_async(self) -> Execution:
        transport = client_async.get_transport(self._config, http_version="1.1")
        with self._calls(asyncio.get_running_loop()) as calls:
            async with httpx.AsyncClient(transport=transport).stream(**self._request) as response:
                if error := await aextract_exception(response):
                    raise error
                async for line in response.aiter_lines():
                    if self._is_output(line, calls):
                        await async_parse_output(self._execution, line, **self._callbacks)
        return self._execution

    @contextlib.contextmanager
    def _calls(self, loop: asyncio.AbstractEventLoop | None) -> Iterator[ToolCalls]:
        """Sees to it that whatever ends the cell early says which tools have run."""
        context = contextvars.copy_context()
        context.run(_waiting.set, (*_waiting.get(), self))
        calls = ToolCalls(self._tools, self._concurrency, self._post, loop, context)
        self.running = True
        try:
            yield calls
            if self.running:
                raise httpx.ReadError("its output ended early")
        except httpx.ReadTimeout:
            raise calls.interrupted("the cell has timed out", CellTimedOut) from None
        except (httpx.ReadError, httpx.RemoteProtocolError) as error:
            cause = "the cell was cut off, as by a pause, a rollback or a failure of its sandbox"
            raise calls.interrupted(cause) from error
        except (KeyboardInterrupt, asyncio.CancelledError) as error:
            error.add_note(calls.summary())
            raise
        finally:
            self.running = False
            calls.end()

    def _is_output(self, line: str, calls: ToolCalls) -> bool:
        """Acts on a line that is not output."""
        try:
            message = json.loads(line)
            kind = message["type"]
        except (ValueError, TypeError, KeyError, RecursionError):
            raise calls.interrupted("the sandbox sent a malformed line") from None
        if kind == "end_of_execution":
            self.running = False
        elif calls.failure:  # keepalives bring us here within seconds
            raise calls.interrupted(calls.failure)
        elif kind == "tool_call":
            calls.start(message)
        else:
            return True
        return False

    def _post(self, result: bytes) -> httpx.Response:
        url = f"{self._url}/tools/results"
        return self._http.post(url, content=result, headers=self._headers, timeout=_RESULT_SECONDS)
