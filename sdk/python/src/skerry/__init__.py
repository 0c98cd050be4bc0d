"""Skerry's sandboxes, as a thin layer on the official E2B SDK.

Errors are that SDK's exceptions, but for CellError and CellInterrupted.
"""

from .client import Client
from .execution import CellError, Execution
from .records import Change, Checkpoint, Diff, Durability, Event, Info
from .sandbox import AsyncSandbox, Sandbox
from .timeline import Connection, Patch, Step, StepFile, Timeline
from .toolcalls import CellInterrupted
from .tools import Tool, describe_tools

__all__ = [
    "AsyncSandbox",
    "CellError",
    "CellInterrupted",
    "Change",
    "Checkpoint",
    "Client",
    "Connection",
    "Diff",
    "Durability",
    "Event",
    "Execution",
    "Info",
    "Patch",
    "Sandbox",
    "Step",
    "StepFile",
    "Timeline",
    "Tool",
    "describe_tools",
]
