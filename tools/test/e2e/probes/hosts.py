"""Uses E2B's SDK with only the API's URL and key, and prints where each call went and how."""

import os
import re
from collections.abc import Callable

from e2b import Volume
from e2b_code_interpreter import Sandbox

assert os.environ["SKERRY_TEST_ISOLATED"], "run this only where nothing can leave"
assert sorted(filter(re.compile("E2B_").match, os.environ)) == ["E2B_API_KEY", "E2B_API_URL"]


def report(what: str, url: str, call: Callable[[], object]) -> None:
    try:
        call()
        print(what, url, "worked")
    except Exception as error:  # noqa: BLE001 (the test judges the outcome)
        print(what, url, "failed:", repr(error))


def try_sandbox(what: str, box: Sandbox) -> None:
    url = box.envd_api_url.replace(box.sandbox_id, "ID")
    report(what, url, lambda: box.files.write("a", "b"))


def try_volume(what: str, volume: Volume) -> None:
    report(what, volume._get_volume_config().api_url, lambda: volume.write_file("/a", "b"))


with Sandbox.create("base") as box:
    try_sandbox("create", box)
    [child] = box.fork()
    assert isinstance(child, Sandbox)
    try_sandbox("fork", child)
    child.pause()
    try_sandbox("resume", Sandbox.connect(child.sandbox_id))
    child.kill()

volume = Volume.create("by-url-from-python")
try_volume("volume", volume)
try_volume("volume-again", Volume.connect(volume.volume_id))
Volume.destroy(volume.volume_id)
