"""The steps of a sandbox's timeline."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

import httpx

# With a limit, a page has a bounded size.
_PAGE_STEPS = 2000


@dataclass(frozen=True)
class StepFile:
    """A path that a step has changed."""

    path: str
    change: Literal["added", "changed", "removed", "renamed"]
    type: Literal["file", "directory", "symlink", "other"]
    source: str | None  # the path before a rename
    size: int
    mode: str  # octal
    omitted: str | None  # why the step's diff lacks its contents


@dataclass(frozen=True)
class Connection:
    """A host that a step has looked up, or tried to reach."""

    protocol: str
    name: str | None
    address: str | None
    port: int | None
    allowed: bool
    rule: str
    problem: str | None  # why it failed, though it was allowed
    count: int


@dataclass(frozen=True)
class Step:
    """One call into a sandbox, and what has changed since its parent."""

    step: int
    parent: int  # 0 is the state before the first step
    kind: str
    status: Literal["ok", "failed", "running", "interrupted"]
    started_at: datetime
    ended_at: datetime | None
    input: str
    language: str | None
    context: str | None
    user: str | None
    cwd: str | None
    variables: list[str]  # only their names
    pid: int | None
    started_in: int | None  # the step that started the command which an input or an exit belongs to
    stdout: str
    stderr: str
    results: list[str]
    error: str | None
    exit_code: int | None
    files: list[StepFile]
    file_count: int  # also counts those that files has no room for
    files_error: str | None
    connections: list[Connection]
    overlaps: list[int]
    running: list[str]
    truncated: list[str]  # the fields that were cut at a bound
    checkpoint: bool  # whether it can be rewound to, or forked from
    checkpoint_note: str | None
    on_branch: bool  # false if a rewind has left it behind


class Timeline(list[Step]):
    """Steps, oldest first. Their numbers may have gaps, so they are not indexes."""

    current: int = 0
    """The step that the sandbox's state follows."""


class Pages:
    """Gathers a timeline. While query is not None, add the response to a GET with it."""

    def __init__(self) -> None:
        self.timeline = Timeline()
        self.query: dict[str, str | int] | None = {"limit": _PAGE_STEPS}

    def add(self, response: httpx.Response) -> None:
        self.timeline.extend(map(read_step, response.json()))
        self.timeline.current = int(response.headers["Skerry-Step"])
        token = response.headers.get("X-Next-Token")
        self.query = {"limit": _PAGE_STEPS, "nextToken": token} if token else None


class Patch(str):
    """A unified diff, in which bytes that are not UTF-8 show as escapes."""

    raw: bytes
    """The exact bytes, for `git apply`."""

    @classmethod
    def of(cls, raw: bytes) -> Self:
        patch = cls(raw.decode(errors="backslashreplace"))
        patch.raw = raw
        return patch


def number_of(step: int | Step) -> int:
    return step.step if isinstance(step, Step) else step


def read_step(body: dict[str, Any]) -> Step:
    return Step(
        step=body["step"],
        parent=body["parent"],
        kind=body["kind"],
        status=body["status"],
        started_at=datetime.fromisoformat(body["startedAt"]),
        ended_at=datetime.fromisoformat(body["endedAt"]) if "endedAt" in body else None,
        input=body["input"],
        language=body.get("language"),
        context=body.get("context"),
        user=body.get("user"),
        cwd=body.get("cwd"),
        variables=body.get("variables", []),
        pid=body.get("pid"),
        started_in=body.get("startedIn"),
        stdout=body["stdout"],
        stderr=body["stderr"],
        results=body.get("results", []),
        error=body.get("error"),
        exit_code=body.get("exitCode"),
        files=[_file(file) for file in body["files"]],
        file_count=body["fileCount"],
        files_error=body.get("filesError"),
        connections=[_connection(contact) for contact in body["connections"]],
        overlaps=body.get("overlaps", []),
        running=body.get("running", []),
        truncated=body.get("truncated", []),
        checkpoint=body["checkpoint"],
        checkpoint_note=body.get("checkpointNote"),
        on_branch=body["onBranch"],
    )


def _file(body: dict[str, Any]) -> StepFile:
    return StepFile(
        path=body["path"],
        change=body["change"],
        type=body["type"],
        source=body.get("from"),
        size=body["size"],
        mode=body["mode"],
        omitted=body.get("omitted"),
    )


def _connection(body: dict[str, Any]) -> Connection:
    return Connection(
        protocol=body["protocol"],
        name=body.get("name"),
        address=body.get("address"),
        port=body.get("port"),
        allowed=body["allowed"],
        rule=body["rule"],
        problem=body.get("problem"),
        count=body["count"],
    )
