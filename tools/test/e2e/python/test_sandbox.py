import asyncio
import io
import os
import time

import e2b
import pytest


def test_lifecycle():
    labels = {"test": "lifecycle", "a b&c": "50% = é"}
    sandbox = e2b.Sandbox.create(metadata=labels, envs={"A": "b"}, timeout=60)
    info = sandbox.get_info()
    assert (info.metadata, info.template_id, info.memory_mb) == (labels, "base", 2048)
    found = e2b.Sandbox.list(query=e2b.SandboxQuery(metadata=labels)).next_items()
    assert [item.sandbox_id for item in found] == [sandbox.sandbox_id]

    assert e2b.Sandbox.connect(sandbox.sandbox_id).commands.run("echo $A").stdout == "b\n"
    sandbox.set_timeout(900)
    assert (sandbox.get_info().end_at - info.started_at).total_seconds() >= 900

    assert sandbox.is_running()
    assert sandbox.kill()
    assert not sandbox.is_running()
    assert not sandbox.kill()
    with pytest.raises(e2b.NotFoundException):
        e2b.Sandbox.connect(sandbox.sandbox_id)


def test_refusals_become_the_right_exceptions():
    with pytest.raises(e2b.AuthenticationException):
        e2b.Sandbox.create(api_key="e2b_" + "0" * 40)
    with pytest.raises(e2b.SandboxException, match="nope"):
        e2b.Sandbox.create("nope")


def test_location_header():
    with e2b.Sandbox.create(api_headers={"Skerry-Location": "48.86,2.35"}) as sandbox:
        assert sandbox.sandbox_id.startswith("fra")
        assert sandbox.commands.run("echo bonjour").stdout == "bonjour\n"


def test_commands(sandbox):
    result = sandbox.commands.run("echo $X; pwd; id -un", envs={"X": "✓"}, cwd="/tmp", user="root")
    assert result.stdout == "✓\n/tmp\nroot\n"
    with pytest.raises(e2b.CommandExitException) as failure:
        sandbox.commands.run("echo oh >&2; exit 7")
    assert (failure.value.exit_code, failure.value.stderr) == (7, "oh\n")

    cat = sandbox.commands.run("cat", background=True, stdin=True)
    sandbox.commands.send_stdin(cat.pid, "typed\n")
    assert cat.pid in [process.pid for process in sandbox.commands.list()]
    sandbox.commands.close_stdin(cat.pid)
    assert cat.wait().stdout == "typed\n"


def test_long_commands_and_signals(sandbox):
    text = "x" * 1_000_000
    result = sandbox.commands.run(f"echo {text} $LONG | wc -c", envs={"LONG": text})
    assert result.stdout == "2000002\n"
    with pytest.raises(e2b.CommandExitException) as failure:
        sandbox.commands.run("kill -TERM $$")
    assert (failure.value.exit_code, failure.value.error) == (143, "signal: terminated")


def test_output_is_streamed(sandbox):
    # The command can end only if its first line arrives while it runs.
    result = sandbox.commands.run(
        "echo first; until [ -e seen ]; do sleep 0.05; done",
        on_stdout=lambda _: sandbox.files.write("seen", ""),
    )
    assert result.stdout == "first\n"


def sleepers(sandbox):
    return sandbox.commands.run("pgrep -cx sleep || true").stdout.strip()


def eventually(check):
    deadline = time.monotonic() + 30
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_kill_and_deadline_end_the_whole_tree(sandbox):
    tree = "setsid sleep 600 & (sudo sleep 600 &); sleep 600"
    job = sandbox.commands.run(tree, background=True)
    eventually(lambda: sleepers(sandbox) == "3")
    assert job.kill()
    eventually(lambda: sleepers(sandbox) == "0")
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run(tree, timeout=1)
    eventually(lambda: sleepers(sandbox) == "0")

    sandbox.commands.run("sleep 600 &")
    eventually(lambda: sleepers(sandbox) == "1")


def test_forgotten_commands(sandbox):
    ended = sandbox.commands.run("sleep 1; echo done; exit 4", background=True, timeout=0)
    running = sandbox.commands.run("sleep 600", background=True, timeout=0)
    ended.disconnect()
    running.disconnect()
    time.sleep(65)  # past the SDK's deadline, its keepalive, and the guest link's patience

    again = e2b.Sandbox.connect(sandbox.sandbox_id)
    assert [process.pid for process in again.commands.list()] == [running.pid]
    with pytest.raises(e2b.CommandExitException) as failure:
        again.commands.connect(ended.pid).wait()
    assert (failure.value.exit_code, failure.value.stdout) == (4, "done\n")


def test_terminal(sandbox):
    terminal = sandbox.pty.create(e2b.PtySize(rows=24, cols=80))
    sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=30, cols=100))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    screen = bytearray()
    assert terminal.wait(on_pty=screen.extend).exit_code == 0
    assert b"30 100" in screen


def test_files(sandbox):
    data = os.urandom(5 << 20)
    odd = "dir/a b&c=%41;é.bin"
    assert sandbox.files.write(odd, io.BytesIO(data)).path == "/home/user/" + odd
    assert sandbox.files.read(odd, format="bytes") == data
    sandbox.files.write_files([{"path": "dir/x", "data": "x"}, {"path": "dir/y", "data": ""}])
    sandbox.files.rename("dir/x", "dir/z")
    sandbox.files.remove(odd)
    assert [(f.name, f.size) for f in sandbox.files.list("dir")] == [("y", 0), ("z", 1)]
    assert not sandbox.files.make_dir("dir")
    with pytest.raises(e2b.NotFoundException):
        sandbox.files.read("missing")

    watch = sandbox.files.watch_dir("dir")
    sandbox.commands.run("touch dir/new")
    eventually(lambda: "new" in [event.name for event in watch.get_new_events()])
    watch.stop()


def test_a_refused_upload_says_why(sandbox):
    with e2b.Sandbox.create("small") as small, pytest.raises(e2b.NotEnoughSpaceException):
        small.files.write("large", bytes(200 << 20))
    sandbox.kill()
    with pytest.raises(e2b.SandboxException, match="not found"):
        sandbox.files.write("late", bytes(50 << 20))


def test_async_client():
    async def use(n):
        async with await e2b.AsyncSandbox.create() as sandbox:
            await sandbox.files.write("n", str(n))
            return (await sandbox.commands.run("cat n")).stdout

    async def together():
        return await asyncio.gather(*map(use, range(4)))

    assert asyncio.run(together()) == ["0", "1", "2", "3"]
