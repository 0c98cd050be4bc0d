"""Makes calls that succeed and that fail with E2B's SDK, at once, and prints their outcomes."""

import asyncio
import os
import sys

from e2b import AsyncSandbox, Sandbox

assert os.environ["E2B_API_URL"].startswith("http://127.0.0.1:")


async def main(existing: str) -> None:
    outcomes = await asyncio.gather(
        AsyncSandbox.set_timeout(existing, 600),
        asyncio.to_thread(lambda: Sandbox.get_info(existing).sandbox_id),
        asyncio.to_thread(lambda: Sandbox.connect("missing")),
        return_exceptions=True,
    )
    print(*map(repr, outcomes))


asyncio.run(main(sys.argv[1]))
