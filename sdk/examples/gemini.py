"""Gemini runs Python in a sandbox, through its SDK's automatic function calling.

pip install google-genai ./sdk/python
GEMINI_API_KEY=... python gemini.py
"""

from google.genai import Client

from skerry import Sandbox

with Sandbox(egress=False) as box, Client() as client:

    def run_python(code: str) -> str:
        """Runs Python and returns its output. Variables last from one call to the next."""
        return str(box.run_code(code, timeout=60))

    chat = client.chats.create(model="gemini-flash-latest", config={"tools": [run_python]})
    print(chat.send_message("What is the sum of the primes below a million?").text)
