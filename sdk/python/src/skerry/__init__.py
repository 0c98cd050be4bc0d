"""Skerry's sandboxes, as a thin layer on the official E2B SDK.

Errors are that SDK's exceptions, but for CellError.
"""

from .client import Client
from .execution import CellError, Execution
from .records import Change, Checkpoint, Diff, Durability, Event, Info
from .sandbox import AsyncSandbox, Sandbox

__all__ = [
    "AsyncSandbox",
    "CellError",
    "Change",
    "Checkpoint",
    "Client",
    "Diff",
    "Durability",
    "Event",
    "Execution",
    "Info",
    "Sandbox",
]
