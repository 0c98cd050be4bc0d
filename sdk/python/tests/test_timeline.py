import asyncio

import e2b
import pytest

from skerry import AsyncSandbox, Client, Sandbox


def test_steps_are_read_rewound_and_forked():
    with Sandbox(timeline=True) as box:
        box.run_code("x = 1; print('one')")
        box.files.write("a.txt", b"caf\xe9\n")
        box.run_code("x = 2; 1 / 0")
        first, write, last = box.timeline()
        assert (first.step, first.kind, first.stdout, first.exit_code) == (1, "cell", "one\n", 0)
        assert [(f.path, f.change) for f in write.files] == [("/home/user/a.txt", "added")]
        assert last.status == "failed" and "ZeroDivisionError" in last.error
        assert box.step(2) == write
        patch = box.step_diff(write)
        assert "+caf\\xe9\n" in patch and b"+caf\xe9\n" in patch.raw

        box.rewind(first)
        assert box.timeline().current == 1
        assert box.run_code("x").text == "1" and not box.files.exists("a.txt")
        assert [(s.parent, s.on_branch) for s in box.timeline()[2:]] == [(2, False), (1, True)]
        [child] = box.fork(step=last)
        assert child.run_code("x").text == "2"
        with pytest.raises(e2b.NotFoundException, match="no step 99"):
            box.rewind(99)

    assert len(Client().timeline(box.id)) == 4
    assert Client().step_diff(box.id, 2) == patch
    with Sandbox.from_step(box.id, 3) as revived:
        assert revived.run_code("x").text == "2"


def test_the_timeline_with_asyncio():
    async def main():
        async with AsyncSandbox("base", timeline=True) as box:
            await box.run_command("echo one >a")
            assert "+one" in await box.step_diff((await box.timeline())[0])
            await box.rewind(0)
            assert not await box.files.exists("a")
            [child] = await box.fork(step=1)
            assert await child.files.read("a") == "one\n"
        async with await AsyncSandbox.from_step(box.id, 1) as revived:
            assert await revived.files.exists("a")

    asyncio.run(main())
