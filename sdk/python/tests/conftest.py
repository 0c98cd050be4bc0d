"""These tests need a Skerry with the regions sjc and fra. tools/test/e2e starts one."""

import http.server
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import e2b
import httpx
import pytest

import skerry

DEPLOYMENT = {name: value for name, value in os.environ.items() if name.startswith("E2B_")}
URL = DEPLOYMENT.get("E2B_API_URL", "")

Responder = Callable[[httpx.Request], httpx.Response]
Serve = Callable[[Responder], str]


def pytest_configure() -> None:
    if not URL.startswith("http://127.0.0.1:"):
        raise pytest.UsageError("E2B_API_URL must point at a local Skerry; run `make e2e`")
    with open("/proc/net/route") as routes:
        if any(line.split()[1] == "00000000" for line in routes):
            raise pytest.UsageError("these tests run only with no route out; run `make e2e`")


@pytest.fixture(autouse=True)
def only_url_and_key(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in DEPLOYMENT:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SKERRY_URL", URL)
    monkeypatch.setenv("SKERRY_API_KEY", DEPLOYMENT["E2B_API_KEY"])


class Tenant:
    """A tenant of one test's own, so that it can see what it has left behind."""

    def __init__(self) -> None:
        self.name = f"t{uuid.uuid4().hex[:12]}"
        self.key: str = self._admin("POST", "/admin/keys", tenant=self.name).json()["key"]

    def _admin(self, method: str, path: str, **body: object) -> httpx.Response:
        headers = {"X-API-Key": os.environ["SKERRY_ADMIN_KEY"]}
        response = httpx.request(method, URL + path, json=body, headers=headers, timeout=60)
        return response.raise_for_status()

    def limit(self, sandboxes: int) -> None:
        self._admin("PUT", f"/admin/tenants/{self.name}", maxSandboxes=sandboxes)

    def sandboxes(self) -> dict[str, str]:
        listed: list[e2b.SandboxInfo] = skerry.Client(URL, self.key).Sandbox.list().next_items()
        return {sandbox.sandbox_id: sandbox.state.value for sandbox in listed}


@pytest.fixture
def tenant(only_url_and_key: None, monkeypatch: pytest.MonkeyPatch) -> Iterator[Tenant]:
    tenant = Tenant()
    monkeypatch.setenv("SKERRY_API_KEY", tenant.key)
    yield tenant
    left = tenant.sandboxes()
    for sandbox_id in left:
        skerry.Client(URL, tenant.key).Sandbox.kill(sandbox_id)
    assert not left


@pytest.fixture
def serve() -> Iterator[Serve]:
    """Starts HTTP servers on loopback, and gives their URLs."""
    servers: list[http.server.HTTPServer] = []

    def start(respond: Responder) -> str:
        class Handler(http.server.BaseHTTPRequestHandler):
            def answer(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                headers = self.headers.items()
                reply = respond(
                    httpx.Request(self.command, self.path, headers=headers, content=body)
                )
                self.send_response_only(reply.status_code)
                for name, value in reply.headers.items():
                    if name != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.content)

            do_GET = do_POST = do_DELETE = answer

        servers.append(server := http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def forward(request: httpx.Request) -> httpx.Response:
    """Passes a request on to Skerry."""
    url = URL + request.url.raw_path.decode()
    return httpx.request(
        request.method, url, headers=request.headers, content=request.content, timeout=60
    )


def eventually(done: Callable[[], object]) -> None:
    deadline = time.monotonic() + 90
    while not done():
        assert time.monotonic() < deadline
        time.sleep(0.05)
