"""Claude writes one program that calls your functions, in place of one tool call for each.

The functions run here, with your data and your keys. The sandbox has neither, and no network.

pip install anthropic ./sdk/python
ANTHROPIC_API_KEY=... python code_mode.py
"""

import json
from collections.abc import Callable
from typing import Any

from anthropic import Anthropic, beta_tool

from skerry import Sandbox, describe_tools

TOTALS = {"ada": [12, 9], "grace": [20], "linus": [1]}


def customers() -> list[str]:
    """Lists the names of all customers."""
    return list(TOTALS)


def orders(customer: str) -> list[dict[str, int]]:
    """Lists one customer's orders. Each has a total, in euros."""
    return [{"total": total} for total in TOTALS[customer]]


TOOLS: dict[str, Callable[..., Any]] = {"customers": customers, "orders": orders}

with Sandbox(egress=False) as box:

    def run_python(code: str) -> str:
        """Runs Python and returns its output. Variables last from one call to the next.

        Args:
            code: The code to run.
        """
        return str(box.run_code(code, tools=TOOLS, timeout=60))

    runner = Anthropic().beta.messages.tool_runner(
        model="claude-sonnet-5-6",
        max_tokens=4096,
        max_iterations=10,
        system=f"Your Python code can call these functions: {json.dumps(describe_tools(TOOLS))}",
        tools=[beta_tool(run_python)],
        messages=[{"role": "user", "content": "Which customer has spent the most?"}],
    )
    print("".join(block.text for block in runner.until_done().content if block.type == "text"))
