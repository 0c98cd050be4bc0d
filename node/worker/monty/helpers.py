"""What edited cells use; see the Go package source. Monty runs this, so it keeps to the subset.

As a module it has globals of its own, and so sees the built-ins that a cell has hidden.
"""

import os
from typing import Any

# Functions of the engine's, which it puts in once it has imported this.
host: dict[str, Any] = {}

# The tool that each name was last given to, and what the tools of this cell hide.
lent: dict[str, Any] = {}
hidden: dict[str, Any] = {}
_builtins: dict[str, Any] = {}

variables = locals
_isinstance = isinstance
_hasattr = hasattr
_next = next

_FORMATS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
}


def formats(value: Any) -> dict[str, Any]:
    found = {"text/plain": repr(value)}
    for method, mime in _FORMATS.items():
        if _hasattr(value, method) and not _isinstance(value, type):
            found[mime] = getattr(value, method)()
    return found


def display(*values: Any) -> None:
    for value in values:
        host["display"](formats(value))


def lend(tools: dict[str, Any], namespace: dict[str, Any]) -> list[str]:
    """Keeps what the tools will hide, and returns its names."""
    hidden.clear()
    for name, tool in tools.items():
        if name not in lent:
            try:
                _builtins[name] = eval(name, {})
            except NameError:
                pass
        if name in namespace and (name not in lent or namespace[name] is not lent[name]):
            hidden[name] = namespace[name]
        elif name in _builtins:
            hidden[name] = _builtins[name]
        lent[name] = tool
    return list(hidden)


class ToolError:
    """The parts of the message of a tool's error."""

    def __init__(self, tool: str, name: str, message: str) -> None:
        self.tool = tool
        self.name = name
        self.message = message


def view(value: Any) -> Any:
    """Returns a ToolError for a tool's error, and any other value as it is."""
    if _isinstance(value, Exception) and value.args:
        parts = str(value.args[0]).split(": ", 2)
        if len(parts) == 3 and parts[0] in lent:
            return ToolError(*parts)
    return value


def isinstance(value: Any, kind: Any) -> bool:
    return _isinstance(view(value), kind)


def caught() -> type[BaseException]:
    """Returns a class that catches the exception under way only if that is a tool's."""
    try:
        raise  # noqa: PLE0704 (an except clause calls this)
    except BaseException as error:  # noqa: BLE001
        if view(error) is not error:
            return type(error)
        return KeyboardInterrupt if _isinstance(error, SystemExit) else SystemExit


def next(items: list[Any], *fallback: Any) -> Any:
    """Takes what a generator expression gives, which is a list."""
    return _next(iter(items), *fallback)


def hasattr(value: Any, name: str) -> bool:
    """Also finds the methods of built-in types, which Monty knows only when they are called."""
    if _hasattr(value, name):
        return True
    if not name.isidentifier():
        return False
    if name == "__getitem__":
        return _isinstance(value, (str, bytes, list, tuple, dict, range))
    if name in ("__iter__", "__len__"):
        try:
            _ = iter(value) if name == "__iter__" else len(value)
        except TypeError:
            return False
        return True
    try:
        # No method that changes its object takes these arguments.
        eval(f"value.{name}(0, 0, 0, 0, 0)", {"value": value})
    except Exception as error:  # noqa: BLE001
        return not _isinstance(error, (AttributeError, SyntaxError))
    return True


def utf8(encoding: str | None, _skerry_end: int) -> dict[str, Any]:
    """Stands for the argument of Path.read_text and write_text, which take none."""
    if encoding is not None and encoding.lower() not in ("utf-8", "utf8", "utf_8"):
        raise NotImplementedError(f"Monty reads and writes text only as UTF-8, not as {encoding}")
    return {}


# The engine looks for these values in a dump. They are put together here, so that no code has them.
_seeds: dict[str, bytes] = {}


def module_seed(seed: Any, _skerry_seed: int) -> Any:
    _seeds["module"] = b"" if seed is None else b"\xff" + b"seeded module"
    return seed


def instance_seed(seed: Any, _skerry_seed: int) -> Any:
    if seed is None:
        _seeds["instance"] = b"\xff" + b"unseeded instance"
    return seed


class _Environ:
    """Keeps the one dictionary that stands for os.environ. A __setitem__ could not call the engine."""

    def __init__(self) -> None:
        self._shared: dict[str, str] = {}
        self._saved: dict[str, str] = {}

    def shared(self) -> dict[str, str]:
        self.save()
        return self._shared

    def save(self) -> None:
        try:
            for name in self._saved:
                if name not in self._shared:
                    host["set_variable"](name, None)
            for name, value in self._shared.items():
                for text in name, value:
                    if not _isinstance(text, str):
                        raise TypeError(f"str expected, not {type(text).__name__}")
                if value != self._saved.get(name):
                    host["set_variable"](name, value)
        finally:
            self._saved = dict(os.environ)
            if self._shared != self._saved:
                self._shared.clear()
                self._shared.update(self._saved)

    def getenv(self, key: str, default: Any = None) -> Any:
        return self.shared().get(key, default)

    def update(self, *others: Any, **named: str) -> None:
        self.shared().update(dict(*others, **named))
        self.save()

    def setdefault(self, name: str, value: str) -> str:
        value = self.shared().setdefault(name, value)
        self.save()
        return value

    def pop(self, name: str, *fallback: Any) -> Any:
        value = self.shared().pop(name, *fallback)
        self.save()
        return value

    def clear(self) -> None:
        self.shared().clear()
        self.save()


environ = _Environ()
