"""An OpenAI agent gets a shell and files in a sandbox, through that SDK's own E2B client.

pip install 'openai-agents[e2b]'
OPENAI_API_KEY=... python openai_agents.py
"""

import os

from agents import RunConfig, Runner
from agents.extensions.sandbox import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import SandboxAgent, SandboxRunConfig

if not (os.getenv("E2B_API_URL") and os.getenv("E2B_SANDBOX_URL")):
    raise SystemExit("Source Skerry's env file first, or this would call E2B's hosts.")

sandbox = SandboxRunConfig(
    client=E2BSandboxClient(),
    options=E2BSandboxClientOptions(sandbox_type="e2b", allow_internet_access=False),
)
result = Runner.run_sync(
    SandboxAgent(name="Analyst", instructions="Work answers out by running code."),
    "What is the sum of the primes below a million?",
    run_config=RunConfig(sandbox=sandbox),
)
print(result.final_output)
