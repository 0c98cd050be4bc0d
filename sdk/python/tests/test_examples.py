"""Runs sdk/examples with their real libraries and a real sandbox. Only the model is scripted."""

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
import pytest
from conftest import DEPLOYMENT, Serve, Tenant

REPO = Path(__file__).parents[3]
FRAMEWORKS = REPO / ".tools" / "frameworks"

# Only a sandbox can print this, and the model's script does not know what it will be.
CODE = "import os; print(os.environ['E2B_SANDBOX_ID'][::-1], 6 * 7)"
COMMAND = f"python3 -c {shlex.quote(CODE)}"
# The same, where only the example's own tools know the second number.
PROGRAM = CODE.replace("6 * 7", "sum(order['total'] for c in customers() for order in orders(c))")
ANSWER = "The sandbox has spoken."

NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
}

Json = dict[str, Any]
# Takes a request and the tool call to make. Gives the reply, and the tool's results so far.
Vendor = Callable[[Json, str, Json], tuple[Json, list[Json]]]


def anthropic(request: Json, tool: str, arguments: Json) -> tuple[Json, list[Json]]:
    last = request["messages"][-1]["content"]
    results = [b for b in last if isinstance(b, dict) and b["type"] == "tool_result"]
    call = {"type": "tool_use", "id": "toolu_1", "name": tool, "input": arguments}
    return {
        "id": f"msg_{len(results)}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [{"type": "text", "text": ANSWER} if results else call],
        "stop_reason": "end_turn" if results else "tool_use",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }, results


def openai(request: Json, tool: str, arguments: Json) -> tuple[Json, list[Json]]:
    results = [item for item in request["input"] if item.get("type") == "function_call_output"]
    call = {
        "type": "function_call",
        "call_id": "1",
        "name": tool,
        "arguments": json.dumps(arguments),
    }
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    return {
        "id": f"resp_{len(results)}",
        "object": "response",
        "status": "completed",
        "model": request["model"],
        "output": [{**(message if results else call), "status": "completed"}],
    }, results


def gemini(request: Json, tool: str, arguments: Json) -> tuple[Json, list[Json]]:
    results = [part for part in request["contents"][-1]["parts"] if "functionResponse" in part]
    part = {"text": ANSWER} if results else {"functionCall": {"name": tool, "args": arguments}}
    content = {"role": "model", "parts": [part]}
    return {"candidates": [{"content": content, "finishReason": "STOP"}]}, results


EXAMPLES: dict[str, tuple[Path | str, Vendor, str, Json]] = {
    "anthropic_tools.py": (FRAMEWORKS / "venv/bin/python", anthropic, "run_python", {"code": CODE}),
    "code_mode.py": (FRAMEWORKS / "venv/bin/python", anthropic, "run_python", {"code": PROGRAM}),
    "gemini.py": (FRAMEWORKS / "venv/bin/python", gemini, "run_python", {"code": CODE}),
    "langchain_agent.py": (
        FRAMEWORKS / "venv/bin/python",
        anthropic,
        "execute",
        {"command": COMMAND},
    ),
    "openai_agents.py": (
        FRAMEWORKS / "openai/bin/python",
        openai,
        "exec_command",
        {"cmd": COMMAND},
    ),
    "vercel_ai.mjs": ("node", anthropic, "run_python", {"code": CODE}),
}


@pytest.mark.parametrize("name", sorted(p.name for p in (REPO / "sdk/examples").glob("[a-z]*.*")))
def test_example(name: str, tenant: Tenant, serve: Serve, tmp_path: Path) -> None:
    program, vendor, tool, arguments = EXAMPLES[name]
    offered: list[object] = []
    received: list[Json] = []
    sandboxes: set[str] = set()

    def model(request: httpx.Request) -> httpx.Response:
        body = json.loads(request.content)
        reply, results = vendor(body, tool, arguments)
        offered.append(body.get("tools"))
        received.extend(results)
        sandboxes.update(tenant.sandboxes())
        return httpx.Response(200, json=reply)

    url = serve(model)
    env = {
        **{name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH")},
        **DEPLOYMENT,
        **NO_TELEMETRY,
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), url),
        **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "scripted"),
        "E2B_API_KEY": tenant.key,
        "HOME": str(tmp_path),
    }
    # Node looks for packages only beside the file.
    shutil.copy(REPO / "sdk/examples" / name, tmp_path)
    (tmp_path / "node_modules").symlink_to(FRAMEWORKS / "node_modules")
    output = subprocess.check_output([program, name], cwd=tmp_path, env=env, text=True, timeout=300)

    [sandbox_id] = sandboxes
    assert f'"name": "{tool}"' in json.dumps(offered[0])
    assert f"{sandbox_id[::-1]} 42" in json.dumps(received)
    assert output.strip() == ANSWER
