import httpx
from e2b import Sandbox, Secret


def test_network_options_come_back():
    secret = Secret.create("python-key", "value")
    rule = {"transform": {"headers": {"A": Secret.fill(secret), "B": "literal"}}}
    network = {"allow_out": ["a.test"], "rules": {"a.test": [rule]}, "allow_public_traffic": False}
    with Sandbox.create(allow_internet_access=False, network=network) as sandbox:
        info = sandbox.get_info()
        assert info.allow_internet_access is False
        assert info.network["allow_out"] == ["a.test"]
        assert info.network["rules"]["a.test"][0]["transform"]["headers"] == {
            "A": "${e2b.secrets.python-key}",
            "B": "[redacted]",
        }
        sandbox.update_network({"deny_out": ["192.0.2.0/24"], "dns_servers": []})
        network = sandbox.get_info().network
        assert network["deny_out"] == ["192.0.2.0/24"]
        assert network["allow_public_traffic"] is False
        assert "rules" not in network
    assert [s.name for s in Secret.list().next_items()] == ["python-key"]
    assert Secret.destroy("python-key")
    assert not Secret.exists("python-key")


def test_signed_urls(sandbox):
    with httpx.Client(trust_env=False) as web:
        web.post(sandbox.upload_url("a b.txt"), files={"file": b"signed"}).raise_for_status()
        url = sandbox.download_url("a b.txt", use_signature_expiration=60)
        assert web.get(url).text == "signed"
