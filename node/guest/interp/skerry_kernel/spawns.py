"""Notices when a cell starts a process, which spares the daemon a search after every cell."""

import functools
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any


class Spawns:
    def __init__(self) -> None:
        # The processes that there were ahead of the first spawn since this was last set to None.
        self.before: list[int] | None = None
        os.register_at_fork(before=self._note)
        # An audit hook would see them all, but slows down id(), and so copy and pickle.
        for module, name in [
            (os, "system"),
            (os, "posix_spawn"),
            (os, "posix_spawnp"),
            (subprocess, "_fork_exec"),
            (import_module("_posixsubprocess"), "fork_exec"),
        ]:
            if spawn := getattr(module, name, None):
                setattr(module, name, self._noted(spawn))

    def _noted(self, spawn: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(spawn)
        def noted(*args: Any, **kwargs: Any) -> Any:
            self._note()
            return spawn(*args, **kwargs)

        noted.__module__ = "os"  # where pickle finds those that a user can name
        return noted

    def _note(self) -> None:
        if self.before is None:
            with suppress(OSError):
                self.before = [int(name) for name in os.listdir("/proc") if name.isdigit()]
