"""Calls Skerry with a client of Piston's from PyPI, whose default is a public host."""

import os

from ultra_piston import File, PistonClient
from ultra_piston.http_clients import HTTPXClient


class Patient(HTTPXClient):
    """The client's own gives up after 5 s, which a busy host can take."""

    def _get_http_payload(self, endpoint=""):
        return {**super()._get_http_payload(endpoint), "timeout": 90}


url, key = os.environ["E2B_API_URL"], os.environ["E2B_API_KEY"]
assert url.startswith("http://127.0.0.1:"), "E2B_API_URL must point at a local Skerry"
client = PistonClient(api_key=key, base_url=f"{url}/api/v2", rate_limit=0, http_client=Patient)

[bash] = [runtime for runtime in client.get_runtimes() if runtime.language == "bash"]
source = File(content='echo "$1 $(cat)"; exit 3')
result = client.post_execute("sh", bash.version, source, "!", ["hello"], run_timeout=60_000)
print(result.compile, result.run.code, result.run.stdout)
