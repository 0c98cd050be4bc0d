"""Makes one kind of call into each of some sandboxes that have gone back in time."""

import os
import re
import sys

from e2b import SandboxException
from e2b_code_interpreter import Sandbox

assert os.environ["E2B_API_URL"].startswith("http://127.0.0.1:")
assert os.environ["E2B_SANDBOX_URL"].startswith("http://127.0.0.1:")

CALLS = [
    lambda box: box.commands.run("true"),
    lambda box: box.run_code("1"),
    lambda box: box.files.read("/etc/passwd"),
    lambda box: box.files.write("/tmp/large", b"x" * (1 << 20)),
    lambda box: box.files.exists("/tmp"),
    lambda box: box.files.make_dir("/tmp/made"),
]

for call, sandbox_id in zip(CALLS, sys.argv[1:], strict=True):
    box = Sandbox.connect(sandbox_id)
    assert box.is_running()
    try:
        call(box)
    except SandboxException as error:
        assert re.search(r"went back in time to its state of \d{4}-\d\d-\d\dT", str(error)), error
    else:
        sys.exit(f"{sandbox_id} was not told")
    assert call(box) is not False
print("all were told")
