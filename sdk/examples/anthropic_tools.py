"""Claude runs Python in a sandbox, through the Anthropic SDK's tool runner.

pip install anthropic ./sdk/python
ANTHROPIC_API_KEY=... python anthropic_tools.py
"""

from anthropic import Anthropic, beta_tool

from skerry import Sandbox

with Sandbox(egress=False) as box:

    def run_python(code: str) -> str:
        """Runs Python and returns its output. Variables last from one call to the next.

        Args:
            code: The code to run.
        """
        return str(box.run_code(code, timeout=60))

    runner = Anthropic().beta.messages.tool_runner(
        model="claude-sonnet-5-6",
        max_tokens=4096,
        max_iterations=10,
        tools=[beta_tool(run_python)],
        messages=[{"role": "user", "content": "What is the sum of the primes below a million?"}],
    )
    print("".join(block.text for block in runner.until_done().content if block.type == "text"))
