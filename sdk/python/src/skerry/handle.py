"""What Sandbox and AsyncSandbox do, written once, as coroutines.

Over the blocking SDK nothing that they await ever suspends, so Sandbox runs
them to their end without an event loop.
"""

import asyncio
import contextlib
import inspect
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Generic, Self, TypeVar, cast

import httpx
from e2b import CommandResult, SandboxException, SandboxLifecycle, SandboxNetworkOpts
from e2b.sandbox.filesystem.filesystem import AsyncFileStreamReader
from e2b_code_interpreter.code_interpreter_async import AsyncSandbox as AsyncE2BSandbox
from e2b_code_interpreter.code_interpreter_sync import Sandbox as E2BSandbox

from . import lifetime, options, records
from .client import Client, path_of, succeeded
from .download import replacing
from .execution import Execution
from .timeline import Pages, Patch, Step, Timeline, number_of, read_step
from .toolcalls import DEFAULT_CONCURRENCY
from .toolcell import ToolCell, context_of
from .tools import Tools

_KILL_SECONDS = 5

T = TypeVar("T")
Official = TypeVar("Official", bound=E2BSandbox | AsyncE2BSandbox)

# It is given text as that arrives. With AsyncSandbox it may be a coroutine function.
OnOutput = Callable[[str], Any]


async def _settled(outcome: Awaitable[T] | T) -> T:
    """Returns the outcome of a call to either SDK."""
    return cast(T, await outcome if inspect.isawaitable(outcome) else outcome)


class Handle(ABC, Generic[Official]):
    region: str
    """Where it was when it was last described. After a failover, info() has the new one."""
    runtime: str
    """firecracker or gvisor."""

    _official: Official | None = None

    def __init__(
        self,
        template: str | None = None,
        *,
        name: str | None = None,
        image: str | None = None,
        cpu_count: int | None = None,
        memory_mb: int | None = None,
        egress: bool | Iterable[str] | None = None,
        regions: Iterable[str] | None = None,
        durable: str | None = None,
        timeline: bool = False,
        gpus: int = 0,
        language: str | None = None,
        timeout: int | None = None,
        envs: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
        volumes: Mapping[str, str] | None = None,
        network: SandboxNetworkOpts | None = None,
        lifecycle: SandboxLifecycle | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        """Starts a sandbox from a template or a snapshot; code-interpreter-v1 by default.

        name: stands for its ID. If a sandbox has it already, this resumes that one.
            Neither its block nor close() ends a sandbox that is started with a name.
        image: a public image to start from, in place of a template.
        cpu_count, memory_mb: its size, in place of the template's.
        egress: False for no network, or the only domains and addresses that it may reach.
            If it is left out, the internet is open, but a snapshot's clone has its source's policy.
        regions: the only regions where it and its data may be.
        durable: the time between checkpoints, such as "10s". It then outlives its region.
        timeline: whether each cell, command and file write is a step to rewind to.
        gpus: how many whole GPUs it has. With any, it cannot be paused, forked or saved.
        language: that of its cells, unless one names its own.
        timeout: its life in seconds. With none, it lives for as long as this program has it.
        volumes: the name of the volume to mount at each path.
        network, lifecycle: as in the official create.
        url, api_key: as for Client.
        """
        self._client, self._language, self._timeout = Client(url, api_key), language, timeout
        self._request: dict[str, Any] = {
            "template": template,
            "timeout": _seconds(timeout),
            "envs": dict(envs or {}),
            "metadata": options.metadata_with(
                metadata,
                regions,
                name=name,
                durable=durable,
                timeline="on" if timeline else None,
                gpus=str(gpus) if gpus else None,
                image=image,
                cpuCount=cpu_count,
                memoryMB=memory_mb,
            ),
            "allow_internet_access": None if egress is None else egress is True,
            "network": options.network_with(network, egress),
            "lifecycle": lifecycle,
            "volume_mounts": dict(volumes or {}),
            "idempotency_key": str(uuid.uuid4()),  # the SDK repeats a create that got a 5xx
        }
        self._constructed()

    @abstractmethod
    def _constructed(self) -> None: ...

    @staticmethod
    @abstractmethod
    def _sdk(client: Client) -> type[Official]: ...

    @abstractmethod
    def _http(self) -> httpx.Client | httpx.AsyncClient:
        """Returns the SDK's own client of the control plane, with its retries."""

    @abstractmethod
    async def _see_through(self, work: Callable[[], None]) -> None:
        """Does blocking work, and lets no cancellation cut it short."""

    @abstractmethod
    async def _wait_for(
        self, job: Any, on_stdout: OnOutput | None, on_stderr: OnOutput | None
    ) -> CommandResult:
        """Waits for a command. One SDK takes the callbacks here, and the other at its start."""

    @property
    def e2b(self) -> Official:
        """The official SDK's object for this sandbox."""
        if self._official is None:
            raise RuntimeError("this sandbox has not started: await it, or use `async with`")
        return self._official

    @property
    def id(self) -> str:
        return self.e2b.sandbox_id

    def __repr__(self) -> str:
        return f"<skerry.{type(self).__name__} {self.id if self._official else 'not started'}>"

    def _attach(self, official: Official) -> None:
        self._official = official
        self._lifetime = lifetime.Lifetime(self._client, official.sandbox_id)

    @classmethod
    def _around(
        cls, official: Official, client: Client, language: str | None, timeout: int | None
    ) -> Self:
        box = cls.__new__(cls)
        box._client, box._language, box._timeout = client, language, timeout
        box._attach(official)
        return box

    def _live_for(self, timeout: int | None) -> None:
        self._timeout = timeout
        if timeout is None:
            self._lifetime.hold()
        else:
            self._lifetime.release()

    async def _call(self, method: str, route: str = "", **request: Any) -> httpx.Response:
        response = self._http().request(method, f"/sandboxes/{self.id}{route}", **request)
        return succeeded(await _settled(response))

    def _noted(self, response: httpx.Response) -> records.Info:
        info = records.read_info(response)
        self.region, self.runtime = info.region, info.runtime
        return info

    async def _start(self) -> Self:
        if self._official is not None:
            return self
        created: Any = self._sdk(self._client).create(**self._request)
        self._attach(await _settled(created))
        self._lifetime.shared = "skerry.name" in self._request["metadata"]
        return await self._take_up()

    async def _take_up(self) -> Self:
        """Finishes the start of a new sandbox, or ends it."""
        try:
            await self._info()  # the SDK does not show the headers that name region and runtime
        except BaseException as error:
            await self._end([self], error)
            raise
        self._live_for(self._timeout)
        return self

    @classmethod
    async def _connect(
        cls,
        sandbox_id: str,
        timeout: int | None,
        language: str | None,
        url: str | None,
        api_key: str | None,
    ) -> Self:
        client = Client(url, api_key)
        found: Any = cls._sdk(client).connect(sandbox_id, timeout=_seconds(timeout))
        box = cls._around(await _settled(found), client, language, timeout)
        await box._info()
        box._live_for(timeout)
        return box

    @classmethod
    async def _from_step(
        cls,
        sandbox_id: str,
        step: int | Step,
        timeout: int | None,
        language: str | None,
        url: str | None,
        api_key: str | None,
    ) -> Self:
        box = cls.__new__(cls)
        box._client, box._language, box._timeout = Client(url, api_key), language, timeout
        [outcome] = await box._fork_step(sandbox_id, step, 1, timeout)
        if isinstance(outcome, Exception):
            raise outcome
        box._attach(outcome)
        return await box._take_up()

    async def _fork_step(
        self, sandbox_id: str, step: int | Step, count: int, timeout: int | None
    ) -> list[Official | Exception]:
        """Is the official fork, which takes no step."""
        body = {"step": number_of(step), "count": count, "timeout": _seconds(timeout)}
        forked = self._http().post(f"{path_of(sandbox_id)}/fork", json=body)
        sdk: Any = self._sdk(self._client)
        outcomes: list[Official | Exception] = []
        for outcome in succeeded(await _settled(forked)).json():
            if outcome.get("sandbox") is None:
                outcomes.append(SandboxException(outcome["error"]["message"]))
                continue
            child_id = outcome["sandbox"]["sandboxID"]
            try:
                outcomes.append(await _settled(sdk.connect(child_id, timeout=_seconds(timeout))))
            except Exception as error:  # noqa: BLE001 (the caller raises it)
                outcomes.append(error)
                with contextlib.suppress(Exception):  # or its timeout ends it
                    await _settled(sdk.kill(child_id, request_timeout=_KILL_SECONDS))
        return outcomes

    async def _fork(self, count: int, timeout: int | None, step: int | Step | None) -> list[Self]:
        timeout = self._timeout if timeout is None else timeout
        closings = self._lifetime.closings
        forked: Any
        if step is None:
            forked = self.e2b.fork(count=count, timeout=_seconds(timeout))
        else:
            forked = self._fork_step(self.id, step, count, timeout)
        outcomes: list[Official | Exception] = await _settled(forked)
        children = [
            self._around(outcome, self._client, self._language, timeout)
            for outcome in outcomes
            if not isinstance(outcome, Exception)
        ]
        self._lifetime.add(child._lifetime for child in children)
        try:
            for outcome in outcomes:
                if isinstance(outcome, Exception):
                    outcome.add_note(
                        f"Only {len(children)} of {count} forks started. None is kept."
                    )
                    raise outcome
            info = await children[0]._info()  # they share a region and a runtime
            for child in children:
                child.region, child.runtime = info.region, info.runtime
                child._live_for(timeout)
            if self._lifetime.closings != closings:
                raise SandboxException(f"sandbox {self.id} was closed during its fork")
        except BaseException as error:
            await self._end(children, error)
            raise
        return children

    async def _end(self, boxes: Iterable[Self], cause: BaseException | None) -> None:
        """Closes sandboxes. A failure to do so must not hide the error that led here."""
        try:
            await self._see_through(lambda: lifetime.close(box._lifetime for box in boxes))
        except SandboxException as error:
            if cause is None:
                raise
            cause.add_note(f"Also, {error}")

    async def _close(self) -> None:
        """Ends this sandbox, its forks and theirs, as leaving its block does. Paused ones stay."""
        if self._official is not None:
            await self._end([self], None)

    async def _kill(self) -> None:
        """Ends this sandbox alone, even if it is paused."""
        await _settled(self.e2b.kill())
        self._lifetime.release()
        self._lifetime.gone = True

    async def _run_code(
        self,
        code: str,
        *,
        language: str | None = None,
        envs: Mapping[str, str] | None = None,
        timeout: float | None = None,
        on_stdout: OnOutput | None = None,
        on_stderr: OnOutput | None = None,
        tools: Tools | None = None,
        tool_concurrency: int = DEFAULT_CONCURRENCY,
    ) -> Execution:
        """Runs a cell, with no time limit unless one is given. If its code fails, see check().

        tools: functions that the cell can call by these names, and that run in this program.
        tool_concurrency: how many of those calls may run at once.
        """
        language = language or self._language
        context = context_of(self.id, language)
        callbacks: dict[str, Any] = {
            "on_stdout": (lambda message: on_stdout(message.line)) if on_stdout else None,
            "on_stderr": (lambda message: on_stderr(message.line)) if on_stderr else None,
        }
        if not tools:
            execution = self.e2b.run_code(
                code, language=language, envs=dict(envs or {}), timeout=timeout or 0, **callbacks
            )
            return Execution(**vars(await _settled(execution)))
        cell = ToolCell(
            url=self._client.url,
            config=self.e2b.connection_config,
            context=context,
            request={"code": code, "language": language, "env_vars": dict(envs or {})},
            tools=tools,
            concurrency=tool_concurrency,
            timeout=timeout,
            callbacks=callbacks,
        )
        return await cell.run_async() if isinstance(self.e2b, AsyncE2BSandbox) else cell.run()

    async def _run_command(
        self,
        command: str,
        *,
        cwd: str | None = None,
        user: str | None = None,
        envs: Mapping[str, str] | None = None,
        timeout: float | None = None,
        on_stdout: OnOutput | None = None,
        on_stderr: OnOutput | None = None,
    ) -> CommandResult:
        """Runs a shell command, with no time limit unless one is given.

        If it fails, this raises CommandExitException, which has its output and exit code.
        Ctrl-C or a cancellation kills it.
        """
        commands: Any = self.e2b.commands
        starting = commands.run(
            command,
            background=True,
            cwd=cwd,
            user=user,
            envs=dict(envs or {}),
            timeout=timeout or 0,
            on_stdout=on_stdout,
            on_stderr=on_stderr,
        )
        job = await _settled(starting)
        try:
            return await self._wait_for(job, on_stdout, on_stderr)
        except (KeyboardInterrupt, asyncio.CancelledError):
            with contextlib.suppress(Exception):
                await _settled(commands.kill(job.pid, request_timeout=_KILL_SECONDS))
            raise

    async def _upload(self, local: str | os.PathLike[str], remote: str = "") -> str:
        """Streams a file in, and returns its path there.

        By default, or if remote ends in a slash, it keeps its name.
        """
        if not remote or remote.endswith("/"):
            remote += Path(local).name
        with open(local, "rb") as file:  # noqa: ASYNC230 (the SDK reads it in a thread)
            return (await _settled(self.e2b.files.write(remote, file))).path

    async def _download(self, remote: str, local: str | os.PathLike[str] = ".") -> Path:
        """Streams a file out, to a file or into a directory. A failure leaves what was there."""
        path = Path(local)
        if path.is_dir() or os.fspath(local).endswith(os.sep):
            path /= PurePosixPath(remote).name
        with replacing(path) as file:
            opened: Any = self.e2b.files.read(remote, format="stream")
            stream = await _settled(opened)
            if isinstance(stream, AsyncFileStreamReader):
                async with stream:
                    async for chunk in stream:
                        file.write(chunk)
            else:
                with stream:
                    file.writelines(stream)
        return path

    async def _info(self) -> records.Info:
        """Describes it as it is now."""
        return self._noted(await self._call("GET"))

    async def _set_timeout(self, timeout: int) -> None:
        """Ends it that many seconds from now, whether or not this program still has it."""
        await _settled(self.e2b.set_timeout(timeout))
        self._live_for(timeout)

    async def _pause(self, *, memory: bool = True) -> None:
        """Puts it away until it is resumed or killed. It outlasts its block, and this program."""
        await _settled(self.e2b.pause(mode="full" if memory else "filesystem"))

    async def _resume(self, *, timeout: int | None = None) -> None:
        """Wakes it if it is paused, by default with the timeout that it had."""
        timeout = self._timeout if timeout is None else timeout
        resumed: Any = self.e2b.connect(timeout=_seconds(timeout))
        await _settled(resumed)
        self._live_for(timeout)

    async def _snapshot(self, name: str | None = None, *, memory: bool = True) -> str:
        """Saves it, and returns an ID for rollback, diff and Sandbox(). It stays until deleted."""
        saved = self.e2b.create_snapshot(name, mode="full" if memory else "filesystem")
        return (await _settled(saved)).snapshot_id

    async def _delete_snapshot(self, snapshot: str) -> None:
        """Takes an ID or a name. What was started from it, or rolled back to it, runs on."""
        await _settled(self.e2b.delete_snapshot(snapshot))

    async def _rollback(self, snapshot: str) -> None:
        """Gives it the memory and files of a snapshot, by ID or name. Its own ID stays."""
        self._noted(await self._call("POST", "/rollback", json={"snapshotID": snapshot}))

    async def _adopt(self, other: "Handle[Official]") -> None:
        """Gives it the memory and files of another sandbox of its region, such as a fork."""
        snapshot = await other._snapshot()
        try:
            await self._rollback(snapshot)
        finally:
            await self._delete_snapshot(snapshot)

    async def _diff(self, since: str | None = None, *, path: str = "/") -> records.Diff:
        """Lists the files that have changed since a snapshot, "@fork", or what it started from."""
        query = {"since": since or "", "path": path}
        return records.read_diff(await self._call("GET", "/diff", params=query))

    async def _timeline(self) -> Timeline:
        """Lists its steps, oldest first. This works for a time after it has ended, too."""
        pages = Pages()
        while pages.query is not None:
            pages.add(await self._call("GET", "/timeline", params=pages.query))
        return pages.timeline

    async def _step(self, step: int) -> Step:
        """Returns one step of its timeline."""
        return read_step((await self._call("GET", f"/timeline/{step}")).json())

    async def _step_diff(self, step: int | Step) -> Patch:
        """Returns what a step has changed in files, as a unified diff."""
        return Patch.of((await self._call("GET", f"/timeline/{number_of(step)}/diff")).content)

    async def _rewind(self, step: int | Step) -> None:
        """Gives it the memory and files that it had just after a step, or for 0 at its start."""
        self._noted(await self._call("POST", "/rewind", json={"step": number_of(step)}))

    async def _checkpoint(self) -> records.Info:
        """Returns once no failover can take a durable sandbox back to before now."""
        return self._noted(await self._call("POST", "/checkpoint"))

    async def _migrate(self, region: str) -> records.Info:
        """Moves it to another region, with all its state."""
        return self._noted(await self._call("POST", "/migrate", json={"region": region}))

    async def _events(self) -> list[records.Event]:
        """Lists its latest moves and recoveries, oldest first."""
        return records.read_events(await self._call("GET", "/events"))


def _seconds(timeout: int | None) -> int:
    return lifetime.GRACE_SECONDS if timeout is None else timeout
