"""The answers of the routes and fields that Skerry adds to E2B's."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import httpx


@dataclass(frozen=True)
class Checkpoint:
    """A durable sandbox as it was at one moment. Only a failover goes back to one."""

    id: str
    taken_at: datetime


@dataclass(frozen=True)
class Durability:
    """How well a durable sandbox is protected now."""

    survives: Literal["region", "node"]
    standby: str | None
    note: str | None  # why there is no standby, or why it is behind
    checkpoint: Checkpoint | None  # what it would come back from
    restored_from: Checkpoint | None


@dataclass(frozen=True)
class Info:
    id: str
    state: Literal["running", "paused"]
    region: str
    runtime: str
    template: str
    metadata: dict[str, str]
    ends_at: datetime
    durability: Durability | None


@dataclass(frozen=True)
class Event:
    """A move, or a recovery from a checkpoint."""

    type: Literal["moved", "region-lost", "node-lost", "crashed"]
    time: datetime
    source: str  # the region or node that it left
    region: str
    checkpoint: Checkpoint | None
    detail: str | None


@dataclass(frozen=True)
class Change:
    path: str
    change: Literal["added", "changed", "removed"]
    type: Literal["file", "directory", "symlink", "other"]


class Diff(list[Change]):
    """Changes to files. If it is truncated there are more, which a narrower path shows."""

    truncated: bool = False


def read_info(response: httpx.Response) -> Info:
    body = response.json()
    return Info(
        id=body["sandboxID"],
        state=body["state"],
        region=response.headers["Skerry-Region"],
        runtime=response.headers["Skerry-Runtime"],
        template=body["templateID"],
        metadata=body.get("metadata", {}),
        ends_at=datetime.fromisoformat(body["endAt"]),
        durability=_durability(body.get("durability")),
    )


def read_events(response: httpx.Response) -> list[Event]:
    return [
        Event(
            type=event["type"],
            time=datetime.fromisoformat(event["time"]),
            source=event["from"],
            region=event["region"],
            checkpoint=_checkpoint(event.get("checkpoint")),
            detail=event.get("detail"),
        )
        for event in response.json()
    ]


def read_diff(response: httpx.Response) -> Diff:
    body = response.json()
    diff = Diff(Change(c["path"], c["change"], c["type"]) for c in body["changes"])
    diff.truncated = body["truncated"]
    return diff


def _durability(body: dict[str, Any] | None) -> Durability | None:
    if body is None:
        return None
    return Durability(
        survives=body["survives"],
        standby=body.get("standby"),
        note=body.get("note"),
        checkpoint=_checkpoint(body.get("checkpoint")),
        restored_from=_checkpoint(body.get("restoredFrom")),
    )


def _checkpoint(body: dict[str, Any] | None) -> Checkpoint | None:
    return Checkpoint(body["id"], datetime.fromisoformat(body["takenAt"])) if body else None
