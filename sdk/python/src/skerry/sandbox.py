"""The two faces of a Handle."""

import asyncio
import contextvars
import functools
import threading
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from typing import Any, ParamSpec, Self, TypeVar, cast

import httpx
from e2b import CommandResult
from e2b.api import client_async, client_sync
from e2b.sandbox_async.commands.command import Commands as AsyncCommands
from e2b.sandbox_async.filesystem.filesystem import Filesystem as AsyncFilesystem
from e2b.sandbox_sync.commands.command import Commands
from e2b.sandbox_sync.filesystem.filesystem import Filesystem
from e2b_code_interpreter.code_interpreter_async import AsyncSandbox as AsyncE2BSandbox
from e2b_code_interpreter.code_interpreter_sync import Sandbox as E2BSandbox

from .client import Client
from .handle import Handle, OnOutput
from .timeline import Step

P = ParamSpec("P")
T = TypeVar("T")

_Blocking = Handle[E2BSandbox]
_Async = Handle[AsyncE2BSandbox]


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    raise AssertionError("a call of the blocking SDK was suspended")


def _blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return _run(method(*args, **kwargs))

    return call


class Sandbox(_Blocking):
    """A sandbox, which has started by the time that it is constructed."""

    @classmethod
    def connect(
        cls,
        sandbox_id: str,
        *,
        timeout: int | None = None,
        language: str | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> Self:
        """Finds a sandbox by its ID or name, and resumes it if it is paused."""
        return _run(cls._connect(sandbox_id, timeout, language, url, api_key))

    @classmethod
    def from_step(
        cls,
        sandbox_id: str,
        step: int | Step,
        *,
        timeout: int | None = None,
        language: str | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> Self:
        """Starts a copy of any sandbox as it was just after a step, also if that has ended."""
        return _run(cls._from_step(sandbox_id, step, timeout, language, url, api_key))

    def fork(
        self, count: int = 1, *, timeout: int | None = None, step: int | Step | None = None
    ) -> list[Self]:
        """Returns copies of it as it is, or was just after a step; or raises and leaves none."""
        return _run(self._fork(count, timeout, step))

    @property
    def files(self) -> Filesystem:
        return self.e2b.files

    @property
    def commands(self) -> Commands:
        return self.e2b.commands

    run_code = _blocking(_Blocking._run_code)
    run_command = _blocking(_Blocking._run_command)
    upload = _blocking(_Blocking._upload)
    download = _blocking(_Blocking._download)
    info = _blocking(_Blocking._info)
    set_timeout = _blocking(_Blocking._set_timeout)
    pause = _blocking(_Blocking._pause)
    resume = _blocking(_Blocking._resume)
    snapshot = _blocking(_Blocking._snapshot)
    delete_snapshot = _blocking(_Blocking._delete_snapshot)
    rollback = _blocking(_Blocking._rollback)
    adopt = _blocking(_Blocking._adopt)
    diff = _blocking(_Blocking._diff)
    timeline = _blocking(_Blocking._timeline)
    step = _blocking(_Blocking._step)
    step_diff = _blocking(_Blocking._step_diff)
    rewind = _blocking(_Blocking._rewind)
    checkpoint = _blocking(_Blocking._checkpoint)
    migrate = _blocking(_Blocking._migrate)
    events = _blocking(_Blocking._events)
    kill = _blocking(_Blocking._kill)
    close = _blocking(_Blocking._close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _run(self._end([self], error))

    def _constructed(self) -> None:
        _run(self._start())

    @staticmethod
    def _sdk(client: Client) -> type[E2BSandbox]:
        return cast(type[E2BSandbox], client.Sandbox)

    def _http(self) -> httpx.Client:
        return client_sync.get_api_client(self._client.config()).get_httpx_client()

    async def _see_through(self, work: Callable[[], None]) -> None:
        work()

    async def _wait_for(
        self, job: Any, on_stdout: OnOutput | None, on_stderr: OnOutput | None
    ) -> CommandResult:
        # The SDK's reads are deaf to Ctrl-C, for as long as the command is silent.
        result: Future[CommandResult] = Future()

        def wait() -> None:
            try:
                result.set_result(job.wait(on_stdout=on_stdout, on_stderr=on_stderr))
            except BaseException as error:  # noqa: BLE001 (raised in the caller's thread)
                result.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=(wait,), daemon=True).start()
        return result.result()


class AsyncSandbox(_Async):
    """A sandbox for asyncio, which starts when it is awaited or entered."""

    @classmethod
    async def connect(
        cls,
        sandbox_id: str,
        *,
        timeout: int | None = None,
        language: str | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> Self:
        """Finds a sandbox by its ID or name, and resumes it if it is paused."""
        return await cls._connect(sandbox_id, timeout, language, url, api_key)

    @classmethod
    async def from_step(
        cls,
        sandbox_id: str,
        step: int | Step,
        *,
        timeout: int | None = None,
        language: str | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> Self:
        """Starts a copy of any sandbox as it was just after a step, also if that has ended."""
        return await cls._from_step(sandbox_id, step, timeout, language, url, api_key)

    async def fork(
        self, count: int = 1, *, timeout: int | None = None, step: int | Step | None = None
    ) -> list[Self]:
        """Returns copies of it as it is, or was just after a step; or raises and leaves none."""
        return await self._fork(count, timeout, step)

    @property
    def files(self) -> AsyncFilesystem:
        return self.e2b.files

    @property
    def commands(self) -> AsyncCommands:
        return self.e2b.commands

    run_code = _Async._run_code
    run_command = _Async._run_command
    upload = _Async._upload
    download = _Async._download
    info = _Async._info
    set_timeout = _Async._set_timeout
    pause = _Async._pause
    resume = _Async._resume
    snapshot = _Async._snapshot
    delete_snapshot = _Async._delete_snapshot
    rollback = _Async._rollback
    adopt = _Async._adopt
    diff = _Async._diff
    timeline = _Async._timeline
    step = _Async._step
    step_diff = _Async._step_diff
    rewind = _Async._rewind
    checkpoint = _Async._checkpoint
    migrate = _Async._migrate
    events = _Async._events
    kill = _Async._kill
    close = _Async._close

    def __await__(self) -> Generator[Any, None, Self]:
        return self._start().__await__()

    async def __aenter__(self) -> Self:
        return await self._start()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._end([self], error)

    def _constructed(self) -> None:
        pass

    @staticmethod
    def _sdk(client: Client) -> type[AsyncE2BSandbox]:
        return cast(type[AsyncE2BSandbox], client.AsyncSandbox)

    def _http(self) -> httpx.AsyncClient:
        return client_async.get_api_client(self._client.config()).get_async_httpx_client()

    async def _see_through(self, work: Callable[[], None]) -> None:
        done = asyncio.get_running_loop().run_in_executor(None, work)
        cancelled: asyncio.CancelledError | None = None
        while not done.done():
            try:
                await asyncio.wait([done])
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled:
            raise cancelled from done.exception()
        done.result()

    async def _wait_for(
        self, job: Any, on_stdout: OnOutput | None, on_stderr: OnOutput | None
    ) -> CommandResult:
        return cast(CommandResult, await job.wait())
