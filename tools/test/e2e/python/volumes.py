"""Volumes through the official SDK. TestVolumes names this file, so it is not collected twice."""

import asyncio
import io
import os

import pytest
from e2b import (
    AsyncSandbox,
    AsyncVolume,
    Sandbox,
    Volume,
    VolumeException,
    VolumeNotFoundException,
    VolumePathNotFoundException,
)

assert os.environ["E2B_VOLUME_API_URL"].startswith("http://127.0.0.1:")


def test_content():
    volume = Volume.connect(Volume.create("python").volume_id)
    assert [v.name for v in Volume.list()] == ["python"]
    assert volume.make_dir("/a/b", force=True, mode=0o750).mode == 0o750
    data = os.urandom(3 << 20)
    assert volume.write_file("/a/b/ü ?.bin", io.BytesIO(data), uid=0).size == len(data)
    assert b"".join(volume.read_file("a/b/ü ?.bin", format="stream")) == data
    assert [e.path for e in volume.list("/a", depth=2)] == ["/a/b", "/a/b/ü ?.bin"]

    volume.write_file("/note", "first", mode=0o600)
    assert volume.write_file("/note", "second").mode == 0o600
    with pytest.raises(VolumeException, match="exists"):
        volume.write_file("/note", "third", force=False)
    assert volume.read_file("/note") == "second"
    assert volume.update_metadata("/note", gid=7).gid == 7
    with pytest.raises(VolumePathNotFoundException):
        volume.write_file("/missing/note", "x")
    volume.remove("/a")
    assert not volume.exists("/a/b")

    assert Volume.destroy(volume.volume_id)
    assert not Volume.destroy(volume.volume_id)
    with pytest.raises(VolumeNotFoundException):
        Volume.get_info(volume.volume_id)


def test_files_outlive_a_sandbox():
    async def run():
        volume = await AsyncVolume.create("async")
        await volume.write_file("/in", "21")
        box = await AsyncSandbox.create("base", volume_mounts={"/data": volume})
        mounts = [{"name": "async", "path": "/data"}]
        assert (await box.get_info()).volume_mounts == mounts
        assert [s.volume_mounts for s in Sandbox.list().next_items()] == [mounts]
        await box.commands.run("echo -n $(($(cat in) * 2)) >out", cwd="/data")
        await box.files.write("/data/up/loaded", "by the daemon")
        await box.kill()
        assert await volume.read_file("/out") == "42"
        assert await volume.read_file("/up/loaded") == "by the daemon"
        assert await AsyncVolume.destroy(volume.volume_id)

    asyncio.run(run())
