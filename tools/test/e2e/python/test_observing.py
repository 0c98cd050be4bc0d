"""Each test runs with the sync client and with the async one."""

import asyncio
import inspect
import uuid
from datetime import timedelta

import e2b
import pytest
from e2b.api import client_async, client_sync
from e2b.api.client.api.sandboxes import get_sandboxes_metrics, get_v_2_sandboxes_sandbox_id_logs

pytestmark = pytest.mark.parametrize("client", [e2b.Sandbox, e2b.AsyncSandbox])


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def generated(client, route, *args, **kwargs):
    """Calls a route that only the SDK's generated layer has."""
    config = e2b.ConnectionConfig()
    if client is e2b.Sandbox:
        return route.sync(*args, client=client_sync.get_api_client(config), **kwargs)
    return await route.asyncio(*args, client=client_async.get_api_client(config), **kwargs)


async def eventually(check):
    for _ in range(300):
        if found := await check():
            return found
        await asyncio.sleep(0.2)
    pytest.fail("still waiting")


def test_list_filters_and_pages(client):
    labels = {"run": uuid.uuid4().hex}

    async def pages(limit=None, order=None, **query):
        listing = client.list(e2b.SandboxQuery(metadata=labels, **query), limit, order=order)
        found = []
        while listing.has_next and len(found) < 9:
            found.append([item.sandbox_id for item in await done(listing.next_items())])
        return found

    async def main():
        paris = {"Skerry-Location": "48.86,2.35"}
        made = [
            await done(client.create(metadata=labels)),
            await done(client.create("small", metadata=labels, api_headers=paris)),
            await done(client.create(metadata=labels)),
        ]
        a, b, c = (sandbox.sandbox_id for sandbox in made)
        started = (await done(made[1].get_info())).started_at
        await done(made[0].pause())

        assert await pages(limit=2) == [[c, b], [a]]
        assert await pages(limit=1, order="asc") == [[a], [b], [c]]
        assert await pages(state=[e2b.SandboxState.PAUSED]) == [[a]]
        assert await pages(template="small") == [[b]]
        assert await pages(started_after=started) == [[c, b]]
        for sandbox in made:
            await done(sandbox.kill())
        assert await pages() == [[]]

    asyncio.run(main())


def test_watchers_git_metrics_and_logs(client):
    async def watch(sandbox):
        """Returns a function that gives the names seen so far."""
        events = []
        if client is e2b.Sandbox:
            handle = sandbox.files.watch_dir("repo", recursive=True)
            return lambda: events.extend(handle.get_new_events()) or [e.name for e in events]
        await sandbox.files.watch_dir("repo", events.append, recursive=True, timeout=0)
        return lambda: [e.name for e in events]

    async def main():
        sandbox = await done(client.create())
        git = sandbox.git
        await done(git.init("repo", initial_branch="main"))
        names = await watch(sandbox)
        await done(sandbox.files.write("repo/sub/a", "b"))

        async def seen():
            return "sub/a" in names()

        await eventually(seen)
        assert not (await done(git.status("repo"))).is_clean
        await done(git.add("repo"))
        await done(git.commit("repo", "first", author_name="A", author_email="a@example.test"))
        await done(git.clone("/home/user/repo", path="copy"))
        assert await done(sandbox.files.read("copy/sub/a")) == "b"

        first = (await done(sandbox.get_metrics()))[0]
        assert (first.cpu_count, first.mem_total, first.disk_total) == (2, 2 << 30, 8 << 30)
        assert await done(sandbox.get_metrics(first.timestamp, first.timestamp)) == [first]
        assert await done(sandbox.get_metrics(end=first.timestamp - timedelta(seconds=1))) == []
        name = sandbox.sandbox_id
        latest = await generated(client, get_sandboxes_metrics, sandbox_ids=[name, "nope"])
        assert list(latest.sandboxes) == [name]
        log = await generated(client, get_v_2_sandboxes_sandbox_id_logs, name, search="(git) ended")
        assert {entry.fields["exitCode"] for entry in log.logs} == {"0"}
        await done(sandbox.kill())

    asyncio.run(main())


def test_options_that_we_lack_say_so(client):
    async def main():
        with pytest.raises(e2b.SandboxException, match="501.*mcp option"):
            await done(client.create(mcp={"duckduckgo": {}}))

    asyncio.run(main())
