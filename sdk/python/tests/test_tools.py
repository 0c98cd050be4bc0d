import asyncio
import datetime
import functools
import json
import math
import threading
from collections.abc import Iterator
from typing import Annotated, Literal, NotRequired, TypedDict

import e2b
import httpx
import pytest
from conftest import DEPLOYMENT, URL, Serve, forward

from skerry import AsyncSandbox, CellInterrupted, Sandbox, Tool, describe_tools

WAIT = 90


@pytest.fixture(scope="module")
def box() -> Iterator[Sandbox]:
    with Sandbox(egress=False, url=URL, api_key=DEPLOYMENT["E2B_API_KEY"]) as box:
        yield box


class Place(TypedDict):
    city: str
    floor: NotRequired[int]


def book(
    place: Place,
    nights: Annotated[int, "How long"] = 1,
    guests: "list[str] | None" = None,
    *,
    room: Literal["single", "double"] = "single",
    key: str = "",
):
    """Books a room."""
    return [place["city"], nights, guests, room, key]


def test_schemas() -> None:
    [described] = describe_tools({"book": functools.partial(book, key="secret")})
    assert described["description"] == "Books a room."
    assert described["input_schema"] == {
        "type": "object",
        "properties": {
            "place": {
                "type": "object",
                "properties": {"city": {"type": "string"}, "floor": {"type": "integer"}},
                "required": ["city"],
            },
            "nights": {"type": "integer", "description": "How long"},
            "guests": {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]},
            "room": {"enum": ["single", "double"]},
        },
        "required": ["place"],
        "additionalProperties": False,
    }

    def dated(when: datetime.date): ...

    for tools, mention in [
        ({"a": dated}, "because of when: JSON has no datetime.date"),
        ({"a": lambda *values: 0}, "each argument needs a name"),
        ({"a": 1}, "a function or a Tool"),
        ([book], "by name"),
    ]:
        with pytest.raises(e2b.InvalidArgumentException, match=mention):
            describe_tools(tools)


def test_values_and_errors(box: Sandbox) -> None:
    async def fail():
        raise PermissionError("not yours")

    tools = {
        "book": functools.partial(book, key="secret"),
        "sqrt": math.sqrt,
        "fail": fail,
        "today": lambda: datetime.date.min,
        "huge": lambda: "x" * (9 << 20),
        "nested": lambda: box.run_code("1").text,
        "shell": lambda: box.run_code("echo hi", language="bash").stdout,
        "explicit": Tool(lambda n, admin=False: admin, schema={"properties": {"n": {}}}),
    }
    printed: list[str] = []
    code = "print(book({'city': 'Åre'}, 2, room='double'), sqrt(9), shell().strip(), explicit(1))"
    box.run_code(code, tools=tools, on_stdout=printed.append).check()
    assert printed == ["['Åre', 2, None, 'double', 'secret'] 3.0 hi False\n"]
    code = "(await book({city: 'Åre'}, {guests: ['a']})).join()"
    assert box.run_code(code, language="js", tools=tools).text == "Åre,1,a,single,secret"

    for code, error in {
        "book()": "TypeError: place is required",
        "book({'city': 1})": "place.city must be of type string, and is of type integer",
        "book({'city': ''}, True)": "nights must be of type integer",
        "book({'city': ''}, room='suite')": "room must be one of",
        "book({'city': ''}, key='mine')": "key is not expected",
        "explicit(1, admin=True)": "admin is not expected",
        "fail()": "fail: PermissionError: not yours",
        "today()": "it has run, but its result is not JSON",
        "huge()": "it has run, but its result is over 8 MiB",
        "nested()": "the context that is waiting for it",
    }.items():
        failure = box.run_code(code, tools=tools).error
        assert failure and failure.name == "ToolError" and error in failure.value
    with pytest.raises(e2b.SandboxException, match="letters, digits and underscores"):
        box.run_code("1", tools={"get-weather": book})


def test_calls_run_at_once(box: Sandbox) -> None:
    everyone = threading.Barrier(20, timeout=WAIT)
    cells = {
        "python": "import asyncio; sum(await asyncio.gather(*[meet() for _ in range(20)]))",
        "ts": "(await Promise.all(Array.from({length: 20}, () => meet()))).reduce((a, b) => a + b)",
    }
    for language, code in cells.items():
        result = box.run_code(code, language=language, tools={"meet": lambda: everyone.wait()})
        assert result.check().text == "190"
    together = asyncio.Barrier(20)  # it is tied to the first loop that uses it
    for code in [cells["python"]] * 2:
        assert box.run_code(code, tools={"meet": together.wait}).check().text == "190"

    async def main() -> None:
        barrier, loop = asyncio.Barrier(20), asyncio.get_running_loop()

        async def meet() -> int:
            assert asyncio.get_running_loop() is loop
            return await barrier.wait()

        same = await AsyncSandbox.connect(box.id)
        assert (await same.run_code(cells["python"], tools={"meet": meet})).check().text == "190"

    asyncio.run(main())


def test_a_timeout_says_what_has_run(box: Sandbox) -> None:
    cancelled = threading.Event()

    async def hang() -> None:
        try:
            await asyncio.sleep(WAIT)
        finally:
            cancelled.set()

    failure = box.run_code("hang()", tools={"hang": Tool(hang, timeout=0.1)}).error
    assert failure and "TimeoutError" in failure.value
    assert cancelled.wait(WAIT)

    with pytest.raises(e2b.TimeoutException) as caught:
        box.run_code("step = 1; hang(); step = 2", tools={"hang": hang}, timeout=2)
    assert isinstance(caught.value, CellInterrupted) and caught.value.tool_calls == {"hang": 1}
    assert box.run_code("step").text == "1"


def test_a_pause_says_what_has_run(box: Sandbox) -> None:
    paused = threading.Event()

    def pause() -> None:
        box.pause()
        paused.set()

    with pytest.raises(CellInterrupted, match=r"had called pause \(1\)"):
        box.run_code("step = 1; pause(); step = 2", tools={"pause": pause})
    assert paused.wait(WAIT)
    box.resume()
    assert box.run_code("step").text == "1"


def test_a_sandbox_runs_only_what_was_declared(box: Sandbox, serve: Serve) -> None:
    lines: list[object] = []

    def guest(request: httpx.Request) -> httpx.Response:
        if request.url.path.startswith("/tools/"):
            return httpx.Response(200, text="".join(json.dumps(line) + "\n" for line in lines))
        return forward(request)

    same = Sandbox.connect(box.id, url=serve(guest))
    call = {"type": "tool_call", "id": "1", "name": "wait", "arguments": {}}
    release = threading.Event()
    for lines[:], mention, started in [
        ([{**call, "name": "eval"}], "none of its tools", {}),
        ([{**call, "arguments": []}], "malformed", {}),
        ([call] * 100, "over 2 calls at once", {"wait": 2}),
        ([call], "cut off", {"wait": 1}),
    ]:
        with pytest.raises(CellInterrupted, match=mention) as caught:
            same.run_code("", tools={"wait": lambda: release.wait(WAIT)}, tool_concurrency=2)
        assert caught.value.tool_calls == started
    release.set()
