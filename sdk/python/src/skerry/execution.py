"""What a cell gives."""

import base64
import itertools
import os
from pathlib import Path
from typing import Self

import e2b
import e2b_code_interpreter


class CellError(e2b.SandboxException):
    """A cell's own code failed. The message is its traceback."""


class Execution(e2b_code_interpreter.Execution):
    """The official outcome of a cell, with its text, results and error, and some shortcuts."""

    @property
    def stdout(self) -> str:
        return "".join(self.logs.stdout)

    @property
    def stderr(self) -> str:
        return "".join(self.logs.stderr)

    def check(self) -> Self:
        """Raises CellError if the cell failed."""
        if self.error:
            raise CellError(self._failure())
        return self

    def save_plots(self, directory: str | os.PathLike[str] = ".", name: str = "plot") -> list[Path]:
        """Writes each image to a new file, such as plot-1.png, and returns their paths."""
        images = [image for result in self.results if (image := _image(result))]
        if images:
            Path(directory).mkdir(parents=True, exist_ok=True)
        return [_write_new(Path(directory, name), suffix, content) for suffix, content in images]

    def __str__(self) -> str:
        """All its text, as a person or a model would want to read it."""
        parts = [self.stdout, self.stderr, *(r.text for r in self.results), self._failure()]
        return "\n".join(part.rstrip("\n") for part in parts if part)

    def _failure(self) -> str:
        if not self.error:
            return ""
        error = self.error
        if error.name in error.traceback and error.value in error.traceback:
            return error.traceback.rstrip()
        return f"{error.traceback}\n{error.name}: {error.value}".strip()


def _image(result: e2b_code_interpreter.Result) -> tuple[str, bytes] | None:
    for suffix, encoded in ("png", result.png), ("jpg", result.jpeg), ("pdf", result.pdf):
        if encoded:
            return suffix, base64.b64decode(encoded)
    return ("svg", result.svg.encode()) if result.svg else None


def _write_new(stem: Path, suffix: str, content: bytes) -> Path:
    numbers = itertools.count(1)
    while True:
        path = Path(f"{stem}-{next(numbers)}.{suffix}")
        try:
            with path.open("xb") as file:
                file.write(content)
        except FileExistsError:
            continue
        return path
