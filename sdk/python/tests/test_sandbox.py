import asyncio
import hashlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import e2b
import pytest
from conftest import Tenant, eventually

from skerry import AsyncSandbox, CellError, Change, Client, Sandbox

FIRST_EXAMPLE = """
from skerry import Sandbox
with Sandbox(egress=False, durable="10s") as box:
    box.run_code("x = 21")
    for child in box.fork(3):
        print(child.run_code("print(x * 2)").stdout)
"""

# Prints by how many MiB the transfers raised the process's peak memory.
TRANSFERS = """
import asyncio, resource, skerry

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024

async def main():
    with skerry.Sandbox() as box:
        same = await skerry.AsyncSandbox.connect(box.id)
        before = peak()
        box.download(box.upload("large"), "sync")
        await same.download(await same.upload("large", "again"), "async")
        print(peak() - before)

asyncio.run(main())
"""


@pytest.fixture
def box(tenant: Tenant) -> Iterator[Sandbox]:
    with Sandbox() as box:
        yield box


def python(code: str, cwd: Path) -> str:
    return subprocess.check_output([sys.executable, "-c", code], cwd=cwd, text=True, timeout=300)


def test_first_example(tenant: Tenant, tmp_path: Path) -> None:
    assert python(FIRST_EXAMPLE, tmp_path).split() == ["42"] * 3


def test_options(tenant: Tenant) -> None:
    with Sandbox("base", regions=["fra"], envs={"A": "é b"}, metadata={"job": "7"}) as box:
        assert (box.region, box.runtime) == ("fra", os.getenv("SKERRY_TEST_RUNTIME", "gvisor"))
        info = box.info()
        assert (info.template, info.metadata["job"], info.durability) == ("base", "7", None)
        assert box.run_command("echo $A $B", envs={"B": "c"}).stdout == "é b c\n"
        with pytest.raises(e2b.SandboxException, match="sjc"):
            box.migrate("sjc")
    with pytest.raises(e2b.SandboxException, match="time between checkpoints"):
        Sandbox(durable="often")
    with pytest.raises(e2b.SandboxException, match="skerry.image"):
        Sandbox(image="Not A Reference")
    with pytest.raises(e2b.SandboxException, match="(?s)CPU count.*memory in MB"):
        Sandbox(cpu_count=999, memory_mb=1)
    with pytest.raises(e2b.SandboxException, match="regions"):
        Sandbox(regions=[])
    with pytest.raises(e2b.InvalidArgumentException, match="not both"):
        Sandbox(egress=False, network={"allow_out": ["a.example"]})


@pytest.mark.parametrize(
    ("egress", "allowed"),
    [(True, []), (False, []), ([], []), (["a.test"], ["a.test"]), ("b.test", ["b.test"])],
)
def test_egress(tenant: Tenant, egress: bool | list[str] | str, allowed: list[str]) -> None:
    with Sandbox(egress=egress) as box:
        policy = box.e2b.get_info()
        assert (policy.allow_internet_access is not False) == (egress is True)
        assert (policy.network or {}).get("allow_out", []) == allowed


def test_cells(box: Sandbox, tmp_path: Path) -> None:
    seen: list[str] = []
    cell = box.run_code(
        "import sys; print('a'); print('b', file=sys.stderr); 3", on_stdout=seen.append
    )
    assert (cell.check().stdout, cell.stderr, cell.text) == ("a\n", "b\n", "3")
    assert ("".join(seen), str(cell)) == ("a\n", "a\nb\n3")

    failed = box.run_code("1 / 0")
    assert str(failed).count("ZeroDivisionError") == 1
    with pytest.raises(CellError, match="division by zero"):
        failed.check()
    with pytest.raises(e2b.TimeoutException):
        box.run_code("import time; time.sleep(600)", timeout=0.2)
    with pytest.raises(e2b.CommandExitException) as exited:
        box.run_command("exit 3")
    assert exited.value.exit_code == 3

    plot = box.run_code("import matplotlib.pyplot as plt; plt.plot([1, 2]);")
    paths = plot.save_plots(tmp_path / "new") + plot.save_plots(tmp_path / "new")
    assert [path.name for path in paths] == ["plot-1.png", "plot-2.png"]
    assert paths[0].read_bytes().startswith(b"\x89PNG")


def test_languages(tenant: Tenant) -> None:
    with Sandbox(language="bash") as box:
        box.run_code("x=21").check()
        [child] = box.fork()
        assert child.run_code("echo $((x * 2))").stdout == "42\n"
        assert child.run_code("6 * 7", language="python").text == "42"
        with pytest.raises(CellError):
            child.run_code("false").check()


def test_volumes(tenant: Tenant) -> None:
    client = Client()
    volume = client.Volume.create("data")
    volume.write_file("/a", "kept")
    with Sandbox(volumes={"/mnt/data": "data"}) as box:
        box.run_command("cp /mnt/data/a /mnt/data/b")

    async def read() -> str:
        return await (await client.AsyncVolume.connect(volume.volume_id)).read_file("/b")

    assert asyncio.run(read()) == "kept"
    client.Volume.destroy(volume.volume_id)


def test_interrupt_kills_command(box: Sandbox) -> None:
    def press_ctrl_c(_: str) -> None:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    async def cancelled() -> None:
        same, started = await AsyncSandbox.connect(box.id), asyncio.Queue[str]()
        task = asyncio.create_task(same.run_command("echo; sleep 600", on_stdout=started.put))
        await asyncio.wait_for(started.get(), 90)
        task.cancel()
        await task

    with pytest.raises(KeyboardInterrupt):
        box.run_command("sleep 0.2; echo; sleep 600", on_stdout=press_ctrl_c)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancelled())
    eventually(lambda: not box.commands.list())


def test_files(box: Sandbox, tmp_path: Path) -> None:
    local = tmp_path / "a b é"
    local.write_bytes(b"")
    assert box.upload(local, "data/") == "/home/user/data/a b é"
    box.files.write("data/a b é", b"\x00\xff")
    local.chmod(0o600)
    assert box.download("data/a b é", tmp_path) == local
    assert (local.read_bytes(), local.stat().st_mode & 0o777) == (b"\x00\xff", 0o600)

    with pytest.raises(e2b.FileNotFoundException):
        box.download("missing", local)
    assert (list(tmp_path.iterdir()), local.read_bytes()) == ([local], b"\x00\xff")


def test_large_files_stream(tenant: Tenant, tmp_path: Path) -> None:
    mebibytes = 128
    with open(tmp_path / "large", "wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(mebibytes))
    assert int(python(TRANSFERS, tmp_path)) < mebibytes / 2
    digests = [hashlib.sha256(path.read_bytes()).digest() for path in tmp_path.iterdir()]
    assert digests == digests[:1] * 3


def test_rollback_and_adopt(box: Sandbox) -> None:
    box.run_code("x = 1")
    first = box.snapshot("first")
    [child] = box.fork()
    child.run_code("x = 2; open('model', 'w').close()")
    assert child.diff("@fork", path="/home/user") == [Change("/home/user/model", "added", "file")]

    box.adopt(child)
    child.kill()
    assert (box.run_code("x").text, box.files.exists("model")) == ("2", True)
    assert [s.snapshot_id for s in type(box.e2b).list_snapshots().next_items()] == [first]
    box.pause()
    box.resume()
    assert box.run_code("x").text == "2"

    box.rollback("first")
    diff = box.diff(path="/home/user")
    assert (box.run_code("x").text, diff, diff.truncated) == ("1", [], False)
    box.delete_snapshot(first)
    with pytest.raises(e2b.NotFoundException, match="first"):
        box.rollback("first")


def test_async(tenant: Tenant) -> None:
    async def main() -> None:
        with pytest.raises(RuntimeError, match="await it"):
            await AsyncSandbox().run_code("1")
        async with AsyncSandbox(durable="1h") as box:
            seen: asyncio.Queue[str] = asyncio.Queue()
            await box.run_code("x = 21; print(x, end='')", on_stdout=seen.put)
            await box.run_command("printf b", on_stdout=seen.put)
            assert [seen.get_nowait(), seen.get_nowait()] == ["21", "b"]

            before, after = (await box.info()).durability, (await box.checkpoint()).durability
            assert before and before.checkpoint and after and after.checkpoint
            assert after.checkpoint.taken_at > before.checkpoint.taken_at
            assert (after.survives, after.standby) == ("region", "fra")

            await box.migrate("fra")
            [event] = await box.events()
            assert (event.type, event.source, event.region) == ("moved", "sjc", "fra")
            [child] = await box.fork()
            assert (box.region, child.region) == ("fra", "fra")
            await child.run_code("x *= 2")
            await box.adopt(child)
            await box.pause()
            await box.resume()
            assert (await box.run_code("x")).text == "42"

    asyncio.run(main())
