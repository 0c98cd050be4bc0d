"""A LangChain agent gets a shell and files in a sandbox, through langchain-e2b.

pip install langchain-e2b ./sdk/python
ANTHROPIC_API_KEY=... python langchain_agent.py
"""

from deepagents import create_deep_agent
from langchain_e2b import E2BSandbox

from skerry import Sandbox

with Sandbox(egress=False) as box:
    agent = create_deep_agent("anthropic:claude-sonnet-5-6", backend=E2BSandbox(sandbox=box.e2b))
    question = "What is the sum of the primes below a million?"
    state = agent.invoke({"messages": [{"role": "user", "content": question}]})
    print(state["messages"][-1].text)
