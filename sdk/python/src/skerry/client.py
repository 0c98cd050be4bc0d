"""Points the official SDK at a deployment. Left to itself, it would call E2B's hosts."""

import os
from typing import Any, TypeVar, cast
from urllib.parse import quote, urlsplit

import e2b
import e2b_code_interpreter
import httpx
from e2b.api import handle_api_exception
from e2b.api.client_sync import get_api_client
from e2b.sandbox_domains import SUPPORTED_SANDBOX_DOMAINS

from .timeline import Pages, Patch, Step, Timeline, number_of

# The server allows 5 minutes for saving a sandbox, and as long for restoring it.
REQUEST_SECONDS = 660

_Volume = TypeVar("_Volume", e2b.Volume, e2b.AsyncVolume)


class Client(e2b_code_interpreter.E2B):
    """The official client: its Sandbox, Volume, Template and Secret all call this deployment.

    url and api_key default to SKERRY_URL and SKERRY_API_KEY, or E2B_API_URL and E2B_API_KEY.
    """

    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        self.url = _checked(_setting("url", url, ["SKERRY_URL", "E2B_API_URL"]))
        # E2B's variables may be for E2B itself, or another deployment, whose key this must not see.
        same = os.environ.get("E2B_API_URL", "").strip().rstrip("/") == self.url
        key_variables = ["SKERRY_API_KEY", "E2B_API_KEY"] if same else ["SKERRY_API_KEY"]
        self._params = e2b.ApiParams(
            api_url=self.url,
            sandbox_url=self.url,
            domain=(same and os.environ.get("E2B_DOMAIN")) or _domain(self.url),
            api_key=_setting("api_key", api_key, key_variables),
            debug=False,
            request_timeout=REQUEST_SECONDS,
        )
        super().__init__(**self._params)
        self.Volume = _with_content_at(self.url, self.Volume)
        self.AsyncVolume = _with_content_at(self.url, self.AsyncVolume)

    def config(self) -> e2b.ConnectionConfig:
        """Returns the settings as the SDK's own HTTP clients take them."""
        return e2b.ConnectionConfig(**self._params)

    def timeline(self, sandbox_id: str) -> Timeline:
        """Lists the steps of any sandbox, also one that is paused or has ended."""
        pages = Pages()
        while pages.query is not None:
            pages.add(self._get(sandbox_id, "/timeline", params=pages.query))
        return pages.timeline

    def step_diff(self, sandbox_id: str, step: int | Step) -> Patch:
        """Returns what one of those steps has changed in files, as a unified diff."""
        return Patch.of(self._get(sandbox_id, f"/timeline/{number_of(step)}/diff").content)

    def _get(self, sandbox_id: str, route: str, **request: Any) -> httpx.Response:
        http = get_api_client(self.config()).get_httpx_client()
        return succeeded(http.get(path_of(sandbox_id) + route, **request))


def path_of(sandbox_id: str) -> str:
    return f"/sandboxes/{quote(sandbox_id, safe='')}"


def succeeded(response: httpx.Response) -> httpx.Response:
    """Returns the response, or raises what the SDK would for it."""
    if response.is_success:
        return response
    missing = response.status_code == httpx.codes.NOT_FOUND
    raise handle_api_exception(response, e2b.NotFoundException if missing else e2b.SandboxException)


def _setting(argument: str, given: str | None, variables: list[str]) -> str:
    value = next(filter(None, map(os.environ.get, variables)), "") if given is None else given
    value = value.strip()  # before the check: the SDK would take its own variable for an empty one
    if not value:
        raise e2b.InvalidArgumentException(
            f"Skerry needs its {argument}: pass {argument}=, set {' or '.join(variables)}, "
            "or use the env file that `skerry serve` and `skerry dev` write"
        )
    return value


def _checked(url: str) -> str:
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc}"
    if parts.scheme not in ("http", "https") or not parts.hostname or url.rstrip("/") != origin:
        raise e2b.InvalidArgumentException(
            f"url must be a gateway's, with no path, such as https://skerry.example; {url!r} is not"
        )
    if any(f".{parts.hostname}".endswith(f".{theirs}") for theirs in SUPPORTED_SANDBOX_DOMAINS):
        raise e2b.InvalidArgumentException(
            f"{url} is E2B's, not a Skerry gateway: pass url= or set SKERRY_URL"
        )
    return origin


def _domain(url: str) -> str:
    """Returns DOMAIN, for the names PORT-ID.DOMAIN of a sandbox's ports."""
    parts = urlsplit(url)
    if parts.hostname in ("127.0.0.1", "::1"):
        return f"localhost:{parts.port}" if parts.port else "localhost"
    return parts.netloc.removeprefix("api.")


def _with_content_at(url: str, volume: type[_Volume]) -> type[_Volume]:
    """The SDK takes the URL of volumes' content from each call or a variable, never a client."""

    def config(self: _Volume, **options: Any) -> Any:
        return volume._get_volume_config(self, **{"api_url": url, **options})

    return cast(type[_Volume], type(volume.__name__, (volume,), {"_get_volume_config": config}))
