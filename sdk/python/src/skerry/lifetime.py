"""Keeps a sandbox alive while a program has it, and ends it with its descendants.

All of this blocks, and AsyncSandbox leaves it to threads: there, neither a busy
event loop nor a cancellation can stop it halfway.
"""

import logging
import threading
import weakref
from collections.abc import Callable, Iterable

import e2b
import httpx
from e2b.api.client_sync import get_api_client

from .client import Client, succeeded
from .records import read_info

# A sandbox with no timeout outlives a program that has crashed, or lost its network, by this.
GRACE_SECONDS = 600
RENEWAL_SECONDS = 60
_REQUEST_SECONDS = 30

_log = logging.getLogger("skerry")


class Lifetime:
    """Renewals stop once neither a sandbox's object nor its parent's Lifetime refers to this."""

    def __init__(self, client: Client, sandbox_id: str) -> None:
        self._client, self._id = client, sandbox_id
        self._lock = threading.Lock()
        self._children: list[Lifetime] = []
        self._stop_renewals: Callable[[], object] = lambda: None
        self.gone = False
        self.shared = False  # other programs may have been given it for the same name
        self.closings = 0  # tells a fork that it has been overtaken

    def hold(self) -> None:
        """Keeps putting off the sandbox's timeout."""
        self.release()
        stop = threading.Event()
        self._stop_renewals = weakref.finalize(self, stop.set)
        args = (self._client, self._id, stop)
        threading.Thread(target=_renew, args=args, name=f"skerry-{self._id}", daemon=True).start()

    def release(self) -> None:
        """Leaves the sandbox to its timeout."""
        self._stop_renewals()

    def add(self, children: Iterable["Lifetime"]) -> None:
        with self._lock:
            self._children = [c for c in self._children if not c.gone or c._children]
            self._children.extend(children)

    def _end_unless_paused(self) -> None:
        if self.gone or self.shared:
            return
        try:
            if read_info(_describe(self._client, self._id)).state == "paused":
                return
            self._client.Sandbox.kill(self._id, request_timeout=_REQUEST_SECONDS)
        except e2b.NotFoundException:
            pass
        self.gone = True


def close(roots: Iterable[Lifetime]) -> None:
    """Ends these sandboxes and their descendants, but for the paused. It tries every one."""
    family = list(roots)
    for member in family:  # which grows
        with member._lock:
            member.closings += 1
            member.release()
            family.extend(member._children)

    failures: dict[str, Exception] = {}
    for member in family:
        try:
            member._end_unless_paused()
        except Exception as error:  # noqa: BLE001 (raised below)
            failures[member._id] = error
    if failures:
        causes = "; ".join(f"{name}: {error}" for name, error in failures.items())
        raise e2b.SandboxException(
            f"these sandboxes may run on until their timeout, unless you close again: {causes}"
        ) from next(iter(failures.values()))


def _renew(client: Client, sandbox_id: str, stop: threading.Event) -> None:
    while not stop.wait(RENEWAL_SECONDS):
        try:
            _extend(client, sandbox_id)
        except e2b.NotFoundException:
            return
        except Exception as error:  # noqa: BLE001 (there is time for more attempts)
            if getattr(error, "status_code", None) != httpx.codes.CONFLICT:  # it is paused
                _log.warning("could not extend the life of sandbox %s: %s", sandbox_id, error)


def _extend(client: Client, sandbox_id: str) -> None:
    """Unlike set_timeout, this keeps a longer timeout, even one that is set meanwhile."""
    http = get_api_client(client.config()).get_httpx_client()
    route, body = f"/sandboxes/{sandbox_id}/refreshes", {"duration": GRACE_SECONDS}
    succeeded(http.post(route, json=body, timeout=_REQUEST_SECONDS))


def _describe(client: Client, sandbox_id: str) -> httpx.Response:
    http = get_api_client(client.config()).get_httpx_client()
    return succeeded(http.get(f"/sandboxes/{sandbox_id}", timeout=_REQUEST_SECONDS))
