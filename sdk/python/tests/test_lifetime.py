import asyncio
import gc
import threading
from datetime import UTC, datetime, timedelta

import e2b
import httpx
import pytest
from conftest import Serve, Tenant, eventually, forward

from skerry import AsyncSandbox, Sandbox, lifetime


def renewed(sandbox_id: str) -> bool:
    return any(thread.name == f"skerry-{sandbox_id}" for thread in threading.enumerate())


def test_error_ends_grandchildren(tenant: Tenant) -> None:
    with pytest.raises(KeyboardInterrupt), Sandbox() as box:
        [child] = box.fork()
        child.fork()
        child.kill()
        box.fork()
        assert len(tenant.sandboxes()) == 3
        raise KeyboardInterrupt
    assert tenant.sandboxes() == {}


def test_paused_outlasts_its_block(tenant: Tenant) -> None:
    with Sandbox() as box:
        box.run_code("x = 21")
        box.fork()
        box.pause()
    assert tenant.sandboxes() == {box.id: "paused"}
    with Sandbox.connect(box.id) as again:
        assert again.run_code("x").text == "21"
    with pytest.raises(e2b.SandboxNotFoundException):
        Sandbox.connect(box.id)


def test_named_outlasts_its_block(tenant: Tenant) -> None:
    with Sandbox(name="shared") as box:
        box.fork()
    assert tenant.sandboxes() == {box.id: "running"}
    assert Sandbox(name="shared", timeout=60).id == box.id
    with Sandbox.connect("shared") as again:
        assert again.id == box.id
    assert tenant.sandboxes() == {}


def test_fork_is_all_or_nothing(tenant: Tenant) -> None:
    tenant.limit(sandboxes=2)
    with Sandbox() as box:
        with pytest.raises(e2b.RateLimitException, match="Only 1 of 3"):
            box.fork(3)
        assert list(tenant.sandboxes()) == [box.id]


def test_failed_kill_spares_no_other(tenant: Tenant, serve: Serve) -> None:
    stuck: set[str] = set()

    def gateway(request: httpx.Request) -> httpx.Response:
        if request.method == "DELETE" and request.url.path.split("/")[-1] in stuck:
            return httpx.Response(500, json={"code": 500, "message": "stuck"})
        return forward(request)

    with (
        pytest.raises(ValueError, match="(?s)the user's.*stuck"),
        Sandbox(url=serve(gateway)) as box,
    ):
        stuck |= {box.id, box.fork(2)[0].id}
        raise ValueError("the user's own")
    assert set(tenant.sandboxes()) == stuck
    with pytest.raises(e2b.SandboxException, match=box.id):
        box.close()
    stuck.clear()
    box.close()


def test_repeated_create_makes_one(tenant: Tenant, serve: Serve) -> None:
    lost: list[str] = []

    def gateway(request: httpx.Request) -> httpx.Response:
        response = forward(request)
        if lost:
            return response
        lost.append(response.json()["sandboxID"])
        return httpx.Response(504)

    with Sandbox(url=serve(gateway)) as box:
        assert list(tenant.sandboxes()) == lost == [box.id]


def test_cancelled_twice(tenant: Tenant, serve: Serve) -> None:
    killing, go_on = threading.Event(), threading.Event()

    def gateway(request: httpx.Request) -> httpx.Response:
        if request.method == "DELETE":
            killing.set()
            go_on.wait(90)
        return forward(request)

    async def job(forked: asyncio.Event) -> None:
        async with AsyncSandbox(url=serve(gateway)) as box:
            await box.fork()
            forked.set()
            await asyncio.sleep(600)

    async def main() -> None:
        task = asyncio.create_task(job(forked := asyncio.Event()))
        await asyncio.wait_for(forked.wait(), 90)
        task.cancel()
        await asyncio.to_thread(killing.wait, 90)
        task.cancel()
        go_on.set()
        await asyncio.wait([task])
        assert task.cancelled() and tenant.sandboxes() == {}

    asyncio.run(main())


def test_closed_during_fork(tenant: Tenant, serve: Serve) -> None:
    def gateway(request: httpx.Request) -> httpx.Response:
        response = forward(request)
        if request.url.path.endswith("/fork"):
            box.close()
        return response

    box = Sandbox(url=serve(gateway))
    with pytest.raises(e2b.SandboxException, match="closed during its fork"):
        box.fork()
    assert tenant.sandboxes() == {}


def test_lives_while_held(tenant: Tenant, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(lifetime, "RENEWAL_SECONDS", 0.1)
    with Sandbox() as box:
        [child] = box.fork()
        for held in box, child:
            first = held.info().ends_at
            eventually(lambda held=held, first=first: held.info().ends_at > first)

        child.set_timeout(100)
        eventually(lambda: not renewed(child.id))
        box.set_timeout(86400)

        # Another client neither shortens its life, nor prolongs it once it has let go.
        other, start = Sandbox.connect(box.id), datetime.now(UTC)
        eventually(lambda: datetime.now(UTC) - start > timedelta(seconds=0.5))
        assert renewed(box.id) and box.info().ends_at - start > timedelta(hours=23)
        del other
        gc.collect()
        eventually(lambda: not renewed(box.id))

        assert box.fork()[0].info().ends_at - start > timedelta(hours=23)


def test_renewals_outlast_refusals(
    tenant: Tenant, serve: Serve, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    monkeypatch.setattr(lifetime, "RENEWAL_SECONDS", 0.1)
    refusals = [(409, "being paused"), (500, "broken")]

    def gateway(request: httpx.Request) -> httpx.Response:
        if refusals and request.url.path.endswith("/refreshes"):
            code, message = refusals.pop(0)
            return httpx.Response(code, json={"code": code, "message": message})
        return forward(request)

    with Sandbox(url=serve(gateway)) as box:
        first = box.info().ends_at
        eventually(lambda: not refusals and box.info().ends_at > first)
    assert "broken" in caplog.text and "being paused" not in caplog.text
