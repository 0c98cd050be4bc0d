"""Uses both of Skerry's MCP transports through the official client."""

import base64
import itertools
import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

pytestmark = pytest.mark.anyio

URL, KEY = os.environ["E2B_API_URL"], os.environ["MCP_KEY"]
OTHER_URL, STRANGERS_KEY = os.environ["OTHER_GATEWAY"], os.environ["STRANGERS_KEY"]
SESSIONLESS = "2026-07-28"
PATIENCE = 90


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


class Balancer(httpx2.AsyncHTTPTransport):
    """Sends each request to the next gateway."""

    def __init__(self, urls: Sequence[str]) -> None:
        super().__init__()
        self.ports = itertools.cycle([httpx2.URL(url).port for url in urls])

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        request.url = request.url.copy_with(port=next(self.ports))
        return await super().handle_async_request(request)


@asynccontextmanager
async def over_http(
    query: str = "", key: str = KEY, mode: str = "auto", urls: Sequence[str] = (URL, OTHER_URL)
) -> AsyncIterator[Client]:
    headers = {"Authorization": f"Bearer {key}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, transport=Balancer(urls)) as http,
        Client(streamable_http_client(f"{URL}/mcp{query}", http_client=http), mode=mode) as client,
    ):
        yield client


def over_stdio(*flags: str) -> Client:
    env = {"E2B_API_URL": URL, "E2B_API_KEY": KEY}
    return Client(
        StdioServerParameters(command=os.environ["SKERRY"], args=["mcp", *flags], env=env)
    )


def text_of(result: Any) -> str:
    return "\n".join(part.text for part in result.content if part.type == "text")


async def call(client: Client, tool: str, **arguments: Any) -> Any:
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, text_of(result)
    return result


async def failure(client: Client, tool: str, **arguments: Any) -> str:
    result = await client.call_tool(tool, arguments)
    assert result.is_error, text_of(result)
    return text_of(result)


async def value(client: Client, code: str, **arguments: Any) -> str:
    return text_of(await call(client, "run_code", code=code, **arguments)).split("result:\n")[1][
        :-1
    ]


async def default_id(client: Client) -> str:
    return await value(client, "import os; os.environ['E2B_SANDBOX_ID']")


async def new_sandbox(client: Client) -> str:
    return str((await call(client, "create_sandbox")).structured_content["sandbox_id"])


async def exists(sandbox_id: str) -> bool:
    async with httpx2.AsyncClient(headers={"X-API-Key": KEY}, timeout=PATIENCE) as http:
        status = (await http.get(f"{URL}/sandboxes/{sandbox_id}")).status_code
    assert status in (200, 404)
    return status == 200


async def use_every_tool(client: Client) -> list[str]:
    """Returns the sandboxes that it leaves running."""
    first = text_of(await call(client, "run_code", code="x = 21; print('hi')"))
    assert re.fullmatch(r"\[Started \w+ as your default sandbox.*\]\nhi\n", first)
    assert text_of(await call(client, "run_code", code="x * 2")) == "result:\n42\n"

    plot = await call(client, "run_code", code="import matplotlib.pyplot as p; p.plot([1, 4]);")
    [image] = plot.content
    assert image.mime_type == "image/png" and base64.b64decode(image.data)[:4] == b"\x89PNG"

    long = text_of(await call(client, "run_code", code="print('start', 'é' * 10**6, 'end')"))
    assert re.fullmatch(r"start é+\n\[\.\.\. \d+ bytes left out \.\.\.\]\né+ end\n", long)
    assert len(long) < 30_000
    assert "1 results left out" in text_of(await call(client, "run_code", code="'x' * 9_000_000"))
    raised = await failure(client, "run_code", code="print('before'); 1 / 0")
    assert "before" in raised and "ZeroDivisionError" in raised
    assert await value(client, "const y: number = 6; y * 7", language="typescript") == "42"
    assert "cobol" in await failure(client, "run_code", code="1", language="cobol")
    assert "code" in await failure(client, "run_code")

    ran = await failure(client, "run_command", command="rev; echo oh >&2; exit 3", stdin="abc\n")
    assert ran == "cba\n\nstderr:\noh\n\nexit code 3"
    ran = await failure(client, "run_command", command="kill -TERM $$ #" + "x" * (1 << 20))
    assert ran == "exit code 143 (signal: terminated)"

    binary = bytes(range(256)) * 200
    encoded = base64.b64encode(binary).decode()
    await call(client, "write_file", path="a dir/data", content=encoded, encoding="base64")
    start = await call(client, "read_file", path="a dir/data")
    assert "go on with offset 32768" in text_of(start)
    rest = await call(client, "read_file", path="a dir/data", offset=32768)
    assert b"".join(base64.b64decode(part.content[0].text) for part in (start, rest)) == binary
    await call(client, "write_file", path="note", content="grüß\n")
    assert text_of(await call(client, "read_file", path="note")) == "grüß\n"
    assert "no such file" in await failure(client, "read_file", path="missing")
    assert "/home/user/a dir/data (51200 bytes)" in text_of(
        await call(client, "list_files", depth=2)
    )

    [child] = (await call(client, "fork_sandbox")).structured_content["sandbox_ids"]
    assert await value(client, "x += 1; x", sandbox_id=child) == "22"
    assert await value(client, "x") == "21"
    parent = await default_id(client)
    await call(client, "kill_sandbox", sandbox_id=parent)
    assert "create_sandbox" in await failure(client, "run_code", code="x", sandbox_id=parent)
    anew = await failure(client, "run_code", code="x")  # and not in the fork
    assert "Started" in anew and "NameError" in anew

    made = (await call(client, "create_sandbox", template="base")).structured_content["sandbox_id"]
    listed = (await call(client, "list_sandboxes")).structured_content["sandboxes"]
    ids = [sandbox["sandbox_id"] for sandbox in listed]
    assert ids == [child, await default_id(client), made]
    return ids


async def cancel_calls(client: Client) -> None:
    sandbox = await default_id(client)
    watcher = over_http("?session=watcher", mode=SESSIONLESS)
    cell = "kept = 1; open('began', 'w').close(); import time; time.sleep(600)"
    async with watcher as other:

        async def await_that(condition: str) -> None:
            script = f"until {condition}; do sleep 0.05; done"
            await call(other, "run_command", command=script, sandbox_id=sandbox, timeout_seconds=60)

        for tool, arguments, began in [
            ("run_code", {"code": cell}, "[ -e began ]"),
            ("run_command", {"command": "exec tail -f /dev/null"}, "pgrep -x tail"),
        ]:
            async with anyio.create_task_group() as calls:
                calls.start_soon(client.call_tool, tool, arguments)
                await await_that(began)
                calls.cancel_scope.cancel()
        await await_that("! pgrep -x tail")
    assert await value(client, "kept", timeout_seconds=60) == "1"


async def test_http_across_gateways() -> None:
    async with over_http() as client:
        ids = await use_every_tool(client)
        await cancel_calls(client)  # each cancellation goes to the other gateway
        async with httpx2.AsyncClient(headers={"X-API-Key": KEY}, timeout=PATIENCE) as http:
            [forked] = (
                await http.post(f"{URL}/sandboxes/{ids[0]}/fork", json={"timeout": 300})
            ).json()
    assert not any([await exists(sandbox) for sandbox in ids])
    assert await exists(forked["sandbox"]["sandboxID"])  # the session has not made it


async def test_stdio() -> None:
    async with over_http() as other:
        borrowed = await default_id(other)
        async with over_stdio() as client:
            ids = await use_every_tool(client)
            await cancel_calls(client)
            forked = await call(client, "fork_sandbox", sandbox_id=borrowed)
            ids += forked.structured_content["sandbox_ids"]
        assert not any([await exists(sandbox) for sandbox in ids])
        assert await exists(borrowed)


async def test_an_agent_undoes_its_own_steps() -> None:
    async with over_http() as client:
        await call(client, "run_code", code="x = 1")
        await call(client, "run_code", code="x = 2")
        await call(client, "run_command", command="cat >note", stdin="oops\n")
        timeline = (await call(client, "read_timeline")).structured_content
        assert [(s["step"], s["input"]) for s in timeline["steps"][:2]] == [
            (1, "x = 1"),
            (2, "x = 2"),
        ]
        [wrote] = [s["step"] for s in timeline["steps"] if s.get("changed_files")][-1:]
        assert "+oops" in text_of(await call(client, "read_step", step=wrote))

        assert "Undid step 3 (command" in text_of(await call(client, "rewind_sandbox"))
        assert "no such file" in await failure(client, "read_file", path="note")
        assert "Undid step 2 (cell: x = 2)" in text_of(await call(client, "rewind_sandbox"))
        assert await value(client, "x") == "1"
        [child] = (await call(client, "fork_sandbox", step=2)).structured_content["sandbox_ids"]
        assert await value(client, "x", sandbox_id=child) == "2"
        assert "no step 99" in await failure(client, "rewind_sandbox", step=99)

        mine = await default_id(client)
        await call(client, "rewind_sandbox", step=0)
        assert "no step to undo" in await failure(client, "rewind_sandbox")
    assert not await exists(mine) and not await exists(child)

    async with over_http("?timeline=off") as client:
        assert "no timeline" in await failure(client, "rewind_sandbox")
        assert "x = 2" in text_of(await call(client, "read_step", sandbox_id=mine, step=2))


async def test_sessions_and_tenants_are_apart() -> None:
    async with over_http(urls=[URL]) as one, over_http() as two:
        ids: list[str] = []

        async def first_call() -> None:
            ids.append(await default_id(two))

        async with anyio.create_task_group() as calls:
            for _ in range(4):
                calls.start_soon(first_call)
        assert len(set(ids)) == 1 and await default_id(one) != ids[0]
        await cancel_calls(one)

    async with over_http("?session=shared") as client:
        assert client.protocol_version == SESSIONLESS
        mine = await default_id(client)
        await cancel_calls(client)
    async with over_http("?session=shared", key=STRANGERS_KEY) as stranger:
        assert (await call(stranger, "list_sandboxes")).structured_content["total"] == 0
        for tool, arguments in {
            "run_code": {"code": "kept = 2"},
            "run_command": {"command": "true"},
            "read_file": {"path": "began"},
            "write_file": {"path": "began", "content": "x"},
            "list_files": {},
            "fork_sandbox": {},
            "read_timeline": {},
            "read_step": {"step": 1},
            "rewind_sandbox": {},
            "kill_sandbox": {},
        }.items():
            assert "was not found" in await failure(stranger, tool, sandbox_id=mine, **arguments)
    async with over_http("?session=shared", mode="legacy") as again:
        assert await value(again, "kept") == "1"
    async with over_http("?session=shared") as again:  # the end of a connection has not ended it
        await call(again, "kill_sandbox", sandbox_id=mine)


async def test_clients_without_a_session_share_nothing() -> None:
    async with over_http(mode=SESSIONLESS) as one, over_http(mode=SESSIONLESS) as two:
        tools = {tool.name: tool for tool in (await one.list_tools()).tools}
        assert "list_sandboxes" not in tools
        for name, tool in tools.items():
            required = tool.input_schema.get("required", [])
            assert ("sandbox_id" in required) == (name != "create_sandbox")
            assert "default sandbox" not in tool.model_dump_json()

        mine, theirs = await new_sandbox(one), await new_sandbox(two)
        await call(one, "write_file", path="note", content="mine", sandbox_id=mine)
        assert text_of(await call(one, "read_file", path="note", sandbox_id=mine)) == "mine"
        assert "no such file" in await failure(two, "read_file", path="note", sandbox_id=theirs)
        assert "Call create_sandbox" in await failure(two, "read_file", path="note")
        assert "Call create_sandbox" in await failure(two, "run_code", code="1")
        assert "no session" in await failure(two, "list_sandboxes")
        for sandbox in mine, theirs:
            await call(one, "kill_sandbox", sandbox_id=sandbox)

    async with over_http() as with_session:
        tools = {tool.name: tool for tool in (await with_session.list_tools()).tools}
        assert "list_sandboxes" in tools
        assert tools["run_code"].input_schema["required"] == ["code"]


async def test_only_abandoned_sandboxes_expire() -> None:
    async with over_stdio("--idle=5s") as local, over_http("?idle=5s", mode=SESSIONLESS) as remote:
        held, unused = await default_id(local), await new_sandbox(remote)
        busy = await new_sandbox(remote)
        for tool, arguments in [
            ("run_code", {"code": "import time; time.sleep(600)", "timeout_seconds": 6}),
            ("run_command", {"command": "sleep 600", "timeout_seconds": 1}),
        ]:
            assert "raise timeout_seconds" in await failure(
                remote, tool, sandbox_id=busy, **arguments
            )
        with anyio.fail_after(PATIENCE):
            while await exists(unused):
                await anyio.sleep(0.1)
        assert await default_id(local) == held
