from pathlib import Path

import e2b
import httpx
import pytest
from conftest import DEPLOYMENT, URL, Serve, Tenant

import skerry
from skerry import AsyncSandbox, Client, Sandbox


@pytest.mark.parametrize("missing", ["SKERRY_URL", "SKERRY_API_KEY"])
def test_needs_url_and_key(missing: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv(missing)
    for call in Sandbox, AsyncSandbox, Client, lambda: Sandbox.connect("sjc1"):
        with pytest.raises(e2b.InvalidArgumentException, match=missing):
            call()


@pytest.mark.parametrize("url", ["", "localhost:1", "ftp://a", URL + "/v2", "https://api.e2b.app"])
def test_refuses_url(url: str) -> None:
    with pytest.raises(e2b.InvalidArgumentException, match="url"):
        Client(url)


def test_e2b_variables(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("SKERRY_URL")
    monkeypatch.delenv("SKERRY_API_KEY")
    monkeypatch.setenv("E2B_API_URL", URL + "/")
    monkeypatch.setenv("E2B_API_KEY", DEPLOYMENT["E2B_API_KEY"])
    monkeypatch.setenv("E2B_DOMAIN", "ports.example")
    with Sandbox() as box:  # the gateway's reply has the last word
        assert box.e2b.get_host(80) == f"80-{box.id}.{DEPLOYMENT['E2B_DOMAIN']}"


def test_ports_are_beside_the_api() -> None:
    assert Client("https://api.skerry.test:8443", "key").config().domain == "skerry.test:8443"


def test_variables_of_another_deployment(
    tenant: Tenant, serve: Serve, monkeypatch: pytest.MonkeyPatch
) -> None:
    other = serve(lambda _: httpx.Response(418))
    for name in "SKERRY_URL", "E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL":
        monkeypatch.setenv(name, other)
    monkeypatch.setenv("E2B_DOMAIN", other.removeprefix("http://"))
    monkeypatch.setenv("E2B_DEBUG", "true")
    monkeypatch.setenv("E2B_API_KEY", "the other's")
    monkeypatch.delenv("SKERRY_API_KEY")
    with pytest.raises(e2b.InvalidArgumentException, match="api_key"):
        Sandbox(url=URL)
    with Sandbox(url=URL, api_key=tenant.key) as box:
        [child] = box.fork()
        assert child.run_code("1 + 1").text == "2"
        assert child.run_command("echo hi").stdout == "hi\n"
        assert len(child.e2b.list().next_items()) == 2
        assert child.e2b.download_url("a").startswith(URL)
        assert child.e2b.get_host(80) == f"80-{child.id}.{DEPLOYMENT['E2B_DOMAIN']}"


def test_both_faces_have_the_same_names() -> None:
    def public(face: type) -> set[str]:
        return {name for name in dir(face) if not name.startswith("_")}

    assert public(Sandbox) == public(AsyncSandbox)


def test_is_marked_as_typed() -> None:
    assert Path(skerry.__file__).with_name("py.typed").exists()
