"""Starts three regions, forks and rewinds sandboxes in the nearest, kills that, and goes on.

Usage: demo.py PATH_TO_SKERRY
"""

import base64
import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from e2b import SandboxException
from e2b_code_interpreter.code_interpreter_sync import Sandbox

READY_SECONDS = 240
IN_PARIS = {"Skerry-Location": "48.86,2.35"}
EXIT_WAIT_SECONDS = 30
PLOT = Path("demo.png")

LOAD = """
import numpy as np, pandas as pd
days = pd.date_range("2026-01-01", periods=365)
tide = 2.1 + np.sin(np.arange(365) * 2 * np.pi / 14.77) + np.random.normal(0, 0.1, 365)
frame = pd.DataFrame({"metres": tide}, index=days)
frame.shape
"""
DRAW = "frame.plot(title='High tide');"
SPREAD = "round(float(frame.metres.std()), 2)"


@contextlib.contextmanager
def world(skerry: str) -> Iterator[Path]:
    """Runs `skerry dev`, and points this process's SDK at it."""
    with tempfile.TemporaryDirectory(prefix="skerry-demo-") as name:
        folder = Path(name)
        dev = subprocess.Popen(
            [skerry, "dev", "--dir", name, "--listen", "127.0.0.1:0", "--pool", "2"]
        )
        try:
            deadline = time.monotonic() + READY_SECONDS
            while not (folder / "env").exists():
                if dev.poll() is not None or time.monotonic() > deadline:
                    sys.exit("skerry dev did not start")
                time.sleep(0.1)
            for variable in list(os.environ):
                if variable.startswith("E2B_") or variable.lower().endswith("_proxy"):
                    del os.environ[variable]
            for line in (folder / "env").read_text().splitlines():
                variable, _, value = line.removeprefix("export ").partition("=")
                os.environ[variable] = value
            yield folder
        finally:
            dev.terminate()
            dev.wait(timeout=90)


def call(path: str, method: str = "GET") -> tuple[Any, str]:
    """Returns a reply's JSON, and the region that it names."""
    headers = IN_PARIS | {"X-API-Key": os.environ["E2B_API_KEY"]}
    url = os.environ["E2B_API_URL"] + path
    request = urllib.request.Request(url, headers=headers, method=method)
    with urllib.request.urlopen(request, timeout=30) as reply:
        return json.load(reply), reply.headers.get("Skerry-Region", "")


@contextlib.contextmanager
def step(what: str) -> Iterator[None]:
    print(f"\n{what}", flush=True)
    began = time.perf_counter()
    yield
    print(f"  took {(time.perf_counter() - began) * 1000:.0f} ms", flush=True)


def show_regions() -> list[str]:
    regions, _ = call("/regions")
    print("\nThe regions, as seen from Paris:")
    for region in regions:
        state = f"healthy, led by {region['leader']}" if region["healthy"] else "DOWN"
        print(f"  {region['name']}  {region['distanceKm']:6.0f} km  {state}")
    return [region["name"] for region in regions]


def show_place(sandbox: Sandbox, expected_region: str) -> None:
    info, region = call(f"/sandboxes/{sandbox.sandbox_id}")
    print(f"  {sandbox.sandbox_id} runs in {region}")
    if restored := info["durability"].get("restoredFrom"):
        print(f"  it came back from checkpoint {restored['id']} of {restored['takenAt']}")
    else:
        print(f"  its standby is {info['durability']['standby']}")
    if region != expected_region:
        sys.exit(f"it should be in {expected_region}")


def run(sandbox: Sandbox, what: str, code: str) -> Any:
    with step(what):
        execution = sandbox.run_code(code)
    if execution.error or not execution.results:
        sys.exit(f"the cell gave no result: {execution}")
    return execution.results[0]


def hear_of_rewind(sandbox: Sandbox) -> None:
    try:
        with step("The next call waits for the failover, and is told of it"):
            sandbox.run_code("secret")
    except SandboxException as told:
        if "went back in time" not in str(told):
            raise
        print(f"  {told}")
    else:
        sys.exit("it should have been told")


def try_in_forks(parent: Sandbox) -> None:
    windows = 3, 7, 30
    with step(f"Fork it {len(windows)} ways, each to smooth the frame its own way"):
        children = parent.fork(count=len(windows))
    for days, child in zip(windows, children, strict=True):
        if isinstance(child, Exception):
            sys.exit(f"a fork failed: {child}")
        with child:
            spread = child.run_code(f"frame = frame.rolling({days}).mean(); {SPREAD}").text
            print(f"  {child.sandbox_id}: over {days:2} days, the spread is {spread} m")
    print(f"  in the parent it is still {parent.run_code(SPREAD).text} m")


def pause_and_resume(sandbox: Sandbox) -> None:
    with step("Pause it, into the region's store"):
        sandbox.pause()
    with step("Resume it"):
        sandbox.connect()
    spread = run(sandbox, "The frame is still there", SPREAD)
    print(f"  its spread is {spread.text} m")


def show_timeline(skerry: str, *args: str) -> str:
    """Runs `skerry timeline`, and returns what it has printed."""
    print(f"  $ skerry timeline {' '.join(args)}", flush=True)
    printed = subprocess.check_output([skerry, "timeline", *args], text=True, timeout=60)
    print(textwrap.indent(printed, "    "), end="", flush=True)
    return printed


def undo_a_mistake(skerry: str, folder: Path) -> None:
    with Sandbox.create(metadata={"skerry.timeline": "on"}, api_headers=IN_PARIS) as sandbox:
        name = sandbox.sandbox_id
        with step("An agent takes three steps in a sandbox with a timeline, and the last is wrong"):
            sandbox.files.write("tides.csv", "port,metres\nBrest,7.1\nCherbourg,6.4\n")
            sandbox.run_code("rows = open('tides.csv').readlines()")
            sandbox.run_code("rows.clear(); open('tides.csv', 'w').close()")
        show_timeline(skerry, name)
        show_timeline(skerry, "diff", name, "3")
        with step("Rewind to just after step 2"):
            show_timeline(skerry, "rewind", name, "2")
        counts = sandbox.run_code("len(rows), len(list(open('tides.csv')))").text
        print(f"  the variable and the file have {counts} rows again")
        if counts != "(3, 3)":
            sys.exit("both should have 3")
    print("\nThat sandbox has ended. Its timeline still has both branches:")
    show_timeline(skerry, name)
    show_timeline(skerry, "export", name, str(folder / "timeline.db"))


def kill_region(folder: Path, region: str) -> None:
    processes = json.loads((folder / "processes.json").read_text())
    victims = [process for process in processes if process["region"] == region]
    print(f"\nkill -9 {' '.join(process['name'] for process in victims)}")
    handles = [os.pidfd_open(process["pid"]) for process in victims]
    for handle in handles:
        signal.pidfd_send_signal(handle, signal.SIGKILL)
    # A process takes a moment to die. A call that reached it then would fail as in doubt.
    for handle in handles:
        select.select([handle], [], [], EXIT_WAIT_SECONDS)
        os.close(handle)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # so that the world is removed
    with world(sys.argv[1]) as folder:
        nearest, next_nearest, *_ = show_regions()
        with step("Create a durable sandbox, and copy its first checkpoint to another region"):
            sandbox = Sandbox.create(metadata={"skerry.durable": "10s"}, api_headers=IN_PARIS)
        show_place(sandbox, nearest)
        shape = run(sandbox, "One call loads a pandas frame", LOAD)
        print(f"  its shape is {shape.text}")
        plot = run(sandbox, "The next call plots it", DRAW)
        PLOT.write_bytes(base64.b64decode(plot.png))
        print(f"  saved as {PLOT}")
        try_in_forks(sandbox)
        pause_and_resume(sandbox)
        undo_a_mistake(sys.argv[1], folder)

        before = run(
            sandbox,
            "Set a variable in the durable sandbox",
            "secret = np.random.randint(10**9); secret",
        )
        print(f"  secret is {before.text}")
        with step("Checkpoint it, in both regions"):
            call(f"/sandboxes/{sandbox.sandbox_id}/checkpoint", "POST")
        kill_region(folder, nearest)
        hear_of_rewind(sandbox)
        after = run(sandbox, "Ask the same sandbox for that variable", "secret")
        show_place(sandbox, next_nearest)
        print(f"  secret is {after.text}")
        if after.text != before.text:
            sys.exit("it should be the same")
        sandbox.kill()
    print("\nDone. Every process and sandbox has been removed.")


if __name__ == "__main__":
    main()
