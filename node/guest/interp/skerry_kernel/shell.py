"""IPython's shell, with its results and errors sent to the daemon."""

import os
import re
import sys
import tempfile
import warnings
from contextlib import suppress
from types import CodeType
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.inputtransformer2 import TransformerManager
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from traitlets.config import Config

from . import extras, scripts
from .channel import Channel
from .images import Images
from .interrupts import Interrupts
from .lines import result_line

_KEPT_RESULTS = 100
_SCALARS = (bool, int, float, str)
_MAYBE_IPYTHON_SYNTAX = re.compile(r"[!%?]|^[ \t]*[,;/]", re.MULTILINE)


class _Transformer(TransformerManager):
    """Spares plain Python the tokenizer, which costs more than compiling it does."""

    def do_token_transforms(self, lines: list[str]) -> Any:
        if _MAYBE_IPYTHON_SYNTAX.search("".join(lines)):
            return super().do_token_transforms(lines)
        return lines


class _LastValueHook(DisplayHook):
    """Reports the value of a cell's last expression."""

    shell: "Shell"

    def __call__(self, result: object = None) -> None:
        self.check_for_underscore()
        if result is None or self.quiet():
            return
        bundle = self._represent(result)
        if not self.shell.rehearsing:
            self.update_user_ns(result)
        self.fill_exec_result(result)
        if bundle:
            line = result_line(bundle, is_main=True)
            with self.shell.interrupts.held():
                self.shell.channel.post(line)

    def _represent(self, value: object) -> dict[str, Any]:
        """Returns value's representations by MIME type."""
        formatter: Any = self.shell.display_formatter
        kind = type(value)
        include = None
        if kind in _SCALARS:
            # These have no _repr_*_ methods, and looking for them in every
            # format takes a third of a trivial cell's time.
            include = {"text/plain"} | {
                mime
                for mime, by_mime in formatter.formatters.items()
                if not by_mime.type_printers.keys().isdisjoint(kind.__mro__)
            }
        bundle: dict[str, Any] = formatter.format(value, include=include)[0]
        return bundle

    def quiet(self) -> bool:
        cell = self.shell.current_cell
        return ";" in cell and bool(self.semicolon_at_end_of_expression(cell))

    def cull_cache(self) -> None:
        # IPython's own version prints a warning into the cell's output.
        results = self.shell.user_ns["_oh"]
        oldest = next(iter(results))
        del results[oldest]
        for namespace in self.shell.user_ns, self.shell.user_ns_hidden:
            namespace.pop(f"_{oldest}", None)


class _Publisher(DisplayPublisher):
    """Reports what display() is given."""

    shell: "Shell"

    def publish(self, data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        line = result_line(data, is_main=False)
        with self.shell.interrupts.held():
            shown = self.shell.channel.show(line)
        if not shown:  # in a forked child, or between cells
            print(data.get("text/plain", ""))

    def clear_output(self, wait: bool = False) -> None:
        """Does nothing: what was sent cannot be taken back."""


class Shell(InteractiveShell):
    # With this attribute, pandas lays out tables for a notebook, not for 80 columns.
    kernel = None

    channel: Channel
    interrupts: Interrupts
    current_cell = ""
    # True during a cell that only warms the kernel up and must leave no trace.
    rehearsing = False
    _shown_error: BaseException | None = None

    @classmethod
    def create(cls, channel: Channel, interrupts: Interrupts) -> "Shell":
        config = Config()
        config.HistoryManager.enabled = False
        shell = cls.instance(
            config=config,
            displayhook_class=_LastValueHook,
            display_pub_class=_Publisher,
            input_transformer_manager=_Transformer(),
            cache_size=_KEPT_RESULTS,
            colors="nocolor",
        )
        shell.channel = channel
        shell.interrupts = interrupts
        scripts.register_magics(shell)
        extras.register_formatters(shell)
        Images(shell, channel)
        shell.set_hook("show_in_pager", _print_page)
        warnings.filterwarnings("ignore", "To exit: use", module="IPython")
        return shell

    def execute(self, code: str, *, rehearsal: bool) -> BaseException | None:
        """Runs one cell and returns what it failed with.

        This stands in for run_cell, which keeps a copy of all output for ever.
        """
        self.rehearsing = rehearsal
        self._shown_error = None
        preprocessing_error = None
        try:
            self.current_cell = self.transform_cell(code)
        except Exception:
            self.current_cell = code
            preprocessing_error = sys.exc_info()

        cell = self.run_cell_async(
            code,
            store_history=not rehearsal,
            transformed_cell=self.current_cell,
            preprocessing_exc_tuple=preprocessing_error,
        )
        result: ExecutionResult
        if self._awaits(self.current_cell):
            from . import awaiting

            result = awaiting.run_cell(cell, self.interrupts)
        else:
            try:
                cell.send(None)
            except StopIteration as stop:
                result = stop.value
            else:
                cell.close()
                raise RuntimeError("the cell awaited outside the event loop")

        try:
            self.interrupts.allowed = True  # figures are drawn here, which can take long
            self.events.trigger("post_execute")
            self.events.trigger("post_run_cell", result)
        finally:
            self.interrupts.allowed = False

        for error in result.error_before_exec, result.error_in_exec:
            if error is not None:
                return error
        return self._shown_error

    def _awaits(self, cell: str) -> bool:
        # The exact test compiles the cell, which most cells can be spared.
        if "await" not in cell and "async" not in cell:
            return False
        return self.should_run_async(cell, transformed_cell=cell)

    async def run_code(
        self, code_obj: CodeType, result: ExecutionResult | None = None, *, async_: bool = False
    ) -> Any:
        allowed = self.interrupts.allowed  # true inside a magic that runs a cell
        try:
            self.interrupts.allow()
            return await super().run_code(code_obj, result, async_=async_)
        finally:
            self.interrupts.allowed = allowed

    def showtraceback(self, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        with suppress(ValueError):  # there is no exception to show
            _, self._shown_error, _ = self._get_exc_info(exc_tuple)

    def showsyntaxerror(self, *args: Any, **kwargs: Any) -> None:
        self.showtraceback()

    def showindentationerror(self) -> None:
        self.showtraceback()

    def _format_exception_for_storage(
        self, exception: BaseException, *args: Any, **kwargs: Any
    ) -> dict[str, Any]:
        # Only %notebook reads this, and IPython's version takes tens of milliseconds.
        return {"ename": type(exception).__name__, "evalue": "", "traceback": []}

    def system(self, cmd: str) -> None:
        """Runs a `!` line on the kernel's own stdout and stderr, which keeps them apart."""
        program = "bash" if os.path.exists("/bin/bash") else "sh"
        self.user_ns["_exit_code"] = scripts.run(program, self.var_expand(cmd, depth=1))

    def init_ipython_dir(self, ipython_dir: str | None) -> None:
        # A full disk must not keep away the cell that would free it.
        try:
            super().init_ipython_dir(ipython_dir)
            super().init_profile_dir(None)
        except OSError:
            super().init_ipython_dir(tempfile.mkdtemp(prefix="ipython-", dir="/dev/shm"))
            super().init_profile_dir(None)

    def init_profile_dir(self, profile_dir: object) -> None:
        """Does nothing: init_ipython_dir has made the profile."""

    def init_user_ns(self) -> None:
        super().init_user_ns()
        # IPython's versions take no exit status, and refuse to open stdin.
        plain = {"exit": sys.exit, "quit": sys.exit, "open": open}
        self.user_ns.update(plain)
        self.user_ns_hidden.update(plain)

    def enable_gui(self, gui: str | None = None) -> None:
        """Does nothing, so that `%matplotlib inline` succeeds."""


def _print_page(shell: Shell, data: str | dict[str, str], *args: Any, **kwargs: Any) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)
