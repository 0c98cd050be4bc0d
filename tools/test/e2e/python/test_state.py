import time

from e2b import SandboxQuery, SandboxState
from e2b_code_interpreter import Sandbox


def test_forks_keep_variables_and_go_their_own_ways(sandbox):
    sandbox.run_code("x = [1]")
    children = sandbox.fork(count=2, timeout=60)
    for i, child in enumerate(children):
        with child:
            assert child.run_code(f"x.append({i}); x").text == f"[1, {i}]"
    assert sandbox.run_code("x").text == "[1]"


def test_pause_and_resume(sandbox):
    sandbox.run_code("x = 42")
    assert sandbox.pause()
    assert not sandbox.pause()
    assert not sandbox.is_running()
    paused = Sandbox.list(SandboxQuery(state=[SandboxState.PAUSED])).next_items()
    assert [info.sandbox_id for info in paused] == [sandbox.sandbox_id]
    assert Sandbox.connect(sandbox.sandbox_id).run_code("x").text == "42"

    sandbox.files.write("file", "kept")
    sandbox.pause(mode="filesystem")
    sandbox.connect()
    assert sandbox.files.read("file") == "kept"
    assert sandbox.run_code("x").error.name == "NameError"


def test_pause_on_timeout_and_wake_on_traffic():
    with Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as sandbox:
        sandbox.run_code("x = 42")
        sandbox.set_timeout(1)
        deadline = time.monotonic() + 90
        while sandbox.get_info().state != SandboxState.PAUSED:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert not sandbox.is_running()
        assert sandbox.run_code("x").text == "42"


def test_named_snapshots(sandbox):
    sandbox.run_code("x = 42")
    snapshot = sandbox.create_snapshot(name="answer:v1")
    assert snapshot.names == ["answer:v1"]
    assert [s.snapshot_id for s in sandbox.list_snapshots().next_items()] == [snapshot.snapshot_id]
    with Sandbox.create("answer:v1") as clone:
        assert clone.run_code("x").text == "42"
    assert Sandbox.delete_snapshot("answer:v1")
    assert not Sandbox.delete_snapshot(snapshot.snapshot_id)
