"""The kernel's start-up and request loop."""

import faulthandler
import os
import site
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from json import dumps
from typing import Any, NoReturn

from .background import Background, loop_module
from .channel import Channel, ChannelClosed
from .interrupts import Interrupts
from .lines import count_line, error_line, format_traceback
from .randomness import Generators
from .shell import Shell
from .spawns import Spawns
from .stdio import StandardStream, make_print_write_once

_CHANNEL_FD = 3


class Kernel:
    def __init__(self) -> None:
        self._channel = Channel(_CHANNEL_FD)
        self._interrupts = Interrupts()
        self._streams = StandardStream("stdout", 1), StandardStream("stderr", 2)
        self._generators = Generators()
        self._shell = Shell.create(self._channel, self._interrupts)
        self._spawns = Spawns()
        self._lingered = 0.0

    def serve(self) -> NoReturn:
        self._channel.finish(str(os.getpid()))
        while True:
            try:
                request = self._channel.receive(self._run_tasks_until_readable)
            except ChannelClosed:
                os._exit(1)  # a normal exit would wait for the user's threads
            except BaseException:
                continue  # from a signal handler that a cell left behind, such as an alarm's
            self._answer(request)

    def _run_tasks_until_readable(self, fd: int) -> None:
        if awaiting := loop_module():
            with suppress(Exception):  # a loop that a cell has broken must not keep the next away
                awaiting.run_until_readable(fd, self._interrupts)

    def _answer(self, request: Mapping[str, Any]) -> None:
        if self._interrupts.pending:  # came early for this request, or late for the last
            self._interrupts.pending = False
            if self._channel.interrupt_waiting():
                self._interrupts.pending = True
        self._channel.begin()
        self._lingered, self._spawns.before = 0.0, None
        try:
            error = self._perform(request)
        except BaseException as raised:
            error = raised
        self._interrupts.install()
        for stream in self._streams:
            stream.settle()
        if self._channel.forked:
            _exit_child(error)
        if error is not None:
            self._channel.post(error_line(error))
        self._channel.finish(self._report())

    def _report(self) -> str:
        """Returns a cellReport of linger.go, or nothing if the cell has left nothing behind."""
        before = self._spawns.before
        if before is None and not self._lingered:
            return ""
        return dumps({"lingered": self._lingered, "spawned": before is not None, "before": before})

    def _perform(self, request: Mapping[str, Any]) -> BaseException | None:
        os.environ.update(request.get("set_env", ()))
        if request.get("reseed"):
            self._generators.reseed()
        if request.get("preload"):
            from .preload import preload

            preload(self._shell)
        if (cell := request.get("cell")) is None:
            return None
        self._channel.post(count_line(self._shell.execution_count))
        with _environment(cell.get("env", {})), self._tools(cell.get("tools")) as calls_tools:
            background = Background(cell["linger"], calls_tools)
            error = self._shell.execute(cell["code"], rehearsal=cell.get("rehearsal", False))
            if self._channel.forked or not background.is_left():
                return error
            if not self._channel.interrupt_waiting():
                self._lingered = background.linger(self._interrupts)
            return error

    def _tools(self, offer: Mapping[str, Any] | None) -> AbstractContextManager[Callable[[], bool]]:
        if offer is None:
            return nullcontext(lambda: False)
        from .tools import Tools

        return Tools(offer).lent_to(self._shell.user_ns)


@contextmanager
def _environment(overrides: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in overrides}
    try:
        os.environ.update(overrides)
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _exit_child(error: BaseException | None) -> NoReturn:
    """Ends a forked child that ran to the end of the cell, as it would end in a script."""
    status = 1
    try:
        if error is None:
            status = 0
        elif isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = (error.code or 0) & 0xFF
        else:
            sys.stderr.write(format_traceback(error))
    finally:
        os._exit(status)


def _set_import_path() -> None:
    # The working directory goes after the standard library, so that a file
    # there named random.py or json.py replaces nothing the kernel needs.
    user_site = site.getusersitepackages()
    packages = {user_site, *site.getsitepackages()}
    first = next((i for i, path in enumerate(sys.path) if path in packages), len(sys.path))
    added = [""]
    # Python leaves out a user site that does not exist yet, and would miss
    # what pip installs there later.
    if site.ENABLE_USER_SITE and user_site not in sys.path:
        with suppress(OSError):
            os.makedirs(user_site, exist_ok=True)
            added.append(user_site)
    sys.path[first:first] = added


def main() -> NoReturn:
    faulthandler.enable(2)
    os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    sys.argv = [""]
    make_print_write_once()
    kernel = Kernel()
    _set_import_path()
    kernel.serve()
