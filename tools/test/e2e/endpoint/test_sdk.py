"""The official SDK over TLS, given only a domain and a key."""

import io
import os
import random
import re
import urllib.request
from collections.abc import Iterator

import e2b
import pytest
from e2b_code_interpreter import Sandbox

# Without this, the SDK would call public hosts.
assert re.fullmatch(r"skerry\.test:\d+", os.environ["E2B_DOMAIN"])
assert not any(name.startswith("E2B_") and name.endswith("_URL") for name in os.environ)


@pytest.fixture(scope="module")
def sandbox() -> Iterator[Sandbox]:
    with Sandbox.create() as created:
        yield created


def test_streams(sandbox: Sandbox) -> None:
    assert sandbox.run_code("6 * 7").text == "42"
    waiting = sandbox.commands.run("read line; echo $line", background=True, stdin=True)
    assert sandbox.commands.run("seq 100000").stdout.split()[-1] == "100000"
    sandbox.commands.send_stdin(waiting.pid, "heard\n")
    assert waiting.wait().stdout == "heard\n"

    screen: list[bytes] = []
    terminal = sandbox.pty.create(e2b.PtySize(rows=30, cols=100))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=screen.append)
    assert b"30 100" in b"".join(screen)


def test_files(sandbox: Sandbox) -> None:
    data = random.randbytes(5 << 20)
    sandbox.files.write("large", io.BytesIO(data))
    assert sandbox.files.read("large", format="bytes") == data
    with urllib.request.urlopen(sandbox.download_url("large")) as signed:
        assert signed.read() == data


def test_refusals_reach_a_client_that_is_sending(sandbox: Sandbox) -> None:
    with pytest.raises(e2b.AuthenticationException):
        sandbox.files.write("large", bytes(40 << 20), user="nobody-at-all")
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40, envs={"A": "a" * 100_000})


def test_ports_have_their_own_domain(sandbox: Sandbox) -> None:
    assert sandbox.get_host(80).startswith(f"80-{sandbox.sandbox_id}.boxes.test:")


def test_volumes() -> None:
    volume = e2b.Volume.create("python")
    volume.write_file("/a", "content")
    assert volume.read_file("/a") == "content"
    e2b.Volume.destroy(volume.volume_id)
