"""Runs `!` lines and `%%bash` cells."""

import functools
import os
import signal
import subprocess
from contextlib import suppress
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

_MAX_ARGUMENT_BYTES = (128 << 10) - 1


def run(program: str, script: str) -> int:
    """Returns the script's exit status. An interrupt ends all that it started."""
    if len(script.encode()) <= _MAX_ARGUMENT_BYTES:
        return _wait([f"/bin/{program}", "-c", script])
    with open(os.memfd_create("script"), "w", encoding="utf-8") as file:
        file.write(script)
        file.flush()
        return _wait([f"/bin/{program}", f"/proc/{os.getpid()}/fd/{file.fileno()}"])


def _wait(command: list[str]) -> int:
    with subprocess.Popen(command, process_group=0) as process:
        try:
            return process.wait()
        except BaseException:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            raise


def register_magics(shell: InteractiveShell) -> None:
    """Replaces IPython's %%bash and %%sh, which leave a script running after an interrupt."""

    @functools.cache
    def ipython_magics() -> Any:
        from IPython.core.magics.script import ScriptMagics

        return ScriptMagics(shell)

    def register(program: str) -> None:
        def magic(line: str, cell: str) -> None:
            """Runs the cell as a shell script. Takes the options of %%script."""
            if line.strip():
                ipython_magics().shebang(f"{program} {line}", cell)
            elif status := run(program, cell):
                raise subprocess.CalledProcessError(status, cell)

        shell.register_magic_function(magic, "cell", program)

    register("bash")
    register("sh")
